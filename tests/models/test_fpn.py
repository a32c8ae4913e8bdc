import pytest
import torch
from support import compose_run_settings, create_metadata

from yolight.models.weights import build_network


@pytest.mark.parametrize("spans", ["[4]", "[4,8]", "[8]", "[16,32,64]"])
def test_every_backbone_parameter_receives_a_gradient(spans):
    settings = compose_run_settings("model=yolo_stride8", f"anchors.spans={spans}")
    pyramid = build_network(create_metadata(settings)).pyramid
    sum(level.sum() for level in pyramid(torch.zeros(2, 64, 64, 3, dtype=torch.uint8))).backward()
    assert all(parameter.grad is not None for parameter in pyramid.parameters())
