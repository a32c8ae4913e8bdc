"""A track: one object's observations, with box interpolation and class smoothing over time."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from yolight.structures.detections import Detections
from yolight.structures.letterbox import Size
from yolight.video.motion import KalmanFilter

MAX_GAP_SECONDS = 4.0  # the longest occlusion after which a track is resumed
HISTORY_SECONDS = 3.0  # of observations that are kept after their frames are finalised
DESCRIPTOR_TIME_CONSTANT_SECONDS = 0.3  # of the exponential moving average
CLASS_CHANGE_COST = 1.0  # in seconds of unanimous votes
SCORE_WINDOW_SECONDS = 0.25  # on each side of a frame, over which class scores are averaged

_get_time = attrgetter("time")


@dataclass(frozen=True, eq=False, repr=False)
class TrackedDetections(Detections):
    """One frame's detections with track ids, and what a counter needs to know about the frame."""

    time: float = 0.0  # seconds
    frame_size: Size | None = None
    # By track id: the time and box [4] of its first observation, which precedes its confirmation.
    origins: Mapping[int, tuple[float, np.ndarray]] = field(default_factory=dict)


class Observation(NamedTuple):
    """One detection in one frame."""

    time: float  # seconds
    duration: float  # of its frame, in seconds
    box: np.ndarray  # [4] in scene coordinates
    class_scores: np.ndarray  # [classes]
    score_ratio: float  # its score over its class's threshold; from 1, it is a high-score detection
    evidence: float  # `duration`, weighted from 0 at the threshold to 1 for a confident score
    descriptor: np.ndarray  # [length]
    frame_box: np.ndarray  # [4] at the scene's scale, without camera motion compensation

    @property
    def class_id(self) -> int:
        """The class with the highest score."""
        return int(self.class_scores.argmax())


