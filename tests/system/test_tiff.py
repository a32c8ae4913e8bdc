"""TIFF layouts, and which of them are read without the optional imagecodecs package."""

import io
import json
import subprocess
import sys

import numpy as np
import pytest
import tifffile
from image_files import RAMP, read_pixels
from PIL import ExifTags

from yolight.errors import UserError
from yolight.system.image_io import read_image

PIXELS = np.random.default_rng(0).integers(0, 4096, (24, 40, 5))
READ_WITHOUT_IMAGECODECS = """
import json, pathlib, sys
sys.modules["imagecodecs"] = None
from yolight import UserError
from yolight.system.image_io import read_image
results = {}
for path in pathlib.Path(sys.argv[1]).glob("*.tif"):
    try:
        results[path.stem] = read_image(path)[0].tobytes().hex()
    except UserError as error:
        results[path.stem] = str(error)
print(json.dumps(results))
"""
LAYOUTS = {
    "grey": (PIXELS[..., 0], {}),
    "white_is_zero": (PIXELS[..., 0], {"photometric": "miniswhite"}),
    "rgb": (PIXELS[..., :3], {"photometric": "rgb"}),
    "rgba": (PIXELS[..., :4], {"photometric": "rgb"}),
    "planar": (PIXELS.transpose(2, 0, 1)[:3], {"photometric": "rgb", "planarconfig": "separate"}),
    "bands": (PIXELS, {"photometric": "minisblack", "planarconfig": "contig"}),
}
ENCODINGS = {
    "raw": {},
    "deflate": {"compression": "zlib"},
    "lzw": {"compression": "lzw"},
    "predictor": {"compression": "zlib", "predictor": True},
}


def encode_tiff(values, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, values, **options)
    return file.getvalue()


def test_only_planar_and_multi_band_tiffs_require_the_extra(tmp_path):
    expected, refused = {}, set()
    for dtype in ("u2", "f4"):
        for layout, (values, options) in LAYOUTS.items():
            uncompressed = read_image(encode_tiff(values.astype(dtype), **options))[0]
            for encoding, codec in ENCODINGS.items():
                name = f"{dtype}_{layout}_{encoding}"
                tifffile.imwrite(tmp_path / f"{name}.tif", values.astype(dtype), **options, **codec)
                expected[name] = uncompressed.tobytes().hex()
                needs_codec = encoding == "lzw" or (encoding, dtype) == ("predictor", "f4")
                if needs_codec and layout in ("planar", "bands"):
                    refused.add(name)
    tifffile.imwrite(tmp_path / "packed.tif", PIXELS[..., 0].astype("u2"), bitspersample=12)
    expected["packed"] = expected["u2_grey_raw"]

    command = [sys.executable, "-c", READ_WITHOUT_IMAGECODECS, tmp_path]
    results = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert {name for name in expected if results[name] != expected[name]} == refused
    assert all("the `tiff` extra" in results[name] for name in refused)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_lzw_tiff_is_rotated_once(orientation, dtype):
    values = PIXELS[..., :3].astype(dtype)
    options = {
        "photometric": "rgb",
        "extratags": [(ExifTags.Base.Orientation, "H", 1, orientation)],
    }
    image, size = read_image(encode_tiff(values, compression="lzw", **options))
    expected_image, expected_size = read_image(encode_tiff(values, **options))
    assert (image.tobytes(), size) == (expected_image.tobytes(), expected_size)


def test_truncated_lzw_tiff_is_refused():
    data = encode_tiff(PIXELS[..., :3].astype("u2"), photometric="rgb", compression="lzw")
    with pytest.raises(UserError, match="cannot be read as an image"):
        read_image(data[:-900])


@pytest.mark.parametrize("planarconfig", ["contig", "separate"])
@pytest.mark.parametrize("photometric", ["rgb", "minisblack"])
@pytest.mark.parametrize("band_count", [3, 4, 5])
@pytest.mark.parametrize(
    ("dtype", "maximum"), [("u1", 255), ("<u2", 4095), (">u2", 65535), ("f4", 1)]
)
def test_first_three_tiff_bands_are_read_as_rgb(
    planarconfig, photometric, band_count, dtype, maximum
):
    bands = np.stack([RAMP, 1 - RAMP, RAMP / 2, RAMP / 3, RAMP / 4][:band_count], 2)
    values = (bands * maximum).astype(dtype)
    data = encode_tiff(
        values if planarconfig == "contig" else np.moveaxis(values, 2, 0),
        photometric=photometric,
        planarconfig=planarconfig,
        extrasamples=[0] * (band_count - (3 if photometric == "rgb" else 1)),
        compression="lzw" if band_count == 3 else None,
    )
    assert np.abs(read_pixels(data) - bands[..., :3] * 255).max() <= 1


@pytest.mark.parametrize(
    ("dtype", "maximum"), [("u1", 255), ("<u2", 65535), (">u2", 4095), ("f4", 1)]
)
def test_white_is_zero_tiff_is_not_a_negative(dtype, maximum):
    data = encode_tiff((RAMP * maximum).astype(dtype), photometric="miniswhite")
    assert np.abs(read_pixels(data)[..., 0] - (1 - RAMP) * 255).max() <= 1


@pytest.mark.parametrize("dtype", [">i2", "u4", "f2", "f8"])
def test_high_bit_depth_grey_tiff_of_any_sample_type_is_stretched(dtype):
    data = encode_tiff((RAMP * 1000).astype(dtype), compression="zlib")
    assert np.abs(read_pixels(data)[..., 0] - RAMP * 255).max() <= 1


@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_high_bit_depth_colour_tiff_is_rotated_once(dtype):
    rgb = np.stack([RAMP, 1 - RAMP, RAMP / 2], 2)
    orientation_tag = (ExifTags.Base.Orientation, "H", 1, 6)
    data = encode_tiff((rgb * 4095).astype(dtype), photometric="rgb", extratags=[orientation_tag])
    assert read_image(data)[1] == (32, 64)
    assert np.abs(read_pixels(data) - np.rot90(rgb, -1) * 255).max() <= 1
    with pytest.raises(UserError, match="cannot be read as an image"):
        read_pixels(data[:-900])
