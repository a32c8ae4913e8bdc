"""Line and zone counters that take one frame's tracked detections at a time."""

from collections import Counter
from collections.abc import Sequence
from typing import Self

import numpy as np

from yolight.errors import require
from yolight.structures.detections import Detections
from yolight.structures.letterbox import Size
from yolight.video.regions import Line, Region, Zone
from yolight.video.tracks import MAX_GAP_SECONDS, TrackedDetections

DEFAULT_FRAME_RATE = 25.0
LINE_HYSTERESIS = 0.25  # distance from the line that confirms a crossing, in box sizes
# The tracker resumes a track after at most MAX_GAP_SECONDS, and returns it a little later.
STATE_TIMEOUT_SECONDS = MAX_GAP_SECONDS + 1.0


class TrackState:
    """What a counter stores for one track."""

    def __init__(self, time: float) -> None:
        self.last_time = time
        self.label_counts: Counter[str] = Counter()  # frames per label

    @property
    def label(self) -> str:
        """The track's most frequent label."""
        return self.label_counts.most_common(1)[0][0]

    def add_box(self, box: np.ndarray, time: float, frame_duration: float) -> None:
        """Record `box` [4] at `time`, `frame_duration` seconds after the previous frame."""
        raise NotImplementedError

    def get_totals(self) -> dict[str, float]:
        """Return the track's contribution to each total, as if the track ended now."""
        raise NotImplementedError


class LineState(TrackState):
    """One track's crossings, with hysteresis so that a box that jitters on the line counts once."""

    def __init__(self, line: Line, box: np.ndarray, time: float) -> None:
        super().__init__(time)
        self._line = line
        self._point = line.get_anchor_points(box)
        self._confirmed_side = line.compute_distance(self._point) >= 0
        self._passed_between_ends = False  # at the last change of side
        self._confirmed_counts = dict.fromkeys(line.directions, 0)

    def add_box(self, box: np.ndarray, time: float, frame_duration: float) -> None:
        point = self._line.get_anchor_points(box)
        previous_distance, distance = map(self._line.compute_distance, (self._point, point))
        if (previous_distance >= 0) != (distance >= 0):
            fraction = previous_distance / (previous_distance - distance)
            intersection = self._point + fraction * (point - self._point)
            self._passed_between_ends = self._line.is_between_ends(intersection)
        self._point = point
        if abs(distance) >= LINE_HYSTERESIS * (box[2:] - box[:2]).max():
            self._confirmed_counts = self._count_crossings()
            self._confirmed_side = distance >= 0

    def get_totals(self) -> dict[str, float]:
        return dict(self._count_crossings())

    def _count_crossings(self) -> dict[str, int]:
        """Return the confirmed crossings per direction, plus the one in progress."""
        counts = dict(self._confirmed_counts)
        side = self._line.compute_distance(self._point) >= 0
        if side != self._confirmed_side and self._passed_between_ends:
            counts[self._line.directions[0 if side else 1]] += 1
        return counts


class ZoneState(TrackState):
    """Whether one track has been inside a zone, and for how long."""

    def __init__(self, zone: Zone, box: np.ndarray, time: float) -> None:
        super().__init__(time)
        self._zone = zone
        self.is_inside = self._has_entered = zone.contains(zone.get_anchor_points(box))
        self._seconds = 0.0

    def add_box(self, box: np.ndarray, time: float, frame_duration: float) -> None:
        was_inside = self.is_inside
        self.is_inside = self._zone.contains(self._zone.get_anchor_points(box))
        if self.is_inside:
            self._has_entered = True
            # An occlusion counts if the track is inside both before and after it.
            elapsed = max(time - self.last_time, frame_duration) if was_inside else frame_duration
            self._seconds += min(elapsed, MAX_GAP_SECONDS)

    def get_totals(self) -> dict[str, float]:
        return {"entered": self._has_entered, "seconds": self._seconds}


