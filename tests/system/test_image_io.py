import io
from pathlib import Path

import numpy as np
import pytest
from image_files import NOISE, encode_image, read_pixels
from PIL import ExifTags, Image, ImageOps

from yolight.errors import UserError
from yolight.system import image_io
from yolight.system.image_io import get_exif_orientation, open_image, read_image, to_rgb_array

STORED_DIRECTORY = Path(__file__).parents[1] / "stored"


def create_exif(orientation_value):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation_value
    return exif


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "BMP"])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_8_bit_image_matches_pillow(tmp_path, image_format, mode):
    data = encode_image(Image.fromarray(NOISE).convert(mode), image_format)
    (tmp_path / "no suffix").write_bytes(data)
    expected = np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))
    assert (read_pixels(data) == expected).all()
    assert (read_pixels(tmp_path / "no suffix") == expected).all()


@pytest.mark.parametrize("orientation_value", range(1, 9))
@pytest.mark.parametrize(("image_format", "mode"), [("PNG", "RGB"), ("TIFF", "L"), ("TIFF", "RGB")])
def test_exif_orientation_is_applied_once(tmp_path, orientation_value, image_format, mode):
    stored = Image.fromarray(NOISE).convert(mode)
    (tmp_path / "a").write_bytes(
        encode_image(stored, image_format, exif=create_exif(orientation_value))
    )
    stored.info["exif"] = create_exif(orientation_value).tobytes()
    expected = ImageOps.exif_transpose(stored).convert("RGB")
    oriented_image, size = read_image(tmp_path / "a")
    assert size == expected.size
    assert (to_rgb_array(oriented_image)[0] == np.asarray(expected)).all()
    with open_image(tmp_path / "a") as image:
        assert get_exif_orientation(image) == orientation_value


@pytest.mark.parametrize("image_format", ["WEBP", "PNG", "JPEG"])
@pytest.mark.parametrize("exif", [b"II*\0", b"nonsense", b"MM\0*\xff\xff\xff\xff"])
@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
def test_corrupt_exif_is_ignored(image_format, exif):
    corrupt = encode_image(NOISE, image_format, exif=b"Exif\0\0" + exif)
    assert (read_pixels(corrupt) == read_pixels(encode_image(NOISE, image_format))).all()


def test_heic_orientation_is_applied():
    """The file is stored as 128x64 with a white top-left corner, and rotated 90° clockwise."""
    pixels = read_pixels(STORED_DIRECTORY / "turned.heic")
    assert pixels.shape == (128, 64, 3)
    assert pixels[4, -4].min() > 240 and pixels[4, 4].max() < 15


def test_heic_error_names_the_missing_extra(monkeypatch):
    monkeypatch.setattr(
        image_io, "IMAGE_FORMATS", [name for name in image_io.IMAGE_FORMATS if name != "HEIF"]
    )
    with pytest.raises(UserError, match="requires the `heic` extra"):
        read_pixels(STORED_DIRECTORY / "turned.heic")


def test_png_loads_without_end_chunk():
    assert (read_pixels(encode_image(NOISE, "PNG")[:-12]) == NOISE).all()


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_jpeg_loads_without_end_marker_but_not_without_scan_data(options):
    data = encode_image(NOISE, "JPEG", **options)
    for complete in (data[:-2], data[:-1], data + b"trailer"):
        assert (read_pixels(complete) == read_pixels(data)).all()
    lengths = [len(data) - 12, len(data) - 100]
    lengths += [data.rindex(b"\xff\xd0")] if "restart_marker_rows" in options else []
    for length in lengths:
        for padding in (b"", bytes(500)):
            with pytest.raises(UserError, match="cannot be read as an image"):
                read_pixels(data[:length] + padding)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><title>404</title>", "HTML"),
        (b"", "empty"),
    ],
)
def test_placeholder_file_error_names_the_cause(data, cause):
    with pytest.raises(UserError, match=cause):
        read_pixels(data)


def test_corrupt_image_error_names_the_source():
    files = [
        encode_image(NOISE, image_format)
        for image_format in ("JPEG", "PNG", "TIFF", "WEBP", "AVIF")
    ]
    for data in (
        *files,
        (STORED_DIRECTORY / "turned.heic").read_bytes(),
        b"%!PS-Adobe-3.0 EPSF-3.0\n" * 9,
    ):
        with pytest.raises(UserError, match=r"^camera/1 cannot be read as an image"):
            read_image(data[:-60], name="camera/1")
