"""TIFFs that Pillow refuses or misreads: high bit depth, planar, WhiteIsZero and multi-band."""

import math
from importlib.util import find_spec
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin

from yolight.system.pixel_conversion import convert_to_8_bit

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
WHITE_IS_ZERO, BLACK_IS_ZERO, RGB = 0, 1, 2  # values of PhotometricInterpretation
ALPHA_SAMPLES = (1, 2)  # values of ExtraSamples
MAX_CHANNELS_AT_PIXEL_LIMIT = 4  # more channels lower the pixel limit proportionally
LZW, FLOAT_PREDICTOR = 5, 3  # values of Compression and Predictor
PACKED_BIT_DEPTHS = (10, 12, 14)
MISSING_CODEC_ERROR = (
    "its TIFF encoding requires the `tiff` extra: "
    'pip install ".[tiff]" in the yolight checkout, or pip install imagecodecs'
)


def requires_tifffile(image: Image.Image) -> bool:
    """Return whether `image` is an undecoded TIFF that has over 8 bits or several bands."""
    if not isinstance(image, TiffImagePlugin.TiffImageFile) or not image.tile or image.tell():
        return False
    photometric = image.tag_v2.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION)
    channel_count = image.tag_v2.get(TiffImagePlugin.SAMPLESPERPIXEL, 1)
    if max(image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, (1,))) > 8:
        return photometric in (WHITE_IS_ZERO, BLACK_IS_ZERO, RGB)
    return photometric == BLACK_IS_ZERO and channel_count > 2


def decode_tiff(file: IO[bytes]) -> Image.Image:
    """Decode the first page of a TIFF.

    Args:
        file: A seekable binary file.

    Returns:
        An 8-bit image, with any rotation still to apply as an EXIF tag. Of three or more bands, the
        first three are red, green and blue; of two, the first is grey.

    Raises:
        ValueError: The file is corrupt, too large, in an unsupported colour space, or requires
            the `tiff` extra.
    """
    import tifffile

    file.seek(0)
    try:
        with tifffile.TiffFile(file, name="image.tif") as tiff:
            page = tiff.pages.first
            _require_supported(page.photometric, page.shaped)
            if _requires_opencv(page):
                bands, orientation = _decode_with_opencv(file, page.bitspersample), 1
            else:
                bands = _decode_with_tifffile(page)
                orientation = page.tags.valueof(ExifTags.Base.Orientation, 1)
    except (LookupError, TypeError, ArithmeticError) as error:  # raised for invalid tags
        raise ValueError("its TIFF header is corrupt") from error

    has_alpha = bool(page.extrasamples) and page.extrasamples[-1] in ALPHA_SAMPLES
    colours = bands[..., :3] if bands.shape[2] - has_alpha >= 3 else bands[..., 0]
    pixels = (
        colours if colours.dtype == np.uint8 else convert_to_8_bit(np.ascontiguousarray(colours))
    )
    image = Image.fromarray(255 - pixels if page.photometric == WHITE_IS_ZERO else pixels)
    if has_alpha:
        opaque = np.iinfo(bands.dtype).max if bands.dtype.kind in "iu" else 1
        alpha = np.nan_to_num(bands[..., -1] / opaque).clip(0, 1) * 255
        image.putalpha(Image.fromarray(alpha.round().astype(np.uint8)))
    image.getexif()[ExifTags.Base.Orientation] = int(orientation)
    return image


def _requires_opencv(page: Any) -> bool:
    """Return whether tifffile needs imagecodecs for `page`, and OpenCV decodes it correctly.

    OpenCV misreads planar and multi-band images, and refuses 16-bit floats.
    """
    is_packed = page.bitspersample in PACKED_BIT_DEPTHS
    needs_codec = page.compression == LZW or page.predictor == FLOAT_PREDICTOR or is_packed
    plane_count, _, _, _, sample_count = page.shaped
    sample_counts = (3, 4) if page.photometric == RGB else (1,)
    is_supported = plane_count == 1 and sample_count in sample_counts
    return needs_codec and is_supported and page.dtype not in (np.uint8, np.float16)


def _decode_with_opencv(file: IO[bytes], bit_depth: int) -> np.ndarray:
    """Return the first page as [height, width, bands], with its orientation applied."""
    import cv2

    file.seek(0)
    try:
        pixels = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error as error:
        raise ValueError("its TIFF header is corrupt") from error
    if pixels is None:
        raise ValueError("its TIFF data is corrupt or truncated")
    if bit_depth in PACKED_BIT_DEPTHS:  # OpenCV scales them to 16 bits
        pixels = pixels >> (16 - bit_depth)
    return pixels[..., None] if pixels.ndim == 2 else pixels[..., [2, 1, 0, 3][: pixels.shape[2]]]


def _decode_with_tifffile(page: Any) -> np.ndarray:
    """Return `page` as stored: [height, width, bands]."""
    try:
        planes = page.asarray(squeeze=False)[:, 0]  # [planes, height, width, samples]
    except (ValueError, NotImplementedError, ImportError) as error:
        if "imagecodecs" in str(error) and not find_spec("imagecodecs"):
            raise ValueError(MISSING_CODEC_ERROR) from error
        raise
    return np.moveaxis(planes, 0, 2).reshape(*planes.shape[1:3], -1)


def _require_supported(photometric: int, shape: tuple[int, ...]) -> None:
    """Check the colour space and size. `shape` is (planes, depth, height, width, samples)."""
    if photometric not in (WHITE_IS_ZERO, BLACK_IS_ZERO, RGB):
        raise ValueError(f"TIFF PhotometricInterpretation={photometric} is not supported")
    height, width = shape[2:4]
    pixel_limit = 2 * (Image.MAX_IMAGE_PIXELS or math.inf)  # as Pillow's
    if max(height * width, math.prod(shape) / MAX_CHANNELS_AT_PIXEL_LIMIT) > pixel_limit:
        raise ValueError(
            f"{width}x{height} pixels in {shape[0] * shape[4]} channels exceed the limit of "
            f"{pixel_limit:,} pixels in {MAX_CHANNELS_AT_PIXEL_LIMIT} channels"
        )
