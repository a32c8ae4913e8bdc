"""Axis-aligned bounding boxes (x1, y1, x2, y2) of the shapes that labelling tools export."""

import math
from collections.abc import Callable, Sequence

import numpy as np


def convert_xywh_to_xyxy(x: float, y: float, width: float, height: float) -> list[float]:
    """Return the corners of the box whose top left corner is (x, y)."""
    return [x, y, x + width, y + height]


def convert_cxcywh_to_xyxy(x: float, y: float, width: float, height: float) -> list[float]:
    """Return the corners of the box whose centre is (x, y)."""
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


XYXY_CONVERTERS: dict[str, Callable[..., list[float]]] = {
    "xyxy": lambda *corners: list(corners),
    "xywh": convert_xywh_to_xyxy,
    "cxcywh": convert_cxcywh_to_xyxy,
}


def compute_polygon_bounds(coordinates: Sequence[float]) -> list[float]:
    """Return the bounding box of the points in `coordinates`: x1, y1, x2, y2, x3, y3, ..."""
    xs, ys = coordinates[::2], coordinates[1::2]
    return [min(xs), min(ys), max(xs), max(ys)]


def compute_rotated_box_bounds(corners: Sequence[float], degrees: float) -> list[float]:
    """Return the bounding box of the rectangle `corners`, rotated by `degrees` about its centre."""
    if not degrees:
        return list(corners)
    x1, y1, x2, y2 = corners
    cos, sin = _compute_abs_cos_sin(degrees)
    width, height = abs(x2 - x1), abs(y2 - y1)
    outer_width, outer_height = width * cos + height * sin, width * sin + height * cos
    return convert_cxcywh_to_xyxy((x1 + x2) / 2, (y1 + y2) / 2, outer_width, outer_height)


def compute_ellipse_bounds(
    x: float, y: float, radius_x: float, radius_y: float, degrees: float = 0
) -> list[float]:
    """Return the bounding box of an ellipse, rotated by `degrees` about its centre (x, y)."""
    cos, sin = _compute_abs_cos_sin(degrees)
    width = 2 * math.hypot(radius_x * cos, radius_y * sin)
    height = 2 * math.hypot(radius_x * sin, radius_y * cos)
    return convert_cxcywh_to_xyxy(x, y, width, height)


def compute_rle_bounds(counts: str | Sequence[int], height: int) -> list[float] | None:
    """Return the bounding box of a COCO run-length encoded (RLE) mask, or None if it is empty.

    Args:
        counts: Alternating background and foreground run lengths in column-major order, as
            integers or as COCO's compressed string.
        height: The height of the mask in pixels.
    """
    run_ends = np.cumsum(_decode_rle_counts(counts) if isinstance(counts, str) else counts)
    stops = run_ends[1::2]
    starts = run_ends[::2][: len(stops)]
    is_nonempty = stops > starts
    if not is_nonempty.any():
        return None
    left, top = np.divmod(starts[is_nonempty], height)
    right, bottom = np.divmod(stops[is_nonempty] - 1, height)
    if (right > left).any():  # a run that wraps into the next column touches the top and bottom
        return [int(left.min()), 0, int(right.max()) + 1, height]
    return [int(left.min()), int(top.min()), int(right.max()) + 1, int(bottom.max()) + 1]


def _decode_rle_counts(text: str) -> list[int]:
    """Decode COCO's compressed run lengths: signed LEB128, five bits per character, offset by "0".

    From the fourth run on, the stored value is the difference from the run two before it.
    """
    value_mask, continuation_bit, sign_bit = 0b11111, 0b100000, 0b10000
    runs: list[int] = []
    value = shift = 0
    for code in (ord(character) - ord("0") for character in text):
        value |= (code & value_mask) << shift
        shift += 5
        if not code & continuation_bit:
            value -= (1 << shift) if code & sign_bit else 0
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs


def _compute_abs_cos_sin(degrees: float) -> tuple[float, float]:
    angle = math.radians(degrees)
    return abs(math.cos(angle)), abs(math.sin(angle))
