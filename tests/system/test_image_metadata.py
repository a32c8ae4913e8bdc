import io

import numpy as np
import pytest
from PIL import ExifTags, Image, PngImagePlugin
from support import create_texture_image

from yolight.system.image_metadata import strip_metadata

LOCATION = b"Rue de Rivoli"


def encode_image(image_format, **options):
    buffer = io.BytesIO()
    create_texture_image(0).save(buffer, image_format, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize(
    ("image_format", "options"),
    [
        ("JPEG", {"restart_marker_blocks": 2}),
        ("JPEG", {"progressive": True}),
        ("MPO", {"save_all": True, "append_images": [create_texture_image(1)]}),
        ("PNG", {}),
        ("WEBP", {}),
        ("WEBP", {"lossless": True}),
    ],
)
def test_only_pixels_and_orientation_remain(image_format, options, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    exif[ExifTags.IFD.GPSInfo] = {1: "N", 2: (48.0, 51.0, 30.0), 28: LOCATION}
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", LOCATION.decode())
    metadata = {"exif": exif, "xmp": LOCATION, "comment": LOCATION, "pnginfo": text}
    content = encode_image(image_format, **metadata, **options) + LOCATION  # a motion photo's video

    stripped = strip_metadata(content)

    assert content.count(LOCATION) >= 3 and LOCATION not in stripped
    original, copy = (Image.open(io.BytesIO(item)) for item in (content, stripped))
    np.testing.assert_array_equal(copy, original)
    assert dict(copy.getexif()) == ({ExifTags.Base.Orientation: 6} if orientation == 6 else {})
    assert strip_metadata(stripped) == stripped


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "BMP"])
def test_file_without_metadata_is_unchanged(image_format):
    content = encode_image(image_format)
    assert strip_metadata(content) == content
