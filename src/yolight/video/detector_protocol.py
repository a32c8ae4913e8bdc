"""The part of `inference.Detector` that this package uses. It cannot import that higher layer."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from yolight.structures.detections import Detections
from yolight.structures.letterbox import Size
from yolight.structures.model_metadata import ModelMetadata


class DetectorProtocol(Protocol):
    """See `Detector` for the meaning of each member."""

    metadata: ModelMetadata
    classes: tuple[str, ...]
    thresholds: dict[str, float]
    image_size: Size

    @property
    def decode_long_side(self) -> int | None: ...

    def detect_pixels(self, pixels: np.ndarray, size: Size) -> Detections: ...

    def with_settings(
        self,
        threshold: float | Mapping[str, float] | None = None,
        image_size: int | Size | None = None,
        tile: bool | None = None,
    ) -> DetectorProtocol: ...
