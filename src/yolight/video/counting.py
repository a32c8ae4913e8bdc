"""Aggregates a video's tracked frames into track summaries, region counts and occupancy."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from yolight.video.counters import LineCounter, LineState, ZoneCounter, ZoneState
from yolight.video.crops import crop_object
from yolight.video.pipeline import TrackedFrame
from yolight.video.regions import Line, Zone
from yolight.video.tracks import MAX_GAP_SECONDS

MAX_BIN_COUNT = 120  # of the occupancy histogram; beyond it, bins are merged in pairs
INITIAL_BIN_SECONDS = 0.25
EDGE_MARGIN = 0.3  # in box long sides; within it, an object enters or exits at the frame's edge


class TrackEndpoint(NamedTuple):
    """The first or last box of a track."""

    frame_index: int
    time: float  # seconds
    long_side: float  # pixels
    is_near_edge: bool


class TrackSummary:
    """The statistics of one track so far: a row of `tracks.csv`, and a crop for the report."""

    def __init__(self, track_id: int, first: TrackEndpoint) -> None:
        self.track_id, self.first, self.last = track_id, first, first
        self.label_counts: Counter[str] = Counter()  # frames per label
        self.line_states: list[LineState] = []  # this track's, in each of the video's counters
        self.zone_states: list[ZoneState] = []
        self.crop: np.ndarray | None = None  # from the frame with the highest detector score
        self.crop_score = 0.0
        self.appeared_mid_frame = False  # not at the frame's edge, a cut or the video's start
        self.disappeared_mid_frame = False
        self._score_sums: dict[str, float] = {}  # by label

    @property
    def label(self) -> str:
        """The most frequent label."""
        return self.label_counts.most_common(1)[0][0]

    @property
    def mean_score(self) -> float:
        """The mean score over the frames that have `label`."""
        return self._score_sums[self.label] / self.label_counts[self.label]

    def add_detection(self, label: str, score: float) -> None:
        """Record the track's label and score in one frame."""
        self._score_sums[label] = self._score_sums.get(label, 0.0) + score
        self.label_counts[label] += 1

    def get_region_values(self) -> list[float]:
        """Return the track's values for `PredictionSettings.region_columns`."""
        crossings = [count for state in self.line_states for count in state.get_totals().values()]
        return crossings + [round(state.get_totals()["seconds"], 2) for state in self.zone_states]


