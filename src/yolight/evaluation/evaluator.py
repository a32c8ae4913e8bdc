"""Computes the content of `metrics.json`, for one model or for a comparison of several."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from yolight.errors import require
from yolight.evaluation.average_precision import (
    AP75_INDEX,
    RECALL_THRESHOLDS,
    compute_ap_table,
    compute_mean_or_none,
    compute_precision_curves,
    draw_bootstrap_weights,
    estimate_ap_intervals,
)
from yolight.evaluation.error_analysis import (
    classify_outcomes,
    compute_ap_loss_by_error_type,
    compute_confusion_matrix,
)
from yolight.evaluation.matching import AREA_RANGES, ClassPredictions
from yolight.structures.detections import Detections
from yolight.structures.samples import Sample

CURVE_DECIMALS = 6


class Evaluator:
    """One model's matches on one dataset, from which the metrics and the report are derived.

    Args:
        samples: The ground truth of each image.
        detections: The detections of each image, including those with low scores.
        thresholds: The score threshold by class name. It affects the outcomes, and not AP.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        detections: Sequence[Detections],
        thresholds: Mapping[str, float],
    ) -> None:
        self.samples, self.classes = samples, detections[0].classes
        self.predictions = ClassPredictions(samples, detections)
        self.tables, self.matches = self.predictions.tables, self.predictions.match_targets()
        self.thresholds = np.array([thresholds[name] for name in self.classes])
        self.outcomes = classify_outcomes(self.tables, self.thresholds)
        self.confusion_matrix = compute_confusion_matrix(self.outcomes, len(self.classes))

    def compute_metrics(self, training_samples: Sequence[Sample] = ()) -> dict[str, Any]:
        """Return the metrics under their keys in `metrics.json`.

        Args:
            training_samples: If any evaluated image is a near-duplicate of one of these, the key
                `without_twins` has the mAP of the other images.
        """
        image_weights = draw_bootstrap_weights(len(self.samples))
        rows_by_area = {name: self._compute_ap_rows(name, image_weights) for name in AREA_RANGES}
        rows = rows_by_area.pop("all")
        for index, row in enumerate(rows):
            row["sizes"] = {name: area_rows[index] for name, area_rows in rows_by_area.items()}
        overall_row, *class_rows = rows
        for class_id, row in enumerate(class_rows):
            row |= self._compute_operating_point(class_id)
        metrics = overall_row | {
            "images": len(self.samples),
            "classes": dict(zip(self.classes, class_rows, strict=True)),
            "lost": compute_ap_loss_by_error_type(self.predictions, self.matches),
            "precision_recall": self._tabulate_precision_recall(),
            "confusion_matrix": {
                "classes": [*self.classes, None],  # None is the background
                "counts": self.confusion_matrix.tolist(),
            },
        }
        training_groups = {sample.group for sample in training_samples}
        is_unseen = np.array([sample.group not in training_groups for sample in self.samples])
        if not is_unseen.all():
            unseen_weights = is_unseen[None].astype(float)
            ap_table = compute_ap_table(self.predictions, self.matches, unseen_weights)[0]
            metrics["without_twins"] = {
                "ap": compute_mean_or_none(ap_table),
                "ap50": compute_mean_or_none(ap_table[0]),
                "images": int(is_unseen.sum()),
            }
        return metrics

    def _compute_ap_rows(self, area_range: str, image_weights: np.ndarray) -> list[dict[str, Any]]:
        """Return the AP in one area range: a row for all classes, then one for each."""
        predictions, class_count = self.predictions, len(self.classes)
        matches = self.matches if area_range == "all" else predictions.match_targets(area_range)
        ap_table = compute_ap_table(predictions, matches, image_weights)
        target_class_ids = predictions.targets.class_ids[matches.is_counted]
        box_counts = np.bincount(target_class_ids, minlength=class_count)
        class_slices = [slice(None), *(slice(index, index + 1) for index in range(class_count))]
        return [
            {
                **estimate_ap_intervals(ap_table[..., class_slice]),
                "ap75": compute_mean_or_none(ap_table[0, AP75_INDEX, class_slice]),
                "boxes": int(box_counts[class_slice].sum()),
            }
            for class_slice in class_slices
        ]

    def _tabulate_precision_recall(self) -> dict[str, Any]:
        """Return each class's interpolated precision at IoU 0.5; None for a class without boxes."""
        curves = compute_precision_curves(self.predictions, self.matches)  # [classes, recalls]
        precision = {
            name: None if np.isnan(curve).any() else curve.round(CURVE_DECIMALS).tolist()
            for name, curve in zip(self.classes, curves, strict=True)
        }
        return {"recall": RECALL_THRESHOLDS.round(CURVE_DECIMALS).tolist(), "precision": precision}

    def _compute_operating_point(self, class_id: int) -> dict[str, float | None]:
        true_positive_count = int(self.confusion_matrix[class_id, class_id])
        prediction_count = int(self.confusion_matrix[:, class_id].sum())
        ground_truth_count = int(self.confusion_matrix[class_id].sum())
        return {
            "threshold": float(self.thresholds[class_id]),
            "precision": true_positive_count / prediction_count if prediction_count else None,
            "recall": true_positive_count / ground_truth_count if ground_truth_count else None,
        }


class ComparedModel(NamedTuple):
    """One model's bootstrapped AP, for `compare_models`."""

    name: str
    # By the name of each class with ground truth: AP [1 + RESAMPLE_COUNT, IoU thresholds].
    ap_tables: dict[str, np.ndarray]

    @classmethod
    def from_detections(
        cls, name: str, samples: Sequence[Sample], detections: Sequence[Detections]
    ) -> ComparedModel:
        """Evaluate the model `name`, given each image's ground truth and detections."""
        predictions = ClassPredictions(samples, detections)
        image_weights = draw_bootstrap_weights(len(samples))
        ap_table = compute_ap_table(predictions, predictions.match_targets(), image_weights)
        class_ids = np.flatnonzero(~np.isnan(ap_table[0, 0]))
        return cls(name, {predictions.classes[index]: ap_table[..., index] for index in class_ids})


def compare_models(models: Sequence[ComparedModel]) -> list[dict[str, Any]]:
    """Compare models on the same images and on their common classes, by a paired bootstrap.

    All models share the resamples, so the variance from the images' difficulty cancels. The
    interval of a difference is much narrower than the two models' intervals suggest.

    Returns:
        Each model's `name` and metrics. All but the first have their `difference` from the first.
    """
    classes = [
        name for name in models[0].ap_tables if all(name in model.ap_tables for model in models)
    ]
    require(
        classes,
        "The models in weights= have no annotated class in common, so they cannot be compared. "
        "Map equivalent classes to one name with data.rename.",
    )

    def summarize_table(ap_table: np.ndarray) -> dict[str, Any]:
        class_rows = {
            name: estimate_ap_intervals(ap_table[..., [class_id]])
            for class_id, name in enumerate(classes)
        }
        return estimate_ap_intervals(ap_table) | {"classes": class_rows}

    ap_tables = [np.stack([model.ap_tables[name] for name in classes], 2) for model in models]
    rows = [
        {"name": model.name} | summarize_table(ap_table)
        for model, ap_table in zip(models, ap_tables, strict=True)
    ]
    for row, ap_table in zip(rows[1:], ap_tables[1:], strict=True):
        row["difference"] = summarize_table(ap_table - ap_tables[0])
    return rows
