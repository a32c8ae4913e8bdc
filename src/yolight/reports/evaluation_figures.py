"""Builds the charts and the error galleries of the evaluation report."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from yolight.evaluation.average_precision import RECALL_THRESHOLDS, compute_precision_curves
from yolight.evaluation.error_analysis import (
    NO_INDEX,
    SCORE_THRESHOLDS,
    OutcomeType,
    count_by_threshold,
)
from yolight.evaluation.evaluator import Evaluator
from yolight.geometry.box_ops_numpy import compute_box_areas
from yolight.reports.html_pages import Chart, Series, compute_ticks, get_css_colour
from yolight.reports.thumbnails import draw_box_crop, encode_data_uri
from yolight.system.process import map_in_threads

History = Sequence[Mapping[str, float]]  # the logged metrics of a run, one row per validation

MAX_CLASS_CURVES = 12  # with more classes, the chart shows their mean
MAX_GALLERY_FIGURES = 12
# Distinguishable with any colour vision deficiency.
GROUND_TRUTH_COLOUR, PREDICTION_COLOUR = (0, 225, 255), (255, 140, 0)
SERIES_NAMES = {"ap": "mAP50-95", "ap50": "mAP50", "ap75": "mAP75"}  # by logged key
GALLERY_TEXTS = {  # the heading and the description
    OutcomeType.WRONG_CLASS: (
        "Classification errors",
        "A correct box with another class, by descending score. Check these labels.",
    ),
    OutcomeType.LOOSE_BOX: (
        "Localisation errors",
        "On an object, but at an IoU under 0.5. Check that the boxes are annotated consistently.",
    ),
    OutcomeType.DUPLICATE: (
        "Duplicate detections",
        "A second detection of an object that is already matched.",
    ),
    OutcomeType.BACKGROUND: (
        "Background false positives",
        "The highest-scoring detections with no ground-truth box. Some may be unlabelled objects.",
    ),
    OutcomeType.FALSE_NEGATIVE: (
        "False negatives",
        "The largest objects that were not detected. Add similar training images.",
    ),
}


class Figure(NamedTuple):
    """The crop of one error."""

    data_uri: str
    caption: str
    file_name: str


class Gallery(NamedTuple):
    """The worst errors of one type."""

    heading: str
    description: str
    error_count: int
    figures: list[Figure]


def build_charts(evaluator: Evaluator, history: History) -> list[Chart]:
    """Return the precision-recall, threshold and learning curve charts that have any data."""
    # The validation loss belongs in the loss chart, as the axis of the mAP chart ends at 1.
    history = [
        {"loss/validation" if key == "val/loss" else key: value for key, value in row.items()}
        for row in history
    ]
    charts = [
        _build_precision_recall_chart(evaluator),
        _build_threshold_chart(evaluator),
        _build_learning_curve(history, "val/", "validation mAP", y_max=1),
        _build_learning_curve(history, "loss/", "loss"),
    ]
    return [chart for chart in charts if chart.series]


def _build_precision_recall_chart(evaluator: Evaluator) -> Chart:
    curves = compute_precision_curves(evaluator.predictions, evaluator.matches)
    class_ids = np.flatnonzero(~np.isnan(curves[:, 0])).tolist()
    if len(class_ids) > MAX_CLASS_CURVES:
        points = np.c_[RECALL_THRESHOLDS, curves[class_ids].mean(0)]
        series = [Series(f"mean of {len(class_ids):,} classes", get_css_colour(1), points)]
    else:
        series = [
            Series(
                evaluator.classes[class_id],
                get_css_colour(class_id),
                np.c_[RECALL_THRESHOLDS, curves[class_id]],
            )
            for class_id in class_ids
        ]
    return Chart("recall", "precision at IoU 0.5", series, compute_ticks(1), compute_ticks(1))


def _build_threshold_chart(evaluator: Evaluator) -> Chart:
    """Return micro-averaged precision, recall and F1 against one threshold for all classes."""
    counts = count_by_threshold(evaluator.tables)
    true_positive_count, prediction_count, ground_truth_count = (
        class_counts[counts.ground_truth_count > 0].sum(0) for class_counts in counts
    )
    mask = prediction_count > 0
    true_positive_count, prediction_count = true_positive_count[mask], prediction_count[mask]
    curves = {
        "precision": true_positive_count / prediction_count,
        "recall": true_positive_count / ground_truth_count,
        "F1": 2 * true_positive_count / (prediction_count + ground_truth_count),
    }
    series = [
        Series(name, get_css_colour(index), np.c_[SCORE_THRESHOLDS[mask], values])
        for index, (name, values) in enumerate(curves.items(), 1)
        if len(values)
    ]
    ticks = compute_ticks(1)
    return Chart("score threshold", "micro-average over classes", series, ticks, ticks)


def _build_learning_curve(
    history: History, key_prefix: str, y_title: str, y_max: float | None = None
) -> Chart:
    curves: dict[str, list[tuple[float, float]]] = {}
    for row in history:
        for key, value in row.items():
            if key.startswith(key_prefix) and value is not None and math.isfinite(value):
                curves.setdefault(key.removeprefix(key_prefix), []).append((row["epoch"], value))
    series = [
        Series(SERIES_NAMES.get(name, name), get_css_colour(index), points)
        for index, (name, points) in enumerate(curves.items(), 1)
    ]
    # The first loss value is excluded from the limit, as it would flatten the rest of the curve.
    values = (value for points in curves.values() for _, value in points[1:] or points)
    y_max = y_max or max(values, default=1)
    last_epoch = max((row["epoch"] for row in history), default=0)
    return Chart("epoch", y_title, series, compute_ticks(last_epoch or 1), compute_ticks(y_max))


def build_galleries(evaluator: Evaluator) -> list[Gallery]:
    """Return the worst errors of each type, with the ground truth and the detection drawn."""
    outcomes, (ground_truth, detections, _) = evaluator.outcomes, evaluator.tables
    # The padding gives NO_INDEX an area of 0.
    areas = np.pad(compute_box_areas(ground_truth.boxes), (0, 1))[outcomes.box_indices]
    order = np.lexsort((-areas, -outcomes.scores))

    def build_figure(index: int) -> Figure:
        box_index, detection_index = outcomes.box_indices[index], outcomes.detection_indices[index]
        overlays = []  # (box, colour, caption)
        if box_index != NO_INDEX:
            caption = f"labelled {evaluator.classes[outcomes.true_class_ids[index]]}"
            overlays.append((ground_truth.boxes[box_index], GROUND_TRUTH_COLOUR, caption))
            image_index = ground_truth.image_indices[box_index]
        else:
            image_index = detections.image_indices[detection_index]
        if detection_index != NO_INDEX:
            name = evaluator.classes[outcomes.predicted_class_ids[index]]
            caption = f"predicted {name} {outcomes.scores[index]:.0%}"
            overlays.append((detections.boxes[detection_index], PREDICTION_COLOUR, caption))
        boxes, colours, captions = zip(*overlays, strict=True)
        sample = evaluator.samples[image_index]
        crop = draw_box_crop(sample, np.array(boxes), colours)
        return Figure(encode_data_uri(crop), ", ".join(captions), sample.path.name)

    galleries = []
    for outcome_type, (heading, description) in GALLERY_TEXTS.items():
        indices = order[outcomes.types[order] == outcome_type]
        figures = list(map_in_threads(build_figure, indices[:MAX_GALLERY_FIGURES]))
        galleries.append(Gallery(heading, description, len(indices), figures))
    return galleries