class OccupancyHistogram:
    """The number of visible objects per class over time, in at most `MAX_BIN_COUNT` bins."""

    def __init__(self, class_count: int) -> None:
        self._bin_seconds = INITIAL_BIN_SECONDS
        self._object_counts = np.zeros((MAX_BIN_COUNT, class_count))
        self._frame_counts = np.zeros(MAX_BIN_COUNT)

    def add_frame(self, time: float, class_ids: np.ndarray) -> None:
        """Record the `class_ids` [N] of the objects in the frame at `time` seconds."""
        while time >= self._bin_seconds * MAX_BIN_COUNT:
            self._bin_seconds *= 2
            self._object_counts = _merge_bin_pairs(self._object_counts)
            self._frame_counts = _merge_bin_pairs(self._frame_counts)
        index = int(time / self._bin_seconds)
        self._object_counts[index] += np.bincount(class_ids, minlength=self._object_counts.shape[1])
        self._frame_counts[index] += 1

    def compute_means(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the centre times [N] of the non-empty bins, and objects per frame [N, classes]."""
        indices = np.flatnonzero(self._frame_counts)
        means = self._object_counts[indices] / self._frame_counts[indices, None]
        return (indices + 0.5) * self._bin_seconds, means


class TrackCounter:
    """Summarises the tracks of one video. It stores only the tracks that can still continue.

    Args:
        classes: The detector's class names.
        regions: The lines and zones to count at.
    """

    def __init__(self, classes: Sequence[str], regions: Sequence[Line | Zone]) -> None:
        self.line_counters = [
            LineCounter.from_region(region) for region in regions if isinstance(region, Line)
        ]
        self.zone_counters = [
            ZoneCounter.from_region(region) for region in regions if isinstance(region, Zone)
        ]
        self.active_tracks: dict[int, TrackSummary] = {}  # by track id
        self.occupancy = OccupancyHistogram(len(classes))
        self.frame_count, self.last_time, self.shot_count = 0, 0.0, 0

    def add_frame(self, frame: TrackedFrame, keep_crops: bool) -> list[TrackSummary]:
        """Count `frame`, and return the tracks that a cut or a timeout has ended.

        With `keep_crops`, each summary stores a crop of its object.
        """
        is_cut = frame.shot_index >= self.shot_count
        time_step = frame.time - self.last_time if self.frame_count else 0.0
        ended_ids = [
            track_id
            for track_id, summary in self.active_tracks.items()
            if is_cut or frame.time - summary.last.time > MAX_GAP_SECONDS + 2 * time_step
        ]
        ended_tracks = self._end_tracks(ended_ids)

        detections = frame.detections
        assert detections.tracks is not None
        counters: list[LineCounter | ZoneCounter] = [*self.line_counters, *self.zone_counters]
        for counter in counters:
            counter.update(detections)
        track_ids = detections.tracks.tolist()
        rows = zip(track_ids, detections.boxes, detections.labels, detections.scores, strict=True)
        for index, (track_id, box, label, score) in enumerate(rows):
            summary = self._extend_track(track_id, box, frame, is_cut)
            summary.add_detection(label, float(score))
            # Stored after its label, so that Ctrl-C leaves no summary without one.
            self.active_tracks[track_id] = summary
            is_best = summary.crop is None or frame.detector_scores[index] > summary.crop_score
            if keep_crops and is_best:
                summary.crop = crop_object(frame.pixels, box)
                summary.crop_score = frame.detector_scores[index]
        self.occupancy.add_frame(frame.time, detections.class_ids)
        self.frame_count += 1
        self.last_time, self.shot_count = frame.time, frame.shot_index + 1
        return ended_tracks

    def end_all_tracks(self) -> list[TrackSummary]:
        """Remove and return the active tracks. Call it after the last frame."""
        return self._end_tracks(list(self.active_tracks))

    def _extend_track(
        self, track_id: int, box: np.ndarray, frame: TrackedFrame, is_cut: bool
    ) -> TrackSummary:
        """Return the track's existing or new summary, with `box` [4] as its last endpoint."""
        height, width = frame.pixels.shape[:2]
        x1, y1, x2, y2 = box.tolist()
        long_side = max(x2 - x1, y2 - y1)
        is_near_edge = min(x1, y1, width - x2, height - y2) < EDGE_MARGIN * long_side
        endpoint = TrackEndpoint(frame.number, frame.time, long_side, is_near_edge)
        summary = self.active_tracks.get(track_id)
        if summary is None:
            summary = TrackSummary(track_id, endpoint)
            summary.line_states = [counter.states[track_id] for counter in self.line_counters]
            summary.zone_states = [counter.states[track_id] for counter in self.zone_counters]
            summary.appeared_mid_frame = not (is_near_edge or is_cut)
        summary.last = endpoint
        return summary

    def _end_tracks(self, track_ids: list[int]) -> list[TrackSummary]:
        summaries = [self.active_tracks.pop(track_id) for track_id in track_ids]
        for summary in summaries:
            summary.disappeared_mid_frame = (
                summary.last.time < self.last_time and not summary.last.is_near_edge
            )
        return summaries


def _merge_bin_pairs(bins: np.ndarray) -> np.ndarray:
    """Return `bins` [B, ...] summed in adjacent pairs, and padded with zeros to the same shape."""
    merged = bins[0::2] + bins[1::2]
    return np.concatenate([merged, np.zeros_like(merged)])
