"""Validation accuracy and training time on public datasets, with no key but the data and model.

Each dataset is looked up by name in the given directories: aquarium/, construction/, chess/ and
face-mask/. `aquarium50` is aquarium with only 50 labelled training images. The `student` trains on
it, and on the other images as pseudo-labelled by the `yolo_dinov2` run.

Complete runs in --out are reused, and interrupted ones are resumed.
"""

import argparse
import logging
from pathlib import Path
from typing import Any

import yolight
from benchmarks.common.console import (
    add_output_argument,
    add_overrides_argument,
    create_parser,
    format_table,
    parse_overrides,
)
from benchmarks.common.datasets import copy_samples, find_dataset, shuffle_samples

SUBSET_NAME, SUBSET_SOURCE, LABELLED_COUNT = "aquarium50", "aquarium", 50
METRIC_BY_DATASET = {
    "aquarium": "ap50",
    SUBSET_NAME: "ap50",
    "construction": "ap50",
    "chess": "ap50",
    "face-mask": "ap",
}
METRIC_NAMES = {"ap50": "mAP50", "ap": "mAP50-95"}
MODELS = ("default", "yolo_dinov2", "student")


def write_labelled_subset(root: Path, directory: Path) -> None:
    """Copy the dataset `root` to `labelled/`, but most of its training images to `unlabelled/`."""
    dataset = yolight.load_dataset(root)
    samples = shuffle_samples(dataset.train)
    copy_samples(samples[:LABELLED_COUNT], dataset.classes, directory / "labelled" / "train")
    copy_samples(dataset.val, dataset.classes, directory / "labelled" / "val")
    copy_samples(samples[LABELLED_COUNT:], None, directory / "unlabelled")


def prepare_dataset(name: str, options: argparse.Namespace) -> Path:
    """Return the `data.root` of the dataset `name`."""
    if name != SUBSET_NAME:
        return find_dataset(name, options.directories)
    directory = options.output_directory / SUBSET_NAME
    if not directory.exists():
        write_labelled_subset(find_dataset(SUBSET_SOURCE, options.directories), directory)
    return directory / "labelled"


def train_model(model: str, name: str, root: Path, options: argparse.Namespace) -> yolight.Run:
    """Return the complete run of `model` on the dataset `name`, training or resuming if needed."""
    run = yolight.Run(options.output_directory / f"{name}_{model}")
    if run.metrics_file.exists():
        return run
    if run.has_started:
        return yolight.train(resume=run)
    overrides: dict[str, Any] = {"data.root": root}
    if model == "student":
        overrides["teacher"] = train_model("yolo_dinov2", name, root, options)
        overrides["data.unlabelled"] = root.with_name("unlabelled")
    elif model != "default":
        overrides["model"] = model
    return yolight.train(out=run.path, **overrides | parse_overrides(options.overrides))


def measure_accuracy(model: str, name: str, root: Path, options: argparse.Namespace) -> str:
    """Return one cell of the table."""
    if model == "student" and name != SUBSET_NAME:
        return ""
    metrics = train_model(model, name, root, options).metrics
    score, minutes = metrics[METRIC_BY_DATASET[name]], metrics["seconds"] / 60
    return f"{score:.3f} ({metrics['steps']:,} steps, {minutes:.1f} min)"


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("directories", type=Path, nargs="+", help="the datasets' parents")
    names = list(METRIC_BY_DATASET)
    parser.add_argument("--datasets", nargs="+", default=names, choices=names)
    parser.add_argument("--models", nargs="+", default=["default"], choices=MODELS)
    add_overrides_argument(parser)
    add_output_argument(parser, "accuracy")
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")

    roots = {name: prepare_dataset(name, options) for name in options.datasets}
    header = ["Model", *(f"{name}, {METRIC_NAMES[METRIC_BY_DATASET[name]]}" for name in roots)]
    rows = [
        [model, *(measure_accuracy(model, name, root, options) for name, root in roots.items())]
        for model in options.models
    ]
    print(format_table(header, rows))


if __name__ == "__main__":
    main()
