"""The baseline's copy of the dataset, and its tasks."""

import argparse
import json
import shutil
from pathlib import Path

from benchmarks.common.processes import ProcessResult, run_ultralytics_task
from yolight.datasets.formats import yolo
from yolight.datasets.loading import load_dataset
from yolight.datasets.spec import DataSpec
from yolight.datasets.splits import with_validation
from yolight.structures.samples import Dataset


def get_dataset_file(options: argparse.Namespace) -> Path:
    """Return the path of the `data.yaml` that `prepare_dataset` writes."""
    return options.output_directory / "data" / "data.yaml"


def prepare_dataset(options: argparse.Namespace) -> Dataset:
    """Return the dataset with yolight's default split, and copy that split in YOLO format.

    An image's file name is its index in its split, which becomes the baseline's `image_id`.
    """
    spec, dataset_file = DataSpec(root=options.dataset), get_dataset_file(options)
    dataset = with_validation(load_dataset(spec), share=spec.val_share, seed=spec.split_seed)
    root = dataset_file.parent
    for split, samples in (("train", dataset.train), ("val", dataset.val)):
        image_directory, label_directory = root / "images" / split, root / "labels" / split
        image_directory.mkdir(parents=True, exist_ok=True)
        label_directory.mkdir(parents=True, exist_ok=True)
        for index, sample in enumerate(samples):
            shutil.copyfile(sample.file, image_directory / f"{index}{sample.path.suffix}")
            annotation = yolo.serialize_sample(sample, dataset.classes)
            (label_directory / f"{index}.txt").write_text(annotation)
    splits = {"train": "images/train", "val": "images/val"}
    dataset_file.write_text(json.dumps({"path": str(root), **splits, "names": dataset.classes}))
    return dataset


def run_baseline_task(
    options: argparse.Namespace, task_name: str, log_file: Path, /, **arguments: object
) -> ProcessResult:
    """Run a task of `workers/ultralytics_tasks.py` with the interpreter `--baseline`."""
    return run_ultralytics_task(
        options.baseline, options.output_directory, task_name, log_file, **arguments
    )
