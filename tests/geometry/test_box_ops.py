import numpy as np
import pytest
import torch
from random_boxes import create_random_boxes
from torchvision import ops

from yolight.geometry.box_ops import compute_giou, compute_iou, decode_box_deltas, encode_box_deltas
from yolight.geometry.box_ops_numpy import compute_pairwise_iou


def test_box_deltas_match_worked_example():
    anchor, box = torch.tensor([64.0, 128, 128, 192]), torch.tensor([83.2, 86.4, 166.4, 182.4])
    assert encode_box_deltas(anchor, box).tolist() == pytest.approx(
        [0.95, 0.1, 0.262364, 0.405465], abs=1e-5
    )


@pytest.mark.parametrize("seed", range(3))
def test_box_deltas_round_trip_and_ious_match_torchvision(seed):
    boxes1, boxes2 = create_random_boxes(seed, 50), create_random_boxes(seed + 10, 50)
    torch.testing.assert_close(
        decode_box_deltas(boxes1, encode_box_deltas(boxes1, boxes2)), boxes2, atol=1e-3, rtol=0
    )
    assert (
        decode_box_deltas(boxes1, encode_box_deltas(boxes1, boxes2).bfloat16()).dtype
        == torch.float32
    )
    torch.testing.assert_close(compute_iou(boxes1[:, None], boxes2), ops.box_iou(boxes1, boxes2))
    torch.testing.assert_close(
        compute_giou(boxes1[:, None], boxes2), ops.generalized_box_iou(boxes1, boxes2)
    )
    np.testing.assert_allclose(
        compute_pairwise_iou(boxes1.numpy(), boxes2.numpy()), ops.box_iou(boxes1, boxes2), atol=1e-5
    )
