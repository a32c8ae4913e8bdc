"""The synthetic demo dataset: drawn faces among distractors, so a first run needs no download."""

import random
from pathlib import Path

from yolight.system.synthetic_scenes import draw_scene

SCENE_VERSION = 1  # increment when `draw_scene` changes, to invalidate cached scenes


def write_scenes(directory: Path, train_count: int = 192, val_count: int = 48) -> None:
    """Write a deterministic Pascal VOC dataset to `directory`/train and `directory`/val."""
    for split, image_count in (("train", train_count), ("val", val_count)):
        (directory / split).mkdir(parents=True)
        for index in range(image_count):
            image, faces = draw_scene(random.Random(f"{split}{index}"))
            image.save(directory / split / f"scene{index:03}.jpg", quality=90)
            objects = "".join(
                f"<object><name>{name}</name><bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
                f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
                for name, (x1, y1, x2, y2) in faces
            )
            (directory / split / f"scene{index:03}.xml").write_text(
                f"<annotation>{objects}</annotation>"
            )
