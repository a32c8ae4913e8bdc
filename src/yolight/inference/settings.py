"""Validation of a `Detector`'s settings, which may be Python or NumPy values."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from yolight.errors import require
from yolight.structures.detections import validate_class_names
from yolight.structures.letterbox import Size

type Threshold = float | Mapping[str, float] | None

MIN_IMAGE_SIDE = 32  # pixels


def override_thresholds(defaults: Mapping[str, float], threshold: Threshold) -> dict[str, float]:
    """Return the score threshold of every class.

    Args:
        defaults: The threshold of every class, by name.
        threshold: One value for all classes, values for some classes by name, or None.
    """
    if threshold is None:
        return dict(defaults)
    overrides = threshold if isinstance(threshold, Mapping) else dict.fromkeys(defaults, threshold)
    validate_class_names(overrides, tuple(defaults), "threshold")
    values = [np.asarray(value) for value in overrides.values()]
    require(
        all(value.ndim == 0 and value.dtype.kind in "fiu" and 0 <= value <= 1 for value in values),
        f"threshold={threshold!r} must be between 0 and 1: one number, or one per class name.",
    )
    return {name: float(overrides.get(name, default)) for name, default in defaults.items()}


def parse_image_size(image_size: Any) -> Size:
    """Return (width, height) from one integer or a pair of integers."""
    sides = np.asarray(image_size)
    require(
        sides.shape in ((), (2,)) and sides.dtype.kind in "iu",
        f"image_size={image_size!r} must be an integer, or a (width, height) pair of integers.",
    )
    width, height = np.broadcast_to(sides, 2).tolist()
    require(
        min(width, height) >= MIN_IMAGE_SIDE,
        f"image_size={image_size} must be {MIN_IMAGE_SIDE} pixels or more.",
    )
    return width, height
