"""Extends redaction over time: through gaps in a track, and shortly before and after it."""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from yolight.structures.detections import Detections
from yolight.video.camera_motion import FrameContext
from yolight.video.motion import compute_centres, compute_sizes
from yolight.video.redaction_detector import REDACTION_CLASS, RedactionDetector
from yolight.video.tracker import Tracker
from yolight.video.tracks import Track

# A track is extended at both ends by its duration, clamped to this range.
MIN_EXTENSION_SECONDS, MAX_EXTENSION_SECONDS = 0.15, 0.5
# Multiplies the extension after a track: a stream's delay is too short to wait for it to resume.
STREAM_EXTENSION_FACTOR = 4
MARGIN_PER_SECOND = 0.4  # on each side, in box sizes per second from the nearest observation
MAX_MARGIN = 0.25  # box sizes
VELOCITY_WINDOW_SECONDS = 0.3  # at a track's end, over which its velocity is measured


class RedactionTracker:
    """Tracks all redaction candidates, however brief, separately from the counted tracks.

    Args:
        redaction_detector: Provides the score threshold and the classes to redact.
        delay: Seconds by which `finalize_frame` lags behind `add_candidates`.
        is_stream: Whether the source is a camera or a URL.
    """

    def __init__(
        self, redaction_detector: RedactionDetector, delay: float, is_stream: bool
    ) -> None:
        self._tracker = Tracker({REDACTION_CLASS: redaction_detector.threshold}, delay)
        self._class_ids = redaction_detector.class_ids
        self._pending_boxes: deque[np.ndarray] = deque()  # the candidates of each pending frame
        self._end_extension_factor = STREAM_EXTENSION_FACTOR if is_stream else 1

    def add_candidates(
        self, context: FrameContext, candidates: Detections, descriptors: np.ndarray
    ) -> None:
        """Add one frame's `candidates`, with their appearance `descriptors` [N, length]."""
        self._tracker.add_detections(context, candidates, descriptors)
        self._pending_boxes.append(candidates.boxes)

    def finalize_frame(self, context: FrameContext, counted_tracks: Iterable[Track]) -> np.ndarray:
        """Return the boxes [N, 4] to blur in the oldest pending frame.

        They are its candidates, and the boxes along the candidates' tracks and `counted_tracks`.
        """
        self._tracker.advance_to(context.time)
        redacted_tracks = [track for track in counted_tracks if track.class_id in self._class_ids]
        tracks = [
            track
            for track in (*self._tracker.tracks, *redacted_tracks)
            if track.shot_index == context.shot_index
        ]
        boxes = [box for track in tracks for box in self._iterate_track_boxes(track, context.time)]
        return np.vstack(
            [self._pending_boxes.popleft(), context.map_to_frame(np.reshape(boxes, (-1, 4)))]
        )

    def _iterate_track_boxes(self, track: Track, time: float) -> Iterator[np.ndarray]:
        """Yield boxes [4], in scene coordinates, that cover the track's possible positions."""
        extension = min(
            max(track.end_time - track.start_time, MIN_EXTENSION_SECONDS), MAX_EXTENSION_SECONDS
        )
        if track.start_time <= time <= track.end_time:
            before, after = track.get_adjacent_observations(time)
            unobserved_seconds = min(time - before.time, after.time - time)
            yield _add_margin(track.interpolate_box(time), unobserved_seconds)
            if after.time - before.time > MIN_EXTENSION_SECONDS:  # the motion may not be linear
                yield from (
                    observation.box
                    for observation in (before, after)
                    if abs(time - observation.time) <= extension
                )
        elif track.start_time - extension <= time < track.start_time:
            yield from _extrapolate_boxes(track, track.start_time, time)
        elif track.end_time < time <= track.end_time + extension * self._end_extension_factor:
            yield from _extrapolate_boxes(track, track.end_time, time)


def _extrapolate_boxes(track: Track, endpoint_time: float, time: float) -> Iterator[np.ndarray]:
    """Yield the box at `time` for a stationary object, and for one with constant velocity."""
    box = track.interpolate_box(endpoint_time)
    yield _add_margin(box, abs(time - endpoint_time))
    observations = track.get_observations(
        endpoint_time - VELOCITY_WINDOW_SECONDS, endpoint_time + VELOCITY_WINDOW_SECONDS
    )
    if len(observations) > 1:
        first, last = observations[0], observations[-1]
        displacement = compute_centres(last.box) - compute_centres(first.box)
        velocity = displacement / (last.time - first.time)
        moved_box = box + np.tile(velocity, 2) * (time - endpoint_time)
        yield _add_margin(moved_box, abs(time - endpoint_time))


def _add_margin(box: np.ndarray, unobserved_seconds: float) -> np.ndarray:
    margin = compute_sizes(box) * min(MARGIN_PER_SECOND * unobserved_seconds, MAX_MARGIN)
    return box + np.concatenate([-margin, margin])
