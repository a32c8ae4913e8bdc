"""Losses on per-anchor outputs.

Masks replace boolean indexing, so that shapes stay fixed. `anchors` is [anchors, 4]. A proposal
network has no classes, and therefore no class term.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from yolight.geometry.box_ops import (
    compute_giou,
    compute_iou,
    decode_box_deltas,
    encode_box_deltas,
    index_boxes,
)
from yolight.geometry.targets import IGNORED, NEGATIVE, PositiveTargets, Targets
from yolight.models.base import AnchorOutputs

BOX_LOSS_WEIGHT = 5.0
NEGATIVE_LOSS_WEIGHT = 0.5  # in the classic losses
ALIGNMENT_IOU_EXPONENT = 6
MIN_ALIGNMENT = 1e-11
MIN_QUALITY = 0.05  # keeps a gradient for a box that no prediction overlaps yet
SMOOTH_L1_BETA = 1 / 9  # as in Faster R-CNN's proposal network

LossTerms = dict[str, Tensor]

binary_cross_entropy = partial(functional.binary_cross_entropy_with_logits, reduction="none")


def compute_weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted mean, which is 0 and still differentiable if all `weights` are 0."""
    return (values * weights).sum() / weights.sum().clamp(min=1)


def compute_task_alignment(scores: Tensor, ious: Tensor) -> Tensor:
    """Return the task alignment metric [batch, P] of TOOD (Feng et al., 2021).

    The high exponent weights localization far more than confidence: an IoU of 0.9 counts twice as
    much as an IoU of 0.8.
    """
    return scores.sqrt() * ious**ALIGNMENT_IOU_EXPONENT + MIN_ALIGNMENT


@torch.no_grad()
def compute_anchor_quality(
    outputs: AnchorOutputs, predicted_boxes: Tensor, positives: PositiveTargets, box_count: int
) -> Tensor:
    """Return the alignments [batch, P], scaled so that each box's maximum is its highest IoU.

    Args:
        outputs: The outputs of the P selected anchors.
        predicted_boxes: Their decoded boxes [batch, P, 4].
        positives: Their ground truth.
        box_count: The padded number of ground-truth boxes per image.
    """

    def compute_max_per_box(values: Tensor) -> Tensor:
        box_maxima = values.new_zeros(len(values), box_count)
        box_maxima = box_maxima.scatter_reduce(1, positives.box_indices, values, "amax")
        return box_maxima.gather(1, positives.box_indices)

    ious = compute_iou(predicted_boxes, positives.boxes) * positives.is_positive
    scores = outputs.objectness.sigmoid()
    if outputs.class_count:
        scores = scores * (outputs.class_logits.sigmoid() * positives.labels).amax(-1)
    alignment = compute_task_alignment(scores, ious) * positives.is_positive
    relative_alignment = alignment / compute_max_per_box(alignment).clamp(min=MIN_ALIGNMENT)
    return relative_alignment * compute_max_per_box(ious).clamp(min=MIN_QUALITY)


def compute_quality_loss(outputs: AnchorOutputs, anchors: Tensor, targets: Targets) -> LossTerms:
    """Weight the box and class losses by anchor quality, which is also the objectness target."""
    positives = targets.gather_positives()
    selected_outputs = outputs.gather_anchors(targets.anchor_indices)
    selected_anchors = index_boxes(anchors, targets.anchor_indices)  # [batch, P, 4]
    predicted_boxes = decode_box_deltas(selected_anchors, selected_outputs.box_deltas)
    box_count = targets.ground_truth.boxes.shape[1]
    quality = compute_anchor_quality(selected_outputs, predicted_boxes, positives, box_count)

    objectness_targets = torch.zeros_like(outputs.objectness)
    objectness_targets = objectness_targets.scatter(1, targets.anchor_indices, quality)
    objectness_losses = binary_cross_entropy(outputs.objectness, objectness_targets)
    objectness_losses = objectness_losses * (targets.matched_indices != IGNORED)
    # An empty batch counts as one box per image, or its gradient would dominate the other batches.
    total_quality = quality.sum().clamp(min=len(quality))
    giou_losses = 1 - compute_giou(predicted_boxes, positives.boxes)
    terms = {
        "objectness": objectness_losses.sum() / total_quality,
        "box": BOX_LOSS_WEIGHT * compute_weighted_mean(giou_losses, quality),
    }
    if selected_outputs.class_count:
        class_losses = binary_cross_entropy(selected_outputs.class_logits, positives.labels).sum(-1)
        terms["class"] = compute_weighted_mean(class_losses, quality)
    return terms


def compute_classic_loss(
    outputs: AnchorOutputs, anchors: Tensor, targets: Targets, regression_loss: Callable
) -> LossTerms:
    """Use binary objectness targets, and `regression_loss` on the box deltas.

    Positives and negatives are averaged separately, to offset their imbalance.
    """
    positives = targets.gather_positives()
    selected_outputs = outputs.gather_anchors(targets.anchor_indices)
    is_positive, is_negative = targets.matched_indices >= 0, targets.matched_indices == NEGATIVE
    objectness_losses = binary_cross_entropy(outputs.objectness, is_positive.float())
    target_deltas = encode_box_deltas(index_boxes(anchors, targets.anchor_indices), positives.boxes)
    delta_losses = regression_loss(selected_outputs.box_deltas, target_deltas, reduction="none")
    box_losses = delta_losses.sum(-1)
    negative_loss = NEGATIVE_LOSS_WEIGHT * compute_weighted_mean(objectness_losses, is_negative)
    terms = {
        "objectness": compute_weighted_mean(objectness_losses, is_positive) + negative_loss,
        "box": compute_weighted_mean(box_losses, positives.is_positive),
    }
    if selected_outputs.class_count:
        class_losses = binary_cross_entropy(selected_outputs.class_logits, positives.labels).sum(-1)
        terms["class"] = compute_weighted_mean(class_losses, positives.is_positive)
    return terms


def compute_non_object_loss(outputs: AnchorOutputs, targets: Targets) -> Tensor:
    """Return the loss of the non-object class, whose target is 1 for negative anchors only.

    Negative anchors also have a target of 0 for every other class.
    """
    # The binary cross entropy is softplus(logit) for a target of 0, and softplus(-logit) for 1.
    class_losses = functional.softplus(outputs.class_logits).sum(-1)
    background_losses = class_losses + functional.softplus(-outputs.non_object_logits)
    foreground_losses = functional.softplus(outputs.non_object_logits)
    is_positive, is_negative = targets.matched_indices >= 0, targets.matched_indices == NEGATIVE
    negative_loss = NEGATIVE_LOSS_WEIGHT * compute_weighted_mean(background_losses, is_negative)
    return negative_loss + compute_weighted_mean(foreground_losses, is_positive)


_smooth_l1_loss = partial(functional.smooth_l1_loss, beta=SMOOTH_L1_BETA)

LOSSES: dict[str, Callable[[AnchorOutputs, Tensor, Targets], LossTerms]] = {
    "quality": compute_quality_loss,
    "classic": partial(compute_classic_loss, regression_loss=functional.mse_loss),
    "smooth_l1": partial(compute_classic_loss, regression_loss=_smooth_l1_loss),
}
