"""Selects the images and the classes that `evaluate` uses."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from yolight.datasets.ingest.class_map import ClassMap
from yolight.datasets.spec import DataSpec
from yolight.errors import require
from yolight.runs import Run
from yolight.structures.detections import Detections
from yolight.structures.samples import Dataset, Sample

TRAINING_METRIC_KEYS = ("steps", "recommended_steps", "has_features", "epochs", "best_epoch")


def select_samples(
    dataset: Dataset, runs: Sequence[Run], split: str | None = None
) -> tuple[list[Sample], str]:
    """Select the images on which all models are evaluated.

    Args:
        dataset: The dataset. If it has no splits, the saved validation split of each run that was
            trained on it restricts the selection.
        runs: The run of each model.
        split: "train", "val", "test" or "all". None is the test split, else the validation split.

    Returns:
        The samples, and a sentence that describes them.
    """
    splits = dataset.splits | {"all": dataset.samples}
    split = split or ("test" if dataset.test else "val" if dataset.val else None)
    if split:
        choices = ", ".join(name for name in splits if splits[name])
        require(splits.get(split), f"split={split} has no images. Choose from: {choices}.")
        return splits[split], f"Evaluated on the split '{split}': {len(splits[split]):,} images."

    samples, description = dataset.train, "the whole dataset"
    require(samples, "The dataset has no images to evaluate on. Check data.root.")
    for run in runs:
        saved_splits = run.read_splits_by_digest()
        if {"train", "val"} <= {saved_splits.get(sample.digest) for sample in dataset.train}:
            samples = [sample for sample in samples if saved_splits.get(sample.digest) == "val"]
            description = (
                "the run's saved validation split"
                if len(runs) == 1
                else "the intersection of the runs' saved validation splits"
            )
    require(
        samples,
        "The validation splits of the runs in weights= have no image in common. "
        "Set data.root to a dataset of new images, or split=all.",
    )
    return samples, f"Evaluated on {description}: {len(samples):,} images."


class TrainingInfo(NamedTuple):
    """What is known about a model's training."""

    training_samples: list[Sample]  # within the dataset; without a saved split, its training split
    training_metrics: dict[str, Any]  # keys of `metrics.json` that the recommendations use
    note: str  # how many of the evaluated images the model trained on


def read_training_info(
    run: Run, dataset: Dataset, evaluated_samples: Sequence[Sample]
) -> TrainingInfo:
    """Read from `run` which images of `dataset` its model trained on, and for how long."""
    saved_splits = run.read_splits_by_digest()
    if not saved_splits:
        other_samples = set(dataset.train) - set(evaluated_samples)
        note = "Whether the model trained on them is not known."
        return TrainingInfo(list(other_samples), {"training_images": None}, note)
    digests = {digest for digest, split in saved_splits.items() if split == "train"}
    run_metrics = run.metrics if run.metrics_file.exists() else {}
    training_metrics = {key: run_metrics[key] for key in TRAINING_METRIC_KEYS if key in run_metrics}
    training_metrics["training_images"] = len(run.list_split_files("train"))
    seen_count = sum(sample.digest in digests for sample in evaluated_samples)
    training_samples = [sample for sample in dataset.samples if sample.digest in digests]
    note = f"The model trained on {seen_count:,} of them."
    return TrainingInfo(training_samples, training_metrics, note)


class ClassAlignment:
    """Maps a model's classes and a dataset's classes to one list, `classes`, by name.

    Args:
        model_classes: The model's class names, in the order of its outputs.
        dataset_classes: The dataset's class names.
        spec: The dataset's settings. Its class map applies to the model too.
    """

    def __init__(
        self, model_classes: Sequence[str], dataset_classes: Sequence[str], spec: DataSpec
    ) -> None:
        class_map = ClassMap(spec, dataset_classes, [dataset_classes, model_classes])
        self._get_key = class_map.get_key
        output_indices: dict[str, list[int]] = {}  # the model outputs that form each class
        for output_index, name in enumerate(model_classes):
            for mapped_name in class_map.map_with_parents(name):
                output_indices.setdefault(mapped_name, []).append(output_index)
        example = f"'data.rename={{{next(iter(dataset_classes), 'NAME')}:{model_classes[0]}}}'"
        require(
            output_indices.keys() & set(dataset_classes),
            f"The model ({', '.join(model_classes)}) and the dataset "
            f"({', '.join(dataset_classes)}) have no class in common. "
            f"Map equivalent classes to one name, as in {example}.",
        )
        self.output_indices = output_indices
        self._model_only = [name for name in output_indices if name not in dataset_classes]
        self._dataset_only = [name for name in dataset_classes if name not in output_indices]
        self.classes = (*output_indices, *self._dataset_only)
        common_classes = [name for name in dataset_classes if name in output_indices]
        self._dataset_ids = np.array([dataset_classes.index(name) for name in common_classes])
        self._aligned_ids = np.array([self.classes.index(name) for name in common_classes])
        self._first_outputs = np.array([indices[0] for indices in output_indices.values()])
        self._merged_outputs = {
            class_id: indices
            for class_id, indices in enumerate(output_indices.values())
            if len(indices) > 1
        }

    def describe_unmatched_classes(self) -> list[str]:
        """Return a sentence for each of the model and the dataset that has classes of its own."""
        unmatched_classes = {"model": self._model_only, "dataset": self._dataset_only}
        return [
            f"Only the {owner} has {', '.join(names)}: not evaluated, and excluded from mAP."
            for owner, names in unmatched_classes.items()
            if names
        ]

    def map_sample(self, sample: Sample) -> Sample:
        """Return `sample` with labels over `classes`, without boxes of unmatched classes."""
        labels = np.zeros((len(sample.boxes), len(self.classes)), bool)
        labels[:, self._aligned_ids] = sample.labels[:, self._dataset_ids]
        mask = labels.any(1)
        return replace(
            sample, boxes=sample.boxes[mask], labels=labels[mask], ignored=sample.ignored[mask]
        )

    def map_detections(self, detections: Detections) -> Detections:
        """Return `detections` with scores over `classes`. Merged outputs combine by noisy-OR."""
        model_scores = detections.class_scores
        scores = np.zeros((len(detections), len(self.classes)), np.float32)
        scores[:, : len(self.output_indices)] = model_scores[:, self._first_outputs]
        for class_id, indices in self._merged_outputs.items():
            scores[:, class_id] = 1 - (1 - model_scores[:, indices].astype(float)).prod(1)
        return detections.with_scores(scores, self.classes)

    def map_thresholds(self, model_thresholds: Mapping[str, float]) -> dict[str, float]:
        """Return score thresholds for `classes`. A new class gets the minimum over its outputs."""
        by_key = {self._get_key(name): value for name, value in model_thresholds.items()}
        by_output = list(model_thresholds.values())

        def get_threshold(name: str) -> float:
            output_thresholds = (by_output[index] for index in self.output_indices.get(name, []))
            return by_key.get(self._get_key(name), min(output_thresholds, default=1.0))

        return {name: get_threshold(name) for name in self.classes}
