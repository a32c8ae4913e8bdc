"""Draw the manual's figures from demo scenes, into docs/figures/."""

import argparse
import random
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from yolight import Detector
from yolight.geometry.anchors import Anchors
from yolight.geometry.matcher import Matcher
from yolight.geometry.targets import GroundTruth
from yolight.reports.thumbnails import build_image_grid
from yolight.system.drawing import draw_boxes, get_class_colour
from yolight.system.synthetic_scenes import draw_scene
from yolight.training.callbacks.monitor import draw_anchor_grid

SCENE_SIZE, SEED_COUNT = (416, 312), 60
ANCHORS = Anchors([8, 16, 32, 64], [[1, 1], [1, 2], [2, 1]])
DRAWN_SPANS = (16, 64)
MATCHING_RULES = ("nearest", "centre", "best_shape")


def draw_anchors(image: Image.Image, span: int) -> np.ndarray:
    """Return `image`, dimmed, with the cell centres of `span` and the middle cell's anchors."""
    shape_count = len(ANCHORS.aspects)
    matcher = Matcher(Anchors([span], ANCHORS.aspects), image.size)
    boxes = matcher.boxes.view(-1, shape_count, 4).numpy()  # [cells, shapes, 4]
    pixels = np.array(image) // 2
    pixels[span // 2 :: span, span // 2 :: span] = 255
    cell_centers = boxes[:, 0, :2] + span / 2
    middle_index = np.abs(cell_centers - np.divide(image.size, 2)).sum(1).argmin()
    colours = [get_class_colour(index) for index in range(shape_count)]
    return draw_boxes(pixels, boxes[middle_index, ::-1], colours)


def draw_assignment(image: Image.Image, boxes: torch.Tensor, rule: str) -> np.ndarray:
    """Return `image` with `boxes` [N, 4] and the anchors that `rule` assigns to them."""
    is_valid = torch.ones(1, len(boxes), dtype=torch.bool)
    ground_truth = GroundTruth(boxes[None], is_valid[..., None], is_valid, ~is_valid)
    matcher = Matcher(ANCHORS, image.size, rule)
    return draw_anchor_grid(
        torch.tensor(np.array(image)[None]), matcher(ground_truth), matcher.boxes
    )


def save_figure(panels: Sequence[np.ndarray], path: Path) -> None:
    """Save `panels` side by side."""
    Image.fromarray(build_image_grid(panels)).save(path, quality=88, subsampling=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", help="a run that was trained on the demo dataset")
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("figures"))
    options = parser.parse_args()

    all_scenes = (draw_scene(random.Random(seed)) for seed in range(SEED_COUNT))
    scenes = [scene for scene in all_scenes if scene[0].size == SCENE_SIZE]
    detector = Detector.load(options.weights)
    panels = [np.asarray(detector(image).draw(image)) for image, _ in scenes[:2]]
    save_figure(panels, options.out / "detections.jpg")

    image, faces = scenes[0]
    save_figure([draw_anchors(image, span) for span in DRAWN_SPANS], options.out / "anchors.jpg")
    boxes = torch.tensor([box for _, box in faces], dtype=torch.float32)
    panels = [draw_assignment(image, boxes, rule) for rule in MATCHING_RULES]
    save_figure(panels, options.out / "matching.jpg")


if __name__ == "__main__":
    main()
