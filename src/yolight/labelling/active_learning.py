"""Ranks unlabelled images by how informative their labels would be.

This is uncertainty sampling (Lewis and Gale, 1994), with a greedy selection for diversity. An
image's utility is the uncertainty of its detections. It is discounted for classes that already
have many labelled or selected boxes, and for similarity to a labelled or selected image.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from yolight.geometry.box_ops_numpy import compute_pairwise_iou
from yolight.structures.detections import Detections

MIN_SCORE = 0.05  # a detection below it does not count as uncertain
# Per class and image, in boxes: further boxes add little information, and take time to correct.
MAX_UNCERTAINTY = 12
MIN_UTILITY = 0.02  # of an image without detections, so that those are ranked by diversity too
MAX_GREEDY_COUNT = 1000  # the remaining images are sorted by their utility at that point
SIMILARITY_CHUNK_SIZE = 1000  # labelled images per matrix product
MAX_COPY_GROUP_SIZE = 8  # a larger near-duplicate group is a fixed camera, whose frames may differ
MAX_COMPARED_FRAMES = 200  # of such a group, with each further frame
SAME_BOX_IOU_THRESHOLD = 0.6


def compute_uncertainty(detections: Detections, thresholds: np.ndarray) -> np.ndarray:
    """Return one image's uncertainty [classes], in boxes, saturating at `MAX_UNCERTAINTY`.

    Args:
        detections: A detection counts 1 if its score equals its class's threshold, and 0 at the
            scores 0 and 1.
        thresholds: The score thresholds [classes].
    """
    scores = detections.scores
    box_thresholds = thresholds[detections.class_ids].clip(MIN_SCORE, 1 - MIN_SCORE)
    proximity = np.minimum(scores / box_thresholds, (1 - scores) / (1 - box_thresholds))
    totals = np.bincount(detections.class_ids, proximity**2, len(detections.classes))
    return MAX_UNCERTAINTY * np.tanh(totals / MAX_UNCERTAINTY)


def rank_images(
    uncertainty: np.ndarray,
    descriptors: np.ndarray,
    labelled_box_counts: np.ndarray,
    labelled_descriptors: np.ndarray,
) -> list[int]:
    """Return the indices of the unlabelled images, by descending utility.

    Args:
        uncertainty: [N, classes], from `compute_uncertainty`.
        descriptors: [N, D], the appearance of the unlabelled images.
        labelled_box_counts: [classes], the number of boxes that are already labelled.
        labelled_descriptors: [M, D], the appearance of the labelled images.
    """
    image_count = len(uncertainty)
    if not image_count:
        return []
    mean_descriptor = np.concatenate([descriptors, labelled_descriptors]).mean(axis=0)
    descriptors = _normalise_rows(descriptors - mean_descriptor)
    labelled_descriptors = _normalise_rows(labelled_descriptors - mean_descriptor)
    similarity = np.zeros(len(descriptors))  # cosine, to the nearest labelled or selected image
    for start in range(0, len(labelled_descriptors), SIMILARITY_CHUNK_SIZE):
        chunk = labelled_descriptors[start : start + SIMILARITY_CHUNK_SIZE]
        similarity = np.maximum(similarity, (descriptors @ chunk.T).max(axis=1))
    box_counts = labelled_box_counts + 1.0
    selected_indices: list[int] = []
    while True:
        gain = (np.sqrt(box_counts + uncertainty) - np.sqrt(box_counts)).sum(axis=1)
        utility = (gain + MIN_UTILITY) * np.sqrt(1 - similarity.clip(max=1))
        utility[selected_indices] = -1
        if len(selected_indices) == min(MAX_GREEDY_COUNT, image_count):
            remaining_count = image_count - len(selected_indices)
            return selected_indices + np.argsort(-utility, kind="stable")[:remaining_count].tolist()
        best_index = int(utility.argmax())
        selected_indices.append(best_index)
        box_counts += uncertainty[best_index]
        similarity = np.maximum(similarity, descriptors @ descriptors[best_index])


class NormalisedBoxes(NamedTuple):
    """One image's detections, as boxes [N, 4] in normalised coordinates."""

    confident: np.ndarray  # at the model's thresholds
    candidates: np.ndarray  # at MIN_SCORE, so a superset of `confident`

    def is_covered_by(self, other: NormalisedBoxes) -> bool:
        """Return whether each confident box matches a candidate of `other`."""
        ious = compute_pairwise_iou(self.confident, other.candidates)
        return bool((ious >= SAME_BOX_IOU_THRESHOLD).any(axis=1).all())


def remove_near_duplicates(
    ranked_indices: Sequence[int],
    labelled_indices: Sequence[int],
    group_ids: Sequence[int],
    get_boxes: Callable[[int], NormalisedBoxes],
) -> list[int]:
    """Return `ranked_indices` without near-duplicates of a labelled or higher-ranked image.

    Args:
        ranked_indices: The unlabelled images, best first.
        labelled_indices: The labelled images.
        group_ids: The near-duplicate group of each image.
        get_boxes: Returns the detections of an image. In a group of over `MAX_COPY_GROUP_SIZE`,
            two images are duplicates only if their detections also match.
    """
    group_sizes = Counter(group_ids)
    kept_by_group: dict[int, list[int]] = defaultdict(list)
    for index in labelled_indices:
        kept_by_group[group_ids[index]].append(index)

    def are_duplicates(index: int, other_index: int) -> bool:
        if group_sizes[group_ids[index]] <= MAX_COPY_GROUP_SIZE:
            return True
        boxes, other_boxes = get_boxes(index), get_boxes(other_index)
        return boxes.is_covered_by(other_boxes) and other_boxes.is_covered_by(boxes)

    kept_indices = []
    for index in ranked_indices:
        group = kept_by_group[group_ids[index]]
        if not any(are_duplicates(index, other) for other in group[:MAX_COMPARED_FRAMES]):
            group.append(index)
            kept_indices.append(index)
    return kept_indices


def _normalise_rows(rows: np.ndarray) -> np.ndarray:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-6)
