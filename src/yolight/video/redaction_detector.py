"""Detects the objects that `draw=blur` redacts in one image.

A false positive blurs some background, while a false negative exposes a face. Detection therefore
favours recall: it uses a low score threshold and several input scales.
"""

from collections.abc import Collection

import numpy as np

from yolight.structures.detections import Detections
from yolight.video.detector_protocol import DetectorProtocol

REDACTION_CLASS = "redacted"  # the single class of all candidates
THRESHOLD_FACTOR = 0.1  # the redaction threshold, as a fraction of the model's
MULTI_SCALE_THRESHOLD_FACTOR = 2  # on top of that: the extra scales have more false positives
# Each extra pass scales the input size, and keeps boxes whose long side is within a limit. The
# limits are fractions of the image's long side.
SMALL_OBJECT_SCALE, MAX_SMALL_OBJECT_FRACTION = 2.0, 0.06
LARGE_OBJECT_SCALE, MIN_LARGE_OBJECT_FRACTION = 0.35, 0.2
MIN_INPUT_SIDE = 32  # pixels


class RedactionDetector:
    """Class-agnostic detection by the sum of the scores of `classes`.

    The sum keeps an object whose class is uncertain, such as a face that may have a mask.

    Attributes:
        detector: The model at a lowered threshold. Pass its detections to `find_candidates`.
        threshold: The summed score from which a box is redacted.
    """

    def __init__(self, detector: DetectorProtocol, classes: Collection[str]) -> None:
        model_thresholds = detector.metadata.get_class_thresholds()
        # A user raises `threshold=` for precise counts, which must not reduce redaction's recall.
        self.threshold = THRESHOLD_FACTOR * min(
            min(model_thresholds[name], detector.thresholds[name]) for name in classes
        )
        self.class_ids = [detector.classes.index(name) for name in classes]
        # A detector thresholds the top class score, which may be only half of the sum.
        score_threshold = min(self.threshold / 2, *detector.thresholds.values())
        self.detector = detector.with_settings(threshold=score_threshold)
        self._large_object_detector = self._create_scaled_detector(LARGE_OBJECT_SCALE)
        self._small_object_detector = self._create_scaled_detector(SMALL_OBJECT_SCALE)
        is_tiled = detector.decode_long_side is None  # then `self.detector` runs at full resolution
        self._tiled_detector = None if is_tiled else self.detector.with_settings(tile=True)

    def find_candidates(
        self, pixels: np.ndarray, detections: Detections, multi_scale: bool = True
    ) -> Detections:
        """Return the boxes to redact, with the class `REDACTION_CLASS`, by descending score.

        Args:
            pixels: uint8 RGB [height, width, 3].
            detections: The result of `self.detector` for `pixels`.
            multi_scale: Whether to also detect objects that are too small or too large for it.
        """
        candidates = [self._merge_classes(detections).above(self.threshold)]
        if multi_scale:
            candidates.append(
                self._detect_in_size_range(
                    self._large_object_detector, pixels, MIN_LARGE_OBJECT_FRACTION, np.inf
                )
            )
        if multi_scale and (detector := self._select_small_object_detector(pixels)):
            candidates.append(
                self._detect_in_size_range(detector, pixels, 0, MAX_SMALL_OBJECT_FRACTION)
            )
        return Detections.concatenate_rows(candidates).sort_by_score()

    def _select_small_object_detector(self, pixels: np.ndarray) -> DetectorProtocol | None:
        """Return a detector that does not downscale `pixels`, or None if `self.detector` is one."""
        height, width = pixels.shape[:2]
        max_width, max_height = self._small_object_detector.image_size
        fits_input = width <= max_width and height <= max_height
        return self._small_object_detector if fits_input else self._tiled_detector

    def _create_scaled_detector(self, scale: float) -> DetectorProtocol:
        width, height = (
            max(MIN_INPUT_SIDE, round(side * scale)) for side in self.detector.image_size
        )
        return self.detector.with_settings(image_size=(width, height), tile=False)

    def _detect_in_size_range(
        self,
        detector: DetectorProtocol,
        pixels: np.ndarray,
        min_fraction: float,
        max_fraction: float,
    ) -> Detections:
        height, width = pixels.shape[:2]
        detections = self._merge_classes(detector.detect_pixels(pixels, (width, height)))
        long_sides = (detections.boxes[:, 2:] - detections.boxes[:, :2]).max(axis=1)
        fractions = long_sides / max(width, height)
        in_range = detections[(min_fraction <= fractions) & (fractions <= max_fraction)]
        return in_range.above(MULTI_SCALE_THRESHOLD_FACTOR * self.threshold)

    def _merge_classes(self, detections: Detections) -> Detections:
        summed_scores = detections.class_scores[:, self.class_ids].sum(axis=1, keepdims=True)
        return detections.with_scores(summed_scores.clip(max=1), [REDACTION_CLASS])
