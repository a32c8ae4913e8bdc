"""Label assignment: matching anchors to ground-truth boxes, independently of the predictions.

In shapes, M is the padded number of boxes per image, and K the number of candidate anchors per box.
"""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from yolight.geometry.anchor_generator import AnchorGenerator
from yolight.geometry.anchors import Anchors
from yolight.geometry.box_ops import (
    compute_giou,
    compute_iou,
    get_box_centers,
    get_box_sizes,
    index_boxes,
)
from yolight.geometry.targets import IGNORED, NEGATIVE, GroundTruth, Targets

INVALID_QUALITY = -10.0  # below the match quality of any valid candidate
AUCTION_ROUNDS, GREEDY_ROUNDS = 6, 2
# One per round after the greedy ones. They differ, and share no factor, so that boxes that collide
# in one round do not collide in the next.
ROTATION_STEPS = (1, 7, 13, 19)

ANCHORS_PER_BOX = 16
DISTANCE_PENALTY = 0.05  # breaks ties among the anchors that contain all of a small box
CENTER_IOU_THRESHOLD = 0.3  # of the rule `centre`
POSITIVE_IOU_THRESHOLD, NEGATIVE_IOU_THRESHOLD = 0.35, 0.1  # of the rule `overlap`


class CandidateAnchors(NamedTuple):
    """The anchors near each box."""

    indices: Tensor  # [batch, M, K]
    is_valid: Tensor  # [batch, M, K] bool: inside the grid, and for a valid box


