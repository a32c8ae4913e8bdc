import numpy as np
import pytest
from clips import compute_mean_error, draw_scene, write_clip

from yolight.video.reader import read_frames


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("is_mirrored", [False, True])
def test_display_matrix_is_applied(tmp_path, degrees, is_mirrored):
    def set_rotation(stream):
        stream.set_display_rotation(degrees, hflip=is_mirrored)

    expected = np.rot90(draw_scene(), degrees // 90)
    expected = expected[:, ::-1] if is_mirrored else expected
    clip = write_clip(tmp_path / "a.mp4", [draw_scene()], configure=set_rotation)
    ((_, pixels),) = read_frames(clip)
    assert pixels.shape == expected.shape and compute_mean_error(pixels, expected) < 6


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [("a.mov", "png", "rgba"), ("a.webm", "libvpx-vp9", "yuva420p")],
)
def test_transparent_pixels_are_hidden(tmp_path, name, codec, pixel_format):
    rgba = np.dstack([draw_scene(), np.full((64, 96), 255, np.uint8)])
    rgba[:, :48, 3] = 0

    def set_pixel_format(stream):
        stream.codec_context.pix_fmt = pixel_format

    clip = write_clip(tmp_path / name, [rgba], codec=codec, configure=set_pixel_format)
    ((_, pixels),) = read_frames(clip)
    assert pixels[:, :44].std(axis=(0, 1)).max() < 2
    assert compute_mean_error(pixels[:, 52:], draw_scene()[:, 52:]) < 8
