"""The annotated and blurred copies."""

from pathlib import Path

import numpy as np
from clips import (
    decode_frames,
    draw_scene,
    run_predict,
    write_clip,
)
from PIL import Image
from prediction_files import write_scene_image


def test_copy_names_are_unique(tmp_path):
    write_clip(tmp_path / "a.avi", [draw_scene()] * 3)
    write_clip(tmp_path / "a.avi.mp4", [draw_scene()] * 4)
    run_predict(tmp_path)
    frame_counts = [len(decode_frames(f"predictions/{name}.mp4")) for name in ("a.avi", "a.avi_2")]
    assert frame_counts == [4, 3]


def test_blurred_output_directory_contains_no_unblurred_object(tmp_path):
    exif = Image.Exif()
    exif[0x010E] = "a thumbnail would be here"
    write_scene_image(tmp_path / "new/a.jpg", exif=exif, quality=100)
    rgba_pixels = np.dstack([draw_scene(), np.full((64, 96), 255, np.uint8)])
    rgba_pixels[:, :48, 3] = 0
    write_scene_image(tmp_path / "new/b.png", rgba_pixels)
    run_predict(tmp_path / "new")
    run_predict(tmp_path / "new", draw="blur")
    assert b"thumbnail" not in Path("predictions/a.jpg").read_bytes()
    assert "<img" not in Path("predictions/report.html").read_text()
    square = np.asarray(Image.open("predictions/a.jpg"))[36:48, 66:78].astype(int)
    assert np.abs(np.diff(square, axis=0)).mean() < 4
    # The red square was in this transparent region.
    region = np.asarray(Image.open("predictions/b.png"))[8:32, 8:32].astype(int)
    assert np.abs(region[..., 0] - region[..., 1]).max() < 20
