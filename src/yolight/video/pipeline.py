"""Runs a detector and the tracker over a video, and yields each frame with its tracked objects.

Detection runs ahead of the output by a delay, so the tracker uses later frames to decide each one.
A file is decoded a second time for the output, which allows a long delay in constant memory. A
stream can be read only once, so its frames are buffered and its delay is short.
"""

import math
import os
from collections import deque
from collections.abc import Collection, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from typing import NamedTuple

import numpy as np

from yolight.errors import UserError
from yolight.structures.detections import Detections
from yolight.system.process import map_in_threads
from yolight.video.appearance import compute_descriptors
from yolight.video.camera_motion import FrameContext, create_thumbnail
from yolight.video.detector_protocol import DetectorProtocol
from yolight.video.frames import Frame
from yolight.video.reader import RECONNECT_TIMEOUT_SECONDS, VideoReader, find_single_video
from yolight.video.redaction_detector import RedactionDetector
from yolight.video.redaction_tracker import RedactionTracker
from yolight.video.sources import Source
from yolight.video.tracker import STREAM_DELAY_SECONDS, Tracker

FILE_DELAY_SECONDS = 15.0  # by which detection runs ahead of the output for a file
MULTI_SCALE_INTERVAL_SECONDS = 0.125  # between redaction's multi-scale passes; tracks fill the gaps
EMPTY_BOXES = np.zeros((0, 4), np.float32)


class TrackedFrame(NamedTuple):
    """One video frame with its N tracked objects."""

    number: int  # from 0
    time: float  # seconds from the start
    pixels: np.ndarray  # orientation-corrected uint8 RGB [height, width, 3]
    detections: Detections  # with track ids in `tracks`
    shot_index: int  # from 0; incremented at each cut
    detector_scores: np.ndarray  # [N] unsmoothed scores in this frame; 0 for an interpolated box
    redaction_boxes: np.ndarray = EMPTY_BOXES  # [M, 4] to blur; empty without redaction

    def of_classes(self, names: Collection[str]) -> TrackedFrame:
        """Return the frame with only the objects whose label is in `names`."""
        is_kept = np.isin(self.detections.labels, list(names))
        return self._replace(
            detections=self.detections[is_kept], detector_scores=self.detector_scores[is_kept]
        )

    def __repr__(self) -> str:
        return f"TrackedFrame({self.number} at {self.time:.2f} s, {len(self.detections)} objects)"


class FrameFeatures(NamedTuple):
    """Everything that is computed from one frame alone, and so can be computed in parallel."""

    frame: Frame
    pixels: np.ndarray
    thumbnail: np.ndarray
    detections: tuple[Detections, np.ndarray]  # with their appearance descriptors
    redaction_candidates: tuple[Detections, np.ndarray] | None  # likewise


def track_video(
    detector: DetectorProtocol, source: str | int | os.PathLike[str]
) -> Iterator[TrackedFrame]:
    """Return an iterator over the tracked frames of a video file, camera index or stream URL.

    Raises:
        UserError: Immediately if `source` is not a single video, and after the last frame if it is
            truncated or disconnects.
    """
    video_source = find_single_video(source)  # outside the generator, so that it raises eagerly

    def iterate_frames() -> Iterator[TrackedFrame]:
        with TrackingPipeline(detector, video_source) as pipeline:
            yield from pipeline

    return iterate_frames()


