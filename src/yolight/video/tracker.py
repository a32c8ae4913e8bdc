"""The multi-object tracker.

It first associates detections from frame to frame, conservatively. After a delay, it stitches the
resulting fragments, interpolates their gaps, and discards brief false positives.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from yolight.errors import UserError, require
from yolight.structures.detections import Detections
from yolight.structures.letterbox import repeat_for_corners
from yolight.video.appearance import compute_descriptors
from yolight.video.association import is_duplicate_by_ioa, is_duplicate_track, link_observations
from yolight.video.camera_motion import CameraMotionEstimator, FrameContext, create_thumbnail
from yolight.video.stitching import find_identity_switch, match_fragments
from yolight.video.tracks import MAX_GAP_SECONDS, Observation, Track, TrackedDetections

STREAM_DELAY_SECONDS = 0.5  # by which `finalize_frame` lags behind `add_detections` for a stream
TRACK_TIMEOUT_SECONDS = 0.15  # without an observation; then only stitching can continue a track
MIN_FRAGMENT_SECONDS = 0.1  # shorter tracks are stitched in a second pass

# A high-score detection reaches its class's threshold, and can start a track. A low-score one
# reaches MIN_SCORE_RATIO times the threshold, and can only continue a track.
MIN_SCORE_RATIO = 0.3
MAX_HIGH_SCORE_COST, MAX_LOW_SCORE_COST = 7.0, 5.0  # of an association

# A track is confirmed by its evidence: the duration of its observations, weighted by their scores.
MIN_EVIDENCE_SECONDS = 0.3
MIN_EVIDENCE_FRACTION = 0.2  # of the video so far, which suffices if it is less
FULL_EVIDENCE_MARGIN = 0.25  # the weight is 1 from this fraction of the way from the threshold to 1
MAX_FRAME_DURATION_SECONDS = 0.25
FIRST_FRAME_DURATION_SECONDS = 0.04


class TrackerOutput(NamedTuple):
    """The N confirmed tracks in one frame."""

    detections: Detections  # with track ids
    detector_scores: np.ndarray  # [N] unsmoothed scores in this frame; 0 for an interpolated box


class Tracker:
    """Assigns track ids to one frame's detections at a time. Call `update` for each frame.

    `predict` instead calls `add_detections` for each frame, and `finalize_frame` for it `delay`
    seconds later. That makes the same decisions, and also returns a track's boxes from before its
    confirmation.

    Args:
        thresholds: The score from which a detection starts a track, as one number or by class name.
            A lower score, down to `min_scores`, only continues one. By default, any starts one.
        delay: Seconds by which `finalize_frame` lags behind `add_detections`. Leave it unchanged
            for `update`.
        frame_rate: Frames per second. Required unless `update` is given `time`.
    """

    def __init__(
        self,
        thresholds: float | Mapping[str, float] = 0.0,
        delay: float = STREAM_DELAY_SECONDS,
        *,
        frame_rate: float | None = None,
    ) -> None:
        values = thresholds.values() if isinstance(thresholds, Mapping) else [thresholds]
        require(
            all(0 <= value <= 1 for value in values),
            f"thresholds={thresholds} must be between 0 and 1. Pass a frame rate as frame_rate=.",
        )
        require(
            frame_rate is None or 0 < frame_rate < math.inf,
            f"frame_rate={frame_rate} must be greater than 0. If the source does not state its "
            "frame rate, omit frame_rate and pass time= to Tracker.update.",
        )
        self.thresholds, self.frame_rate = thresholds, frame_rate
        self.classes: tuple[str, ...] = ()  # those of the first detections
        self.tracks: list[Track] = []
        self.camera_motion = CameraMotionEstimator()
        self._delay = delay
        self._elapsed_seconds = 0.0
        self._last_track_id = 0
        self._frame_count = 0  # of `update`
        self._last_time: float | None = None

    @property
    def min_scores(self) -> float | dict[str, float]:
        """The lowest scores that continue a track. Pass them to the detector as `threshold`."""
        if isinstance(self.thresholds, Mapping):
            return {name: MIN_SCORE_RATIO * value for name, value in self.thresholds.items()}
        return MIN_SCORE_RATIO * self.thresholds

    def update(
        self, detections: Detections, frame: np.ndarray | None = None, time: float | None = None
    ) -> Detections:
        """Track one frame. Call it for every frame, including those without detections.

        Args:
            detections: The detector's result for this frame.
            frame: uint8 [height, width, 3], RGB or BGR. Without it, the tracker uses no appearance,
                and detects neither camera motion nor cuts. Pass it for all frames or for none.
            time: The frame's timestamp in seconds. By default, its index over `frame_rate`.

        Returns:
            The confirmed tracks that were detected in this frame, with their ids in `tracks`.
            Confirmation takes about a third of a second.
        """
        time = self._get_frame_time(time)
        if frame is None:
            time_step = 0.0 if self._last_time is None else time - self._last_time
            context = FrameContext(time, time_step, None)
            descriptors = np.zeros((len(detections), 0))
        else:
            frame = np.asarray(frame)
            require(
                frame.dtype == np.uint8 and frame.ndim == 3 and frame.shape[2] == 3,
                f"frame is {frame.dtype} {list(frame.shape)}. Pass uint8 [height, width, 3].",
            )
            frame_size = frame.shape[1], frame.shape[0]
            context = self.camera_motion.add_frame(time, frame_size, create_thumbnail(frame))
            descriptors = compute_descriptors(frame, detections.boxes)
        self.add_detections(context, detections, descriptors)
        self._frame_count, self._last_time = self._frame_count + 1, time
        self._discard_history(time - self._delay)
        return self._collect_detections(context).detections

    def add_detections(
        self, context: FrameContext, detections: Detections, descriptors: np.ndarray
    ) -> None:
        """Associate one frame's detections with the tracks, and start new tracks.

        High-score detections are matched first, and low-score ones to the remaining tracks, as in
        ByteTrack (Zhang et al., 2022).

        Args:
            context: The frame's time and camera motion.
            detections: N detections in the frame's pixels.
            descriptors: [N, length] from `compute_descriptors`, or [N, 0] to use no appearance.
        """
        thresholds = self._get_class_thresholds(detections.classes)[detections.class_ids]
        duration = min(
            context.time_step or FIRST_FRAME_DURATION_SECONDS, MAX_FRAME_DURATION_SECONDS
        )
        self._elapsed_seconds += duration
        score_ratios = detections.scores / thresholds
        margins = (detections.scores - thresholds) / (FULL_EVIDENCE_MARGIN * (1 - thresholds))
        evidence = duration * margins.clip(0, 1) ** 2
        boxes = context.map_to_scene(detections.boxes)
        frame_boxes = detections.boxes * context.scale
        columns = boxes, detections.class_scores, score_ratios, evidence, descriptors, frame_boxes
        observations = [
            Observation(context.time, duration, *row) for row in zip(*columns, strict=True)
        ]
        active_tracks = [
            track
            for track in self.tracks
            if track.shot_index == context.shot_index
            and context.time - context.time_step - track.end_time <= TRACK_TIMEOUT_SECONDS
        ]
        high_score = [item for item in observations if item.score_ratio >= 1]
        low_score = [item for item in observations if MIN_SCORE_RATIO <= item.score_ratio < 1]
        unmatched_observations = link_observations(active_tracks, high_score, MAX_HIGH_SCORE_COST)
        unmatched_tracks = [track for track in active_tracks if track.end_time < context.time]
        link_observations(unmatched_tracks, low_score, MAX_LOW_SCORE_COST)

        tracked_observations = [
            track.observations[-1] for track in active_tracks if track.end_time == context.time
        ]
        for observation in unmatched_observations:
            if not is_duplicate_by_ioa(observation, tracked_observations):
                self.tracks.append(Track(context.shot_index, observation))
                tracked_observations.append(observation)
        self._confirm_tracks(context.time - self._delay)

    def finalize_frame(self, context: FrameContext) -> TrackerOutput:
        """Return the tracks in an added frame, with gaps interpolated. Call it in frame order."""
        self.advance_to(context.time)
        return self._collect_detections(context)

    def advance_to(self, time: float) -> None:
        """Stitch and confirm the tracks that the frame at `time` needs, and discard old history."""
        self._confirm_tracks(time)  # has an effect only after the last frame was added
        self._discard_history(time)

    def _get_frame_time(self, time: float | None) -> float:
        if time is None:
            if self.frame_rate is None:
                raise UserError("Pass frame_rate= to Tracker, or time= to Tracker.update.")
            time = self._frame_count / self.frame_rate
        require(
            self._last_time is None or time > self._last_time,
            f"time={time} must be later than the previous frame's, {self._last_time}.",
        )
        return time

    def _get_class_thresholds(self, classes: Sequence[str]) -> np.ndarray:
        self.classes = self.classes or tuple(classes)
        if tuple(classes) != self.classes:
            raise UserError(
                f"detections.classes changed from {self.classes} to {tuple(classes)}. "
                "Use one Tracker per model."
            )
        if isinstance(self.thresholds, Mapping):
            values = [self.thresholds.get(name, 0.0) for name in classes]
        else:
            values = [self.thresholds] * len(classes)
        return np.array(values, np.float32).clip(1e-6, 1 - 1e-6)

    def _collect_detections(self, context: FrameContext) -> TrackerOutput:
        boxes, scores, track_ids, detector_scores, origins = [], [], [], [], {}
        max_corner = np.inf if context.size is None else repeat_for_corners(context.size)
        for track in self.tracks:
            if not (track.track_id and track.start_time <= context.time <= track.end_time):
                continue
            box = context.map_to_frame(track.interpolate_box(context.time)).clip(0, max_corner)
            if (box[2:] <= box[:2]).any():  # camera motion has moved it out of the frame
                continue
            before, after = track.get_adjacent_observations(context.time)
            boxes.append(box)
            scores.append(track.compute_class_scores(context.time, self._delay / 2))
            track_ids.append(track.track_id)
            detector_scores.append(after.class_scores.max() if before is after else 0.0)
            origins[track.track_id] = track.start_time, track.first_frame_box / context.scale
        detections = TrackedDetections(
            np.array(boxes, np.float32).reshape(-1, 4),
            np.array(scores, np.float32).reshape(-1, len(self.classes)),
            self.classes,
            np.array(track_ids, int),
            time=context.time,
            frame_size=context.size,
            origins=origins,
        )
        order = np.argsort(-detections.scores, kind="stable")
        return TrackerOutput(detections[order], np.array(detector_scores)[order])

    def _confirm_tracks(self, time: float) -> None:
        """Stitch the tracks that start by shortly after `time`, and assign ids by evidence."""
        # A gap can be interpolated only if it is stitched before its first frame is finalised.
        lookahead = min(MAX_GAP_SECONDS, self._delay / 3)
        pending_tracks = [track for track in self.tracks if not track.is_stitching_done]
        if any(track.start_time <= time + lookahead for track in pending_tracks):
            self._stitch_tracks(pending_tracks, max_start_time=time + 1.5 * lookahead)
        for track in self.tracks:
            if track.is_stitching_done and not track.track_id and self._has_enough_evidence(track):
                track.track_id = self._last_track_id = self._last_track_id + 1

    def _discard_history(self, time: float) -> None:
        self.tracks = [track for track in self.tracks if track.end_time >= time - MAX_GAP_SECONDS]
        for track in self.tracks:
            track.discard_history(time)

    def _stitch_tracks(self, pending_tracks: list[Track], max_start_time: float) -> None:
        """Match all fragments, and apply the matches of those that start by `max_start_time`."""
        # Brief fragments are matched second, so that a false positive displaces no true match.
        for min_duration in (MIN_FRAGMENT_SECONDS, 0):
            fragments = [
                track for track in self.tracks if track.end_time - track.start_time >= min_duration
            ]
            successors = [track for track in fragments if not track.is_stitching_done]
            pairs = match_fragments(fragments, successors)
            # Merge a chain from its end, so that its first track receives all observations.
            for predecessor, successor in sorted(pairs, key=lambda pair: -pair[1].start_time):
                if successor.start_time <= max_start_time:
                    if occluder := find_identity_switch(predecessor, successor, self.tracks):
                        successor.swap_observations(occluder)
                    predecessor.append_track(successor)
                    self.tracks.remove(successor)
        for track in pending_tracks:
            track.is_stitching_done = track.start_time <= max_start_time
        new_tracks = [
            track for track in pending_tracks if track.is_stitching_done and track in self.tracks
        ]
        for track in new_tracks:
            if not track.track_id and any(
                is_duplicate_track(track, other) for other in self.tracks
            ):
                self.tracks.remove(track)

    def _has_enough_evidence(self, track: Track) -> bool:
        min_evidence = min(MIN_EVIDENCE_SECONDS, MIN_EVIDENCE_FRACTION * self._elapsed_seconds)
        return track.high_score_count > 1 and track.evidence >= min_evidence
