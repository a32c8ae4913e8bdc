"""The lines and zones at which objects are counted, in pixels of the displayed frame."""

from typing import Any, ClassVar

import cv2
import numpy as np

from yolight.errors import UserError, require
from yolight.structures.letterbox import Size

# The anchor point's position in a box, as fractions of its width and height.
ANCHOR_POINTS = {"centre": (0.5, 0.5), "center": (0.5, 0.5), "bottom": (0.5, 1.0)}
MAX_NORMALISED_COORDINATE = 2.0  # above 1, for a normalised region that overshoots the frame
FRAME_MARGIN = 0.01  # pixels; a region that only touches the frame's border is outside


def require_anchor_point(anchor_point: str) -> None:
    """Raise `UserError` unless `anchor_point` is a key of `ANCHOR_POINTS`."""
    require(
        anchor_point in ANCHOR_POINTS,
        f"anchor_point={anchor_point} is unknown. Choose from: centre, bottom.",
    )


class Region:
    """A line or a zone.

    Args:
        coordinates: Pixel coordinates, as a flat list or a list of (x, y) pairs.
        anchor_point: The point of a box that is tested against the region.
        name: NAME of `lines.NAME` or `zones.NAME`; None for `line=` and `zone=`.
    """

    kind: ClassVar[str]
    usage: ClassVar[str]

    def __init__(
        self, coordinates: Any, anchor_point: str = "centre", name: str | None = None
    ) -> None:
        require_anchor_point(anchor_point)
        self.name, self.anchor_point = name, anchor_point
        key = self.kind if name is None else f"{self.kind}s.{name}"
        self._setting = f"{key}={coordinates}"
        message = f"{self._setting} is not a {self.kind}. {self.usage}"
        try:
            points = np.array(coordinates, float).reshape(-1, 2)
        except (TypeError, ValueError) as error:
            raise UserError(message) from error
        require(np.isfinite(points).all() and self._are_valid_points(points), message)
        require(
            np.abs(points).max() > MAX_NORMALISED_COORDINATE,
            f"{self._setting} has normalised coordinates. Give pixels: "
            "multiply x by the frame's width, and y by its height.",
        )
        self.points = points  # [N, 2]

    def get_anchor_points(self, boxes: np.ndarray) -> np.ndarray:
        """Return the anchor point [..., 2] of each of `boxes` [..., 4]."""
        box_sizes = boxes[..., 2:] - boxes[..., :2]
        return boxes[..., :2] + box_sizes * np.array(ANCHOR_POINTS[self.anchor_point])

    def require_in_frame(self, frame_size: Size, source_name: str) -> None:
        """Raise `UserError` if no part of the region is inside a frame of (width, height)."""
        width, height = frame_size
        require(
            self._intersects_rectangle(
                np.full(2, FRAME_MARGIN), np.array(frame_size) - FRAME_MARGIN
            ),
            f"{self._setting} is outside {source_name}, which is {width}x{height} pixels. "
            f"Give x from 0 to {width} and y from 0 to {height}.",
        )

    def _are_valid_points(self, points: np.ndarray) -> bool:
        raise NotImplementedError

    def _intersects_rectangle(self, top_left: np.ndarray, bottom_right: np.ndarray) -> bool:
        raise NotImplementedError


class Line(Region):
    """A line segment. `directions` names the two ways to cross it."""

    kind = "line"
    usage = "Give its two ends: [x1,y1,x2,y2]."

    def __init__(
        self, coordinates: Any, anchor_point: str = "centre", name: str | None = None
    ) -> None:
        super().__init__(coordinates, anchor_point, name)
        vector = self.points[1] - self.points[0]
        self._length = float(np.linalg.norm(vector))
        self._tangent = vector / self._length
        is_horizontal = abs(vector[0]) >= abs(vector[1])
        self.directions = ("down", "up") if is_horizontal else ("right", "left")
        normal = np.array([-self._tangent[1], self._tangent[0]])
        self._normal = normal * np.sign(normal[1] if is_horizontal else normal[0])

    def compute_distance(self, point: np.ndarray) -> float:
        """Return the signed distance of `point` [2]: positive where `directions[0]` leads."""
        return float((point - self.points[0]) @ self._normal)

    def is_between_ends(self, point: np.ndarray) -> bool:
        """Return whether the projection of `point` [2] onto the line lies on the segment."""
        return bool(0 <= (point - self.points[0]) @ self._tangent <= self._length)

    def _are_valid_points(self, points: np.ndarray) -> bool:
        return len(points) == 2 and bool(np.ptp(points, axis=0).any())

    def _intersects_rectangle(self, top_left: np.ndarray, bottom_right: np.ndarray) -> bool:
        return _segment_intersects(self.points, top_left, bottom_right)


class Zone(Region):
    """A polygon. Two points are the opposite corners of a rectangle."""

    kind = "zone"
    usage = "Give a rectangle, [x1,y1,x2,y2], or three or more corners: [x1,y1,x2,y2,x3,y3]."

    def __init__(
        self, coordinates: Any, anchor_point: str = "centre", name: str | None = None
    ) -> None:
        super().__init__(coordinates, anchor_point, name)
        self.points = _expand_to_polygon(self.points)

    def contains(self, point: np.ndarray) -> bool:
        """Return whether `point` [2] is inside the zone or on its border."""
        return cv2.pointPolygonTest(self.points, point.tolist(), measureDist=False) >= 0

    def _are_valid_points(self, points: np.ndarray) -> bool:
        return len(points) > 1 and cv2.contourArea(cv2.convexHull(_expand_to_polygon(points))) > 0

    def _intersects_rectangle(self, top_left: np.ndarray, bottom_right: np.ndarray) -> bool:
        edges = np.stack([self.points, np.roll(self.points, 1, axis=0)], axis=1)  # [N, 2, 2]
        return self.contains(top_left) or any(
            _segment_intersects(edge, top_left, bottom_right) for edge in edges
        )


def _expand_to_polygon(points: np.ndarray) -> np.ndarray:
    if len(points) == 2:
        (x1, y1), (x2, y2) = points
        points = np.array([[x1, y1], [x2, y1], [x2, y2], [x1, y2]])
    return points.astype(np.float32)


def _segment_intersects(ends: np.ndarray, top_left: np.ndarray, bottom_right: np.ndarray) -> bool:
    """Return whether the segment `ends` [2, 2] intersects a rectangle (separating axis test)."""
    if (ends.max(axis=0) < top_left).any() or (ends.min(axis=0) > bottom_right).any():
        return False
    step_x, step_y = ends[1] - ends[0]
    normal = np.array([-step_y, step_x])
    centre, half_size = (top_left + bottom_right) / 2, (bottom_right - top_left) / 2
    return bool(abs((centre - ends[0]) @ normal) <= half_size @ np.abs(normal))
