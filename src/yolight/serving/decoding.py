"""Decodes uploaded images, after checking their pixel count in the file's header."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from threading import Condition

import numpy as np
from fastapi import HTTPException
from PIL import Image, UnidentifiedImageError

from yolight.errors import UserError
from yolight.serving.limits import ServerLimits
from yolight.structures.letterbox import Size
from yolight.system.image_io import DECODE_ERRORS, IMAGE_FORMATS, read_image
from yolight.system.process import get_cpu_count
from yolight.system.tiff import MAX_CHANNELS_AT_PIXEL_LIMIT, TIFF_SIGNATURES

BODY_NAME = "The body"


class ImageDecoder:
    """Thread-safe. The images that are decoded at one time total `max_megapixels` per core."""

    def __init__(self, limits: ServerLimits, long_side: int | None) -> None:
        """`long_side` is the length to which a JPEG may be reduced while it is decoded."""
        self._limits, self._long_side = limits, long_side
        self._free_pixel_count = get_cpu_count() * limits.max_pixel_count
        self._pixels_released = Condition()

    @contextmanager
    def decode_image(self, body: bytes) -> Iterator[tuple[np.ndarray, Size]]:
        """Yield uint8 RGB pixels [height, width, 3] and the full (width, height).

        Raises:
            HTTPException: The image is too large (413), corrupt (400) or of unknown format (415).
        """
        pixel_count = self._validate_header(body)
        with self._reserve_pixels(pixel_count or 0):
            try:
                image, size = read_image(body, self._long_side, BODY_NAME)
            except UserError as error:
                is_unknown = pixel_count is None
                status = HTTPStatus.UNSUPPORTED_MEDIA_TYPE if is_unknown else HTTPStatus.BAD_REQUEST
                raise HTTPException(status, str(error)) from None
            yield np.asarray(image), size

    def _validate_header(self, body: bytes) -> int | None:
        try:
            pixel_count = _read_pixel_count(body)
        except Image.DecompressionBombError:
            raise self._create_size_error() from None
        except (*DECODE_ERRORS, LookupError, TypeError, ArithmeticError) as error:
            message = f"{BODY_NAME} has a corrupt image header ({error})."
            raise HTTPException(HTTPStatus.BAD_REQUEST, message) from None
        if pixel_count is not None and pixel_count > self._limits.max_pixel_count:
            raise self._create_size_error()
        return pixel_count

    def _create_size_error(self) -> HTTPException:
        return HTTPException(
            HTTPStatus.CONTENT_TOO_LARGE,
            f"The image exceeds max_megapixels={self._limits.max_megapixels:g}. "
            "Downscale it, or start the server with a higher limit.",
        )

    @contextmanager
    def _reserve_pixels(self, pixel_count: int) -> Iterator[None]:
        with self._pixels_released:
            self._pixels_released.wait_for(lambda: self._free_pixel_count >= pixel_count)
            self._free_pixel_count -= pixel_count
        try:
            yield
        finally:
            with self._pixels_released:
                self._free_pixel_count += pixel_count
                self._pixels_released.notify_all()


def _read_pixel_count(body: bytes) -> int | None:
    """Return the pixel count without decoding any pixels, or None if the format is unknown.

    `image_io.open_image` cannot do this: it decodes some JPEG and TIFF files as it opens them.
    """
    pixel_counts = []
    with (
        suppress(UnidentifiedImageError),
        Image.open(io.BytesIO(body), formats=IMAGE_FORMATS) as image,
    ):
        pixel_counts.append(image.width * image.height)
    if body.startswith(TIFF_SIGNATURES):
        import tifffile

        with tifffile.TiffFile(io.BytesIO(body)) as tiff:
            shape = tiff.pages.first.shaped  # (planes, depth, height, width, samples)
        pixel_counts += [shape[2] * shape[3], math.prod(shape) // MAX_CHANNELS_AT_PIXEL_LIMIT]
    return max(pixel_counts, default=None)
