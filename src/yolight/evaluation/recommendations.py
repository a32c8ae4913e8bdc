"""Rules that recommend how to improve a model.

Each rule estimates its gain in mAP50. The estimates are heuristics that only order the
recommendations, and are never shown.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from yolight.evaluation.error_analysis import OutcomeType
from yolight.evaluation.evaluator import Evaluator
from yolight.structures.samples import Sample

MAX_RECOMMENDATIONS = 3
MIN_EXPECTED_GAIN = 0.015

MIN_STEP_FRACTION = 0.8  # of the recommended steps
SMALL_DATASET_IMAGE_COUNT = 1000
SMALL_OBJECT_SIDE = 16  # pixels of the network input
MAX_IMAGE_SIZE, IMAGE_SIZE_MULTIPLE = 1280, 32  # of a recommended `image_size`
RARE_CLASS_FRACTION = 0.2  # of the most frequent class's box count
RARE_CLASS_BOX_COUNT = 50
HIGH_CONFIDENCE_SCORE = 0.7  # from here, a false positive is as likely to be a label error
MIN_EXAMPLE_COUNT = 5  # fewer boxes show no pattern
MAX_LISTED_CLASSES = 5


class Recommendation(NamedTuple):
    """A message, and the gain in mAP50 by which it is ranked."""

    expected_gain: float
    text: str


def build_recommendations(
    evaluator: Evaluator, metrics: Mapping[str, Any], training_samples: Sequence[Sample]
) -> list[str]:
    """Return at most `MAX_RECOMMENDATIONS` messages, by descending expected gain.

    Args:
        evaluator: The model's matches.
        metrics: The result of `Evaluator.compute_metrics`, with any known keys of the training
            run, such as `steps` and `training_images`.
        training_samples: The training images that are available, possibly none.
    """
    if metrics["ap50"] is None:
        return ["These images have no ground-truth box of the model's classes. Add some that do."]
    image_count = metrics.get(
        "training_images", sum(not sample.is_model_labelled for sample in training_samples)
    )
    class_rows = {name: row for name, row in metrics["classes"].items() if row["ap50"] is not None}
    # `evaluate` may have only a subset of the training images, which proves no class to be rare.
    is_complete = image_count is not None and len(training_samples) >= image_count
    box_counts = _count_boxes_by_class(training_samples, evaluator.classes) if is_complete else {}
    candidates = [
        _check_untrained_classes(class_rows, box_counts),
        _check_step_count(metrics),
        _check_dataset_size(metrics, image_count),
        _check_small_objects(evaluator, metrics.get("image_size")),
        _check_rare_classes(class_rows, box_counts),
        _check_label_errors(evaluator, metrics["boxes"]),
    ]
    recommendations = sorted(
        (item for item in candidates if item and item.expected_gain >= MIN_EXPECTED_GAIN),
        reverse=True,
    )
    return [item.text for item in recommendations[:MAX_RECOMMENDATIONS]]


def _count_boxes_by_class(samples: Sequence[Sample], classes: Sequence[str]) -> dict[str, int]:
    if not samples:
        return {}
    counts = np.sum([sample.labels[~sample.ignored].sum(0) for sample in samples], 0)
    return dict(zip(classes, counts.tolist(), strict=True))


def _format_class_names(names: Sequence[str]) -> str:
    omitted_count = len(names) - MAX_LISTED_CLASSES
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    return ", ".join(names[:MAX_LISTED_CLASSES]) + suffix


def _check_untrained_classes(
    class_rows: Mapping[str, Any], box_counts: Mapping[str, int]
) -> Recommendation | None:
    names = [name for name in class_rows if box_counts.get(name) == 0]
    if not names:
        return None
    text = (
        f"No training image has {_format_class_names(names)}, but the evaluated images do. "
        "Add training images, or map a misspelt name to its class with 'data.rename={OLD:NEW}'."
    )
    return Recommendation(math.inf, text)  # a dataset error ranks first, whatever its cost


def _check_step_count(metrics: Mapping[str, Any]) -> Recommendation | None:
    steps, recommended_steps = metrics.get("steps"), metrics.get("recommended_steps")
    if not steps or not recommended_steps:
        return None
    max_gain = 1 - metrics["ap50"]
    if steps < MIN_STEP_FRACTION * recommended_steps:
        text = (
            f"Train for longer, with steps={recommended_steps} and no time= or epochs=: "
            f"this run took only {steps:,} steps."
        )
        return Recommendation(0.8 * max_gain * (1 - steps / recommended_steps), text)
    if metrics.get("best_epoch", -1) >= metrics.get("epochs", math.inf):
        text = f"Train for longer, with steps={2 * steps}: the last validation had the best mAP."
        return Recommendation(0.1 * max_gain, text)
    return None


def _check_dataset_size(
    metrics: Mapping[str, Any], image_count: int | None
) -> Recommendation | None:
    if not image_count or image_count >= SMALL_DATASET_IMAGE_COUNT:
        return None
    max_gain = 1 - metrics["ap50"]
    cause = f"The training split has only {image_count:,} images."
    if metrics.get("has_features") is False and "teacher" not in metrics:
        text = f"{cause} Train with model=yolo_dinov2, which needs fewer."
        return Recommendation(0.3 * max_gain, text)
    text = (
        f"{cause} Pre-annotate more with this model, and correct the labels: "
        "yolight label weights=RUN source=DIRECTORY out=DIRECTORY"
    )
    return Recommendation(0.25 * max_gain, text)


def _check_small_objects(
    evaluator: Evaluator, input_size: Sequence[int] | None
) -> Recommendation | None:
    if input_size is None or max(input_size) >= MAX_IMAGE_SIZE:
        return None
    outcomes, ground_truth = evaluator.outcomes, evaluator.tables.ground_truth
    box_indices = outcomes.box_indices[outcomes.is_ground_truth_row]
    is_detected = (outcomes.types == OutcomeType.TRUE_POSITIVE)[outcomes.is_ground_truth_row]
    scales = np.divide(input_size, [sample.size for sample in evaluator.samples]).min(1)
    boxes = ground_truth.boxes[box_indices] * scales[ground_truth.image_indices[box_indices], None]
    is_small = (boxes[:, 2:] - boxes[:, :2]).prod(1) < SMALL_OBJECT_SIDE**2
    if is_small.sum() < MIN_EXAMPLE_COUNT:
        return None
    recall = is_detected[is_small].mean()
    has_larger_objects = (~is_small).sum() >= MIN_EXAMPLE_COUNT
    attainable_recall = is_detected[~is_small].mean() if has_larger_objects else 0.9
    larger_size = IMAGE_SIZE_MULTIPLE * math.ceil(1.5 * max(input_size) / IMAGE_SIZE_MULTIPLE)
    text = (
        f"{is_small.mean():.0%} of the objects are under {SMALL_OBJECT_SIDE} pixels after "
        f"resizing, and their recall is {recall:.0%}. "
        f"Use image_size={min(MAX_IMAGE_SIZE, larger_size)}."
    )
    return Recommendation(0.7 * float(is_small.mean() * (attainable_recall - recall)), text)


def _check_rare_classes(
    class_rows: Mapping[str, Any], box_counts: Mapping[str, int]
) -> Recommendation | None:
    if not box_counts:
        return None
    majority_class = max(class_rows, key=box_counts.__getitem__)
    majority_count, majority_ap50 = box_counts[majority_class], class_rows[majority_class]["ap50"]
    min_count = max(
        RARE_CLASS_FRACTION * majority_count, min(RARE_CLASS_BOX_COUNT, majority_count / 2)
    )
    ap50_gaps = {
        name: majority_ap50 - row["ap50"]
        for name, row in class_rows.items()
        if 0 < box_counts[name] < min_count and row["ap50"] < majority_ap50
    }
    if not ap50_gaps:
        return None
    names = sorted(ap50_gaps, key=ap50_gaps.__getitem__, reverse=True)
    text = (
        f"Label more images of {_format_class_names(names)}: {names[0]} has "
        f"{box_counts[names[0]]:,} training boxes and AP50 {class_rows[names[0]]['ap50']:.2f}, "
        f"while {majority_class} has {majority_count:,} and {majority_ap50:.2f}."
    )
    return Recommendation(0.6 * sum(ap50_gaps.values()) / len(class_rows), text)


def _check_label_errors(evaluator: Evaluator, box_count: int) -> Recommendation | None:
    outcomes = evaluator.outcomes
    contradicts_labels = np.isin(outcomes.types, (OutcomeType.WRONG_CLASS, OutcomeType.BACKGROUND))
    error_count = int((contradicts_labels & (outcomes.scores >= HIGH_CONFIDENCE_SCORE)).sum())
    if error_count < MIN_EXAMPLE_COUNT:
        return None
    text = (
        f"Check the labels: {error_count:,} high-confidence detections have no ground-truth box, "
        "or one of another class. See 'Classification errors' and 'Background false positives' "
        "in report.html."
    )
    return Recommendation(0.5 * error_count / (box_count + error_count), text)