class Track:
    """The observations of one object within one shot, in time order."""

    def __init__(self, shot_index: int, first_observation: Observation) -> None:
        self.shot_index = shot_index
        self.start_time = first_observation.time
        self.first_frame_box = first_observation.frame_box
        self.observations = [first_observation]
        self.kalman_filter = KalmanFilter(first_observation.time, first_observation.box)
        self.descriptor = first_observation.descriptor  # an exponential moving average
        self.high_score_count = 1
        self.evidence = first_observation.evidence
        self.is_stitching_done = False  # True once it can no longer become a track's successor
        self.track_id = 0  # assigned at confirmation, from 1
        self._class_id: int | None = None
        self._smoothed_classes: tuple[list[float], list[int]] = ([], [])  # (start times, class ids)
        self._next_smoothing_time = -np.inf

    @property
    def end_time(self) -> float:
        """The time of the last observation."""
        return self.observations[-1].time

    @property
    def class_id(self) -> int:
        """The class of the last `compute_class_scores`, or else of the first observation."""
        return self.observations[0].class_id if self._class_id is None else self._class_id

    def add_observation(self, observation: Observation) -> None:
        """Append `observation`, and update the motion and appearance models."""
        decay = np.exp((self.end_time - observation.time) / DESCRIPTOR_TIME_CONSTANT_SECONDS)
        self.descriptor = decay * self.descriptor + (1 - decay) * observation.descriptor
        self.kalman_filter.update(observation.time, observation.box)
        self.high_score_count += observation.score_ratio >= 1
        self.evidence += observation.evidence
        self.observations.append(observation)

    def append_track(self, successor: Track) -> None:
        """Append the observations of `successor`, and adopt its motion and appearance models."""
        # Where the two overlap in time, this track's observations are kept: some may be finalised.
        self.observations += [item for item in successor.observations if item.time > self.end_time]
        self.kalman_filter, self.descriptor = successor.kalman_filter, successor.descriptor
        self.high_score_count += successor.high_score_count
        self.evidence += successor.evidence
        self._next_smoothing_time = -np.inf

    def swap_observations(self, other: Track) -> None:
        """Exchange all observations for those of `other` from this track's `start_time` on."""
        index = bisect_left(other.observations, self.start_time, key=_get_time)
        other_observations = other.observations[index:]
        other.observations[index:] = self.observations
        self.observations = other_observations
        self.kalman_filter, other.kalman_filter = other.kalman_filter, self.kalman_filter
        self.descriptor, other.descriptor = other.descriptor, self.descriptor
        other._next_smoothing_time = -np.inf

    def discard_history(self, time: float) -> None:
        """Delete all but one of the observations that precede `time` by over `HISTORY_SECONDS`."""
        cutoff_time = min(time, self.end_time) - HISTORY_SECONDS
        cutoff_index = bisect_left(self.observations, cutoff_time, key=_get_time)
        del self.observations[: max(0, cutoff_index - 1)]

    def get_observations(self, start_time: float, end_time: float) -> list[Observation]:
        """Return the observations from `start_time` to `end_time`, inclusive."""
        start_index = bisect_left(self.observations, start_time, key=_get_time)
        end_index = bisect_right(self.observations, end_time, key=_get_time)
        return self.observations[start_index:end_index]

    def get_adjacent_observations(self, time: float) -> tuple[Observation, Observation]:
        """Return the observations before and after `time`, or the one at `time` twice."""
        index = bisect_left(self.observations, time, key=_get_time)
        after = self.observations[index]
        return after if after.time == time else self.observations[index - 1], after

    def interpolate_box(self, time: float) -> np.ndarray:
        """Return the box [4] at `time` in scene coordinates, linearly interpolated in a gap."""
        before, after = self.get_adjacent_observations(time)
        if before is after:
            return after.box
        fraction = (time - before.time) / (after.time - before.time)
        return before.box + fraction * (after.box - before.box)

    def compute_class_scores(self, time: float, smoothing_interval: float) -> np.ndarray:
        """Update `class_id` for `time`, and return scores [classes] whose maximum is that class.

        The scores are from the nearest observations of that class.

        Args:
            time: The frame's time. Calls must be in time order.
            smoothing_interval: Seconds after which the smoothed class sequence is recomputed.
        """
        if time >= self._next_smoothing_time:
            self._update_smoothed_classes(time)
            self._next_smoothing_time = time + smoothing_interval
        start_times, class_ids = self._smoothed_classes
        class_id = self._class_id = class_ids[max(0, bisect_right(start_times, time) - 1)]
        window = self.get_observations(time - SCORE_WINDOW_SECONDS, time + SCORE_WINDOW_SECONDS)
        window_scores = [item.class_scores for item in window if item.class_id == class_id]
        if window_scores:
            return np.mean(window_scores, axis=0)
        class_observations = [item for item in self.observations if item.class_id == class_id]
        if class_observations:
            return min(class_observations, key=lambda item: abs(item.time - time)).class_scores
        # No stored observation has this class, so it is about to change.
        class_scores = self.get_adjacent_observations(time)[0].class_scores
        self._class_id = int(class_scores.argmax())
        return class_scores

    def _update_smoothed_classes(self, time: float) -> None:
        times = [item.time for item in self.observations]
        scores = np.array([item.class_scores for item in self.observations])  # [T, classes]
        weights = np.array([item.duration * min(item.score_ratio, 1) for item in self.observations])
        votes = np.eye(scores.shape[1])[scores.argmax(axis=1)] * weights[:, None]
        votes += 1e-3 * scores * weights[:, None]  # to break ties
        if self._class_id is not None:  # hysteresis, so that a near tie does not oscillate
            votes[max(0, bisect_left(times, time) - 1), self._class_id] += CLASS_CHANGE_COST / 2
        self._smoothed_classes = times, smooth_class_ids(votes, CLASS_CHANGE_COST)


def smooth_class_ids(votes: np.ndarray, change_cost: float) -> list[int]:
    """Return the class id of each step by the Viterbi algorithm (Viterbi, 1967).

    The sequence maximises its sum of `votes` [steps, classes], minus `change_cost` per change.
    With a cost of 2 and one vote per step, AAABBAAA stays A throughout, while AAABBB changes.
    """
    top_class_ids = votes.argmax(axis=1)
    if (top_class_ids == top_class_ids[0]).all():
        return top_class_ids.tolist()
    totals = np.zeros(votes.shape[1])
    backpointers = []  # [steps][classes] the previous step's class on the best path
    for step_votes in votes:
        best_class_id = totals.argmax()
        total_after_change = totals[best_class_id] - change_cost
        backpointers.append(
            np.where(totals >= total_after_change, np.arange(len(totals)), best_class_id)
        )
        totals = np.maximum(totals, total_after_change) + step_votes
    class_ids = [int(totals.argmax())]
    for step_backpointers in reversed(backpointers[1:]):
        class_ids.append(int(step_backpointers[class_ids[-1]]))
    return class_ids[::-1]
