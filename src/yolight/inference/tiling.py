"""Multi-scale tiled inference, for small objects in large images.

Each tile owns the boxes that are centered in its core region and small enough to lie entirely
inside it. Larger boxes belong to the next tile size, and the last tile covers the whole image.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from yolight.geometry.box_ops_numpy import compute_pairwise_iou
from yolight.geometry.nms_thresholds import CLASS_AGNOSTIC_IOU_THRESHOLD, PER_CLASS_IOU_THRESHOLD
from yolight.structures.detections import Detections
from yolight.structures.letterbox import Size, repeat_for_corners

OVERLAP_FRACTION = 0.25  # of a tile's short side
TILE_SCALE_FACTOR = 3  # from one tile size to the next
# Two tiles predict slightly different boxes for an object. The ownership limits overlap, so that at
# least one tile keeps it.
CORE_MARGIN_FRACTION = 1 / 8  # of a box's longer side: how far outside the core its center may be
SIDE_RANGE_OVERLAP_START = 0.6  # of a level's `max_box_side`: the next level's `min_box_side`


@dataclass(frozen=True)
class Tile:
    """An image region on which the network runs. All values are in image pixels."""

    corners: tuple[int, int, int, int]  # x1, y1, x2, y2, inside the image
    core: tuple[float, float, float, float]  # the cores of one tile size partition the image
    min_box_side: float  # the range of the longer side of the boxes that the tile owns
    max_box_side: float

    @property
    def size(self) -> Size:
        left, top, right, bottom = self.corners
        return right - left, bottom - top

    def crop_image(self, pixels: np.ndarray) -> np.ndarray:
        """Return a view of this tile's region of `pixels` [height, width, 3]."""
        left, top, right, bottom = self.corners
        return pixels[top:bottom, left:right]

    def compute_ownership_mask(self, boxes: np.ndarray) -> np.ndarray:
        """Return which `boxes` [N, 4] this tile owns, as bool [N]. Near a limit, two tiles do."""
        centers = (boxes[:, :2] + boxes[:, 2:]) / 2
        sides = (boxes[:, 2:] - boxes[:, :2]).max(1)
        margins = CORE_MARGIN_FRACTION * sides[:, None]
        is_in_core = (centers + margins >= self.core[:2]) & (centers - margins <= self.core[2:])
        return is_in_core.all(1) & (self.min_box_side <= sides) & (sides <= self.max_box_side)


def generate_tiles(image_size: Size, tile_size: int | Size) -> list[Tile]:
    """Return all tiles of an image, the smallest first.

    Args:
        image_size: The (width, height) of the image.
        tile_size: The side or (width, height) of the smallest tiles. Larger tiles are letterboxed
            to it.
    """
    width, height = (tile_size, tile_size) if isinstance(tile_size, int) else tile_size
    tiles: list[Tile] = []
    min_box_side = 0.0
    while True:
        covers_image = width >= image_size[0] and height >= image_size[1]
        overlap = OVERLAP_FRACTION * min(width, height)
        max_box_side = math.inf if covers_image else overlap
        for x, y in product(
            _compute_tile_intervals(image_size[0], width, overlap),
            _compute_tile_intervals(image_size[1], height, overlap),
        ):
            corners = (x.start, y.start, x.end, y.end)
            core = (x.core_start, y.core_start, x.core_end, y.core_end)
            tiles.append(Tile(corners, core, min_box_side, max_box_side))
        if covers_image:
            return tiles
        min_box_side = SIDE_RANGE_OVERLAP_START * max_box_side
        width, height = TILE_SCALE_FACTOR * width, TILE_SCALE_FACTOR * height


def shrink_to_fit(size: Size, max_size: Size) -> Size:
    """Return `size`, scaled down to fit into `max_size` if it is larger."""
    scale = min(1, max_size[0] / size[0], max_size[1] / size[1])
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def merge_tile_detections(
    tiles: Sequence[Tile], tile_detections: Iterable[Detections]
) -> Detections:
    """Return the image's detections, from each tile's detections in tile coordinates."""
    parts = []
    for tile, detections in zip(tiles, tile_detections, strict=True):
        shifted = detections.with_boxes(detections.boxes + repeat_for_corners(tile.corners[:2]))
        parts.append(shifted[tile.compute_ownership_mask(shifted.boxes)])
    return _apply_nms(parts)


