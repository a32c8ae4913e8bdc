"""Pseudo-labelling rules: which of the teachers' detections become faces or ignored regions."""

from typing import NamedTuple

import numpy as np

from recipes.face_mask.annotations import (
    BARE,
    CLASSES,
    IGNORED,
    MASKED,
    Annotations,
    compute_sizes,
    is_center_inside,
)
from recipes.face_mask.yunet import FaceDetector
from yolight.geometry.box_ops_numpy import compute_pairwise_iou
from yolight.structures.detections import Detections

VIEW_SIDES = (320, 640, 1120)  # each is run with and without a horizontal flip
TOP_VIEW_COUNT = 3  # a face is detectable at only some scales
MATCH_IOU_THRESHOLD = 0.4
UNLABELLED_IOU_THRESHOLD = 0.2

# Median offsets from YuNet's corners to the face-mask dataset's, as fractions of the box size.
BARE_BOX_OFFSETS = np.array([0, 0.14, 0.03, 0.03])
MASKED_BOX_OFFSETS = np.array([-0.01, 0.19, 0.04, 0.1])

# Thresholds on YuNet's fused score, for datasets that have face boxes.
FACE_THRESHOLD = 0.4
IGNORE_THRESHOLD = 0.2
# Thresholds on YuNet's fused score, for the object corpus.
CORPUS_FACE_THRESHOLD = 0.38
CORPUS_CONFIRMED_FACE_THRESHOLD = 0.2  # if the second teacher detects the face too
CORPUS_IGNORE_THRESHOLD = 0.14
OUTSIDE_PERSON_IGNORE_THRESHOLD = 0.55
# Thresholds on the second teacher's scores.
TEACHER_FACE_THRESHOLD = 0.35
TEACHER_MASK_THRESHOLD = 0.5


class ScoredBoxes(NamedTuple):
    """Class-agnostic detections."""

    boxes: np.ndarray  # [N, 4] corners
    scores: np.ndarray  # [N]


def convert_box_style(boxes: np.ndarray, class_id: int = BARE) -> np.ndarray:
    """Shift YuNet's `boxes` [..., 4] to the face-mask dataset's style: less forehead, more chin."""
    offsets = BARE_BOX_OFFSETS if class_id == BARE else MASKED_BOX_OFFSETS
    return boxes + offsets * np.tile(compute_sizes(boxes), 2)


def detect_with_augmentation(detector: FaceDetector, image: np.ndarray) -> ScoredBoxes:
    """Detect faces at each of `VIEW_SIDES`, with and without a flip, and fuse the detections.

    Returns:
        Boxes in the face-mask dataset's style, with their fused scores.
    """
    views, width = [], image.shape[1]
    for side in VIEW_SIDES:
        faces, flipped = detector(image, side), detector(image[:, ::-1], side)
        x1, y1, x2, y2 = flipped.boxes.T
        views.append(ScoredBoxes(faces.boxes, faces.scores))
        views.append(ScoredBoxes(np.column_stack([width - x2, y1, width - x1, y2]), flipped.scores))
    boxes, scores = fuse_views(views)
    return ScoredBoxes(convert_box_style(boxes), scores)


def fuse_views(views: list[ScoredBoxes]) -> ScoredBoxes:
    """Apply weighted box fusion to the detections of several views of one image.

    A cluster's box is the mean weighted by squared score. Its score is the mean over its
    `TOP_VIEW_COUNT` best views, where a view that missed it counts as 0.
    """
    view_indices = np.repeat(np.arange(len(views)), [len(view.scores) for view in views])
    boxes, scores = map(np.concatenate, zip(*views, strict=True))
    is_match = compute_pairwise_iou(boxes, boxes) > MATCH_IOU_THRESHOLD
    is_unassigned = np.ones(len(boxes), bool)
    fused_boxes, fused_scores = [], []
    for index in np.argsort(-scores):
        if not is_unassigned[index]:
            continue
        is_member = is_match[index] & is_unassigned
        is_unassigned &= ~is_member
        view_scores = np.zeros(len(views))
        np.maximum.at(view_scores, view_indices[is_member], scores[is_member])
        fused_boxes.append(np.average(boxes[is_member], 0, scores[is_member] ** 2))
        fused_scores.append(np.sort(view_scores)[-TOP_VIEW_COUNT:].mean())
    return ScoredBoxes(np.reshape(fused_boxes, (-1, 4)), np.array(fused_scores))


