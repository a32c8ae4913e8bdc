"""Accuracy after adding the images that `yolight label` selects, or as many random images.

The dataset's ground truth simulates a person's corrections. For each seed, an initial model trains
on a few random images and selects more. Two more models train on the initial images plus the
selected ones, and plus random ones. Each model validates on a generated split of its own images,
as a user's would, and is then evaluated on the dataset's validation split, which none of them saw.

Complete runs in --out are reused.
"""

import argparse
import json
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

import yolight
from benchmarks.common.console import (
    add_output_argument,
    add_overrides_argument,
    create_parser,
    format_table,
    parse_overrides,
)
from benchmarks.common.datasets import shuffle_samples
from yolight.datasets.writer import write_dataset
from yolight.structures.samples import Dataset, Sample
from yolight.system.output_directory import OutputDirectory

RESULT_FILE = "result.json"


class Result(NamedTuple):
    """The labelling cost of one model, and its scores on the dataset's validation split."""

    box_count: int
    ap: float
    ap50: float


def train_and_evaluate(
    dataset: Dataset, samples: list[Sample], directory: Path, seed: int, options: argparse.Namespace
) -> Result:
    """Train on `samples` of `dataset`. `directory` receives `data/`, `run/` and the result."""
    run, result_file = yolight.Run(directory / "run"), directory / RESULT_FILE
    if not run.metrics_file.exists():
        shutil.rmtree(directory, ignore_errors=True)
        subset = replace(dataset, train=samples, val=[], test=[])
        with OutputDirectory(directory / "data", "convert") as output_directory:
            write_dataset(subset, "coco", output_directory, apply_orientation=False)
        overrides = parse_overrides(options.overrides)
        yolight.train(
            data=directory / "data", out=run.path, seed=seed, model=options.model, **overrides
        )
    if not result_file.exists():
        metrics = yolight.evaluate(
            weights=run, data=options.dataset, split="val", out=directory / "val"
        )
        box_count = sum(len(sample.boxes) for sample in samples)
        result_file.write_text(json.dumps([box_count, metrics["ap"], metrics["ap50"]]))
    return Result(*json.loads(result_file.read_bytes()))


def select_samples(pool: Sequence[Sample], count: int, seed_directory: Path) -> list[Sample]:
    """Return the samples that the initial model selects. `label` gets no annotations of `pool`."""
    pool_directory = seed_directory / "pool"
    pool_directory.mkdir(exist_ok=True)
    sample_by_path = {
        pool_directory / f"{index}{sample.path.suffix}": sample for index, sample in enumerate(pool)
    }
    for path, sample in sample_by_path.items():
        shutil.copyfile(sample.path, path)
    selection = yolight.label(
        source=pool_directory,
        weights=seed_directory / "initial" / "run",
        data=seed_directory / "initial" / "data",
        count=count,
        out=seed_directory / "selection",
    )
    shutil.rmtree(pool_directory)
    return [sample_by_path[path] for path in selection.pictures]


def measure_seed(dataset: Dataset, seed: int, options: argparse.Namespace) -> dict[str, Result]:
    """Return the results of the `initial`, `random` and `selected` training images."""
    directory = options.output_directory / f"seed{seed}"
    shuffled = shuffle_samples(dataset.train, seed)
    initial, pool = shuffled[: options.initial_count], shuffled[options.initial_count :]

    def measure_subset(name: str, added: list[Sample]) -> Result:
        return train_and_evaluate(dataset, initial + added, directory / name, seed, options)

    results = {
        "initial": measure_subset("initial", []),
        "random": measure_subset("random", pool[: options.added_count]),
    }
    is_complete = (directory / "selected" / RESULT_FILE).exists()
    selected = [] if is_complete else select_samples(pool, options.added_count, directory)
    return results | {"selected": measure_subset("selected", selected)}


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--model", default="yolo")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--initial-count", type=int, default=30, help="images labelled first")
    parser.add_argument("--added-count", type=int, default=30, help="images added to those")
    add_overrides_argument(parser)
    add_output_argument(parser, "active_learning")
    options = parser.parse_args()

    dataset = yolight.load_dataset(options.dataset)
    results_by_name = defaultdict(list)
    for seed in options.seeds:
        for name, result in measure_seed(dataset, seed, options).items():
            results_by_name[name].append(result)
    rows = []
    for name, results in results_by_name.items():
        box_count, ap, ap50 = np.mean(results, axis=0)
        ap_by_seed = ", ".join(f"{result.ap:.3f}" for result in results)
        rows.append([name, f"{box_count:.0f}", f"{ap:.3f}", f"{ap50:.3f}", ap_by_seed])
    print(format_table(["Images", "Boxes", "mAP50-95", "mAP50", "mAP50-95 by seed"], rows))


if __name__ == "__main__":
    main()