class _TileInterval(NamedTuple):
    start: int
    end: int
    core_start: float
    core_end: float


def _compute_tile_intervals(length: int, tile_length: int, overlap: float) -> list[_TileInterval]:
    """Cover `length` with the minimum number of evenly spaced tiles that share `overlap`."""
    last_start = max(0, length - tile_length)
    count = math.ceil(last_start / (tile_length - overlap)) + 1
    starts = np.linspace(0, last_start, count).round().astype(int).tolist()
    core_boundaries = [(first + tile_length + second) / 2 for first, second in pairwise(starts)]
    cores = pairwise([0, *core_boundaries, length])
    return [
        _TileInterval(start, min(start + tile_length, length), *core)
        for start, core in zip(starts, cores, strict=True)
    ]


def _apply_nms(parts: Sequence[Detections]) -> Detections:
    """Concatenate the tiles' detections, apply the NMS rule of `geometry/nms.py`, and sort.

    That rule has two passes: within each class, then across classes among the remaining boxes.
    """
    detections = Detections.concatenate_rows(parts)
    pairs, ious = _find_overlapping_pairs([part.boxes for part in parts if len(part)])
    pair_class_ids = detections.class_ids[pairs]  # [pairs, 2]
    is_same_class = pair_class_ids[:, 0] == pair_class_ids[:, 1]
    order = np.argsort(-detections.scores, kind="stable")
    order = _suppress_pairs(order, pairs[is_same_class])
    return detections[_suppress_pairs(order, pairs[ious > CLASS_AGNOSTIC_IOU_THRESHOLD])]


def _suppress_pairs(order: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return `order` [N] without the indices that `pairs` [M, 2] links to an earlier kept one."""
    neighbors = defaultdict(list)
    for first, second in pairs.tolist():
        neighbors[first].append(second)
        neighbors[second].append(first)
    suppressed: set[int] = set()
    for index in order[np.isin(order, pairs)].tolist():
        if index not in suppressed:
            suppressed.update(neighbors[index])
    return order[~np.isin(order, list(suppressed))]


def _find_overlapping_pairs(tile_boxes: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Find the pairs of boxes whose IoU exceeds the per-class NMS threshold.

    Only boxes that intersect the other tile's bounding box are compared, so the work grows with
    the number of tiles and not with its square.

    Args:
        tile_boxes: Each tile's boxes [N, 4], none of them empty.

    Returns:
        Index pairs [M, 2] into the concatenated boxes, and their IoUs [M].
    """
    offsets = np.cumsum([0, *map(len, tile_boxes)])
    corners = [[*boxes[:, :2].min(0), *boxes[:, 2:].max(0)] for boxes in tile_boxes]
    bounds = np.array(corners).reshape(-1, 4)
    pairs, pair_ious = [np.zeros((0, 2), int)], [np.zeros(0)]
    for first, second in np.argwhere(np.triu(compute_pairwise_iou(bounds, bounds))).tolist():
        first_indices = np.flatnonzero(compute_pairwise_iou(tile_boxes[first], bounds[[second]]))
        second_indices = np.flatnonzero(compute_pairwise_iou(tile_boxes[second], bounds[[first]]))
        ious = compute_pairwise_iou(
            tile_boxes[first][first_indices], tile_boxes[second][second_indices]
        )
        rows, columns = np.nonzero(ious > PER_CLASS_IOU_THRESHOLD)
        left = offsets[first] + first_indices[rows]
        right = offsets[second] + second_indices[columns]
        is_distinct = left < right  # within one tile, a box meets itself and each pair occurs twice
        pairs.append(np.stack([left, right], 1)[is_distinct])
        pair_ious.append(ious[rows, columns][is_distinct])
    return np.vstack(pairs), np.concatenate(pair_ious)
