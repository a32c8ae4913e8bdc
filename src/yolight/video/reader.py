"""Reads the frames of any video source on a background thread, and reconnects to live ones."""

import logging
import math
import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from queue import Empty, Full, Queue

import numpy as np

from yolight.errors import UserError, require
from yolight.video.capture import AnimationCapture, CameraCapture, Capture, TimedFrames
from yolight.video.decoder import FfmpegDecoder
from yolight.video.frames import Frame
from yolight.video.sources import ANIMATION_KIND, Source, find_sources

log = logging.getLogger(__name__)

RECONNECT_TIMEOUT_SECONDS = 30.0
RECONNECT_INTERVAL_SECONDS = 0.5
MAX_LAG_SECONDS = 1.0  # of processing behind a live source; beyond it, frames are dropped
FILE_QUEUE_SIZE = 4  # frames
STREAM_QUEUE_SIZE = 64  # covers MAX_LAG_SECONDS, so that frames are timestamped on arrival
POLL_INTERVAL_SECONDS = 0.1  # on Windows, Ctrl-C does not interrupt a wait without a timeout
MIN_FRAME_INTERVAL_SECONDS = 1e-3


def read_frames(path: str | os.PathLike[str]) -> Iterator[tuple[float, np.ndarray]]:
    """Yield each frame's time in seconds, and its displayed uint8 RGB pixels [height, width, 3].

    Raises:
        UserError: After the last frame, if the file is truncated.
    """
    with VideoReader(find_single_video(path)) as reader:
        for frame in reader:
            yield frame.time, frame.to_rgb()
        reader.raise_if_incomplete()


def find_single_video(source: str | int | os.PathLike[str]) -> Source:
    """Resolve a path, camera index or URL. Raise `UserError` unless it is exactly one video."""
    source_text = str(source) if isinstance(source, int) else os.fspath(source)
    first_source, *other_sources = find_sources(source_text)
    require(
        not other_sources and not first_source.is_image,
        f"{source_text if other_sources else first_source.display_name} is not a single video. "
        "For images and directories, call yolight.predict(source=...).",
    )
    return first_source


