"""Outcome types, the confusion matrix, fitted thresholds and the AP loss by error type."""

import numpy as np
import pytest
from support import create_detections, create_sample

from yolight.evaluation.error_analysis import (
    SCORE_THRESHOLDS,
    OutcomeType,
    classify_outcomes,
    compute_ap_loss_by_error_type,
    compute_confusion_matrix,
    count_by_threshold,
    fit_thresholds,
)
from yolight.evaluation.matching import ClassPredictions, build_tables


def create_box(column, width=10):
    """Return a box in a row of disjoint boxes. Its IoU with the full box is `width / 10`."""
    return [20 * column, 0, 20 * column + width, 10]


def compute_ap_loss(detections):
    """Return the AP loss for two ground-truth boxes of the first class, in columns 0 and 1."""
    sample = create_sample([create_box(0), create_box(1)], [0, 0])
    predictions = ClassPredictions([sample], [detections])
    return compute_ap_loss_by_error_type(predictions, predictions.match_targets())


def test_threshold_separates_true_from_false_positives_and_is_the_default_for_a_rare_class():
    both_classes = create_sample([[0, 0, 9, 9], [50, 50, 70, 70]], [0, 1])
    first_class = create_sample([[0, 0, 9, 9]], [0])
    detections = create_detections(
        [[0, 0, 9, 9], [20, 20, 30, 30], [50, 50, 70, 70]], [[0.8, 0], [0.6, 0], [0, 0.9]]
    )
    thresholds = fit_thresholds([both_classes] + [first_class] * 25, [detections] * 26)
    assert thresholds == {"a": pytest.approx(0.7, abs=0.011), "b": 0.3}


def test_each_error_has_one_type_and_an_ignored_region_has_none():
    sample = create_sample(
        [*map(create_box, range(4)), [0, 50, 99, 99]], [0, 0, 1, 1, 0], ignored=[0, 0, 0, 0, 1]
    )
    rows = [
        (create_box(0), [0.9, 0]),
        (create_box(0, 9), [0.85, 0]),
        (create_box(1), [0, 0.8]),
        (create_box(2, 3), [0, 0.75]),
        (create_box(6), [0.7, 0]),
        ([5, 55, 15, 65], [0.6, 0]),
        (create_box(3), [0, 0.4]),
    ]
    tables = build_tables([sample], [create_detections(*zip(*rows, strict=True))])
    outcomes = classify_outcomes(tables, np.array([0.5, 0.5]))
    assert list(zip(outcomes.types, outcomes.box_indices, strict=True)) == [
        (OutcomeType.TRUE_POSITIVE, 0),
        (OutcomeType.DUPLICATE, 0),
        (OutcomeType.WRONG_CLASS, 1),
        (OutcomeType.LOOSE_BOX, 2),
        (OutcomeType.BACKGROUND, -1),
        (OutcomeType.FALSE_NEGATIVE, 3),
    ]
    assert compute_confusion_matrix(outcomes, 2).tolist() == [[1, 1, 0], [0, 0, 2], [2, 1, 0]]

    counts = count_by_threshold(tables)
    for index in (0, 38, 68):
        outcomes = classify_outcomes(tables, SCORE_THRESHOLDS[[index, index]])
        matrix = compute_confusion_matrix(outcomes, 2)
        assert counts.true_positive_count[:, index].tolist() == matrix.diagonal()[:2].tolist()
        assert counts.prediction_count[:, index].tolist() == matrix.sum(0)[:2].tolist()
        assert counts.ground_truth_count.tolist() == [2, 2]


@pytest.mark.parametrize(
    ("error_type", "error_row", "is_second_box_detected", "expected_loss"),
    [
        # A false positive between two true positives: precision is 2/3 above recall 0.5.
        ("duplicate", (create_box(0, 9), [0.8, 0]), True, 50 / 101 / 3),
        ("background", (create_box(5), [0.8, 0]), True, 50 / 101 / 3),
        # The second object is a false negative: precision is 0 above recall 0.5.
        ("loose_box", (create_box(1, 3), [0.8, 0]), False, 50 / 101),
        ("wrong_class", (create_box(1), [0, 0.8]), False, 50 / 101),
        ("miss", None, False, 50 / 101),
    ],
)
def test_single_error_accounts_for_the_whole_ap_loss(
    error_type, error_row, is_second_box_detected, expected_loss
):
    second_row = (create_box(1), [0.7, 0]) if is_second_box_detected else None
    rows = filter(None, [(create_box(0), [0.9, 0]), error_row, second_row])
    ap_loss = compute_ap_loss(create_detections(*zip(*rows, strict=True)))
    assert len(ap_loss) == 5
    assert ap_loss == pytest.approx(dict.fromkeys(ap_loss, 0) | {error_type: expected_loss})


def test_low_score_for_the_true_class_does_not_hide_a_classification_error():
    """The second true positive ranks below a false positive, so its precision is 2/3."""
    boxes = [create_box(0), create_box(1), create_box(5)]
    detections = create_detections(boxes, [[0.9, 0], [0.01, 0.8], [0.5, 0]])
    assert compute_ap_loss(detections)["wrong_class"] == pytest.approx(50 / 101 / 3)
