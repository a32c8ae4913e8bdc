"""Estimates the camera's translation between frames, and detects cuts between shots."""

import statistics
from collections import deque
from typing import NamedTuple

import cv2
import numpy as np

from yolight.structures.letterbox import Size, repeat_for_corners, resize_image
from yolight.video.appearance import LUMA_WEIGHTS

THUMBNAIL_SIZE = (160, 96)
THUMBNAIL_MEAN, THUMBNAIL_STD = 128, 48  # grey levels after standardisation
MIN_GREY_STD = 20.0  # limits the standardisation gain, so noise on a plain wall is not amplified
FLOW_POINTS = np.mgrid[10:160:20, 8:96:16].reshape(2, -1).T.astype(np.float32)  # an 8x6 grid
MIN_FLOW_POINTS = 6  # with fewer tracked points, the camera counts as static
# The frame difference is the median over this grid's cells, so moving objects do not cause a cut.
DIFFERENCE_GRID_SIZE = (32, 24)
# A cut exceeds both limits. The ratio prevents false cuts with camera shake or a low frame rate.
MIN_CUT_DIFFERENCE = 0.3  # in standard deviations; two unrelated images differ by about 1
MIN_CUT_RATIO = 2.5  # to the recent frame differences


class FrameContext(NamedTuple):
    """A frame's time, and its mapping to scene coordinates.

    Scene coordinates are fixed within a shot, and have the scale of the video's first frame.
    """

    time: float  # seconds
    time_step: float  # seconds since the previous frame; 0 for the first
    size: Size | None  # None if the tracker runs without frames
    shot_index: int = 0
    camera_offset: np.ndarray = np.zeros(4)  # of the frame in the scene, per box coordinate
    scale: np.ndarray = np.ones(4)  # scene pixels per frame pixel, per box coordinate

    def map_to_scene(self, boxes: np.ndarray) -> np.ndarray:
        """Return `boxes` [..., 4] in coordinates independent of camera motion and frame size."""
        return boxes * self.scale + self.camera_offset

    def map_to_frame(self, boxes: np.ndarray) -> np.ndarray:
        """Invert `map_to_scene`."""
        return (boxes - self.camera_offset) / self.scale


def create_thumbnail(pixels: np.ndarray) -> np.ndarray:
    """Return a greyscale uint8 thumbnail of `pixels` [height, width, 3].

    It is standardised, so that a flash or a change of exposure has little effect.
    """
    grey = cv2.transform(resize_image(pixels, THUMBNAIL_SIZE), LUMA_WEIGHTS[None])
    mean, std = (value.item() for value in cv2.meanStdDev(grey))
    gain = THUMBNAIL_STD / max(std, MIN_GREY_STD)
    return cv2.addWeighted(grey, gain, grey, 0, THUMBNAIL_MEAN - gain * mean)


class CameraMotionEstimator:
    """Accumulates the camera's translation within each shot. Call `add_frame` in frame order."""

    def __init__(self) -> None:
        self._previous: tuple[FrameContext, np.ndarray] | None = None  # with its thumbnail
        self._recent_differences: deque[float] = deque([0.0], maxlen=5)
        self._first_size: Size | None = None
        self._was_cut = False

    def add_frame(self, time: float, size: Size, thumbnail: np.ndarray) -> FrameContext:
        """Return the context of the next frame.

        Args:
            time: The frame's timestamp in seconds.
            size: The frame's (width, height).
            thumbnail: The result of `create_thumbnail`.
        """
        self._first_size = self._first_size or size
        scale = np.tile(np.divide(self._first_size, size), 2)
        context = FrameContext(time, 0.0, size)
        if self._previous is not None:
            previous_context, previous_thumbnail = self._previous
            shift, difference = _align_thumbnails(previous_thumbnail, thumbnail)
            baseline = statistics.median_low(self._recent_differences)
            if not self._was_cut:  # objects that fill the frame raise the difference gradually
                baseline = max(baseline, self._recent_differences[-1])
            is_cut = self._was_cut = difference > max(MIN_CUT_DIFFERENCE, MIN_CUT_RATIO * baseline)
            self._recent_differences.append(difference)
            time_step = time - previous_context.time
            shot_index = previous_context.shot_index
            if is_cut:
                context = FrameContext(time, time_step, size, shot_index + 1, scale=scale)
            else:
                box_shift = repeat_for_corners(tuple(shift * self._first_size / THUMBNAIL_SIZE))
                camera_offset = previous_context.camera_offset - box_shift
                context = FrameContext(time, time_step, size, shot_index, camera_offset, scale)
        self._previous = context, thumbnail
        return context


def _align_thumbnails(previous: np.ndarray, current: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the global shift (x, y) in thumbnail pixels, and the difference that remains."""
    zero_shift, shift = np.zeros(2), _compute_median_flow(previous, current)
    static_difference = _compute_difference(previous, current, zero_shift)
    shifted_difference = _compute_difference(previous, current, shift)
    # On a textureless background, optical flow tracks only the moving objects: verify the shift.
    if shifted_difference < static_difference:
        return shift, shifted_difference
    return zero_shift, static_difference


def _compute_median_flow(previous: np.ndarray, current: np.ndarray) -> np.ndarray:
    """Return the median pyramidal Lucas-Kanade flow (x, y): Median Flow (Kalal et al., 2010)."""
    tracked_points, status, _ = cv2.calcOpticalFlowPyrLK(
        previous, current, FLOW_POINTS, FLOW_POINTS.copy(), winSize=(11, 11), maxLevel=3
    )
    flow = (tracked_points - FLOW_POINTS)[status.ravel() == 1]
    return np.median(flow, axis=0) if len(flow) >= MIN_FLOW_POINTS else np.zeros(2)


def _compute_difference(previous: np.ndarray, current: np.ndarray, shift: np.ndarray) -> float:
    """Return the median absolute difference after shifting `previous`, in standard deviations."""
    translation = np.array([[1, 0, shift[0]], [0, 1, shift[1]]])
    shifted = cv2.warpAffine(previous, translation, THUMBNAIL_SIZE, borderMode=cv2.BORDER_REPLICATE)
    cell_differences = cv2.resize(
        cv2.absdiff(shifted, current), DIFFERENCE_GRID_SIZE, interpolation=cv2.INTER_AREA
    )
    return float(np.median(cell_differences)) / THUMBNAIL_STD
