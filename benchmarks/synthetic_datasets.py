"""mAP50, time and memory of the default training on datasets that need automatic configuration.

The classes of `arrows` are mirror images of each other, and `small_objects` has 20 px objects in
12-megapixel images.
"""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from benchmarks.common.console import (
    add_output_argument,
    add_overrides_argument,
    create_parser,
    format_table,
)
from benchmarks.common.processes import YOLIGHT_COMMAND, run_process
from yolight import Run
from yolight.datasets.formats import voc
from yolight.structures.samples import Sample

RIGHT_ARROW = np.array(
    [[0, 0.35], [0.55, 0.35], [0.55, 0], [1, 0.5], [0.55, 1], [0.55, 0.65], [0, 0.65]]
)
CROSS = np.array(
    [[1, 0], [2, 0], [2, 1], [3, 1], [3, 2], [2, 2], [2, 3], [1, 3], [1, 2], [0, 2], [0, 1], [1, 1]]
)
PIXELS_PER_DISTRACTOR = 20_000


class DatasetSpec(NamedTuple):
    """The parameters of one generated dataset."""

    polygons: dict[str, np.ndarray]  # by class name: [vertices, 2], in the unit square
    image_size: tuple[int, int]
    side_range: tuple[int, int]  # of an object, in pixels
    object_count: int  # per image
    image_count: int


DATASETS = {
    # The class names must not reveal the direction.
    "arrows": DatasetSpec(
        polygons={"a": RIGHT_ARROW, "b": RIGHT_ARROW * [-1, 1] + [1, 0]},
        image_size=(416, 320),
        side_range=(30, 80),
        object_count=4,
        image_count=150,
    ),
    "small_objects": DatasetSpec(
        polygons={"cross": CROSS / 3, "wedge": np.array([[0, 1], [0.5, 0], [1, 1]])},
        image_size=(4000, 3000),
        side_range=(18, 23),
        object_count=12,
        image_count=60,
    ),
}


def draw_background(generator: np.random.Generator, image_size: tuple[int, int]) -> np.ndarray:
    """Return low-frequency noise with circles and lines as distractors: [height, width, 3]."""
    width, height = image_size
    noise = generator.integers(70, 190, (2 + height // 100, 2 + width // 100, 3), np.uint8)
    pixels = cv2.resize(noise, image_size, interpolation=cv2.INTER_CUBIC)
    for _ in range(width * height // PIXELS_PER_DISTRACTOR):
        start, colour = generator.integers(image_size), generator.integers(0, 255, 3).tolist()
        if generator.random() < 0.5:
            cv2.circle(pixels, start.tolist(), int(generator.integers(4, 30)), colour, -1)
        else:
            end = start + generator.integers(-80, 80, 2)
            cv2.line(pixels, start.tolist(), end.tolist(), colour, 3)
    return pixels


def draw_objects(
    generator: np.random.Generator, pixels: np.ndarray, spec: DatasetSpec
) -> tuple[np.ndarray, np.ndarray]:
    """Draw randomly coloured objects on `pixels`, one per column so that none is occluded.

    Returns:
        The boxes, float32 [objects, 4], and their one-hot labels, bool [objects, classes].
    """
    polygons, (width, height) = list(spec.polygons.values()), spec.image_size
    column_width = width // spec.object_count
    boxes, class_ids = [], generator.integers(len(polygons), size=spec.object_count)
    for column_index, class_id in enumerate(class_ids):
        side = generator.integers(*spec.side_range)
        top_left = generator.integers([column_width - side, height - side])
        top_left[0] += column_index * column_width
        colour = (generator.integers(0, 50, 3) + 205 * generator.integers(0, 2, 3)).tolist()
        cv2.fillPoly(pixels, [(top_left + polygons[class_id] * side).round().astype(int)], colour)
        boxes.append([*top_left, *(top_left + side)])
    return np.array(boxes, np.float32), np.eye(len(polygons), dtype=bool)[class_ids]


def write_dataset(directory: Path, spec: DatasetSpec) -> None:
    """Write the dataset in VOC format."""
    generator = np.random.default_rng(0)
    directory.mkdir(parents=True)
    for index in range(spec.image_count):
        pixels = draw_background(generator, spec.image_size)
        boxes, labels = draw_objects(generator, pixels, spec)
        path = directory / f"{index:03}.jpg"
        cv2.imwrite(str(path), pixels)
        sample = Sample(str(path), spec.image_size, boxes, labels, np.zeros(len(boxes), bool))
        path.with_suffix(".xml").write_text(voc.serialize_sample(sample, list(spec.polygons)))


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--datasets", nargs="+", default=list(DATASETS), choices=DATASETS)
    add_overrides_argument(parser)
    add_output_argument(parser, "synthetic_datasets")
    options = parser.parse_args()

    rows = []
    for name in options.datasets:
        root, run = options.output_directory / name, Run(options.output_directory / f"{name}_run")
        if not root.exists():
            write_dataset(root, DATASETS[name])
        command = [*YOLIGHT_COMMAND, "train", f"data.root={root}", f"out={run.path}"]
        result = run_process([*command, *options.overrides], root.with_suffix(".log"))
        cost = f"{result.seconds:.0f}", f"{result.peak_megabytes:.0f}"
        rows.append([name, run.metrics["steps"], f"{run.metrics['ap50']:.3f}", *cost])
    print(format_table(["Dataset", "Steps", "mAP50", "Seconds", "Peak MB"], rows))


if __name__ == "__main__":
    main()
