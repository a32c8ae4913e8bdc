"""The crops of the evaluation report."""

import numpy as np
import pytest
from support import create_sample, write_image

from yolight.reports.thumbnails import draw_box_crop


def test_crop_in_an_image_corner_contains_every_box(tmp_path):
    image_path = write_image(tmp_path / "a.jpg", (640, 480))
    sample = create_sample([[10, 10, 60, 60]], [0], file=image_path)
    boxes, colours = np.float32([[5, 5, 55, 55], [25, 25, 95, 75]]), [(1, 2, 3), (4, 5, 6)]
    pixels = draw_box_crop(sample, boxes, colours, side=180)  # a scale of 1
    for box, colour in zip(boxes, colours, strict=True):
        rows, columns = np.nonzero((pixels == colour).all(2))
        assert [columns.min(), rows.min(), columns.max(), rows.max()] == pytest.approx(box, abs=1)
