"""Decodes image files to orientation-corrected 8-bit RGB."""

import io
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from yolight.errors import UserError
from yolight.system.pixel_conversion import convert_to_8_bit, flatten_alpha
from yolight.system.tiff import TIFF_SIGNATURES, decode_tiff, requires_tifffile

ImageSource = str | os.PathLike[str] | Image.Image | np.ndarray

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif"}
    | {".avif", ".heic", ".heif", ".hif"}
)
# The format is detected from the content. Without this allowlist, Pillow would also accept MPEG
# video, and pass PostScript to an interpreter.
IMAGE_FORMATS = ["JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF", "JPEG2000", "TGA"]
with suppress(ModuleNotFoundError):  # the optional `heic` extra
    from pillow_heif import register_heif_opener

    register_heif_opener()
    IMAGE_FORMATS.insert(-1, "HEIF")  # TGA has no signature, so it stays last
# The exceptions that the decoders raise for a corrupt file.
DECODE_ERRORS = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error)

HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"hevx", b"heim", b"heis", b"mif1", b"msf1")
LFS_SIGNATURE = b"version https://git-lfs"
LFS_ERROR = (
    "is a Git LFS pointer, not the file itself. Run `git lfs pull` in a clone of its repository."
)
JPEG_END = b"\xff\xd9"
JPEG_PADDING_LENGTH = 64

# The transpose that corrects each EXIF orientation. Any other value, valid or not, needs none.
ORIENTATION_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)


@contextmanager
def open_image(source: Path | bytes, name: str | None = None) -> Iterator[Image.Image]:
    """Open an image without decoding it.

    Args:
        source: A path, or the content of an image file.
        name: The name of the image in error messages; by default, its path.

    Raises:
        UserError: The image cannot be read, either here or inside the `with` block.
    """
    name = name or ("The data" if isinstance(source, bytes) else str(source))
    try:
        # Pass a file object: with a path, Pillow memory-maps a rotated TIFF with swapped sides.
        with (
            io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file,
            _identify_image(file, name) as image,
        ):
            yield image
    except (*DECODE_ERRORS, Image.DecompressionBombError) as error:
        raise UserError(
            f"{name} cannot be read as an image ({error}). Replace or remove it."
        ) from error


def _identify_image(file: IO[bytes], name: str) -> Image.Image:
    try:
        image = Image.open(file, formats=IMAGE_FORMATS)
    except UnidentifiedImageError as error:
        file.seek(0)
        header = file.read(len(LFS_SIGNATURE))
        if header.startswith(TIFF_SIGNATURES):
            return decode_tiff(file)
        if header == LFS_SIGNATURE:
            raise UserError(f"{name} {LFS_ERROR}") from error
        if "HEIF" not in IMAGE_FORMATS and header[4:8] == b"ftyp" and header[8:12] in HEIF_BRANDS:
            raise UserError(
                f"{name} is a HEIC image, which requires the `heic` extra: "
                'pip install ".[heic]" in the yolight checkout (or pip install pillow-heif).'
            ) from error
        if header.lstrip().lower().startswith((b"<!doctype", b"<html", b"<?xml")):
            raise ValueError("it is HTML or XML, probably from a failed download") from error
        raise ValueError("its format is unknown" if header else "it is empty") from error
    if image.format == "JPEG" and _lacks_jpeg_end(file):
        file.seek(0)
        return Image.open(io.BytesIO(_append_jpeg_end(file.read())), formats=["JPEG"])
    return image


def _lacks_jpeg_end(file: IO[bytes]) -> bool:
    """Return whether no end-of-image marker follows the current position of `file`.

    That position must be the first scan, after any embedded thumbnail and its end marker.
    """
    scan_offset = file.tell()
    file.seek(-len(JPEG_END), os.SEEK_END)
    if file.read() == JPEG_END:
        return False
    file.seek(scan_offset)
    return JPEG_END not in file.read()


def _append_jpeg_end(data: bytes) -> bytes:
    """Return `data` with an end marker, unless scan data is missing too.

    The decoder would fill in a truncated scan without an error. The scan is complete if the pixels
    do not depend on the bytes that follow it.
    """
    if data.endswith(bytes(JPEG_PADDING_LENGTH)):  # a preallocated file
        data = data.rstrip(b"\0")
    data = data.removesuffix(JPEG_END[:1])
    padding = b"\x55" * JPEG_PADDING_LENGTH
    restart_intervals = b"".join(bytes([0xFF, marker]) + padding for marker in range(0xD0, 0xD8))
    plain, padded = (
        Image.open(io.BytesIO(data + tail + JPEG_END), formats=["JPEG"]).tobytes()
        for tail in (b"", padding + restart_intervals)
    )
    if plain != padded:
        raise ValueError("it is truncated")
    return data + JPEG_END


