"""Non-maximum suppression (NMS), box voting and top-k candidate selection."""

from typing import cast

import torch
from torch import Tensor
from torchvision.ops import batched_nms, nms

from yolight.geometry.box_ops import EPSILON, compute_iou, gather_rows
from yolight.geometry.nms_thresholds import (
    CLASS_AGNOSTIC_IOU_THRESHOLD,
    MAX_CANDIDATES,
    MAX_VOTING_BOXES,
    MIN_SCORE_THRESHOLD,
    PER_CLASS_IOU_THRESHOLD,
    VOTING_SCORE_THRESHOLD,
)

# A tensor is used where the threshold is an input of an exported graph.
ScoreThreshold = float | Tensor


def select_detections(
    boxes: Tensor, class_scores: Tensor, score_threshold: ScoreThreshold = MIN_SCORE_THRESHOLD
) -> tuple[Tensor, Tensor, Tensor]:
    """Apply NMS and box voting to candidate boxes.

    Args:
        boxes: Candidate boxes [batch, N, 4].
        class_scores: Their scores [batch, N, classes].
        score_threshold: Only boxes with a higher score are returned.

    Returns:
        Boxes [K, 4], class scores [K, classes] and image indices [K], in descending score order.
    """
    scores, class_ids = class_scores.max(-1)
    image_indices, box_indices = apply_nms(
        boxes, scores, CLASS_AGNOSTIC_IOU_THRESHOLD, score_threshold, class_ids
    )
    kept_boxes = apply_box_voting(boxes, scores, class_ids, image_indices, box_indices)
    return kept_boxes, _index_batch(class_scores, image_indices, box_indices), image_indices


