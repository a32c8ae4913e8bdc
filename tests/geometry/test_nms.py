import numpy as np
import pytest
import torch
from random_boxes import create_random_boxes
from torchvision import ops

from yolight.geometry.nms import apply_nms, select_detections


def test_nms_is_independent_per_image():
    boxes, scores = create_random_boxes(0, 200).expand(2, -1, -1), torch.rand(2, 200) + 0.01
    image_indices, box_indices = apply_nms(boxes, scores, 0.5, 0)
    for index in range(2):
        assert (
            box_indices[image_indices == index].tolist()
            == ops.nms(boxes[index], scores[index], 0.5).tolist()
        )


def test_box_voting_matches_worked_example():
    boxes = torch.tensor([[[0, 0, 10, 10], [0, 0, 10, 8], [50, 50, 60, 60.0]]])
    scores = torch.tensor([[1, 0.5, 0.01]])
    # The weights are 1 x (1 - 0.5) and 0.25 x (0.8 - 0.5).
    expected = [[0, 0, 10, (0.5 * 10 + 0.075 * 8) / 0.575], [50, 50, 60, 60]]
    np.testing.assert_allclose(select_detections(boxes, scores[..., None])[0], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("height", "second_scores", "expected_y2"),
    [
        (6, [0, 0.5], [10, 6]),  # a vest on a person: both are kept, and neither is moved
        (6, [0.5, 0], [(0.5 * 10 + 0.025 * 6) / 0.525]),
        (8, [0, 0.5], [(0.5 * 10 + 0.075 * 8) / 0.575]),  # one object with an uncertain class
    ],
)
def test_suppression_across_classes_needs_higher_iou(height, second_scores, expected_y2):
    boxes = torch.tensor([[[0, 0, 10, 10.0], [0, 0, 10, height]]])
    kept = select_detections(boxes, torch.tensor([[[1, 0], second_scores]]))[0]
    np.testing.assert_allclose(kept[:, 3], expected_y2, atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_per_class_then_class_agnostic_nms_matches_torchvision(seed):
    boxes = create_random_boxes(seed, 400)
    class_scores = torch.rand(400, 5, generator=torch.Generator().manual_seed(seed))
    scores, class_ids = class_scores.max(1)
    indices = ops.batched_nms(boxes, scores, class_ids, 0.5)
    indices = indices[ops.nms(boxes[indices], scores[indices], 0.7)]
    assert torch.equal(select_detections(boxes[None], class_scores[None])[1], class_scores[indices])
