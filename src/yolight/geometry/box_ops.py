"""Box operations and box delta coding, on tensors.

Boxes are [..., 4] corners (x1, y1, x2, y2) in pixels. Leading dimensions broadcast.
"""

import torch
from torch import Tensor

EPSILON = 1e-9

CENTERED_DELTA = 0.5  # the center delta of a box that is centered on its anchor
MIN_BOX_SIDE = 1e-3
MAX_LOG_RATIO = 5.0  # keeps `exp` finite while a network is untrained


def get_box_centers(boxes: Tensor) -> Tensor:
    """Return the (x, y) centers [..., 2]."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def get_box_sizes(boxes: Tensor) -> Tensor:
    """Return the widths and heights [..., 2]."""
    return boxes[..., 2:] - boxes[..., :2]


def compute_box_areas(boxes: Tensor) -> Tensor:
    """Return the areas [...]. A box with a negative side has area 0."""
    return _multiply_sides(get_box_sizes(boxes).clamp(min=0))


def clip_boxes(boxes: Tensor, width: int, height: int) -> Tensor:
    """Return `boxes` [..., 4] clipped to an image of `width` and `height`."""
    one = boxes.new_ones(())  # multiplying keeps the size dynamic in an exported graph
    return torch.minimum(boxes.clamp(min=0), torch.stack([one * width, one * height] * 2))


def intersect_boxes(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """Return the elementwise intersection boxes [..., 4]; their area is 0 for disjoint boxes."""
    top_left = torch.maximum(boxes1[..., :2], boxes2[..., :2])
    bottom_right = torch.minimum(boxes1[..., 2:], boxes2[..., 2:])
    return torch.cat([top_left, bottom_right], -1)


def compute_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """Return the elementwise intersection over union [...]."""
    intersection, union = _compute_intersection_and_union(boxes1, boxes2)
    return intersection / union


def compute_giou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """Return the elementwise generalized IoU [...] (Rezatofighi et al., 2019).

    It is the IoU minus the empty fraction of the enclosing box, so it also ranks disjoint boxes.
    """
    intersection, union = _compute_intersection_and_union(boxes1, boxes2)
    bottom_right = torch.maximum(boxes1[..., 2:], boxes2[..., 2:])
    top_left = torch.minimum(boxes1[..., :2], boxes2[..., :2])
    enclosing_area = _multiply_sides(bottom_right - top_left) + EPSILON
    return intersection / union + union / enclosing_area - 1


def gather_rows(values: Tensor, indices: Tensor) -> Tensor:
    """Select `indices` [batch, K] from each image's `values` [batch, N, D]: [batch, K, D]."""
    return values.gather(1, indices[..., None].expand(-1, -1, values.shape[-1]))


def index_boxes(boxes: Tensor, indices: Tensor) -> Tensor:
    """Return `boxes[indices]`, indexed by column: CUDA's kernel is slow on short rows."""
    return boxes.T[:, indices].movedim(0, -1)


def encode_box_deltas(anchors: Tensor, boxes: Tensor) -> Tensor:
    """Return the deltas [..., 4] from `anchors` to `boxes`; the inverse of `decode_box_deltas`.

    The first two are the position of the box center in the anchor: 0 is its left or top edge, and 1
    the opposite edge. The last two are log size ratios.
    """
    anchor_sizes = get_box_sizes(anchors)
    positions = (get_box_centers(boxes) - anchors[..., :2]) / anchor_sizes
    log_ratios = (get_box_sizes(boxes).clamp(min=MIN_BOX_SIDE) / anchor_sizes).log()
    return torch.cat([positions, log_ratios], -1)


def decode_box_deltas(anchors: Tensor, deltas: Tensor) -> Tensor:
    """Apply `deltas` [..., 4] to `anchors`, and return boxes [..., 4], always in float32."""
    deltas, anchor_sizes = deltas.float(), get_box_sizes(anchors)
    centers = anchors[..., :2] + deltas[..., :2] * anchor_sizes
    half_sizes = deltas[..., 2:].clamp(max=MAX_LOG_RATIO).exp() * anchor_sizes / 2
    return torch.cat([centers - half_sizes, centers + half_sizes], -1)


def _compute_intersection_and_union(boxes1: Tensor, boxes2: Tensor) -> tuple[Tensor, Tensor]:
    bottom_right = torch.minimum(boxes1[..., 2:], boxes2[..., 2:])
    top_left = torch.maximum(boxes1[..., :2], boxes2[..., :2])
    intersection = _multiply_sides((bottom_right - top_left).clamp(min=0))
    union = compute_box_areas(boxes1) + compute_box_areas(boxes2) - intersection + EPSILON
    return intersection, union


def _multiply_sides(sides: Tensor) -> Tensor:
    # The gradient of `prod` synchronizes with the host, which CUDA graphs forbid.
    return sides[..., 0] * sides[..., 1]
