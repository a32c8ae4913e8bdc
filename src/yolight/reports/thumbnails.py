"""Thumbnails, crops and image grids for the HTML reports and for experiment loggers."""

import base64
import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

from yolight.structures.samples import Sample
from yolight.system.drawing import Colour, draw_boxes, draw_ground_truth
from yolight.system.image_io import read_image

CONTEXT_FACTOR = 2.0  # the side of a crop, relative to the extent of its boxes
MIN_CROP_SIDE = 48  # pixels of the original image


def draw_labelled_thumbnail(sample: Sample, long_side: int = 360) -> np.ndarray:
    """Return the image, resized and with its ground truth drawn, as uint8 [height, width, 3]."""
    image, size = read_image(sample.path, long_side)
    scale = long_side / max(size)
    thumbnail = image.resize((max(1, round(size[0] * scale)), max(1, round(size[1] * scale))))
    return draw_ground_truth(
        np.array(thumbnail), sample.boxes * scale, sample.labels, sample.ignored
    )


def draw_box_crop(
    sample: Sample, boxes: np.ndarray, colours: Sequence[Colour], side: int = 200
) -> np.ndarray:
    """Crop a square around `boxes`, with some context, and draw them on it.

    Args:
        sample: The image.
        boxes: [N, 4], in pixels of the original image.
        colours: The colour of each box.
        side: The width and height of the result.

    Returns:
        uint8 [side, side, 3].
    """
    top_left, bottom_right = boxes[:, :2].min(0), boxes[:, 2:].max(0)
    crop_side = max(CONTEXT_FACTOR * float((bottom_right - top_left).max()), MIN_CROP_SIDE)
    crop_side = min(crop_side, 1.02 * max(sample.size))  # a margin for a box on the image border
    # On each axis, the crop is shifted into the image if it fits, and centred on it otherwise.
    max_origin = np.subtract(sample.size, crop_side)
    shifted_origin = np.clip((top_left + bottom_right - crop_side) / 2, 0, max_origin)
    origin = np.where(max_origin > 0, shifted_origin, max_origin / 2)
    scale = side / crop_side

    image, size = read_image(sample.path, round(max(sample.size) * scale))
    crop_box = np.r_[origin, origin + crop_side] * image.width / size[0]
    left, top, right, bottom = crop_box.round().tolist()
    crop = image.crop((left, top, right, bottom)).resize((side, side))
    return draw_boxes(np.array(crop), (boxes - np.tile(origin, 2)) * scale, colours)


def build_image_grid(images: Sequence[np.ndarray], column_count: int = 4) -> np.ndarray:
    """Arrange uint8 [height, width, 3] images of one size in rows, with white borders."""
    cells = [np.pad(image, ((2, 2), (2, 2), (0, 0)), constant_values=255) for image in images]
    column_count = min(column_count, len(cells))
    cells += [np.full_like(cells[0], 255)] * (-len(cells) % column_count)
    row_starts = range(0, len(cells), column_count)
    return np.vstack([np.hstack(cells[start : start + column_count]) for start in row_starts])


def encode_data_uri(pixels: np.ndarray) -> str:
    """Return uint8 [height, width, 3] pixels as a JPEG `data:` URI."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG", quality=85, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
