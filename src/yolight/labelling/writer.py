"""Writes the results of `yolight label`: a dataset, `order.csv` and `report.html`."""

import csv
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolight.datasets.writer import write_dataset
from yolight.reports.html_pages import write_page
from yolight.reports.thumbnails import draw_labelled_thumbnail, encode_data_uri
from yolight.structures.samples import SPLITS, Dataset, Sample
from yolight.system.drawing import draw_boxes
from yolight.system.files import escape_invalid_characters
from yolight.system.output_directory import OutputDirectory

MAX_REPORT_IMAGES = 48
THUMBNAIL_SIDE = 480
ERROR_BOX_COLOUR = (255, 255, 255)


class SelectedImage(NamedTuple):
    """An image whose labels the user should correct."""

    sample: Sample
    score: float  # its uncertainty, or the severity of its suspected label errors
    reason: str
    error_box: np.ndarray | None = None  # [4], of the most severe suspected error


@dataclass(frozen=True)
class LabelResults:
    """The result of `yolight.label`. It is a path-like object for its output directory."""

    path: Path
    pictures: list[Path]  # the original images, in the order in which to correct them
    summary: str

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return escape_invalid_characters(self.summary)


def write_selection(
    images: list[SelectedImage],
    dataset: Dataset,
    format_name: str,
    output_directory: OutputDirectory,
    notes: list[str],
    reserved_names: Iterable[str] = (),
) -> None:
    """Write `images` as a dataset for a labelling tool, with `order.csv` and `report.html`.

    Args:
        images: The images, by rank.
        dataset: Supplies the classes and each image's split. Other images go to "train".
        format_name: The annotation format.
        output_directory: Receives the files.
        notes: Sentences for the top of the report.
        reserved_names: File names that the image copies must not have.
    """
    split_by_file = {
        sample.file: name for name, samples in dataset.splits.items() for sample in samples
    }
    samples = [image.sample for image in images]
    train, val, test = (
        [sample for sample in samples if split_by_file.get(sample.file, "train") == split]
        for split in SPLITS
    )
    subset = replace(dataset, train=train, val=val, test=test)
    written_dataset = write_dataset(
        subset,
        format_name,
        output_directory,
        apply_orientation=False,
        keep_metadata=False,
        reserved_names=reserved_names,
    )
    copy_paths = {
        original.file: copy.path
        for original, copy in zip(subset.samples, written_dataset.samples, strict=True)
    }
    _write_order_table(output_directory.prepare_file("order.csv"), images, copy_paths)
    figures = [
        (_encode_thumbnail(image), copy_paths[image.sample.file].name, image.reason)
        for image in images[:MAX_REPORT_IMAGES]
    ]
    write_page(
        output_directory.prepare_file("report.html"),
        "label.html",
        title="Images to correct",
        notes=[escape_invalid_characters(note) for note in notes],
        classes=written_dataset.classes,
        figures=figures,
    )


def _write_order_table(
    path: Path, images: list[SelectedImage], copy_paths: dict[str, Path]
) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv_writer = csv.writer(file)
        csv_writer.writerow(["rank", "picture", "score", "reason", "original"])
        for rank, (sample, score, reason, _) in enumerate(images, 1):
            # Each cell starts with a directory or a fixed word, so none is a spreadsheet formula.
            copy_path = copy_paths[sample.file].as_posix()
            original_path = escape_invalid_characters(str(sample.path.absolute()))
            csv_writer.writerow([rank, copy_path, round(score, 3), reason, original_path])


def _encode_thumbnail(image: SelectedImage) -> str:
    pixels = draw_labelled_thumbnail(image.sample, THUMBNAIL_SIDE)
    if image.error_box is not None:
        margin = np.array([-3, -3, 3, 3])
        boxes = image.error_box[None] * THUMBNAIL_SIDE / max(image.sample.size) + margin
        draw_boxes(pixels, boxes, [ERROR_BOX_COLOUR], min_thickness=3)
    return encode_data_uri(pixels)
