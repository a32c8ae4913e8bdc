"""The metrics of one model, and the bootstrap comparison of several."""

import numpy as np
import pytest
from support import create_detections, create_sample

from yolight.evaluation.average_precision import compute_ap_metrics
from yolight.evaluation.evaluator import ComparedModel, Evaluator, compare_models

BOXES = [[0, 0, 9, 9]]


def test_metrics_match_a_worked_example():
    samples = [create_sample([[0, 0, 100, 10], [0, 20, 100, 30]], [0, 0])]
    # IoU 0.77, a false positive, and IoU 0.72, in order of score.
    boxes = [[0, 0, 77, 10], [0, 50, 100, 60], [0, 20, 72, 30]]
    detections = [create_detections(boxes, [[0.9, 0], [0.8, 0], [0.7, 0]])]
    metrics = Evaluator(samples, detections, {"a": 0.5, "b": 0.5}).compute_metrics()

    ap75 = compute_ap_metrics(samples, detections)["ap75"]
    assert metrics["ap75"] == ap75 == pytest.approx(51 / 101)
    curves = metrics["precision_recall"]
    assert curves["recall"] == pytest.approx([index / 100 for index in range(101)])
    assert curves["precision"]["a"] == pytest.approx([1] * 51 + [2 / 3] * 50, abs=1e-6)
    assert curves["precision"]["b"] is None
    expected_counts = [[2, 0, 0], [0, 0, 0], [1, 0, 0]]
    assert metrics["confusion_matrix"] == {"classes": ["a", "b", None], "counts": expected_counts}


def test_paired_interval_detects_a_gain_although_the_intervals_of_the_models_overlap():
    """Of 100 objects, A detects 50, and B those and 8 more, with another order of classes."""
    detections_a = [create_detections(BOXES, [[0.9 * (index < 50), 0]]) for index in range(100)]
    detections_b = [
        create_detections(BOXES, [[0, 0.9 * (index < 58)]], ("c", "a")) for index in range(100)
    ]
    model_a = ComparedModel.from_detections("A", [create_sample(BOXES, [0])] * 100, detections_a)
    model_b = ComparedModel.from_detections("B", [create_sample(BOXES, [1])] * 100, detections_b)
    row_a, row_b = compare_models([model_a, model_b])
    assert row_b["ap_interval"][0] < row_a["ap_interval"][1] and list(row_b["classes"]) == ["a"]
    assert row_b["difference"]["ap"] == pytest.approx(0.08, abs=0.011)
    # 1.96 standard errors of a proportion of 8 in 100
    assert row_b["difference"]["ap_interval"] == pytest.approx([0.027, 0.133], abs=0.02)


def test_interval_contains_the_estimate_if_every_class_is_rare():
    rng, classes = np.random.default_rng(0), tuple(map(str, range(200)))
    samples = [create_sample(BOXES, [index % 200], class_count=200) for index in range(400)]
    detections = [
        create_detections(BOXES, sample.labels * 0.5 + rng.random(200) ** 60, classes)
        for sample in samples
    ]
    (row,) = compare_models([ComparedModel.from_detections("A", samples, detections)])
    low, high = row["ap_interval"]
    assert low < row["ap"] < high < low + 0.1
