"""Test images, and helpers that encode and decode them."""

import io

import numpy as np
from PIL import Image

from yolight.system.image_io import read_image

RAMP = np.tile(np.linspace(0, 1, 64), (32, 1))
NOISE = np.random.default_rng(0).integers(0, 256, (32, 64, 3), np.uint8)


def encode_image(image, image_format, **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(
        file, image_format, **options
    )
    return file.getvalue()


def read_pixels(source):
    return np.asarray(read_image(source)[0]).astype(int)