class VideoReader:
    """A context manager that can be iterated once, and yields the `Frame`s of a video.

    A background thread decodes the source, so decoding overlaps inference, and Ctrl-C never
    waits for a stalled stream. A read error ends the iteration: call `raise_if_incomplete` next.

    Args:
        source: A video file, animated image, camera or stream.
        keep_audio: Whether to decode audio into `capture.audio_queue`.
        reconnect_timeout: Seconds for which a disconnected live source is retried.
    """

    def __init__(
        self,
        source: Source,
        keep_audio: bool = False,
        reconnect_timeout: float = RECONNECT_TIMEOUT_SECONDS,
    ) -> None:
        self.source, self.reconnect_timeout = source, reconnect_timeout
        self.capture = _create_capture(source, keep_audio)
        self.dropped_frame_count = 0
        self.reconnection_count = 0
        self._error: BaseException | None = None
        self._queue: Queue[Frame | None] = Queue(
            STREAM_QUEUE_SIZE if source.is_stream else FILE_QUEUE_SIZE
        )
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._fill_queue, daemon=True)
        self.first_frame: Frame  # set by `__enter__`

    def __enter__(self) -> VideoReader:
        """Wait for the first frame, after which the attributes of `capture` are valid."""
        self.capture.open_device()
        self._thread.start()
        try:
            first_frame = self._dequeue_frame()
            if first_frame is None:
                self.raise_if_incomplete()
                raise UserError(f"{self.source.display_name} has no decodable frames.")
        except BaseException:
            self.__exit__()
            raise
        self.first_frame = first_frame
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._closed.set()
        # A stalled thread closes its source later, when its read times out.
        self._thread.join(3 * POLL_INTERVAL_SECONDS)

    def __iter__(self) -> Iterator[Frame]:
        frames = self._iterate_queue()
        return self._drop_late_frames(frames) if self.capture.is_live else frames

    def raise_if_incomplete(self) -> None:
        """Raise the error that ended the iteration, if any. The frames before it are valid."""
        if self._error is not None:
            raise self._error

    def get_notes(self) -> list[str]:
        """Return one message for each kind of recoverable problem that occurred, with its count."""
        counts = {
            "Corrupt packets skipped": self.capture.corrupt_packet_count,
            "Audio tracks with an unsupported codec skipped": (
                self.capture.unsupported_audio_track_count
            ),
            "Frames dropped to limit latency": self.dropped_frame_count,
            "Reconnections": self.reconnection_count,
        }
        return [f"{description}: {count:,}" for description, count in counts.items() if count]

    def _iterate_queue(self) -> Iterator[Frame]:
        frame: Frame | None = self.first_frame
        while frame is not None:
            yield frame
            frame = self._dequeue_frame()

    def _dequeue_frame(self) -> Frame | None:
        """Wait for the next frame. Return None at the end of the source."""
        while True:
            with suppress(Empty):
                return self._queue.get(timeout=POLL_INTERVAL_SECONDS)

    def _drop_late_frames(self, frames: Iterable[Frame]) -> Iterator[Frame]:
        """Drop frames while processing time exceeds video time by `MAX_LAG_SECONDS`.

        This is a leaky bucket. It ignores arrival times, so a bursty stream loses no frames.
        """
        lag, previous_time = 0.0, 0.0
        for frame in frames:
            lag = max(0.0, lag - (frame.time - previous_time))
            previous_time = frame.time
            if lag > MAX_LAG_SECONDS and not self._queue.empty():
                self.dropped_frame_count += 1
                continue
            start_time = time.monotonic()
            yield frame
            lag += time.monotonic() - start_time

    def _fill_queue(self) -> None:
        """Run the decoding thread: enqueue frames with strictly increasing times, and then None."""
        frame_time = -math.inf
        try:
            with closing(self._iterate_with_reconnection()) as timed_frames:
                for number, (timestamp, av_frame) in enumerate(timed_frames):
                    if timestamp is None:
                        timestamp = frame_time + 1 / self.capture.frame_rate
                    frame_time = max(timestamp, frame_time + MIN_FRAME_INTERVAL_SECONDS, 0.0)
                    frame = Frame(number, frame_time, av_frame, self.capture.orientation)
                    if not self._enqueue_frame(frame):
                        return
        except Exception as error:  # `raise_if_incomplete` raises it in the caller's thread
            self._error = error
        self._enqueue_frame(None)

    def _enqueue_frame(self, frame: Frame | None) -> bool:
        """Wait for space in the queue. Return False if the reader is closed first."""
        while not self._closed.is_set():
            with suppress(Full):
                self._queue.put(frame, timeout=POLL_INTERVAL_SECONDS)
                return True
        return False

    def _iterate_with_reconnection(self) -> TimedFrames:
        """Yield the capture's frames. A live source has no defined end, so it is reopened."""
        disconnect_time: float | None = None
        has_started = False
        while not self._closed.is_set():
            try:
                with closing(self.capture.iterate_frames()) as timed_frames:
                    for timed_frame in timed_frames:
                        if disconnect_time is not None:
                            log.warning(f"Reconnected to {self.source.display_name}.")
                            self.reconnection_count += 1
                        disconnect_time, has_started = None, True
                        yield timed_frame
            except UserError:
                if not (self.capture.is_live and has_started):
                    raise
            if self.capture.has_ended or not (self.capture.is_live and has_started):
                return
            if disconnect_time is None:
                disconnect_time = time.monotonic()
                continue  # the first retry is immediate, and detects a source that has finished
            require(
                time.monotonic() - disconnect_time < self.reconnect_timeout,
                f"{self.source.display_name} disconnected, and reconnecting timed out after "
                f"{self.reconnect_timeout:g} s. To retry for longer, increase reconnect=.",
            )
            self._closed.wait(RECONNECT_INTERVAL_SECONDS)


def _create_capture(source: Source, keep_audio: bool) -> Capture:
    if isinstance(source.location, int):
        return CameraCapture(source)
    if source.kind == ANIMATION_KIND:
        return AnimationCapture(source)
    return FfmpegDecoder(source, keep_audio)
