"""Locating, copying and generating the benchmarks' inputs."""

import shutil
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import av
import cv2
import numpy as np

from yolight.datasets.formats import voc
from yolight.structures.samples import Sample
from yolight.system.drawing import get_class_colour

IMAGES_PER_DIRECTORY = 1000


def find_dataset(name: str, directories: Sequence[Path]) -> Path:
    """Return the first subdirectory of `directories` that is called `name`; exit if none is."""
    for directory in directories:
        if (directory / name).is_dir():
            return directory / name
    sys.exit(f"{name}/ is in none of {', '.join(map(str, directories))}. Add its parent directory.")


def shuffle_samples(samples: Sequence[Sample], seed: int = 0) -> list[Sample]:
    """Return `samples` in a seeded random order."""
    order = np.random.default_rng(seed).permutation(len(samples))
    return [samples[index] for index in order.tolist()]


def copy_samples(samples: Iterable[Sample], classes: Sequence[str] | None, directory: Path) -> None:
    """Copy the images to `directory`, each with a VOC annotation unless `classes` is None."""
    directory.mkdir(parents=True, exist_ok=True)
    for sample in samples:
        image_path = Path(shutil.copy(sample.file, directory))
        if classes is not None:
            image_path.with_suffix(".xml").write_text(voc.serialize_sample(sample, classes))


def generate_dataset(
    directory: Path,
    image_count: int,
    image_size: tuple[int, int] = (160, 120),
    box_count: int = 3,
    class_count: int = 3,
) -> Path:
    """Write a YOLO-format dataset of distinct images, unless `directory` already has one.

    Each image has `box_count` rectangles, in the colours of their classes.

    Returns:
        `directory`.
    """
    classes_file = directory / "classes.txt"
    if classes_file.exists():
        return directory
    generator = np.random.default_rng(0)
    side = min(0.2, 0.7 / box_count**0.5)  # normalised
    for index in range(image_count):
        stem = directory / f"{index // IMAGES_PER_DIRECTORY:03}" / f"{index:06}"
        stem.parent.mkdir(parents=True, exist_ok=True)
        pixels = cv2.resize(generator.integers(0, 255, (9, 12, 3), np.uint8), image_size)
        class_ids = generator.integers(0, class_count, box_count).tolist()
        centers = generator.uniform(0.1, 0.9, (box_count, 2))
        lines = []
        for class_id, center in zip(class_ids, centers, strict=True):
            corners = np.r_[center - side / 2, center + side / 2] * (image_size * 2)
            x1, y1, x2, y2 = corners.round().astype(int)
            pixels[y1:y2, x1:x2] = get_class_colour(class_id)
            lines.append(f"{class_id} {center[0]:.4f} {center[1]:.4f} {side} {side}\n")
        cv2.imwrite(f"{stem}.jpg", pixels)
        stem.with_suffix(".txt").write_text("".join(lines))
    classes_file.write_text("".join(f"class{class_id}\n" for class_id in range(class_count)))
    return directory


def write_video(
    path: Path, frames: Iterable[np.ndarray], frame_size: tuple[int, int], frame_rate: int
) -> None:
    """Encode uint8 RGB `frames` of `frame_size` (width, height) as H.264."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", frame_rate, {"preset": "veryfast"})
        stream.codec_context.width, stream.codec_context.height = frame_size
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())
