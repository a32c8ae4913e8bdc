"""Ranks labelled images by their suspected label errors: disagreements with a model."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from yolight.datasets.spec import DataSpec
from yolight.detector import Detector
from yolight.evaluation.matching import BACKGROUND_IOU_THRESHOLD, MATCH_IOU_THRESHOLD
from yolight.evaluation.selection import ClassAlignment
from yolight.geometry.box_ops_numpy import compute_pairwise_iou
from yolight.labelling.active_learning import MIN_SCORE
from yolight.labelling.writer import SelectedImage
from yolight.structures.detections import Detections
from yolight.structures.samples import Dataset, Sample

# A weak model's false negatives are far more common than spurious labels, so they weigh less.
FALSE_NEGATIVE_WEIGHT = 0.4
SECOND_ERROR_WEIGHT = 0.1  # of an image's second most severe error


class LabelError(NamedTuple):
    """A suspected label error."""

    severity: float
    box: np.ndarray  # [4]
    reason: str


def rank_label_errors(dataset: Dataset, detector: Detector, spec: DataSpec) -> list[SelectedImage]:
    """Return the images with a suspected label error, by descending severity.

    Args:
        dataset: Its model-labelled images are skipped.
        detector: The model.
        spec: The dataset's settings, whose class map applies to the model too.
    """
    alignment = ClassAlignment(detector.classes, dataset.classes, spec)
    thresholds_by_name = alignment.map_thresholds(detector.thresholds)
    thresholds = np.array([thresholds_by_name[name] for name in alignment.classes])
    is_in_dataset = np.isin(alignment.classes, dataset.classes)
    samples = [sample for sample in dataset.samples if not sample.is_model_labelled]
    stream = detector.with_settings(threshold=MIN_SCORE).stream(sample.file for sample in samples)
    progress = tqdm(stream, "Comparing", len(samples), leave=False, delay=1, disable=None)
    images = []
    for sample, model_detections in zip(samples, progress, strict=True):
        detections = alignment.map_detections(model_detections)
        detections = detections[is_in_dataset[detections.class_ids]]
        if errors := find_label_errors(alignment.map_sample(sample), detections, thresholds):
            worst, *others = sorted(errors, key=lambda error: -error.severity)
            second_severity = max((error.severity for error in others), default=0)
            score = worst.severity + SECOND_ERROR_WEIGHT * second_severity
            reason = worst.reason + (f" (and {len(others)} more)" if others else "")
            images.append(SelectedImage(sample, score, reason, worst.box))
    return sorted(images, key=lambda image: -image.score)


def find_label_errors(
    sample: Sample, detections: Detections, thresholds: np.ndarray
) -> list[LabelError]:
    """Return one image's suspected label errors.

    Args:
        sample: The image's labels.
        detections: Its detections down to `MIN_SCORE`, over the same classes.
        thresholds: The score thresholds [classes].
    """
    ious = compute_pairwise_iou(detections.boxes, sample.boxes, sample.ignored)  # [N, labels]
    is_confident = detections.scores >= thresholds[detections.class_ids]
    is_detected = (ious[is_confident] >= BACKGROUND_IOU_THRESHOLD).any(axis=0)
    is_missed = ~is_detected & ~sample.ignored
    return [
        *_iterate_false_positives(sample, detections[is_confident], ious[is_confident]),
        *_iterate_false_negatives(sample, detections, ious, is_missed, thresholds),
    ]


def _iterate_false_positives(
    sample: Sample, detections: Detections, ious: np.ndarray
) -> Iterator[LabelError]:
    """Yield an error for each confident detection that matches no label of its class."""
    is_label_matched = (ious >= MATCH_IOU_THRESHOLD).any(axis=0)
    for box, scores, box_ious in zip(detections.boxes, detections.class_scores, ious, strict=True):
        class_id = int(scores.argmax())
        score = float(scores[class_id])
        prediction = f"predicted {detections.classes[class_id]} at {score:.0%}"
        is_match, has_class = box_ious >= MATCH_IOU_THRESHOLD, sample.labels[:, class_id]
        if (is_match & (has_class | sample.ignored)).any():
            continue
        if is_match.any():
            labelled_class_id = int(sample.labels[box_ious.argmax()].argmax())
            reason = f"labelled {detections.classes[labelled_class_id]}, but {prediction}"
            yield LabelError(score - float(scores[labelled_class_id]), box, reason)
        elif ((box_ious >= BACKGROUND_IOU_THRESHOLD) & has_class & ~is_label_matched).any():
            reason = f"{prediction}, but the labelled box has an IoU under {MATCH_IOU_THRESHOLD}"
            yield LabelError(score * (1 - float(box_ious.max())), box, reason)
        else:
            yield LabelError(score, box, f"{prediction}, but not labelled")


def _iterate_false_negatives(
    sample: Sample,
    detections: Detections,
    ious: np.ndarray,
    is_missed: np.ndarray,
    thresholds: np.ndarray,
) -> Iterator[LabelError]:
    """Yield an error for each labelled box in the mask `is_missed`."""
    for box_index in np.flatnonzero(is_missed):
        class_id = int(sample.labels[box_index].argmax())
        is_match = ious[:, box_index] >= MATCH_IOU_THRESHOLD
        best_score = detections.class_scores[is_match, class_id].max(initial=0)
        shortfall = 1 - best_score / max(thresholds[class_id], MIN_SCORE)
        reason = f"labelled {detections.classes[class_id]}, but not detected"
        yield LabelError(FALSE_NEGATIVE_WEIGHT * float(shortfall), sample.boxes[box_index], reason)
