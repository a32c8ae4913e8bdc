from dataclasses import replace

import cv2
import numpy as np
import pytest
from stored_models import FORMAT1_EXPORT

from yolight import Detector
from yolight.geometry.box_ops_numpy import compute_pairwise_iou
from yolight.inference.tiling import generate_tiles


class RedPatchRuntime:
    """A runtime that detects each red patch, and records the shapes of its inputs."""

    def __init__(self, batch_size, **fields):
        self.metadata = replace(Detector.load(FORMAT1_EXPORT).metadata, **fields)
        self.batch_size, self.shapes = batch_size, []

    def __call__(self, images, score_threshold):
        self.shapes += [image.shape for image in images]
        rows = [
            (x, y, x + width, y + height, index)
            for index, image in enumerate(images)
            for x, y, width, height, _ in cv2.connectedComponentsWithStats(
                (image[..., 0] > 170).astype(np.uint8)
            )[2][1:]
        ]
        rows = np.array(rows, np.float32).reshape(-1, 5)
        return [rows[:, :4], np.tile(np.float32([0, 0.9]), (len(rows), 1)), rows[:, 4].astype(int)]


@pytest.mark.parametrize("batch_size", [1, 4])
@pytest.mark.parametrize(("max_side", "tiled_size"), [(500, (500, 300)), (3200, (1000, 600))])
def test_model_with_tile_metadata_is_tiled_automatically(batch_size, max_side, tiled_size):
    boxes = [[x, y, x + 24, y + 24] for x in range(10, 700, 94) for y in range(20, 560, 106)]
    boxes = np.array([*boxes, [760, 100, 960, 500]])
    pixels = np.full((600, 1000, 3), 114, np.uint8)
    for x1, y1, x2, y2 in boxes:
        pixels[y1:y2, x1:x2] = (230, 40, 30)
    runtime = RedPatchRuntime(batch_size, image_size=(max_side, max_side), tile=128)
    (detections,) = Detector(runtime, threshold=0).stream([pixels])
    assert len(detections) == len(boxes)
    assert (compute_pairwise_iou(detections.boxes, boxes).max(0) > 0.9).all()
    assert len(runtime.shapes) == len(generate_tiles(tiled_size, 128))
    assert max(max(shape) for shape in runtime.shapes) == 128
    assert len(Detector(runtime)(np.zeros((300, 300, 3), np.uint8))) == 0
