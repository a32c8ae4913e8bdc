import math

import pytest
import torch
from support import create_ground_truth

from yolight.geometry.anchors import Anchors
from yolight.geometry.matcher import Matcher
from yolight.models.base import AnchorOutputs
from yolight.models.losses import LOSSES, compute_non_object_loss


def test_classic_loss_matches_worked_example():
    matcher = Matcher(Anchors([32], [[1, 1]]), (96, 32), "cell")
    targets = matcher(create_ground_truth([(0, 0, 0, 32, 32)]))
    terms = LOSSES["classic"](AnchorOutputs(torch.zeros(1, 3, 7), 2), matcher.boxes, targets)
    log2 = math.log(2)
    assert {name: float(term) for name, term in terms.items()} == pytest.approx(
        {"objectness": 1.5 * log2, "box": 0.5, "class": 2 * log2}
    )
    assert float(
        compute_non_object_loss(AnchorOutputs(torch.zeros(1, 3, 8), 2), targets)
    ) == pytest.approx(3 * log2 / 2 + log2)


def test_quality_loss_matches_worked_example():
    # The only anchor's prediction has an IoU and GIoU of 0.5 with its box, so its quality is 0.5.
    matcher = Matcher(Anchors([32], [[1, 1]]), (32, 32))
    outputs = AnchorOutputs(torch.tensor([[[math.log(3), 0.5, 0.5, 0, 0, 0, 0]]]), 2)
    terms = LOSSES["quality"](
        outputs, matcher.boxes, matcher(create_ground_truth([(1, 0, 0, 16, 32)]))
    )
    expected = {
        "objectness": -(math.log(0.75) + math.log(0.25)) / 2,
        "box": 5 * 0.5 * 0.5,
        "class": math.log(2),
    }
    assert {name: float(term) for name, term in terms.items()} == pytest.approx(expected)
