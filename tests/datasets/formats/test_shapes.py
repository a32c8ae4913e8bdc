"""Bounding boxes of shapes, compared with pycocotools."""

import numpy as np
from pycocotools import mask as coco_mask

from yolight.datasets.formats.shapes import compute_rle_bounds


def test_rle_bounds_match_pycocotools():
    rng = np.random.default_rng(0)
    for _ in range(100):
        mask = np.zeros((70, 90), np.uint8, order="F")
        for _ in range(3):
            top, left, height, width = rng.integers([0, 0, 1, 1], [70, 90, 90, 30])
            mask[max(0, top - 20) : top + height, left : left + width] = 1
        rle = coco_mask.encode(mask)
        x, y, width, height = coco_mask.toBbox(rle)
        expected = [x, y, x + width, y + height]
        assert compute_rle_bounds(rle["counts"].decode(), 70) == expected
