"""The ground truth of a batch, and the per-anchor training targets."""

from typing import NamedTuple

import torch
from torch import Tensor

from yolight.geometry.box_ops import gather_rows

NEGATIVE, IGNORED = -1, -2  # values of `Targets.matched_indices` for anchors without a box


class GroundTruth(NamedTuple):
    """The ground-truth boxes of each image, padded to a common count M."""

    boxes: Tensor  # [batch, M, 4]
    labels: Tensor  # [batch, M, classes] bool
    is_valid: Tensor  # [batch, M] bool: an object, and not padding or an ignored region
    is_ignored: Tensor  # [batch, M] bool: a region that is neither object nor background


class PositiveTargets(NamedTuple):
    """The ground truth of each of `Targets.anchor_indices`; arbitrary where not `is_positive`."""

    is_positive: Tensor  # [batch, P] bool
    box_indices: Tensor  # [batch, P]: indices into `GroundTruth`
    boxes: Tensor  # [batch, P, 4]
    labels: Tensor  # [batch, P, classes] float


class Targets(NamedTuple):
    """The result of label assignment.

    Attributes:
        ground_truth: The boxes that were assigned.
        matched_indices: Each anchor's box index, NEGATIVE or IGNORED [batch, anchors].
        anchor_indices: Distinct anchors [batch, P], including all positive ones. Box and class
            losses are computed on these only.
    """

    ground_truth: GroundTruth
    matched_indices: Tensor
    anchor_indices: Tensor

    def gather_positives(self) -> PositiveTargets:
        """Return the ground-truth box and labels of each of `anchor_indices`."""
        box_indices = self.matched_indices.gather(1, self.anchor_indices)
        is_positive = box_indices >= 0
        filler_indices = self.anchor_indices % self.ground_truth.boxes.shape[1]
        box_indices = torch.where(is_positive, box_indices, filler_indices)
        labels = gather_rows(self.ground_truth.labels, box_indices).float()
        boxes = gather_rows(self.ground_truth.boxes, box_indices)
        return PositiveTargets(is_positive, box_indices, boxes, labels)

    def compute_unmatched_fraction(self) -> float:
        """Return the fraction of valid boxes that have no positive anchor."""
        is_valid = self.ground_truth.is_valid
        is_matched = torch.zeros_like(is_valid)
        image_indices, anchor_indices = torch.nonzero(self.matched_indices >= 0).unbind(1)
        is_matched[image_indices, self.matched_indices[image_indices, anchor_indices]] = True
        return int((is_valid & ~is_matched).sum()) / max(1, int(is_valid.sum()))
