"""The manual's Python blocks run as written, and its links resolve."""

import itertools
import re
import runpy
import shutil
import sys
import time
import tomllib
from pathlib import Path
from unittest.mock import Mock

import av
import pytest
from PIL import Image
from support import REPOSITORY_ROOT, draw_squares

from yolight import Detector
from yolight.geometry.box_ops_numpy import compute_pairwise_iou

PAGES = [
    REPOSITORY_ROOT / "README.md",
    REPOSITORY_ROOT / "CONTRIBUTING.md",
    *sorted((REPOSITORY_ROOT / "docs").glob("*.md")),
]
PYTHON_BLOCKS = {
    page.name: blocks
    for page in PAGES
    if (blocks := re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
}


@pytest.mark.parametrize("page", PYTHON_BLOCKS)
def test_python_blocks_run_in_page_order(page, squares_dataset, trained_run, monkeypatch):
    shutil.copytree(squares_dataset, "my/dataset")
    if 'out="outputs/mine"' not in "".join(PYTHON_BLOCKS[page]):
        shutil.copytree(trained_run, "outputs/mine")
    pixels = draw_squares(500)[0]
    Image.fromarray(pixels).save("street.jpg")
    with av.open("street.mp4", "w") as container:
        video = container.add_stream("libx264", 25, width=96, height=64)
        for _ in range(10):
            container.mux(video.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(video.encode())
    # A small input size, and a clock that reaches time=10m in about sixty steps.
    monkeypatch.setattr("yolight.training.auto_config.DEFAULT_INPUT_SIDE", 96)
    clock = itertools.count(time.time(), 4)
    monkeypatch.setattr("yolight.training.callbacks.stopping.time", Mock(time=lambda: next(clock)))
    for block in PYTHON_BLOCKS[page]:
        exec(compile(block, page, "exec"), variables := {})
        if "boxes" in variables:  # an export, run without yolight
            expected = Detector.load("outputs/mine", threshold=0.4, device="cpu")("street.jpg")
            assert compute_pairwise_iou(expected.boxes, variables["boxes"]).max(1).min() > 0.7


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve_to_a_file_and_heading(page):
    for file, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = Path(page.parent, file) if file else page
        assert target.exists(), file
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_readme_links_to_every_page():
    readme = (REPOSITORY_ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"{page.name})" not in readme] == []


def test_draw_figures_writes_the_diagrams(monkeypatch, trained_run):
    monkeypatch.setattr(sys, "argv", ["draw_figures.py", str(trained_run), "--out", "."])
    runpy.run_path(str(REPOSITORY_ROOT / "docs" / "draw_figures.py"), run_name="__main__")
    for name in ("anchors.jpg", "detections.jpg", "matching.jpg"):
        assert Image.open(name).size == Image.open(REPOSITORY_ROOT / "docs" / "figures" / name).size


def test_ci_runs_the_readme_test_command():
    readme_lines = (REPOSITORY_ROOT / "README.md").read_text("utf-8").splitlines()
    [test_command] = [line for line in readme_lines if line.endswith(" pytest")]
    assert (REPOSITORY_ROOT / ".ci" / "run").read_text("utf-8").splitlines()[-1] == test_command


def test_lock_file_names_only_public_hosts():
    lock_text = (REPOSITORY_ROOT / "uv.lock").read_text("utf-8")
    assert set(re.findall(r"\w+://([^/]*)", lock_text)) == {"pypi.org", "files.pythonhosted.org"}
    sources = [package["source"] for package in tomllib.loads(lock_text)["package"]]
    assert all(
        source in ({"registry": "https://pypi.org/simple"}, {"editable": "."}) for source in sources
    )
