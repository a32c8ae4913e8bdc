"""The return value of `yolight.predict`."""

from pathlib import Path

import pytest
from clips import SQUARES_MODEL
from prediction_files import write_scene_image

import yolight


def test_results_render_in_a_notebook_and_the_allocator_is_unchanged(tmp_path, monkeypatch):
    monkeypatch.setattr("yolight.commands.predict.reuse_freed_memory", pytest.fail)
    for name in ("<script>.png", "b.png"):
        write_scene_image(tmp_path / name)
    result = yolight.predict(source=tmp_path, weights=SQUARES_MODEL, zone=[0, 0, 48, 64])
    assert repr(result).splitlines()[:2] == ["In 2 images: 2 blue, 2 red.", "In the zone: 2 red."]
    page = Path(result, "report.html").read_text()
    assert page.count("<img") == 4 and "<script>" not in page and "&lt;script&gt;.png" in page
    assert "<iframe" in result._repr_html_() and "<img" not in result._repr_html_()
