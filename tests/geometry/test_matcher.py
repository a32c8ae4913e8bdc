import numpy as np
import pytest
from support import create_ground_truth

from yolight.geometry.anchors import Anchors
from yolight.geometry.matcher import Matcher
from yolight.geometry.targets import IGNORED, NEGATIVE

FACE_ANCHORS = Anchors([8, 16, 32, 64], [[1, 1], [1.5, 1.5]])


@pytest.mark.parametrize("seed", range(5))
def test_every_box_is_matched_regardless_of_size_and_crowding(seed):
    rng = np.random.default_rng(seed)
    corners, sizes = rng.uniform(0, 150, (300, 2)), np.exp(rng.uniform(-4, 5, (300, 2)))
    boxes = np.hstack([corners, np.minimum(corners + sizes, (200, 152))]).tolist()
    ground_truth = create_ground_truth([(0, *box) for box in boxes])
    matched = Matcher(FACE_ANCHORS, (200, 152))(ground_truth).matched_indices
    assert set(matched[matched >= 0].tolist()) == set(range(300))


def test_identical_boxes_are_all_matched():
    ground_truth = create_ground_truth([(0, 200, 200, 203, 203)] * 40)
    matched = Matcher(FACE_ANCHORS, (416, 416))(ground_truth).matched_indices
    assert set(matched[matched >= 0].tolist()) == set(range(40))


def test_unmatched_fraction_when_boxes_outnumber_anchors():
    matcher = Matcher(Anchors([32], [[1, 1]]), (32, 32))
    targets = matcher(create_ground_truth([(0, 0, 0, 9, 9)] * 4))
    assert targets.compute_unmatched_fraction() == 0.75


def test_single_box_has_sixteen_positive_anchors_and_empty_image_none():
    matcher = Matcher(FACE_ANCHORS, (128, 128))
    targets = matcher(create_ground_truth([(0, 48, 48, 64, 64)], []))
    assert (targets.matched_indices >= 0).sum(1).tolist() == [16, 0]
    assert [48, 48, 64, 64] in matcher.boxes[targets.matched_indices[0] == 0].tolist()
    assert targets.gather_positives()[0].sum() == 16


def test_anchors_on_ignored_region_are_not_negative():
    matcher = Matcher(Anchors([32], [[1, 1]]), (128, 64))
    matched = matcher(create_ground_truth([(None, 40, 5, 90, 20)])).matched_indices
    assert matched.tolist() == [[NEGATIVE, IGNORED, IGNORED, NEGATIVE] + [NEGATIVE] * 4]


def test_yolov3_rule():
    # IoUs with the three cells are 0.43, 0.33 and 0; the centre lies in the first.
    matcher = Matcher(Anchors([32], [[1, 1]]), (96, 32), "centre")
    matched = matcher(create_ground_truth([(0, 8, 0, 52, 32)])).matched_indices
    assert matched.tolist() == [[0, IGNORED, NEGATIVE]]


def test_yolov2_rule_matches_two_shapes_in_one_cell():
    matcher = Matcher(Anchors([32], [[1, 1], [1, 2], [2, 1]]), (96, 96), "best_shape")
    ground_truth = create_ground_truth([(0, 20, 35, 76, 61), (1, 35, 20, 61, 76)])
    matched = matcher(ground_truth).matched_indices[0]
    assert {index: box for index, box in enumerate(matched.tolist()) if box >= 0} == {13: 1, 14: 0}


def test_yolov1_and_proposal_rules():
    anchors, boxes = Anchors([32], [[1, 1]]), create_ground_truth([(0, 0, 0, 40, 32)])
    cell_targets = Matcher(anchors, (96, 32), "cell")(boxes)
    assert cell_targets.matched_indices.tolist() == [[0, NEGATIVE, NEGATIVE]]
    overlap_targets = Matcher(anchors, (96, 32), "overlap")(boxes)
    assert overlap_targets.matched_indices.tolist() == [[0, IGNORED, NEGATIVE]]
