"""Contrast-preserving bit-depth conversion and alpha compositing.

Each conversion depends only on the image itself, so it is identical in training and prediction.
"""

import numpy as np
from PIL import Image, ImageStat

HALF_16_BIT_RANGE = 2**15
NO_DATA_THRESHOLD = 1e30  # float rasters mark missing data with NaN or a larger magnitude
LIGHT_FOREGROUND_THRESHOLD = 200  # the mean grey level above which white gives no contrast


def convert_to_8_bit(values: np.ndarray) -> np.ndarray:
    """Convert `values` [height, width] or [height, width, 3] to uint8 by min-max scaling.

    A 12-bit camera uses 1/16 of the 16-bit range, and a thermal camera far less. A 16-bit image
    that spans at least half of the range is only truncated to its high byte.
    """
    levels = values.astype(np.float32)
    is_valid = np.abs(levels) < NO_DATA_THRESHOLD
    if not is_valid.any():
        return np.zeros(values.shape, np.uint8)
    levels[~is_valid] = levels[is_valid].min()
    low, high = _compute_robust_range(levels)
    is_16_bit = values.dtype.kind in "iu" and values.min() >= 0 and values.max() < 2**16
    if is_16_bit and (high - low >= HALF_16_BIT_RANGE or high == low):
        return (values >> 8).astype(np.uint8)
    stretched = (levels - low) * (255 / (high - low or 1))
    return stretched.clip(0, 255).round().astype(np.uint8)


def _compute_robust_range(levels: np.ndarray) -> tuple[float, float]:
    """Return the minimum and maximum after a 3x3 median filter.

    The filter removes hot and dead pixels. A percentile would also remove small objects.
    """
    import cv2

    filtered = cv2.medianBlur(levels, 3)
    if filtered.min() == filtered.max():  # the only content is isolated pixels or thin lines
        filtered = levels
    return float(filtered.min()), float(filtered.max())


def flatten_alpha(image: Image.Image) -> Image.Image:
    """Composite an RGBA image on white, or on black if its visible pixels are nearly white.

    The colour values of fully transparent pixels do not affect the RGB result.
    """
    alpha = image.getchannel("A")
    if alpha.getextrema()[0] == 255:
        return image.convert("RGB")
    foreground_stats = ImageStat.Stat(image.convert("L"), mask=alpha)
    is_light = foreground_stats.sum[0] > LIGHT_FOREGROUND_THRESHOLD * foreground_stats.count[0]
    background = Image.new("RGB", image.size, "black" if is_light else "white")
    background.paste(image, mask=alpha)
    return background