class RegionCounter[RegionType: Region, StateType: TrackState]:
    """Per-track bookkeeping of both counters. Memory is bounded by the number of active tracks."""

    def __init__(self, region: RegionType, frame_rate: float) -> None:
        require(frame_rate > 0, f"frame_rate={frame_rate} must be greater than 0.")
        self.region = region
        self.states: dict[int, StateType] = {}  # by track id
        self._frame_rate = frame_rate
        self._classes: dict[str, None] = {}  # an ordered set
        self._time: float | None = None
        self._first_frame_size: Size | None = None
        self._scale = np.ones(2)  # from the current frame's pixels to the first frame's
        self._expired_totals: dict[tuple[str, str], float] = {}  # by total name and label

    @classmethod
    def from_region(cls, region: RegionType) -> Self:
        """Return a counter for a line or zone that is already parsed."""
        counter = cls.__new__(cls)
        RegionCounter.__init__(counter, region, DEFAULT_FRAME_RATE)
        return counter

    @property
    def points(self) -> np.ndarray:
        """The line's ends or the zone's corners [N, 2], in pixels of the latest frame."""
        return self.region.points / self._scale

    def update(self, detections: Detections) -> None:
        """Count one frame. Call it for every frame, including those without detections.

        Args:
            detections: The result of `Tracker.update`, or any `Detections` with `tracks`.

        Raises:
            UserError: If `detections` has no track ids, or the region is outside the first frame.
        """
        require(
            detections.tracks is not None or not len(detections),
            "detections.tracks is None. Pass the result of Tracker.update to the counter.",
        )
        time = 0.0 if self._time is None else self._time + 1 / self._frame_rate
        origins = {}
        if isinstance(detections, TrackedDetections):
            time, origins = detections.time, dict(detections.origins)
            self._set_frame_size(detections.frame_size)
        frame_duration = 0.0 if self._time is None else time - self._time
        self._time = time
        self._classes |= dict.fromkeys(detections.classes)
        self._expire_states(before=time - STATE_TIMEOUT_SECONDS - 2 * frame_duration)

        scale = np.tile(self._scale, 2)
        track_ids = [] if detections.tracks is None else detections.tracks.tolist()
        rows = zip(track_ids, detections.boxes, detections.labels, strict=True)
        for track_id, box, label in rows:
            state = self.states.get(track_id)
            if state is None:
                first_time, first_box = origins.get(track_id, (time, box))
                state = self._create_state(first_box * scale, first_time)
            state.add_box(box * scale, time, frame_duration)
            state.last_time = time
            state.label_counts[str(label)] += 1
            self.states[track_id] = state  # last, so that Ctrl-C leaves no state without a label

    def _create_state(self, box: np.ndarray, time: float) -> StateType:
        raise NotImplementedError

    def _set_frame_size(self, frame_size: Size | None) -> None:
        if frame_size is None:
            return
        if self._first_frame_size is None:
            self.region.require_in_frame(frame_size, "the frame")
            self._first_frame_size = frame_size
        self._scale = np.divide(self._first_frame_size, frame_size)

    def _expire_states(self, before: float) -> None:
        expired_ids = [key for key, state in self.states.items() if state.last_time < before]
        for state in map(self.states.pop, expired_ids):
            for name, value in state.get_totals().items():
                key = name, state.label
                self._expired_totals[key] = self._expired_totals.get(key, 0) + value

    def _sum_by_class(self, name: str) -> dict[str, float]:
        totals = {label: self._expired_totals.get((name, label), 0) for label in self._classes}
        for state in self.states.values():
            totals[state.label] += state.get_totals()[name]
        return totals

    def _count_by_class(self, name: str) -> dict[str, int]:
        return {label: int(total) for label, total in self._sum_by_class(name).items()}


class LineCounter(RegionCounter[Line, LineState]):
    """Counts the tracks that cross a line between its two ends.

    Args:
        line: `(x1, y1, x2, y2)` or two `(x, y)` pairs, in pixels of the first frame.
        anchor_point: The point of each box that must cross: "centre" or "bottom".
    """

    def __init__(self, line: Sequence | np.ndarray, anchor_point: str = "centre") -> None:
        super().__init__(Line(line, anchor_point), DEFAULT_FRAME_RATE)

    @property
    def counts(self) -> dict[str, dict[str, int]]:
        """Crossings so far, by direction and class: `counts["down"]["person"]`."""
        return {name: self._count_by_class(name) for name in self.region.directions}

    def _create_state(self, box: np.ndarray, time: float) -> LineState:
        return LineState(self.region, box, time)


class ZoneCounter(RegionCounter[Zone, ZoneState]):
    """Counts the tracks that enter a zone, and the time that they spend in it.

    Args:
        polygon: Three or more corners, flat or as `(x, y)` pairs, or a rectangle
            `(x1, y1, x2, y2)`, in pixels of the first frame.
        anchor_point: The point of each box that must be inside: "centre" or "bottom".
        frame_rate: Frames per second. Used only for detections that are not from `Tracker`.
    """

    def __init__(
        self,
        polygon: Sequence | np.ndarray,
        anchor_point: str = "centre",
        frame_rate: float = DEFAULT_FRAME_RATE,
    ) -> None:
        super().__init__(Zone(polygon, anchor_point), frame_rate)

    @property
    def counts(self) -> dict[str, int]:
        """The tracks that have been inside so far, by class."""
        return self._count_by_class("entered")

    @property
    def seconds(self) -> dict[str, float]:
        """The total time that tracks have spent inside, by class."""
        return self._sum_by_class("seconds")

    @property
    def inside_count(self) -> int:
        """The number of tracks that are inside in the latest frame."""
        states = self.states.values()
        return sum(state.is_inside and state.last_time == self._time for state in states)

    def _create_state(self, box: np.ndarray, time: float) -> ZoneState:
        return ZoneState(self.region, box, time)