def apply_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    score_threshold: ScoreThreshold,
    class_ids: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Apply NMS to each image of a batch.

    Args:
        boxes: Boxes [batch, N, 4].
        scores: Their scores [batch, N].
        iou_threshold: A box is suppressed by a higher-scoring box of any class above this IoU.
        score_threshold: Only boxes with a higher score are kept.
        class_ids: If not None [batch, N], per-class NMS at `PER_CLASS_IOU_THRESHOLD` runs first.

    Returns:
        The image indices [K] and box indices [K] of the kept boxes, in descending score order.
    """
    # Always include the highest-scoring box: OpenVINO returns an invalid row for an empty input.
    is_candidate = (scores > score_threshold) | (scores == scores.max())
    image_indices, box_indices = torch.nonzero(is_candidate).unbind(1)
    boxes = _index_batch(boxes, image_indices, box_indices)
    scores = _index_batch(scores, image_indices, box_indices)
    if class_ids is not None:
        # Offset by class: `batched_nms` may loop over its groups, and there can be many classes.
        offset_boxes = _offset_by_group(boxes, _index_batch(class_ids, image_indices, box_indices))
        kept = _apply_nms_per_image(offset_boxes, scores, image_indices, PER_CLASS_IOU_THRESHOLD)
        boxes, scores = boxes[kept], scores[kept]
        image_indices, box_indices = image_indices[kept], box_indices[kept]
    kept = _apply_nms_per_image(boxes, scores, image_indices, iou_threshold)
    kept = kept[: (scores[kept] > score_threshold).sum()]
    return image_indices[kept], box_indices[kept]


def apply_box_voting(
    boxes: Tensor, scores: Tensor, class_ids: Tensor, image_indices: Tensor, box_indices: Tensor
) -> Tensor:
    """Replace each kept box by the weighted mean of itself and the boxes that it suppresses.

    Box voting (Gidaris and Komodakis, 2015) adds 0.01 to 0.02 AP.

    Args:
        boxes: Candidate boxes [batch, N, 4].
        scores: Their scores [batch, N].
        class_ids: Their classes [batch, N].
        image_indices: The image of each kept box [K], in descending score order.
        box_indices: The index of each kept box in its image [K].

    Returns:
        The refined boxes [K, 4].
    """
    kept_boxes = _index_batch(boxes, image_indices, box_indices)
    kept_scores = _index_batch(scores, image_indices, box_indices)
    # Boxes are sorted by score, so those to refine come first. The others are unchanged.
    refined_count = (kept_scores > VOTING_SCORE_THRESHOLD).sum()
    refined_boxes = kept_boxes[:refined_count, None]  # [refined, 1, 4]
    image_indices, box_indices = image_indices[:refined_count], box_indices[:refined_count]

    voter_scores, voter_indices = get_top_scores(scores, VOTING_SCORE_THRESHOLD, MAX_VOTING_BOXES)
    voter_boxes = gather_rows(boxes, voter_indices)[image_indices]  # [refined, voters, 4]
    score_weights = voter_scores * voter_scores * (voter_scores > VOTING_SCORE_THRESHOLD)
    score_weights = score_weights[image_indices]
    ious = compute_iou(refined_boxes, voter_boxes)
    voter_class_ids = class_ids.gather(1, voter_indices)[image_indices]
    is_same_class = voter_class_ids == _index_batch(class_ids, image_indices, box_indices)[:, None]
    iou_weights = (ious - PER_CLASS_IOU_THRESHOLD).clamp(min=0)
    iou_weights = iou_weights * (is_same_class | (ious > CLASS_AGNOSTIC_IOU_THRESHOLD))
    weights = (iou_weights * score_weights)[..., None]
    shift = (weights * (voter_boxes - refined_boxes)).sum(1) / (weights.sum(1) + EPSILON)
    return torch.cat([refined_boxes[:, 0] + shift, kept_boxes[refined_count:]])


def get_top_k_indices(scores: Tensor, max_count: int) -> Tensor:
    """Return the unsorted indices [batch, K] of the `max_count` highest `scores` [batch, N]."""
    return scores.topk(min(max_count, scores.shape[1]), sorted=False).indices


def select_candidate_indices(
    objectness: Tensor, score_threshold: ScoreThreshold, fixed_shapes: bool
) -> Tensor:
    """Return the indices [batch, K] of the anchors to decode.

    Args:
        objectness: Logits [batch, anchors].
        score_threshold: Anchors that can exceed it or take part in box voting are selected, up to
            `MAX_CANDIDATES`.
        fixed_shapes: Select `MAX_CANDIDATES` anchors regardless of their scores.
    """
    if fixed_shapes:
        return get_top_k_indices(objectness, MAX_CANDIDATES)
    min_score = (
        score_threshold.clamp(max=VOTING_SCORE_THRESHOLD)
        if isinstance(score_threshold, Tensor)
        else min(score_threshold, VOTING_SCORE_THRESHOLD)
    )
    return get_top_scores(objectness, torch.as_tensor(min_score).log(), MAX_CANDIDATES)[1]


def get_top_scores(
    scores: Tensor, score_threshold: ScoreThreshold, max_count: int
) -> tuple[Tensor, Tensor]:
    """Return each image's highest `scores` [batch, K], and their indices [batch, K].

    K is the largest number of scores above `score_threshold` in any image, from 1 to `max_count`.
    """
    # `count` stays a tensor, so that it is dynamic in an exported graph.
    count = (scores > score_threshold).sum(1).max().clamp(1, max_count)
    return scores.topk(cast(int, count))


def _apply_nms_per_image(
    boxes: Tensor, scores: Tensor, image_indices: Tensor, iou_threshold: float
) -> Tensor:
    if torch.jit.is_tracing():  # `batched_nms` would export a branch, which costs 0.1 ms
        return nms(_offset_by_group(boxes, image_indices), scores, iou_threshold)
    return batched_nms(boxes, scores, image_indices, iou_threshold)


def _offset_by_group(boxes: Tensor, group_indices: Tensor) -> Tensor:
    """Translate `boxes` [N, 4] so that boxes with different `group_indices` [N] are disjoint."""
    return boxes + (group_indices * (boxes.max() + 1))[:, None]


def _index_batch(values: Tensor, image_indices: Tensor, box_indices: Tensor) -> Tensor:
    """Return `values[image_indices, box_indices]` in three ONNX operators instead of twelve."""
    flat_values = values.reshape(-1, *values.shape[2:])
    return flat_values.index_select(0, image_indices * values.shape[1] + box_indices)