def ignore_unlabelled_faces(annotations: Annotations, detected: ScoredBoxes) -> Annotations:
    """Keep `annotations`, and add an ignored region for each detected face that they omit."""
    boxes = detected.boxes[detected.scores >= IGNORE_THRESHOLD]
    max_ious = compute_pairwise_iou(boxes, annotations.boxes).max(1, initial=0)
    return annotations.with_ignored(boxes[max_ious < UNLABELLED_IOU_THRESHOLD])


def relabel_bare_faces(annotations: Annotations, detected: ScoredBoxes) -> Annotations:
    """Replace model-labelled `annotations` by the detected boxes.

    A confident detection that matches an annotation is a bare face, unless that annotation is
    masked. Other detections are ignored regions.
    """
    is_kept = detected.scores >= IGNORE_THRESHOLD
    boxes, scores = detected.boxes[is_kept], detected.scores[is_kept]
    ious = compute_pairwise_iou(boxes, annotations.boxes)  # [detected, annotated]
    is_match = ious > MATCH_IOU_THRESHOLD
    is_masked = is_match[:, annotations.class_ids == MASKED].any(1)
    is_bare = (scores >= FACE_THRESHOLD) & is_match.any(1) & ~is_masked
    return Annotations(boxes, np.where(is_bare, BARE, IGNORED))


def refine_boxes(annotations: Annotations, detected_boxes: np.ndarray) -> Annotations:
    """Replace each annotated box by the best match in `detected_boxes` [M, 4], if there is one."""
    ious = compute_pairwise_iou(annotations.boxes, detected_boxes)
    boxes = annotations.boxes.copy()
    for index in np.flatnonzero(ious.max(1, initial=0) > MATCH_IOU_THRESHOLD):
        boxes[index] = detected_boxes[ious[index].argmax()]
    return Annotations(boxes, annotations.class_ids)


def label_corpus_faces(
    person_boxes: np.ndarray, detected: ScoredBoxes, teacher_detections: Detections
) -> Annotations:
    """Label the faces in an image of the object corpus.

    Only a detection whose center is inside a person's box can be a face, and every face is bare.
    Uncertain detections, apparently masked faces and faces that only the second teacher detects
    are ignored regions.

    Args:
        person_boxes: [P, 4] corners of the regions that may contain a person.
        detected: YuNet's fused detections.
        teacher_detections: The second teacher's detections, with the classes in `CLASSES`.
    """
    boxes, scores = detected
    teacher_boxes, class_scores = teacher_detections.boxes, teacher_detections.class_scores
    masked_column = teacher_detections.classes.index(CLASSES[MASKED])
    is_match = compute_pairwise_iou(boxes, teacher_boxes) > MATCH_IOU_THRESHOLD  # [YuNet, teacher]
    teacher_scores = (is_match * class_scores.sum(1)).max(1, initial=0)
    masked_scores = (is_match * class_scores[:, masked_column]).max(1, initial=0)

    is_on_person = is_center_inside(boxes, person_boxes).any(1)
    is_confirmed = teacher_scores >= TEACHER_FACE_THRESHOLD
    face_thresholds = np.where(is_confirmed, CORPUS_CONFIRMED_FACE_THRESHOLD, CORPUS_FACE_THRESHOLD)
    is_face = is_on_person & (scores >= face_thresholds) & (masked_scores < TEACHER_MASK_THRESHOLD)
    thresholds = np.where(is_on_person, CORPUS_IGNORE_THRESHOLD, OUTSIDE_PERSON_IGNORE_THRESHOLD)
    is_kept = scores >= thresholds
    annotations = Annotations(boxes[is_kept], np.where(is_face, BARE, IGNORED)[is_kept])

    is_teacher_only = (
        is_center_inside(teacher_boxes, person_boxes).any(1)
        & (teacher_detections.scores >= TEACHER_FACE_THRESHOLD)
        & ~is_match[is_kept].any(0)
    )
    return annotations.with_ignored(teacher_boxes[is_teacher_only])
