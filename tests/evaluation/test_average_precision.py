"""Matching and AP, against pycocotools and against worked examples."""

from dataclasses import replace

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support import create_detections, create_sample

from yolight.evaluation.average_precision import (
    compute_ap_metrics,
    compute_ap_table,
    compute_precision_curves,
)
from yolight.evaluation.matching import AREA_RANGES, ClassPredictions

BOXES = [[0, 0, 9, 9]]


def create_random_image(rng, max_offset=300):
    """Return a sample and its detections. A small `max_offset` gives a crowd.

    Integer coordinates cause ties in IoU.
    """
    box_count = rng.integers(0, 9)
    corners = rng.integers(0, max_offset, (box_count, 2))
    side_range = (12, 150) if max_offset > 20 else (28, 36)
    boxes = np.hstack([corners, corners + rng.integers(*side_range, (box_count, 2))])
    class_ids = rng.integers(0, 2, box_count)
    sample = create_sample(boxes, class_ids, ignored=rng.random(box_count) < 0.15)
    multi_labels = sample.labels | (rng.random((box_count, 2)) < 0.1)
    predicted_boxes = np.repeat(boxes, 2, 0) + rng.integers(-5, 6, (2 * box_count, 4))
    scores = rng.uniform(0.01, 1, (2 * box_count, 2))
    return replace(sample, labels=multi_labels), create_detections(predicted_boxes, scores)


def compute_pycocotools_precision(samples, detections):
    """Return precision [IoU thresholds, recall thresholds, classes, area ranges]."""

    def create_annotation(image_id, box, class_id):
        x1, y1, x2, y2 = map(float, box)
        return {
            "image_id": image_id,
            "category_id": int(class_id),
            "bbox": [x1, y1, x2 - x1, y2 - y1],
            "area": (x2 - x1) * (y2 - y1),
        }

    annotations = [
        create_annotation(image_id, box, class_id) | {"iscrowd": int(ignored)}
        for image_id, sample in enumerate(samples)
        for box, labels, ignored in zip(sample.boxes, sample.labels, sample.ignored, strict=True)
        for class_id in np.flatnonzero(labels)
    ]
    results = [
        create_annotation(image_id, box, class_id) | {"score": float(score)}
        for image_id, image_detections in enumerate(detections)
        for box, scores in zip(image_detections.boxes, image_detections.class_scores, strict=True)
        for class_id, score in enumerate(scores)
    ]
    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": image_id} for image_id in range(len(samples))],
        "categories": [{"id": 0}, {"id": 1}],
        "annotations": [row | {"id": index} for index, row in enumerate(annotations, 1)],
    }
    coco.createIndex()
    coco_eval = COCOeval(coco, coco.loadRes(results), "bbox")
    coco_eval.evaluate()
    coco_eval.accumulate()
    precision = coco_eval.eval["precision"]
    return np.where(precision < 0, np.nan, precision)[..., -1]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("max_offset", [300, 8])
def test_ap_precision_curves_and_a_resample_agree_with_pycocotools(seed, max_offset):
    rng = np.random.default_rng(seed)
    images = [create_random_image(rng, max_offset) for _ in range(25)]
    samples, detections = zip(*images, strict=True)
    resampled_indices = rng.integers(0, 25, 25)
    image_weights = np.array([np.ones(25), np.bincount(resampled_indices, minlength=25)])
    precision = compute_pycocotools_precision(samples, detections)
    resampled_precision = compute_pycocotools_precision(
        [samples[index] for index in resampled_indices],
        [detections[index] for index in resampled_indices],
    )

    predictions = ClassPredictions(samples, detections)
    for index, area_range in enumerate(AREA_RANGES):
        matches = predictions.match_targets(area_range)
        expected = [precision[..., index].mean(1), resampled_precision[..., index].mean(1)]
        ap_table = compute_ap_table(predictions, matches, image_weights)
        np.testing.assert_allclose(ap_table, expected, atol=1e-9)
        curves = compute_precision_curves(predictions, matches)
        np.testing.assert_allclose(curves, precision[0, :, :, index].T, atol=1e-9)
    assert compute_ap_metrics(samples, detections)["ap"] == pytest.approx(precision[..., 0].mean())


def test_ap_is_one_for_150_perfect_detections_and_zero_for_none():
    boxes = [[x, y, x + 9, y + 9] for x in range(0, 150, 10) for y in range(0, 100, 10)]
    perfect, empty = create_detections(boxes, [[0.9, 0]] * 150), create_detections([], [])
    for detections, expected in ((perfect, 1), (empty, 0)):
        metrics = compute_ap_metrics([create_sample(boxes, [0] * 150)], [detections])
        assert metrics["ap"] == pytest.approx(expected) and metrics["classes"]["b"]["ap"] is None


def test_ap_is_none_without_ground_truth_boxes():
    detections = create_detections(BOXES, [[0.9, 0]])
    assert compute_ap_metrics([create_sample([], [])], [detections])["ap"] is None


def test_ap_of_twenty_thousand_images():
    correct, empty = create_detections(BOXES, [[0.9, 0]]), create_detections([], [])
    metrics = compute_ap_metrics([create_sample(BOXES, [0])] * 20_000, [correct, empty] * 10_000)
    assert metrics["ap"] == pytest.approx(51 / 101)
