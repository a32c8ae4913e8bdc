"""Input images and output snapshots for the prediction tests."""

from pathlib import Path

from clips import OUTPUT_DIRECTORY, draw_scene
from PIL import Image


def write_scene_image(path, pixels=None, **save_options):
    """Save `pixels`, by default a scene with a red and a blue square, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(draw_scene() if pixels is None else pixels).save(path, **save_options)
    return path


def read_files(directory=OUTPUT_DIRECTORY):
    """Return the content of every file under `directory`, by path."""
    return {file: file.read_bytes() for file in Path(directory).rglob("*") if file.is_file()}
