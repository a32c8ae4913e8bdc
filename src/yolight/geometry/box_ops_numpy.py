"""Box operations in NumPy, for evaluation, tracking and tiling without torch.

Boxes are [N, 4] corners (x1, y1, x2, y2).
"""

import numpy as np


def compute_box_areas(boxes: np.ndarray) -> np.ndarray:
    """Return the areas [N]."""
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def compute_pairwise_iou(
    boxes1: np.ndarray, boxes2: np.ndarray, use_ioa: np.ndarray | bool = False
) -> np.ndarray:
    """Return the IoU [N, M] of every pair of boxes.

    Args:
        boxes1: Boxes [N, 4].
        boxes2: Boxes [M, 4].
        use_ioa: One bool, or a mask [M]. Where it is true, the result is the intersection over the
            area of the box from `boxes1` (IoA), as for crowd regions.
    """
    indices1, indices2 = find_intersecting_pairs(boxes1, boxes2)
    pair_uses_ioa = np.broadcast_to(use_ioa, len(boxes2))[indices2]
    ious = np.zeros((len(boxes1), len(boxes2)))
    ious[indices1, indices2] = compute_paired_iou(boxes1[indices1], boxes2[indices2], pair_uses_ioa)
    return ious


def find_intersecting_pairs(boxes1: np.ndarray, boxes2: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the indices into `boxes1` and `boxes2` of the pairs that intersect.

    In a crowded image these are a small fraction of all pairs.
    """
    x1, y1, x2, y2 = boxes1.T[:, :, None]
    left, top, right, bottom = boxes2.T.copy()  # contiguous, which compares faster
    return np.nonzero((x1 < right) & (left < x2) & (y1 < bottom) & (top < y2))


def compute_paired_iou(boxes1: np.ndarray, boxes2: np.ndarray, use_ioa: np.ndarray) -> np.ndarray:
    """Return the IoU [N] of corresponding boxes, or the IoA of `boxes1` where `use_ioa` [N]."""
    boxes1, boxes2 = boxes1.astype(float), boxes2.astype(float)
    sides = np.minimum(boxes1[:, 2:], boxes2[:, 2:]) - np.maximum(boxes1[:, :2], boxes2[:, :2])
    intersection = sides.clip(min=0).prod(1)
    areas1 = compute_box_areas(boxes1)
    denominator = np.where(use_ioa, areas1, areas1 + compute_box_areas(boxes2) - intersection)
    return intersection / denominator.clip(min=1e-12)
