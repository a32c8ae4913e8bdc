"""A decoded video frame, and its conversion to orientation-corrected RGB."""

import threading
from typing import NamedTuple

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image

from yolight.structures.letterbox import Size
from yolight.system.image_io import to_oriented_rgb

# Holds one `VideoReformatter` per thread: it is slow to create, and is not thread-safe.
_thread_state = threading.local()


class Orientation(NamedTuple):
    """The transforms from a stored frame to the displayed one, applied in field order."""

    transpose: bool = False
    flip_horizontal: bool = False
    flip_vertical: bool = False

    @classmethod
    def from_frame(cls, av_frame: av.VideoFrame) -> Orientation:
        """Read the display matrix, which maps the stored (x, y) to (ax + cy, bx + dy)."""
        matrix = av_frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls()
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        return cls(True, c < 0, b < 0) if abs(b) > abs(a) else cls(False, a < 0, d < 0)

    def transform_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Return the stored `pixels` [height, width, 3] as they are displayed."""
        if self.transpose:
            pixels = cv2.transpose(pixels)
        if self.flip_horizontal:
            pixels = cv2.flip(pixels, 1)
        if self.flip_vertical:
            pixels = cv2.flip(pixels, 0)
        return pixels


class Frame(NamedTuple):
    """A decoded frame, still in the decoder's pixel format and orientation."""

    number: int  # among the decodable frames, from 0
    time: float  # seconds from the start; strictly increasing
    av_frame: av.VideoFrame
    orientation: Orientation

    @property
    def size(self) -> Size:
        """The displayed (width, height)."""
        width, height = self.av_frame.width, self.av_frame.height
        return (height, width) if self.orientation.transpose else (width, height)

    def to_rgb(self) -> np.ndarray:
        """Return orientation-corrected uint8 RGB [height, width, 3], with alpha composited."""
        if not hasattr(_thread_state, "reformatter"):
            _thread_state.reformatter = VideoReformatter()
        source_format = self.av_frame.format
        has_alpha = source_format.has_palette or any(
            component.is_alpha for component in source_format.components
        )
        target_format = "rgba" if has_alpha else "rgb24"
        pixels = _thread_state.reformatter.reformat(
            self.av_frame, format=target_format, threads=1
        ).to_ndarray()
        if has_alpha:
            pixels = np.array(to_oriented_rgb(Image.fromarray(pixels)))
        elif source_format.name == target_format:  # a view of the decoder's reference frame
            pixels = pixels.copy()
        return np.ascontiguousarray(self.orientation.transform_pixels(pixels))