class TrackingPipeline(ExitStack):
    """A context manager that can be iterated once, and yields the `TrackedFrame`s of a video.

    Args:
        detector: Its `thresholds` are the scores that start a track.
        source: A video file, animated image, camera or stream.
        redaction_detector: If set, each frame has `redaction_boxes`.
        keep_audio: Whether `reader` decodes audio.
        reconnect_timeout: Seconds for which a disconnected live source is retried.
    """

    def __init__(
        self,
        detector: DetectorProtocol,
        source: Source,
        redaction_detector: RedactionDetector | None = None,
        keep_audio: bool = False,
        reconnect_timeout: float = RECONNECT_TIMEOUT_SECONDS,
    ) -> None:
        super().__init__()
        self._redaction_detector = redaction_detector
        self._delay = STREAM_DELAY_SECONDS if source.is_stream else FILE_DELAY_SECONDS
        self._tracker = Tracker(detector.thresholds, self._delay)
        self._min_scores = self._tracker.min_scores
        self._detector = (
            redaction_detector.detector
            if redaction_detector
            else detector.with_settings(threshold=self._min_scores)
        )
        self._redaction_tracker = (
            RedactionTracker(redaction_detector, self._delay, source.is_stream)
            if redaction_detector
            else None
        )
        # The (number, context, pixels) of frames that await output. Only a stream's have pixels.
        self._pending_frames: deque[tuple[int, FrameContext, np.ndarray | None]] = deque()

        self.reader = VideoReader(source, keep_audio, reconnect_timeout)  # of the output frames
        self._detection_reader = self.reader if source.is_stream else VideoReader(source)
        self._second_pass_frames: Iterator[Frame] = iter(())

    def __enter__(self) -> TrackingPipeline:
        with ExitStack() as stack:
            stack.enter_context(self.reader)
            if self._detection_reader is not self.reader:
                stack.enter_context(self._detection_reader)
                self._second_pass_frames = iter(self.reader)
            self.push(stack.pop_all())
        return self

    def __iter__(self) -> Iterator[TrackedFrame]:
        feature_iterator = self.enter_context(closing(self._iterate_features()))
        while True:
            try:
                features = next(feature_iterator, None)
            except KeyboardInterrupt:  # the normal end of a live source
                if self._detection_reader is self.reader:
                    yield from self._emit_frames(max_time=math.inf)
                raise
            if features is None:
                break
            self._update_trackers(features)
            yield from self._emit_frames(max_time=features.frame.time - self._delay)
        yield from self._emit_frames(max_time=math.inf)
        next(self._second_pass_frames, None)  # waits for the audio after the last frame
        self._detection_reader.raise_if_incomplete()

    def _iterate_features(self) -> Generator[FrameFeatures]:
        tasks = _schedule_multi_scale(self._detection_reader)
        if self._detection_reader.capture.is_live:  # prefetching would only add latency
            yield from map(self._extract_features, tasks)
        else:
            yield from map_in_threads(self._extract_features, tasks)

    def _extract_features(self, task: tuple[Frame, bool]) -> FrameFeatures:
        frame, multi_scale = task
        pixels = frame.to_rgb()
        all_detections = self._detector.detect_pixels(pixels, (pixels.shape[1], pixels.shape[0]))
        detections = all_detections.above(self._min_scores)
        redaction_candidates = None
        if self._redaction_detector:
            candidates = self._redaction_detector.find_candidates(
                pixels, all_detections, multi_scale
            )
            redaction_candidates = candidates, compute_descriptors(pixels, candidates.boxes)
        descriptors = compute_descriptors(pixels, detections.boxes)
        return FrameFeatures(
            frame, pixels, create_thumbnail(pixels), (detections, descriptors), redaction_candidates
        )

    def _update_trackers(self, features: FrameFeatures) -> None:
        height, width = features.pixels.shape[:2]
        context = self._tracker.camera_motion.add_frame(
            features.frame.time, (width, height), features.thumbnail
        )
        self._tracker.add_detections(context, *features.detections)
        if self._redaction_tracker and features.redaction_candidates:
            self._redaction_tracker.add_candidates(context, *features.redaction_candidates)
        buffered_pixels = features.pixels if self._detection_reader is self.reader else None
        self._pending_frames.append((features.frame.number, context, buffered_pixels))

    def _emit_frames(self, max_time: float) -> Iterator[TrackedFrame]:
        while self._pending_frames and self._pending_frames[0][1].time <= max_time:
            number, context, pixels = self._pending_frames.popleft()
            if pixels is None:
                pixels = self._read_second_pass_frame()
            detections, detector_scores = self._tracker.finalize_frame(context)
            redaction_boxes = EMPTY_BOXES
            if self._redaction_tracker:
                redaction_boxes = self._redaction_tracker.finalize_frame(
                    context, self._tracker.tracks
                )
            yield TrackedFrame(
                number,
                context.time,
                pixels,
                detections,
                context.shot_index,
                detector_scores,
                redaction_boxes,
            )

    def _read_second_pass_frame(self) -> np.ndarray:
        frame = next(self._second_pass_frames, None)
        if frame is None:
            raise UserError(f"{self.reader.source.display_name} changed while it was being read.")
        return frame.to_rgb()


def _schedule_multi_scale(frames: Iterable[Frame]) -> Iterator[tuple[Frame, bool]]:
    """Yield each frame, and whether redaction runs its multi-scale pass on it."""
    next_time = -math.inf
    for frame in frames:
        is_due = frame.time >= next_time
        if is_due:
            next_time = frame.time + MULTI_SCALE_INTERVAL_SECONDS
        yield frame, is_due
