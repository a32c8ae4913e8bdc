"""Object crops for the prediction report."""

import cv2
import numpy as np

from yolight.structures.letterbox import resize_image
from yolight.system.drawing import WHITE

CROP_SIZE = 96  # pixels
CROP_RADIUS = 0.85  # from the box's centre, in units of its long side


def crop_object(pixels: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Return a square crop around `box`, which is outlined as the crop may contain other objects.

    Args:
        pixels: uint8 [height, width, 3].
        box: xyxy [4] in pixels.

    Returns:
        uint8 [CROP_SIZE, CROP_SIZE, 3].
    """
    centre = (box[:2] + box[2:]) / 2
    side = max(2, round(2 * CROP_RADIUS * float((box[2:] - box[:2]).max())))
    crop = resize_image(
        cv2.getRectSubPix(pixels, (side, side), centre.tolist()), (CROP_SIZE, CROP_SIZE)
    )
    corners = ((box.reshape(2, 2) - centre) * CROP_SIZE / side + CROP_SIZE / 2).round().astype(int)
    return cv2.rectangle(crop, corners[0].tolist(), corners[1].tolist(), WHITE)
