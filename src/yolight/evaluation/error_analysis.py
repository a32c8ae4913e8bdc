"""Error analysis at IoU 0.5.

The outcomes, the confusion matrix and the score thresholds use one class per detection, as
`predict` reports it. The AP loss by error type uses one prediction per detection and class, as AP
does.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from yolight.evaluation.average_precision import compute_class_ap, count_ground_truth
from yolight.evaluation.matching import (
    BACKGROUND_IOU_THRESHOLD,
    FALSE_POSITIVE,
    IGNORED,
    MATCH_IOU_THRESHOLD,
    TRUE_POSITIVE,
    BoxPairs,
    ClassPredictions,
    EvaluationTables,
    MatchResults,
    RankedPredictions,
    build_tables,
    find_run_starts,
    match_greedily,
)
from yolight.structures.detections import Detections
from yolight.structures.model_metadata import DEFAULT_THRESHOLD
from yolight.structures.samples import Sample

NO_INDEX = -1
MIN_BOXES_TO_FIT_THRESHOLD = 20  # with fewer, the threshold of the best F1 is mostly noise
SCORE_THRESHOLDS = np.linspace(0.05, 0.95, 91)


class OutcomeType(IntEnum):
    """A true positive, or a type of error. `LOOSE_BOX` is a localisation error."""

    TRUE_POSITIVE, WRONG_CLASS, LOOSE_BOX, DUPLICATE, BACKGROUND, FALSE_NEGATIVE = range(6)


class Outcomes(NamedTuple):
    """One row per detection that reaches its threshold, and one per unmatched ground-truth box.

    A localisation error and its ground-truth box share one row.
    """

    types: np.ndarray  # `OutcomeType` values
    detection_indices: np.ndarray  # into the `DetectionTable`; NO_INDEX for a false negative
    box_indices: np.ndarray  # into the `GroundTruthTable`; NO_INDEX for background
    predicted_class_ids: np.ndarray  # NO_INDEX for a false negative
    true_class_ids: np.ndarray  # NO_INDEX for background
    scores: np.ndarray  # 0 for a false negative

    @property
    def is_localised(self) -> np.ndarray:
        """Whether the detection matches a ground-truth box, regardless of its class."""
        return np.isin(self.types, (OutcomeType.TRUE_POSITIVE, OutcomeType.WRONG_CLASS))

    @property
    def is_ground_truth_row(self) -> np.ndarray:
        """True in exactly one row for each ground-truth box that is not ignored."""
        return ~np.isin(self.types, (OutcomeType.DUPLICATE, OutcomeType.BACKGROUND))


class ThresholdCounts(NamedTuple):
    """The counts for precision and recall at each of `SCORE_THRESHOLDS`."""

    true_positive_count: np.ndarray  # [classes, thresholds]
    prediction_count: np.ndarray  # [classes, thresholds]
    ground_truth_count: np.ndarray  # [classes]


def classify_outcomes(tables: EvaluationTables, score_thresholds: np.ndarray) -> Outcomes:
    """Assign an `OutcomeType` to each detection that reaches `score_thresholds` [classes]."""
    ground_truth, detections, pairs = tables
    is_ignored = ground_truth.ignored
    is_kept = detections.scores >= score_thresholds.astype(np.float32)[detections.class_ids]
    pairs = pairs.select_rows(is_kept[pairs.prediction_indices]).sort_by_preference(is_ignored)
    is_localised = pairs.ious >= MATCH_IOU_THRESHOLD
    types = np.full(len(is_kept), OutcomeType.BACKGROUND)
    box_indices = np.full(len(is_kept), NO_INDEX)
    is_missed = ~is_ignored

    def assign_outcomes(matches: BoxPairs, outcome_types: np.ndarray | OutcomeType) -> None:
        types[matches.prediction_indices] = outcome_types
        box_indices[matches.prediction_indices] = matches.target_indices

    matches = match_greedily(pairs.select_rows(is_localised), is_ignored)
    class_ids = detections.class_ids[matches.prediction_indices]
    is_correct = ground_truth.labels[matches.target_indices, class_ids]
    assign_outcomes(
        matches, np.where(is_correct, OutcomeType.TRUE_POSITIVE, OutcomeType.WRONG_CLASS)
    )
    is_missed[matches.target_indices] = False
    is_kept[matches.prediction_indices[is_ignored[matches.target_indices]]] = False

    is_unassigned = box_indices[pairs.prediction_indices] == NO_INDEX
    duplicates = pairs.select_rows(is_localised & is_unassigned)
    duplicates = duplicates.select_rows(find_run_starts(duplicates.prediction_indices))
    assign_outcomes(duplicates, OutcomeType.DUPLICATE)

    is_unassigned = box_indices[pairs.prediction_indices] == NO_INDEX
    remaining_pairs = pairs.select_rows(is_unassigned & is_missed[pairs.target_indices])
    loose_matches = match_greedily(remaining_pairs, is_ignored)
    assign_outcomes(loose_matches, OutcomeType.LOOSE_BOX)
    is_missed[loose_matches.target_indices] = False

    kept_indices, missed_indices = np.flatnonzero(is_kept), np.flatnonzero(is_missed)

    def append_false_negatives(column: np.ndarray, values: np.ndarray | int) -> np.ndarray:
        return np.concatenate([column, np.broadcast_to(values, len(missed_indices))])

    row_types = append_false_negatives(types[kept_indices], OutcomeType.FALSE_NEGATIVE)
    row_box_indices = append_false_negatives(box_indices[kept_indices], missed_indices)
    predicted_class_ids = append_false_negatives(detections.class_ids[kept_indices], NO_INDEX)
    first_labels = np.append(ground_truth.labels.argmax(1), NO_INDEX)  # NO_INDEX maps to itself
    true_class_ids = np.where(
        row_types == OutcomeType.TRUE_POSITIVE, predicted_class_ids, first_labels[row_box_indices]
    )
    return Outcomes(
        row_types,
        append_false_negatives(kept_indices, NO_INDEX),
        row_box_indices,
        predicted_class_ids,
        true_class_ids,
        append_false_negatives(detections.scores[kept_indices], 0),
    )


def compute_confusion_matrix(outcomes: Outcomes, class_count: int) -> np.ndarray:
    """Return counts [true class, predicted class], with background as the last row and column.

    A localisation error is both a false positive and a false negative, as in precision and recall.
    """
    matrix = np.zeros((class_count + 1, class_count + 1), int)
    true_ids, predicted_ids = outcomes.true_class_ids, outcomes.predicted_class_ids
    is_localised = outcomes.is_localised
    np.add.at(matrix, (true_ids[is_localised], predicted_ids[is_localised]), 1)
    np.add.at(matrix[NO_INDEX], predicted_ids[~is_localised & (predicted_ids != NO_INDEX)], 1)
    np.add.at(matrix[:, NO_INDEX], true_ids[~is_localised & outcomes.is_ground_truth_row], 1)
    return matrix


def count_by_threshold(tables: EvaluationTables) -> ThresholdCounts:
    """Count each class's true positives and predictions at each of `SCORE_THRESHOLDS`."""
    class_count = tables.ground_truth.labels.shape[1]
    outcomes = classify_outcomes(tables, np.full(class_count, SCORE_THRESHOLDS[0]))
    score_bins = np.searchsorted(SCORE_THRESHOLDS, outcomes.scores, "right")

    def count_rows(mask: np.ndarray) -> np.ndarray:
        histogram = np.zeros((class_count, len(SCORE_THRESHOLDS) + 1), int)
        np.add.at(histogram, (outcomes.predicted_class_ids[mask], score_bins[mask]), 1)
        return histogram[:, :0:-1].cumsum(1)[:, ::-1]

    return ThresholdCounts(
        count_rows(outcomes.types == OutcomeType.TRUE_POSITIVE),
        count_rows(outcomes.predicted_class_ids != NO_INDEX),
        np.bincount(outcomes.true_class_ids[outcomes.is_ground_truth_row], minlength=class_count),
    )


