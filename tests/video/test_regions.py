from pathlib import Path

import pytest
from clips import draw_scene, run_predict, write_clip
from PIL import Image

from yolight import UserError
from yolight.video.counters import LineCounter, ZoneCounter


@pytest.mark.parametrize(
    "coordinates", [[], [1, 2, 3], [5, 5, 5, 5], ["a", 1, 2, 3], [0, 0, 1, 1, 2, 2]]
)
@pytest.mark.parametrize("counter_class", [LineCounter, ZoneCounter])
def test_invalid_coordinates_are_rejected(counter_class, coordinates):
    with pytest.raises(UserError, match="Give"):
        counter_class(coordinates)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"line": [0.5, 0, 0.5, 1]}, "normalised"),
        ({"zones": {"desk": [0.1, 0.1, 1.05, 0.9]}}, r"zones\.desk=.* normalised"),
        ({"lines": {"door": [0, 400, 1280, 400]}}, r"lines\.door=.* outside .* 96x64"),
        ({"line": [80, 100, 130, 50]}, "outside"),  # only its bounding box overlaps the frame
        ({"line": [96, 0, 96, 64]}, "outside"),
        ({"zone": [80, 100, 130, 50, 130, 100]}, "outside"),
    ],
)
def test_region_outside_the_frame_is_rejected_before_any_output(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        run_predict(write_clip(tmp_path / "a.mp4", [draw_scene()] * 2), **options)
    assert not Path("predictions/detections.jsonl").exists()


def test_zone_is_checked_against_an_image(tmp_path):
    Image.fromarray(draw_scene()).save(tmp_path / "a.png")
    with pytest.raises(UserError, match="outside"):
        run_predict(tmp_path / "a.png", zone=[100, 0, 200, 50])
    assert run_predict(tmp_path / "a.png", zone=[-9, -9, 200, 200]).summary["zone"]["total"] == 2
