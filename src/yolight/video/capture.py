"""The interface of a frame source, with implementations for cameras and animated images.

`decoder.FfmpegDecoder` implements it for video files and network streams.
"""

import time
from collections import deque
from collections.abc import Generator
from fractions import Fraction
from typing import NamedTuple

import av
import cv2
import numpy as np
from PIL import ImageSequence

from yolight.errors import UserError, require
from yolight.system.image_io import open_image, to_oriented_rgb
from yolight.video.frames import Orientation
from yolight.video.sources import Source

# Browsers display an animation frame for 100 ms if its duration is 10 ms or less.
MIN_FRAME_DURATION_MS, DEFAULT_FRAME_DURATION_MS = 10, 100

TimedFrames = Generator[tuple[float | None, av.VideoFrame]]  # (seconds, if known; frame)


class AudioTrack(NamedTuple):
    """The format of one audio stream."""

    sample_rate: int
    channel_count: int


class AudioChunk(NamedTuple):
    """Decoded samples of one audio stream."""

    track_index: int  # in `Capture.audio_tracks`
    time: float | None  # seconds
    av_frame: av.AudioFrame


class Capture:
    """A source of frames. Its attributes are valid once `iterate_frames` has yielded a frame."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.is_live = False  # produces frames in real time, and has no known end
        self.has_ended = False  # a live source has finished, so reconnecting is pointless
        self.frame_rate = Fraction(30)  # nominal
        self.frame_count = 0  # 0 if unknown
        self.orientation = Orientation()
        self.sample_aspect_ratio = Fraction(1)  # a stored pixel's width over its height
        self.corrupt_packet_count = 0
        self.audio_tracks: list[AudioTrack] = []
        self.unsupported_audio_track_count = 0
        self.audio_queue: deque[AudioChunk] = deque()  # consumed by `VideoWriter`

    def open_device(self) -> None:
        """Open what the decoding thread cannot open. Called once, before `iterate_frames`."""

    def iterate_frames(self) -> TimedFrames:
        """Open the source, and yield each frame with its time.

        Another call reconnects to a live source. Its times then include the time disconnected.

        Raises:
            UserError: If the source cannot be opened, is truncated or disconnects.
        """
        raise NotImplementedError


class CameraCapture(Capture):
    """Reads a camera with OpenCV, which identifies cameras by index on every platform."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.is_live = True
        self._start_time: float | None = None
        self._device: cv2.VideoCapture | None = None

    def open_device(self) -> None:
        """Open the camera: macOS shows its permission prompt only for the main thread."""
        self._device = self._create_device()

    def _create_device(self) -> cv2.VideoCapture:
        return cv2.VideoCapture(int(str(self.source)))

    def iterate_frames(self) -> TimedFrames:
        device = self._device or self._create_device()
        self._device = None  # a reconnection needs a new one, and already has permission
        try:
            require(
                device.isOpened(),
                f"Camera {self.source} cannot be opened. "
                "Check the index in source=, and the permission to use the camera.",
            )
            while (result := device.read())[0]:
                now = time.monotonic()
                self._start_time = self._start_time or now
                pixels = np.asarray(result[1], np.uint8)
                yield now - self._start_time, av.VideoFrame.from_ndarray(pixels, format="bgr24")
        finally:
            device.release()
        raise UserError(f"Camera {self.source} returns no frames. Check its connection.")


class AnimationCapture(Capture):
    """Reads an animated GIF, WebP, PNG or AVIF with Pillow, as FFmpeg supports only some."""

    def iterate_frames(self) -> TimedFrames:
        elapsed_ms = 0.0
        with open_image(self.source.path_or_bytes, self.source.display_name) as image:
            for frame in ImageSequence.Iterator(image):
                pixels = np.asarray(to_oriented_rgb(frame))
                duration_ms = frame.info.get("duration", 0)
                if duration_ms <= MIN_FRAME_DURATION_MS:
                    duration_ms = DEFAULT_FRAME_DURATION_MS
                self.frame_rate = Fraction(1000, round(duration_ms))
                yield elapsed_ms / 1000, av.VideoFrame.from_ndarray(pixels, format="rgb24")
                elapsed_ms += duration_ms
