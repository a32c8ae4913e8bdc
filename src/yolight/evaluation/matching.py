"""Matches detections to ground truth by COCO's rule.

All images of a dataset share one flat table of each type, so the number of array operations does
not depend on the number of images.

A detection has a score for every class, and AP ranks one prediction per detection and class.
Likewise, a ground-truth box with several labels is one target per label.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from yolight.geometry.box_ops_numpy import (
    compute_box_areas,
    compute_paired_iou,
    find_intersecting_pairs,
)
from yolight.structures.detections import Detections
from yolight.structures.samples import Sample

MATCH_IOU_THRESHOLD = 0.5
BACKGROUND_IOU_THRESHOLD = 0.1  # below it, a detection is unrelated to a ground-truth box
IOU_THRESHOLDS = np.linspace(MATCH_IOU_THRESHOLD, 0.95, 10)
AREA_RANGES = {
    "all": (0, 1e10),
    "small": (0, 32**2),
    "medium": (32**2, 96**2),
    "large": (96**2, 1e10),
}
TRUE_POSITIVE, FALSE_POSITIVE, IGNORED = np.arange(3, dtype=np.int8)

MIN_SCORE = 0.001
# The limit on an image's predictions only bounds the cost of an untrained model. It grows with the
# number of ground-truth boxes, so that it does not lower the recall in a crowd.
MAX_PREDICTIONS_PER_IMAGE, EXTRA_PREDICTIONS_PER_BOX = 500, 10


class GroundTruthTable(NamedTuple):
    """One row per ground-truth box."""

    image_indices: np.ndarray  # [N]
    boxes: np.ndarray  # [N, 4]
    labels: np.ndarray  # bool [N, classes]
    ignored: np.ndarray  # bool [N]


class DetectionTable(NamedTuple):
    """One row per detection, by descending score within each image."""

    image_indices: np.ndarray  # [N]
    boxes: np.ndarray  # [N, 4]
    class_ids: np.ndarray  # [N]: the class with the highest score
    scores: np.ndarray  # [N]: the score of that class


class BoxPairs(NamedTuple):
    """One row per overlapping pair of a prediction and a target.

    The indices refer either to a `DetectionTable` and a `GroundTruthTable`, or to
    `RankedPredictions` and `ClassTargets`.
    """

    prediction_indices: np.ndarray  # a lower index has priority for a target
    target_indices: np.ndarray
    ious: np.ndarray

    def select_rows(self, rows: np.ndarray) -> BoxPairs:
        """Return the pairs at `rows`, a mask or an array of indices."""
        return BoxPairs(self.prediction_indices[rows], self.target_indices[rows], self.ious[rows])

    def sort_by_preference(self, is_ignored: np.ndarray) -> BoxPairs:
        """Group the pairs by prediction, with each prediction's preferred target first.

        The preferred target has the highest IoU, and in a tie the higher index.

        Args:
            is_ignored: bool [targets]. These targets come after all others.
        """
        targets = self.target_indices
        sort_keys = (-targets, -self.ious, is_ignored[targets], self.prediction_indices)
        return self.select_rows(np.lexsort(sort_keys))


class EvaluationTables(NamedTuple):
    """The ground truth and the detections of a dataset."""

    ground_truth: GroundTruthTable
    detections: DetectionTable
    pairs: BoxPairs  # with an IoU of at least BACKGROUND_IOU_THRESHOLD, in detection order


class RankedPredictions(NamedTuple):
    """One row per detection and class, sorted by class and then by descending score."""

    class_ids: np.ndarray
    scores: np.ndarray
    image_indices: np.ndarray


class ClassTargets(NamedTuple):
    """One row per label of each ground-truth box, in box order."""

    box_indices: np.ndarray  # into the `GroundTruthTable`
    class_ids: np.ndarray
    image_indices: np.ndarray


class MatchResults(NamedTuple):
    """The result of matching for one area range."""

    match_status: (
        np.ndarray
    )  # [IoU thresholds, predictions]: TRUE_POSITIVE, FALSE_POSITIVE, IGNORED
    is_counted: np.ndarray  # bool [targets]: whether the target counts towards recall
    true_positives: BoxPairs  # at the first IoU threshold


class ClassPredictions:
    """A model's predictions on a dataset, one per detection and class, and their targets.

    Args:
        samples: The ground truth of each image.
        detections: The detections of each image.
    """

    def __init__(self, samples: Sequence[Sample], detections: Sequence[Detections]) -> None:
        self.classes, self.image_count = detections[0].classes, len(samples)
        self.tables = build_tables(samples, detections)
        ground_truth = self.tables.ground_truth
        box_indices, class_ids = np.nonzero(ground_truth.labels)
        self.targets = ClassTargets(box_indices, class_ids, ground_truth.image_indices[box_indices])

        by_image = [
            _expand_to_classes(image_detections, len(sample.boxes))
            for sample, image_detections in zip(samples, detections, strict=True)
        ]
        detection_indices, class_ids, scores = map(np.concatenate, zip(*by_image, strict=True))
        prediction_counts = [len(indices) for indices, _, _ in by_image]
        image_offsets = compute_run_offsets(list(map(len, detections)))
        detection_indices += image_offsets.repeat(prediction_counts)
        order = np.lexsort((-scores, class_ids))
        self.detection_indices = detection_indices[order]  # [predictions]
        image_indices = self.tables.detections.image_indices[self.detection_indices]
        self.ranking = RankedPredictions(class_ids[order], scores[order], image_indices)

    def find_pairs(self, iou_threshold: float) -> BoxPairs:
        """Pair each prediction with the targets, of any class, that reach `iou_threshold`."""
        box_pairs = self.tables.pairs.select_rows(self.tables.pairs.ious >= iou_threshold)
        prediction_indices, rows = _join_keys(self.detection_indices, box_pairs.prediction_indices)
        box_pairs = box_pairs.select_rows(rows)
        rows, target_indices = _join_keys(box_pairs.target_indices, self.targets.box_indices)
        return BoxPairs(prediction_indices[rows], target_indices, box_pairs.ious[rows])

    def have_same_class(self, pairs: BoxPairs) -> np.ndarray:
        """Return bool [pairs]: whether the prediction has the class of the target."""
        predicted_class_ids = self.ranking.class_ids[pairs.prediction_indices]
        return predicted_class_ids == self.targets.class_ids[pairs.target_indices]

    def match_targets(self, area_range: str = "all") -> MatchResults:
        """Match the predictions at each of `IOU_THRESHOLDS`.

        Args:
            area_range: A key of `AREA_RANGES`. As in COCO, a prediction is ignored if it matches a
                target outside the range, or if it is unmatched and outside the range itself.
        """
        ground_truth, detections = self.tables.ground_truth, self.tables.detections
        box_indices = self.targets.box_indices
        is_crowd = ground_truth.ignored[box_indices]
        is_counted = _are_in_area_range(ground_truth.boxes, area_range)[box_indices] & ~is_crowd
        pairs = self.find_pairs(MATCH_IOU_THRESHOLD)
        pairs = pairs.select_rows(self.have_same_class(pairs)).sort_by_preference(~is_counted)

        is_in_range = _are_in_area_range(detections.boxes, area_range)[self.detection_indices]
        unmatched_status = np.where(is_in_range, FALSE_POSITIVE, IGNORED)
        match_status = np.tile(unmatched_status, (len(IOU_THRESHOLDS), 1))
        true_positives = []
        for status, iou_threshold in zip(match_status, IOU_THRESHOLDS, strict=True):
            matches = match_greedily(pairs.select_rows(pairs.ious >= iou_threshold), is_crowd)
            is_true_positive = is_counted[matches.target_indices]
            status[matches.prediction_indices] = np.where(is_true_positive, TRUE_POSITIVE, IGNORED)
            true_positives.append(matches.select_rows(is_true_positive))
        return MatchResults(match_status, is_counted, true_positives[0])


def build_tables(samples: Sequence[Sample], detections: Sequence[Detections]) -> EvaluationTables:
    """Concatenate the ground truth and the detections of all images, and pair those that overlap.

    For an ignored region, the pair's IoU is the IoA of the detection, as for COCO's crowd boxes.
    """
    box_counts = [len(sample.boxes) for sample in samples]
    detection_counts = list(map(len, detections))
    image_indices = np.arange(len(samples))
    ground_truth = GroundTruthTable(
        image_indices.repeat(box_counts),
        np.concatenate([sample.boxes for sample in samples]),
        np.concatenate([sample.labels for sample in samples]),
        np.concatenate([sample.ignored for sample in samples]),
    )
    detection_table = DetectionTable(
        image_indices.repeat(detection_counts),
        np.concatenate([image_detections.boxes for image_detections in detections]),
        np.concatenate([image_detections.class_ids for image_detections in detections]),
        np.concatenate([image_detections.scores for image_detections in detections]),
    )
    pairs_by_image = [
        find_intersecting_pairs(image_detections.boxes, sample.boxes)
        for sample, image_detections in zip(samples, detections, strict=True)
    ]
    pair_counts = [len(indices) for indices, _ in pairs_by_image]
    detection_indices, box_indices = map(np.concatenate, zip(*pairs_by_image, strict=True))
    detection_indices += compute_run_offsets(detection_counts).repeat(pair_counts)
    box_indices += compute_run_offsets(box_counts).repeat(pair_counts)
    ious = compute_paired_iou(
        detection_table.boxes[detection_indices],
        ground_truth.boxes[box_indices],
        ground_truth.ignored[box_indices],
    )
    pairs = BoxPairs(detection_indices, box_indices, ious)
    return EvaluationTables(
        ground_truth, detection_table, pairs.select_rows(ious >= BACKGROUND_IOU_THRESHOLD)
    )


def match_greedily(pairs: BoxPairs, is_crowd: np.ndarray) -> BoxPairs:
    """Return COCO's greedy matching: in turn, each prediction takes its preferred free target.

    Deferred acceptance (Gale and Shapley, 1962) gives the same matches without a loop over the
    predictions. All propose to their preferred target at once, each target keeps the proposal with
    the lowest index, and the rejected predictions propose again.

    Args:
        pairs: The candidates, in the order of `BoxPairs.sort_by_preference`.
        is_crowd: bool [targets]. These targets can match any number of predictions.

    Returns:
        At most one pair per prediction.
    """
    while True:
        proposals = pairs.select_rows(find_run_starts(pairs.prediction_indices))
        accepted_indices = np.full(len(is_crowd), np.iinfo(int).max)  # [targets]
        exclusive = proposals.select_rows(~is_crowd[proposals.target_indices])
        np.minimum.at(accepted_indices, exclusive.target_indices, exclusive.prediction_indices)
        if (proposals.prediction_indices <= accepted_indices[proposals.target_indices]).all():
            return proposals
        is_available = pairs.prediction_indices <= accepted_indices[pairs.target_indices]
        pairs = pairs.select_rows(is_available)


def compute_run_offsets(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    """Return the exclusive cumulative sum: the start of each run in their concatenation."""
    return np.cumsum(lengths) - lengths


def find_run_starts(values: np.ndarray) -> np.ndarray:
    """Return the first index of each run of equal `values`, which must not be negative."""
    return np.flatnonzero(np.diff(values, prepend=-1))


def _expand_to_classes(
    detections: Detections, box_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the detection index, class id and score of each prediction in one image."""
    scores = detections.class_scores.ravel()
    indices = np.flatnonzero(scores > MIN_SCORE)
    max_count = MAX_PREDICTIONS_PER_IMAGE + EXTRA_PREDICTIONS_PER_BOX * box_count
    if len(indices) > max_count:
        indices = np.sort(indices[np.argpartition(-scores[indices], max_count)[:max_count]])
    detection_indices, class_ids = np.divmod(indices, len(detections.classes))
    return detection_indices, class_ids, scores[indices]


def _are_in_area_range(boxes: np.ndarray, area_range: str) -> np.ndarray:
    min_area, max_area = AREA_RANGES[area_range]
    areas = compute_box_areas(boxes.astype(float))
    return (min_area <= areas) & (areas <= max_area)


def _join_keys(keys: np.ndarray, sorted_keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the inner join: the indices into `keys` and `sorted_keys` of all equal pairs."""
    key_counts = np.bincount(sorted_keys, minlength=keys.max(initial=0) + 1)
    match_counts = key_counts[keys]
    left_indices = np.arange(len(keys)).repeat(match_counts)
    index_in_run = np.arange(len(left_indices)) - compute_run_offsets(match_counts)[left_indices]
    return left_indices, compute_run_offsets(key_counts)[keys[left_indices]] + index_in_run