def get_exif_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation (1 to 8) of an undecoded image; 1 if it is missing or invalid."""
    try:
        # Use the base method: the PNG override decodes the whole image to find a trailing tag.
        tag = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except DECODE_ERRORS:  # the pixels are still valid, and viewers show them as stored
        return 1
    return tag if tag in ORIENTATION_TRANSPOSES else 1


def _get_pending_orientation(image: Image.Image) -> int:
    # The TIFF decoder applies the orientation itself.
    return 1 if image.format == "TIFF" else get_exif_orientation(image)


def get_oriented_size(image: Image.Image) -> tuple[int, int]:
    """Return the (width, height) of an undecoded image after orientation correction."""
    return (
        (image.height, image.width)
        if _get_pending_orientation(image) in TRANSPOSED_ORIENTATIONS
        else image.size
    )


def to_oriented_rgb(image: Image.Image) -> Image.Image:
    """Decode `image` to orientation-corrected 8-bit RGB, with any transparency composited."""
    if requires_tifffile(image):
        image = decode_tiff(image.fp)  # type: ignore[attr-defined]
    transpose_method = ORIENTATION_TRANSPOSES.get(_get_pending_orientation(image))
    image = _decode_to_8_bit(image)
    if image.has_transparency_data:
        image = flatten_alpha(image.convert("RGBA"))
    elif image.mode != "RGB":
        image = image.convert("RGB")
    if transpose_method is not None:
        image = image.transpose(transpose_method)
        image.info = {}  # drop the EXIF data, or the orientation would be applied twice
    return image


def _decode_to_8_bit(image: Image.Image) -> Image.Image:
    """Decode `image`. Return an 8-bit copy if it has a higher bit depth, or else `image` itself."""
    if (colours := _decode_16_bit_png(image)) is not None:
        converted = Image.fromarray(convert_to_8_bit(colours[..., 2::-1]))
        if image.has_transparency_data and colours.shape[2] == 4:
            converted.putalpha(Image.fromarray((colours[..., 3] >> 8).astype(np.uint8)))
        return converted
    image.load()
    if not image.mode.startswith(("I", "F")):
        return image
    grey_levels = np.asarray(image)
    converted = Image.fromarray(convert_to_8_bit(grey_levels))
    if "transparency" in image.info:
        converted.putalpha(Image.fromarray(grey_levels != image.info["transparency"]))
    return converted


def _decode_16_bit_png(image: Image.Image) -> np.ndarray | None:
    """Return a 16-bit colour PNG as uint16 BGR(A), or None for any other image.

    Pillow would keep only the high byte of each value.
    """
    if not isinstance(image, ImageFile.ImageFile) or image.format != "PNG":
        return None
    is_16_bit = any(";16" in str(tile.args) for tile in image.tile)
    if not (is_16_bit and image.mode in ("RGB", "RGBA") and image.fp):
        return None
    import cv2

    image.fp.seek(0)
    colours = cv2.imdecode(np.frombuffer(image.fp.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    return colours if colours is not None and colours.ndim == 3 else None


def read_image(
    source: Path | bytes, long_side: int | None = None, name: str | None = None
) -> tuple[Image.Image, tuple[int, int]]:
    """Read an image as orientation-corrected 8-bit RGB.

    Args:
        source: A path, or the content of an image file.
        long_side: A JPEG may be decoded at a reduced size whose long side is at least this, which
            is several times faster.
        name: The name of the image in error messages.

    Returns:
        The image, and its full (width, height).
    """
    with open_image(source, name) as image:
        size = get_oriented_size(image)
        if long_side:
            scale = long_side / max(size)
            width, height = (max(1, round(side * scale)) for side in image.size)
            image.draft("RGB", (width, height))
        return to_oriented_rgb(image), size


def to_rgb_array(
    source: ImageSource, long_side: int | None = None
) -> tuple[np.ndarray, tuple[int, int]]:
    """Convert a path, a Pillow image or a uint8 RGB array to an array.

    Args:
        source: The image.
        long_side: See `read_image`.

    Returns:
        The pixels, uint8 [height, width, 3], and the image's full (width, height).
    """
    if isinstance(source, str | os.PathLike):
        image, size = read_image(Path(source), long_side)
        return np.asarray(image), size
    pixels = np.asarray(to_oriented_rgb(source) if isinstance(source, Image.Image) else source)
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
        raise UserError(
            "An image array must be uint8 RGB [height, width, 3], "
            f"not {pixels.dtype} {list(pixels.shape)}."
        )
    return pixels, (pixels.shape[1], pixels.shape[0])