class Matcher(nn.Module):
    """Computes the per-anchor targets for network inputs of one size.

    Args:
        anchors: The model's anchors.
        input_size: The (width, height) of the network input.
        rule: The value of `model.matching`.
        fixed_shapes: Make no shape depend on the boxes and never synchronize with the host, as a
            CUDA graph requires. Otherwise padding is trimmed, which is faster on a CPU. The targets
            are equivalent.
    """

    boxes: Tensor  # [anchors, 4]
    spans: Tensor  # [spans]
    grid_sizes: Tensor  # [spans, 2]: columns and rows
    level_starts: Tensor  # [spans]: the index of each span's first anchor
    neighbor_offsets: Tensor  # [9, 2]: from a cell to itself and to its neighbors

    def __init__(
        self,
        anchors: Anchors,
        input_size: tuple[int, int],
        rule: str = "nearest",
        fixed_shapes: bool = False,
    ) -> None:
        super().__init__()
        self.anchors, self.input_size = anchors, input_size
        self.rule, self.fixed_shapes = rule, fixed_shapes
        grid_sizes = torch.tensor(anchors.get_grid_sizes(input_size))
        anchor_counts = grid_sizes.prod(1) * len(anchors.shapes)
        axis_offsets = torch.tensor([0, -1, 1])
        self.register_buffer("boxes", AnchorGenerator(anchors)(*input_size))
        self.register_buffer("spans", torch.tensor(anchors.spans))
        self.register_buffer("grid_sizes", grid_sizes)
        self.register_buffer("level_starts", anchor_counts.cumsum(0) - anchor_counts)
        self.register_buffer("neighbor_offsets", torch.cartesian_prod(axis_offsets, axis_offsets))

    def forward(self, ground_truth: GroundTruth) -> Targets:
        """Apply the rule, and ignore the negative anchors that overlap an ignored region."""
        matched_indices = self._RULES[self.rule](self, ground_truth)  # [batch, anchors]
        is_ignored = (matched_indices == NEGATIVE) & self._compute_ignored_mask(ground_truth)
        matched_indices = torch.where(is_ignored, IGNORED, matched_indices)
        is_positive = matched_indices >= 0
        max_positive_count = self._get_max_positive_count(ground_truth, is_positive)
        anchor_indices = is_positive.float().topk(max_positive_count, sorted=False).indices
        return Targets(ground_truth, matched_indices, anchor_indices)

    def _match_nearest(self, ground_truth: GroundTruth) -> Tensor:
        """Assign each box its best anchors from the 3x3 cells around its center, at every span.

        One anchor is reserved for each box, so that boxes in a crowd are not left unmatched.
        """
        candidates = self._find_candidates(ground_truth, self.neighbor_offsets)
        anchor_boxes = index_boxes(self.boxes, candidates.indices)  # [batch, M, K, 4]
        boxes = ground_truth.boxes[:, :, None]
        center_offsets = get_box_centers(anchor_boxes) - get_box_centers(boxes)
        distances = (center_offsets / get_box_sizes(anchor_boxes)).square().sum(-1).sqrt()
        match_quality = compute_giou(anchor_boxes, boxes) - DISTANCE_PENALTY * distances
        match_quality = match_quality.clamp(min=INVALID_QUALITY / 2)
        match_quality = match_quality.masked_fill(~candidates.is_valid, INVALID_QUALITY)

        anchor_count, top_count = len(self.boxes), min(ANCHORS_PER_BOX, match_quality.shape[-1])
        top_quality, top_positions = match_quality.topk(top_count, sorted=False)
        top_indices = candidates.indices.gather(2, top_positions)
        assigned = assign_anchors(top_indices, top_quality, anchor_count)
        reserved = reserve_anchors(
            candidates.indices, match_quality, anchor_count, self.fixed_shapes
        )
        return torch.where(reserved >= 0, reserved, assigned)

    def _match_center(self, ground_truth: GroundTruth) -> Tensor:
        """YOLOv3: a high-IoU anchor is positive if it contains the box center, else ignored."""
        ious = self._compute_ious(ground_truth)
        centers = get_box_centers(ground_truth.boxes)[:, :, None]
        contains_center = ((self.boxes[:, :2] <= centers) & (centers < self.boxes[:, 2:])).all(-1)
        best_ious, box_indices = (ious * contains_center).max(1)
        unmatched_labels = torch.where(ious.amax(1) > CENTER_IOU_THRESHOLD, IGNORED, NEGATIVE)
        return torch.where(best_ious > CENTER_IOU_THRESHOLD, box_indices, unmatched_labels)

    def _match_best_shape(self, ground_truth: GroundTruth) -> Tensor:
        """YOLOv2: of the anchors in the center's cell, the one with the highest IoU is positive."""
        candidate_indices, ious = self._find_center_cell_anchors(ground_truth)
        best_ious, best_positions = ious.max(-1, keepdim=True)
        best_indices = candidate_indices.gather(2, best_positions)
        return assign_anchors(best_indices, best_ious, len(self.boxes))

    def _match_cell(self, ground_truth: GroundTruth) -> Tensor:
        """YOLOv1: all anchors in the cell that contains the box center are positive."""
        candidate_indices, ious = self._find_center_cell_anchors(ground_truth)
        return assign_anchors(candidate_indices, ious, len(self.boxes))

    def _match_by_iou(self, ground_truth: GroundTruth) -> Tensor:
        """Region proposal network: match by IoU thresholds alone, wherever the center lies."""
        best_ious, box_indices = self._compute_ious(ground_truth).max(1)
        unmatched_labels = torch.where(best_ious < NEGATIVE_IOU_THRESHOLD, NEGATIVE, IGNORED)
        return torch.where(best_ious > POSITIVE_IOU_THRESHOLD, box_indices, unmatched_labels)

    def _get_max_positive_count(self, ground_truth: GroundTruth, is_positive: Tensor) -> int:
        """Return an upper bound on the number of positive anchors in one image."""
        if not self.fixed_shapes:
            return max(1, int(is_positive.sum(1).max()))
        if self.rule == "nearest":
            return min(len(self.boxes), (ANCHORS_PER_BOX + 1) * ground_truth.boxes.shape[1])
        return len(self.boxes)

    def _compute_ious(self, ground_truth: GroundTruth) -> Tensor:
        """Return the IoU [batch, M, anchors], which is 0 for invalid boxes."""
        ious = compute_iou(ground_truth.boxes[:, :, None], self.boxes)
        return ious * ground_truth.is_valid[..., None]

    def _find_center_cell_anchors(self, ground_truth: GroundTruth) -> tuple[Tensor, Tensor]:
        """Return the anchor indices [batch, M, K] of each box's center cells, and their IoUs."""
        candidates = self._find_candidates(ground_truth, self.neighbor_offsets[:1])
        ious = compute_iou(self.boxes[candidates.indices], ground_truth.boxes[:, :, None])
        return candidates.indices, ious.masked_fill(~candidates.is_valid, INVALID_QUALITY)

    def _find_candidates(self, ground_truth: GroundTruth, cell_offsets: Tensor) -> CandidateAnchors:
        """Return the anchors at `cell_offsets` [offsets, 2] from each box center, at every span."""
        shape_count, device = len(self.anchors.shapes), ground_truth.boxes.device
        centers = get_box_centers(ground_truth.boxes)[:, :, None]
        center_cells = (centers / self.spans[:, None]).long()
        center_cells = torch.minimum(center_cells, self.grid_sizes - 1)  # [batch, M, spans, 2]
        cells = center_cells[:, :, :, None] + cell_offsets  # [batch, M, spans, offsets, 2]
        is_on_grid = ((cells >= 0) & (cells < self.grid_sizes[:, None])).all(-1)

        column, row, column_counts = cells[..., 0], cells[..., 1], self.grid_sizes[:, :1]
        first_indices = self.level_starts[:, None] + (row * column_counts + column) * shape_count
        indices = first_indices[..., None] + torch.arange(shape_count, device=device)
        is_valid_cell = is_on_grid & ground_truth.is_valid[..., None, None]
        is_valid = is_valid_cell[..., None].expand_as(indices)
        # Invalid candidates get different indices: thousands of writes to one index would be
        # serialized on a GPU.
        filler_indices = torch.arange(indices[0].numel(), device=device).view_as(indices[0])
        indices = torch.where(is_valid, indices, filler_indices % len(self.boxes))
        return CandidateAnchors(indices.flatten(2), is_valid.flatten(2))

    def _compute_ignored_mask(self, ground_truth: GroundTruth) -> Tensor:
        """Return whether each anchor's cell overlaps an ignored region, [batch, anchors]."""
        levels = []
        x1, y1, x2, y2 = ground_truth.boxes[..., None].unbind(2)
        for span in self.anchors.spans:
            xs, ys = (torch.arange(0, side, span, device=x1.device) for side in self.input_size)
            # Shapes: [batch, M, columns], [batch, M, rows], and [batch, rows, columns].
            overlaps_column = (x1 < xs + span) & (xs < x2) & ground_truth.is_ignored[..., None]
            overlaps_row = (y1 < ys + span) & (ys < y2)
            region_counts = overlaps_row.float().mT @ overlaps_column.float()
            levels.append(region_counts.flatten(1) > 0)
        cell_mask = torch.cat(levels, 1)
        return cell_mask[..., None].expand(-1, -1, len(self.anchors.shapes)).flatten(1)

    # By the value of `model.matching`. Each rule returns `Targets.matched_indices`.
    _RULES: ClassVar[dict[str, Callable[[Matcher, GroundTruth], Tensor]]] = {
        "nearest": _match_nearest,
        "centre": _match_center,
        "best_shape": _match_best_shape,
        "cell": _match_cell,
        "overlap": _match_by_iou,
    }


