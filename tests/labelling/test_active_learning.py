"""The ranking of unlabelled images."""

import numpy as np
from support import create_detections

from yolight.labelling.active_learning import (
    NormalisedBoxes,
    compute_uncertainty,
    rank_images,
    remove_near_duplicates,
)


def test_uncertain_boxes_rare_classes_and_dissimilar_images_rank_first():
    uncertainty = [
        compute_uncertainty(create_detections([[0, 0, 9, 9]], [scores]), np.array([0.3, 0.3]))
        for scores in ([0.3, 0], [1, 0], [0, 0.001])
    ]
    np.testing.assert_allclose(uncertainty, [[1, 0], [0, 0], [0, 0]], atol=0.01)
    descriptors, no_descriptors = np.eye(3), np.empty((0, 3))
    uncertainty = np.array([[0.0, 0], [2, 0], [0, 2]])
    assert rank_images(uncertainty, descriptors, np.array([50, 5]), no_descriptors) == [2, 1, 0]
    uncertainty, box_counts = np.array([[3.0], [2.9], [2]]), np.array([9])
    assert rank_images(uncertainty, descriptors[[0, 0, 1]], box_counts, no_descriptors) == [0, 2, 1]
    assert rank_images(uncertainty, descriptors, box_counts, descriptors[:1]) == [1, 2, 0]


def test_frames_of_a_fixed_camera_are_duplicates_only_if_their_boxes_match():
    def get_boxes(frame_index):
        boxes = np.array([[0, 0, 0.1, 0.1]]) + frame_index // 5 * 0.2
        return NormalisedBoxes(boxes, boxes)

    assert remove_near_duplicates(range(14), [14], [0] * 15, get_boxes) == [0, 5]
    assert remove_near_duplicates([5, 0, 1], [2], [0, 2, 2, 3, 4, 0], get_boxes) == [5]
