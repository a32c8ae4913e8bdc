import numpy as np
import pytest

from yolight.geometry.anchors import Anchors, describe_coverage, fit_anchors

FACE_ANCHORS = Anchors([8, 16, 32, 64], [[1, 1], [1.5, 1.5]])


@pytest.mark.parametrize(
    "size", [(40, 40), (3, 120), (3, 3), (400, 380)], ids=["plain", "thin", "tiny", "huge"]
)
def test_fitted_anchors_cover_five_identical_boxes(size):
    sizes = np.tile(np.array(size, float), (5, 1))
    assert "cover 100%" in describe_coverage(fit_anchors(sizes), sizes)


def test_coverage_message_reports_boxes_out_of_range():
    assert "too small" in describe_coverage(FACE_ANCHORS, np.full((9, 2), 3.0))
    assert "too large" in describe_coverage(FACE_ANCHORS, np.full((9, 2), 300.0))
    assert "too" not in describe_coverage(FACE_ANCHORS, np.full((9, 2), 30.0))
