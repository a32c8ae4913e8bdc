"""COCO average precision (Lin et al., 2014), with percentile bootstrap intervals over images.

Predictions are matched once. Each row of `image_weights` [resamples, images] then says how many
times each image counts: ones give the ordinary AP, zeros exclude images, and multinomial counts
give a bootstrap resample.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from yolight.evaluation.matching import (
    IGNORED,
    TRUE_POSITIVE,
    ClassPredictions,
    MatchResults,
    RankedPredictions,
    find_run_starts,
)
from yolight.structures.detections import Detections
from yolight.structures.samples import Sample

RECALL_THRESHOLDS = np.linspace(0, 1, 101)
AP75_INDEX = 5  # of IoU 0.75 in `matching.IOU_THRESHOLDS`
MAX_CHUNK_ELEMENTS = 2**17  # resamples times true positives; such an array fits the CPU cache
RESAMPLE_COUNT = 200
INTERVAL_PERCENTILES = (2.5, 97.5)


def compute_ap_metrics(
    samples: Sequence[Sample], detections: Sequence[Detections]
) -> dict[str, Any]:
    """Compute mAP without confidence intervals.

    Args:
        samples: The ground truth of each image.
        detections: The detections of each image.

    Returns:
        `ap` (mAP50-95), `ap50` and `ap75`, and under `classes` each class's `ap` and `ap50`.
        A value is None if there are no ground-truth boxes.
    """
    predictions = ClassPredictions(samples, detections)
    image_weights = np.ones((1, len(samples)))
    ap_table = compute_ap_table(predictions, predictions.match_targets(), image_weights)[0]
    return {
        # Summed in the order of `estimate_ap_intervals`, so that both give the same value.
        "ap": compute_mean_or_none(ap_table.mean(0)),
        "ap50": compute_mean_or_none(ap_table[0]),
        "ap75": compute_mean_or_none(ap_table[AP75_INDEX]),
        "classes": {
            name: {
                "ap": compute_mean_or_none(ap_table[:, class_id]),
                "ap50": compute_mean_or_none(ap_table[0, class_id]),
            }
            for class_id, name in enumerate(predictions.classes)
        },
    }


def compute_mean_or_none(values: np.ndarray) -> float | None:
    """Return the mean of the values that are not NaN, or None if there are none."""
    valid_values = values[~np.isnan(values)]
    return float(valid_values.mean()) if valid_values.size else None


def compute_ap_table(
    predictions: ClassPredictions, matches: MatchResults, image_weights: np.ndarray
) -> np.ndarray:
    """Return AP [resamples, IoU thresholds, classes]; NaN for a class without ground truth."""
    ground_truth_counts = count_ground_truth(predictions, matches.is_counted, image_weights)
    by_iou_threshold = [
        compute_class_ap(predictions.ranking, match_status, ground_truth_counts, image_weights)
        for match_status in matches.match_status
    ]
    return np.stack(by_iou_threshold, 1)


def count_ground_truth(
    predictions: ClassPredictions, is_counted: np.ndarray, image_weights: np.ndarray
) -> np.ndarray:
    """Return the weighted number [resamples, classes] of the targets in the mask `is_counted`."""
    targets = predictions.targets
    coordinates = (targets.class_ids[is_counted], targets.image_indices[is_counted])
    shape = (len(predictions.classes), predictions.image_count)
    counts = csr_array((np.ones(is_counted.sum()), coordinates), shape)
    return (counts @ image_weights.T).T


def compute_class_ap(
    ranking: RankedPredictions,
    match_status: np.ndarray,
    ground_truth_counts: np.ndarray,
    image_weights: np.ndarray,
) -> np.ndarray:
    """Compute AP at one IoU threshold: the mean interpolated precision at `RECALL_THRESHOLDS`.

    Args:
        ranking: The predictions.
        match_status: [predictions], one row of `MatchResults.match_status`.
        ground_truth_counts: [resamples, classes], from `count_ground_truth`.
        image_weights: [resamples, images].

    Returns:
        AP [resamples, classes]; NaN for a class without ground truth.
    """
    ap = np.where(ground_truth_counts > 0, 0.0, np.nan)
    for curves in _iterate_curves(ranking, match_status, ground_truth_counts, image_weights):
        class_starts = find_run_starts(curves.class_ids)
        areas = np.add.reduceat(curves.precision * curves.recall_steps, class_starts, axis=1)
        ap[curves.resamples, curves.class_ids[class_starts]] += areas / len(RECALL_THRESHOLDS)
    return ap


def compute_precision_curves(predictions: ClassPredictions, matches: MatchResults) -> np.ndarray:
    """Return precision [classes, recall thresholds] at IoU 0.5; NaN without ground truth."""
    image_weights = np.ones((1, predictions.image_count))
    counts = count_ground_truth(predictions, matches.is_counted, image_weights)
    precision = np.where(counts.T > 0, np.zeros(len(RECALL_THRESHOLDS)), np.nan)
    match_status = matches.match_status[0]
    for curves in _iterate_curves(predictions.ranking, match_status, counts, image_weights):
        repeats = curves.recall_steps[0]
        class_ids = curves.class_ids.repeat(repeats)
        recall_indices = np.arange(len(class_ids)) - np.searchsorted(class_ids, class_ids)
        precision[class_ids, recall_indices] = curves.precision[0].repeat(repeats)
    return precision


def draw_bootstrap_weights(image_count: int) -> np.ndarray:
    """Return image weights [1 + RESAMPLE_COUNT, images]: a row of ones, then one per resample.

    The seed is fixed, so the resamples of two models on one dataset are paired.
    """
    rng = np.random.default_rng(0)
    image_weights = np.ones((1 + RESAMPLE_COUNT, image_count))
    for row in image_weights[1:]:
        row[:] = np.bincount(rng.integers(image_count, size=image_count), minlength=image_count)
    return image_weights


def estimate_ap_intervals(ap_table: np.ndarray) -> dict[str, Any]:
    """Return `ap`, `ap50` and their 95% intervals, averaged over classes.

    Args:
        ap_table: [1 + RESAMPLE_COUNT, IoU thresholds, classes], for `draw_bootstrap_weights`.
    """
    ap, ap_interval = _estimate_class_mean(ap_table.mean(1))
    ap50, ap50_interval = _estimate_class_mean(ap_table[:, 0])
    return {"ap": ap, "ap50": ap50, "ap_interval": ap_interval, "ap50_interval": ap50_interval}


def _estimate_class_mean(values: np.ndarray) -> tuple[float | None, list[float] | None]:
    """Return the mean over classes of `values` [1 + RESAMPLE_COUNT, classes], and its interval."""
    class_counts = (~np.isnan(values)).sum(1)  # a resample may have no box of a class
    if not class_counts[0]:
        return None, None
    means = np.nansum(values, 1)[class_counts > 0] / class_counts[class_counts > 0]
    estimate, resampled = float(means[0]), means[1:]
    # The bootstrap is biased upwards for a rare class, as resamples without its boxes are excluded.
    # With many such classes the interval would not contain the estimate, so it is centred on it.
    interval = np.percentile(resampled, INTERVAL_PERCENTILES) + estimate - np.median(resampled)
    lower_bound = -1 if means.min() < 0 else 0  # a difference between models can be negative
    return estimate, interval.clip(lower_bound, 1).tolist()


class _PrecisionRecallCurves(NamedTuple):
    """The curves of all classes, concatenated. Recall changes only at a true positive (TP)."""

    resamples: slice
    class_ids: np.ndarray  # [TPs]
    precision: np.ndarray  # [resamples, TPs]: interpolated, the maximum at this recall or higher
    recall_steps: np.ndarray  # [resamples, TPs]: how many recall thresholds this TP first reaches


def _iterate_curves(
    ranking: RankedPredictions,
    match_status: np.ndarray,
    ground_truth_counts: np.ndarray,
    image_weights: np.ndarray,
) -> Iterator[_PrecisionRecallCurves]:
    """Yield the curves in chunks of resamples, or nothing if there is no true positive."""
    tp_indices = np.flatnonzero(match_status == TRUE_POSITIVE)
    if not len(tp_indices):
        return
    class_ids = ranking.class_ids[tp_indices]
    class_starts = find_run_starts(class_ids)
    predictions_per_tp = _count_predictions_per_true_positive(
        ranking, match_status, tp_indices, image_weights.shape[1]
    )

    def accumulate_by_class(counts: np.ndarray) -> np.ndarray:
        """Return the cumulative sum along each row, restarted at each class. Modifies `counts`."""
        class_totals = np.add.reduceat(counts, class_starts, axis=1)
        counts[:, class_starts[1:]] -= class_totals[:, :-1]
        return counts.cumsum(1)

    chunk_size = max(1, MAX_CHUNK_ELEMENTS // len(tp_indices))
    for start in range(0, len(image_weights), chunk_size):
        resamples = slice(start, start + chunk_size)
        weights = image_weights[resamples]
        tp_counts = accumulate_by_class(weights.take(ranking.image_indices[tp_indices], axis=1))
        prediction_counts = accumulate_by_class(
            np.ascontiguousarray((predictions_per_tp @ weights.T).T)
        )

        # Interpolation is a cumulative maximum from the end. Subtracting the class id puts each
        # class below the previous one, so that its maximum does not propagate into that class.
        offset_precision = tp_counts / np.maximum(prediction_counts, 1) - class_ids
        precision = np.maximum.accumulate(offset_precision[:, ::-1], 1)[:, ::-1] + class_ids

        recall = tp_counts / np.maximum(ground_truth_counts[resamples], 1).take(class_ids, axis=1)
        nearest_indices = np.rint(recall * (len(RECALL_THRESHOLDS) - 1)).astype(int)
        reached_counts = nearest_indices + (RECALL_THRESHOLDS[nearest_indices] <= recall)
        recall_steps = np.diff(reached_counts, prepend=0)
        recall_steps[:, class_starts] = reached_counts[:, class_starts]
        yield _PrecisionRecallCurves(resamples, class_ids, precision, recall_steps)


def _count_predictions_per_true_positive(
    ranking: RankedPredictions, match_status: np.ndarray, tp_indices: np.ndarray, image_count: int
) -> csr_array:
    """Count [TPs, images] the predictions after the class's previous TP, including this TP."""
    last_tp_indices = np.full(ranking.class_ids[-1] + 1, -1)  # [classes]
    np.maximum.at(last_tp_indices, ranking.class_ids[tp_indices], tp_indices)
    affects_ap = np.arange(len(match_status)) <= last_tp_indices[ranking.class_ids]
    counted_indices = np.flatnonzero(affects_ap & (match_status != IGNORED))
    row_pointers = np.r_[0, np.searchsorted(counted_indices, tp_indices, "right")]
    csr_parts = (
        np.ones(len(counted_indices)),
        ranking.image_indices[counted_indices],
        row_pointers,
    )
    return csr_array(csr_parts, (len(tp_indices), image_count))
