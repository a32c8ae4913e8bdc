"""The tiny stored models, which detect `support.draw_squares`, and helpers to test them."""

from pathlib import Path

import numpy as np

STORED_DIRECTORY = Path(__file__).parent / "stored"
YOLO, FASTER_RCNN = (
    STORED_DIRECTORY / "format1.safetensors",
    STORED_DIRECTORY / "format1_faster_rcnn.safetensors",
)
FORMAT1_EXPORT = STORED_DIRECTORY / "format1.onnx"
IMAGE_DIRECTORY = STORED_DIRECTORY / "format1_project" / "data"


def assert_same_boxes(actual, expected, tolerance):
    """Assert that the boxes [N, 4], N > 0, are equal within `tolerance` pixels, in any order."""
    assert len(actual) == len(expected) > 0
    distances = np.abs(np.asarray(actual)[:, None] - expected).max(2)
    assert max(distances.min(0).max(), distances.min(1).max()) <= tolerance


def draw_square_grid():
    """Return a 500x300 image of 60 small red squares, and their boxes."""
    pixels = np.full((300, 500, 3), 120, np.uint8)
    boxes = [[x, y, x + 18, y + 18] for x in range(9, 470, 47) for y in range(11, 280, 53)]
    for x1, y1, x2, y2 in boxes:
        pixels[y1:y2, x1:x2] = (230, 40, 30)
    return pixels, np.array(boxes)
