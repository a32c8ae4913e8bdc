import cv2
import numpy as np
import pytest
from image_files import NOISE, RAMP, encode_image, read_pixels
from PIL import Image

from yolight.system.image_io import to_rgb_array


@pytest.mark.parametrize(
    ("values", "image_format"),
    [
        ((RAMP * 4095).astype(np.uint16), "PNG"),
        ((RAMP * 4095).astype(np.uint16), "TIFF"),
        ((29_000 + RAMP * 630).round().astype(np.uint16), "TIFF"),  # thermal, in centikelvin
        ((RAMP * 65_535).astype(np.uint16), "PNG"),
        ((RAMP * 4000 - 1000).astype(np.int32), "TIFF"),
        (RAMP.astype(np.float32), "TIFF"),
        ((RAMP * 60 - 20).astype(np.float32), "TIFF"),
    ],
)
def test_high_bit_depth_ramp_is_stretched_to_the_full_range(values, image_format):
    assert (
        np.abs(read_pixels(encode_image(values, image_format)) - RAMP[..., None] * 255).max() <= 1
    )


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_12_bit_colour_keeps_contrast_and_channel_order(suffix):
    rgb = np.stack([RAMP, 1 - RAMP, RAMP / 2], 2)
    data = cv2.imencode(suffix, (rgb[..., ::-1] * 4095).astype(np.uint16))[1].tobytes()
    assert np.abs(read_pixels(data) - rgb * 255).max() <= 1


def test_full_range_16_bit_image_is_not_stretched():
    values = (5000 + RAMP * 50_000).astype(np.uint16)
    assert (read_pixels(encode_image(values, "PNG"))[..., 0] == values // 256).all()


def test_hot_pixels_and_no_data_values_do_not_reduce_contrast():
    values = RAMP.astype(np.float32)
    values[5, 5], values[9, 9], values[20:24, 20:24], values[28:, 30:34] = (
        900,
        np.inf,
        np.nan,
        -3e38,
    )
    assert np.abs(read_pixels(encode_image(values, "TIFF"))[0, :, 0] - RAMP[0] * 255).max() <= 1


def test_small_thermal_object_keeps_contrast_against_sensor_noise():
    values = np.random.default_rng(0).normal(29_000, 3, (400, 400)).astype(np.uint16)
    values[100:104, 100:104] += 500
    grey_levels = read_pixels(encode_image(values, "PNG"))[..., 0]
    assert grey_levels[101, 101] > 240 and grey_levels[200:].max() < 20


@pytest.mark.parametrize(("foreground", "background"), [(0, 255), (255, 0)])
def test_alpha_is_composited_on_a_contrasting_background(foreground, background):
    rgba = np.dstack([NOISE, np.zeros((32, 64), np.uint8)])
    rgba[8:16, 8:16] = (foreground, foreground, foreground, 255)
    expected = np.full((32, 64, 3), background)
    expected[8:16, 8:16] = foreground
    files = [
        encode_image(rgba, "PNG"),
        encode_image(rgba, "TIFF"),
        encode_image(rgba, "WEBP", lossless=True, exact=True),
        encode_image(Image.fromarray(rgba).convert("LA"), "PNG"),
        cv2.imencode(".png", rgba.astype(np.uint16) * 257)[1].tobytes(),
    ]
    for data in files:
        assert (read_pixels(data) == expected).all()
    assert (to_rgb_array(Image.fromarray(rgba))[0] == expected).all()


def test_transparent_palette_entry_is_composited():
    image = Image.fromarray((RAMP > 0.5).astype(np.uint8)).convert("P")
    image.putpalette([200, 0, 0, 0, 0, 90])
    for image_format in ("PNG", "GIF"):
        pixels = read_pixels(encode_image(image, image_format, transparency=0))
        assert pixels[0, 0].tolist() == [255, 255, 255] and pixels[0, -1].tolist() == [0, 0, 90]