def assign_anchors(candidate_indices: Tensor, match_quality: Tensor, anchor_count: int) -> Tensor:
    """Assign each anchor to the box with the highest match quality among its candidates.

    Args:
        candidate_indices: The candidate anchors of each box [batch, M, K].
        match_quality: [batch, M, K]; `INVALID_QUALITY` excludes a candidate.
        anchor_count: The number of anchors per image.

    Returns:
        Each anchor's box index, or NEGATIVE, [batch, anchors].
    """
    batch_size, box_count, _ = match_quality.shape
    box_indices = torch.arange(box_count, device=match_quality.device)[:, None]
    box_indices = box_indices.expand_as(match_quality).flatten(1)  # [batch, M * K]
    candidate_indices, match_quality = candidate_indices.flatten(1), match_quality.flatten(1)

    best_quality = match_quality.new_full((batch_size, anchor_count), INVALID_QUALITY)
    best_quality = best_quality.scatter_reduce(1, candidate_indices, match_quality, "amax")
    is_best = match_quality == best_quality.gather(1, candidate_indices)
    is_best &= match_quality > INVALID_QUALITY

    # MPS cannot reduce int64.
    best_box_indices = torch.where(is_best, box_indices, NEGATIVE).float()
    assigned = torch.full_like(best_quality, NEGATIVE)
    return assigned.scatter_reduce(1, candidate_indices, best_box_indices, "amax").long()


def reserve_anchors(
    candidate_indices: Tensor, match_quality: Tensor, anchor_count: int, fixed_shapes: bool
) -> Tensor:
    """Reserve one distinct anchor for each box, by a greedy auction in a fixed number of rounds.

    In each round, every box without an anchor bids for a free one, and the highest match quality
    wins. If boxes A and B both prefer anchor 1 and A matches it better, A gets it in the first
    round, and B gets its second choice in the next. Identical boxes would then be matched one per
    round, so after `GREEDY_ROUNDS` each box ranks its candidates by a different rotation.

    Args:
        candidate_indices: The candidate anchors of each box [batch, M, K].
        match_quality: [batch, M, K]; `INVALID_QUALITY` excludes a candidate.
        anchor_count: The number of anchors per image.
        fixed_shapes: Always run every round, as an early exit would synchronize with the host.

    Returns:
        Each anchor's box index, or NEGATIVE, [batch, anchors].
    """
    batch_size, box_count, candidate_count = match_quality.shape
    box_indices = torch.arange(box_count, device=match_quality.device)[:, None]  # [M, 1]
    candidate_positions = torch.arange(candidate_count, device=match_quality.device)  # [K]
    reserved = candidate_indices.new_full((batch_size, anchor_count), NEGATIVE)
    for round_index in range(AUCTION_ROUNDS):
        preference = match_quality
        if round_index >= GREEDY_ROUNDS:
            rotations = box_indices * ROTATION_STEPS[round_index - GREEDY_ROUNDS]
            preference = ((candidate_positions + rotations) % candidate_count).float()
        preference = torch.where(match_quality > INVALID_QUALITY, preference, INVALID_QUALITY)
        chosen_positions = preference.argmax(-1, keepdim=True)  # [batch, M, 1]
        chosen_indices = candidate_indices.gather(2, chosen_positions)
        chosen_quality = match_quality.gather(2, chosen_positions)
        assigned = assign_anchors(chosen_indices, chosen_quality, anchor_count)
        reserved = torch.maximum(reserved, assigned)

        reserving_boxes = reserved.gather(1, candidate_indices.flatten(1))
        reserving_boxes = reserving_boxes.view_as(candidate_indices)
        is_reserved = reserving_boxes >= 0
        has_anchor = (reserving_boxes == box_indices).any(-1, keepdim=True)
        match_quality = match_quality.masked_fill(is_reserved | has_anchor, INVALID_QUALITY)
        if not fixed_shapes and match_quality.max() == INVALID_QUALITY:
            break
    return reserved
