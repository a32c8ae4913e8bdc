"""YuNet (Wu et al., 2023), OpenCV's face detector, through ONNX Runtime on one thread."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from yolight.errors import require
from yolight.inference.onnx_session import OnnxSession

SCORE_THRESHOLD = 0.02
NMS_IOU_THRESHOLD = 0.45
STRIDES = (8, 16, 32)
LANDMARK_COUNT = 5


class Faces(NamedTuple):
    """Detected faces, in descending order of score."""

    boxes: np.ndarray  # [N, 4] corners
    scores: np.ndarray  # [N] class score times objectness; OpenCV reports its square root
    landmarks: np.ndarray  # [N, 5, 2] both eyes, the nose, both corners of the mouth


type FaceDetector = Callable[[np.ndarray, int], Faces]  # the signature of `YuNet.__call__`


class YuNet:
    """A YuNet ONNX model that accepts any input size. Threads may share one instance."""

    def __init__(self, path: Path) -> None:
        require(path.is_file(), f"{path} does not exist. Give the path of YuNet's ONNX file.")
        self._session = OnnxSession(path.read_bytes(), threads=1)
        self._output_names = [
            output.name for output in self._session.inference_session.get_outputs()
        ]

    def __call__(self, image: np.ndarray, long_side: int) -> Faces:
        """Detect faces.

        Args:
            image: uint8 RGB [height, width, 3].
            long_side: The length in pixels that the longer side is resized to for inference.

        Returns:
            The faces after NMS, in the coordinates of `image`.
        """
        scale = long_side / max(image.shape[:2])
        resized = cv2.resize(image, None, fx=scale, fy=scale)
        bottom, right = (-side % STRIDES[-1] for side in resized.shape[:2])
        padded = cv2.copyMakeBorder(resized, 0, bottom, 0, right, cv2.BORDER_CONSTANT)
        arrays = self._session(input=cv2.dnn.blobFromImage(padded, swapRB=True))
        outputs = dict(zip(self._output_names, arrays, strict=True))
        boxes, scores, landmarks = decode_outputs(outputs, padded.shape[1])
        return Faces(boxes / scale, scores, landmarks / scale)


def decode_outputs(outputs: dict[str, np.ndarray], input_width: int) -> Faces:
    """Decode YuNet's output tensors, given by name, into input coordinates, and apply NMS."""
    levels = [_decode_level(outputs, stride, input_width // stride) for stride in STRIDES]
    rectangles, scores, landmarks = map(np.concatenate, zip(*levels, strict=True))
    kept = list(
        cv2.dnn.NMSBoxes(rectangles.tolist(), scores.tolist(), SCORE_THRESHOLD, NMS_IOU_THRESHOLD)
    )
    top_left, sizes = np.hsplit(rectangles[kept], 2)
    return Faces(np.hstack([top_left, top_left + sizes]), scores[kept], landmarks[kept])


def _decode_level(
    outputs: dict[str, np.ndarray], stride: int, column_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (x, y, width, height) [N, 4], scores [N] and landmarks [N, 5, 2]."""
    scores = (outputs[f"cls_{stride}"] * outputs[f"obj_{stride}"])[0, :, 0]
    cells = np.flatnonzero(scores > SCORE_THRESHOLD)
    rows, columns = np.divmod(cells, column_count)
    positions = np.column_stack([columns, rows])
    deltas = outputs[f"bbox_{stride}"][0, cells]
    sizes = np.exp(deltas[:, 2:])
    top_left = positions + deltas[:, :2] - sizes / 2
    landmark_deltas = outputs[f"kps_{stride}"][0, cells].reshape(-1, LANDMARK_COUNT, 2)
    landmarks = positions[:, None] + landmark_deltas
    return np.hstack([top_left, sizes]) * stride, scores[cells], landmarks * stride