def fit_thresholds(samples: Sequence[Sample], detections: Sequence[Detections]) -> dict[str, float]:
    """Return the score threshold that maximises F1, by class name.

    A class with no true positive, or too few ground-truth boxes, gets `DEFAULT_THRESHOLD`.
    """
    classes = detections[0].classes
    thresholds = dict.fromkeys(classes, DEFAULT_THRESHOLD)
    counts = count_by_threshold(build_tables(samples, detections))
    for name, true_positive_count, prediction_count, box_count in zip(
        classes, *counts, strict=True
    ):
        if box_count >= MIN_BOXES_TO_FIT_THRESHOLD and true_positive_count.any():
            f1 = 2 * true_positive_count / (box_count + prediction_count)
            best_thresholds = SCORE_THRESHOLDS[f1 == f1.max()]
            # In a tie, the median has the largest margin.
            thresholds[name] = round(float(best_thresholds[len(best_thresholds) // 2]), 2)
    return thresholds


def compute_ap_loss_by_error_type(
    predictions: ClassPredictions, matches: MatchResults
) -> dict[str, float]:
    """Return the mAP50 that fixing each error type alone would gain (TIDE, Bolya et al., 2020).

    Each false positive has one error type. The gains need not sum to `1 - mAP50`. The result is
    empty if there are no ground-truth boxes.
    """
    if not matches.is_counted.any():
        return {}
    ranking, match_status = predictions.ranking, matches.match_status[0]
    image_weights = np.ones((1, predictions.image_count))
    has_ground_truth = count_ground_truth(predictions, matches.is_counted, image_weights)[0] > 0

    def compute_ap50(
        ranking: RankedPredictions, status: np.ndarray, is_counted: np.ndarray = matches.is_counted
    ) -> float:
        ground_truth_counts = count_ground_truth(predictions, is_counted, image_weights)
        class_ap = compute_class_ap(ranking, status, ground_truth_counts, image_weights)[0]
        # A class that has only false negatives has no targets once they are removed: its AP is 1.
        return float(np.nan_to_num(class_ap[has_ground_truth], nan=1).mean())

    def ignore_predictions(rows: np.ndarray) -> np.ndarray:
        status = match_status.copy()
        status[rows] = IGNORED
        return status

    def compute_corrected_ap50(errors: BoxPairs) -> float:
        """Keep, for each target, the highest-scoring of its true positive and its `errors`.

        TIDE keeps the true positive. But every detection has a small score for every class, so a
        low-scoring true positive would hide the cost of nearly every classification error.
        """
        class_ids, scores, image_indices = ranking
        pairs = BoxPairs(*map(np.concatenate, zip(matches.true_positives, errors, strict=True)))
        order = np.lexsort((-scores[pairs.prediction_indices], pairs.target_indices))
        pairs = pairs.select_rows(order)
        best = pairs.select_rows(find_run_starts(pairs.target_indices))
        status, class_ids = ignore_predictions(pairs.prediction_indices), class_ids.copy()
        status[best.prediction_indices] = TRUE_POSITIVE
        class_ids[best.prediction_indices] = predictions.targets.class_ids[best.target_indices]
        order = np.lexsort((-scores, class_ids))
        corrected = RankedPredictions(class_ids[order], scores[order], image_indices[order])
        return compute_ap50(corrected, status[order])

    duplicates, class_errors, box_errors, is_background = _split_false_positives(
        predictions, matches
    )
    is_detected = np.zeros_like(matches.is_counted)
    for pairs in (matches.true_positives, class_errors, box_errors):
        is_detected[pairs.target_indices] = True
    corrected_ap50 = {
        "wrong_class": compute_corrected_ap50(class_errors),
        "loose_box": compute_corrected_ap50(box_errors),
        "duplicate": compute_ap50(ranking, ignore_predictions(duplicates.prediction_indices)),
        "background": compute_ap50(ranking, ignore_predictions(is_background)),
        "miss": compute_ap50(ranking, match_status, matches.is_counted & is_detected),
    }
    actual_ap50 = compute_ap50(ranking, match_status)
    return {name: max(0.0, ap50 - actual_ap50) for name, ap50 in corrected_ap50.items()}


def _split_false_positives(
    predictions: ClassPredictions, matches: MatchResults
) -> tuple[BoxPairs, BoxPairs, BoxPairs, np.ndarray]:
    """Return the duplicates, classification errors, localisation errors and a background mask."""
    is_unassigned = matches.match_status[0] == FALSE_POSITIVE
    pairs = predictions.find_pairs(BACKGROUND_IOU_THRESHOLD)
    pairs = pairs.select_rows(
        is_unassigned[pairs.prediction_indices] & matches.is_counted[pairs.target_indices]
    )
    is_same_class = predictions.have_same_class(pairs)
    is_localised = pairs.ious >= MATCH_IOU_THRESHOLD

    def assign_errors(mask: np.ndarray) -> BoxPairs:
        errors = pairs.select_rows(mask & is_unassigned[pairs.prediction_indices])
        errors = errors.sort_by_preference(~matches.is_counted)
        is_unassigned[errors.prediction_indices] = False
        return errors.select_rows(find_run_starts(errors.prediction_indices))

    duplicates = assign_errors(is_same_class & is_localised)
    class_errors = assign_errors(~is_same_class & is_localised)
    box_errors = assign_errors(is_same_class & ~is_localised)
    return duplicates, class_errors, box_errors, is_unassigned
