import copy

import pytest
import torch
from support import compose_run_settings, create_metadata

from yolight.models.base import DetectionModel
from yolight.models.weights import build_network
from yolight.training.optimizer import MuonAdamW, orthogonalize_matrices
from yolight.training.settings import OptimizerSpec


class SequentialModel(DetectionModel):
    def __init__(self, *layers):
        super().__init__()
        self.layers = torch.nn.Sequential(*layers)

    def get_output_layers(self):
        return []


def create_optimizer(network, **spec):
    ema_model = copy.deepcopy(network)
    return MuonAdamW(network, ema_model, 1e-3, OptimizerSpec(**spec), graphed=False), ema_model


def test_orthogonalization_matches_the_scalar_iteration_on_singular_values():
    matrices = [torch.randn(shape) for shape in ((16, 72), (16, 20), (40, 8))]
    for matrix, result in zip(matrices, orthogonalize_matrices(matrices), strict=True):
        left, values, right = torch.linalg.svd(matrix.double() / matrix.norm(), full_matrices=False)
        for _ in range(5):
            values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
        torch.testing.assert_close(result.double(), left * values @ right, atol=1e-3, rtol=0)


def test_adamw_groups_match_torch_adamw():
    network = SequentialModel(torch.nn.Linear(3, 8))
    reference_layer, (optimizer, _) = (
        copy.deepcopy(network.layers[0]),
        create_optimizer(network, adamw=4),
    )
    groups = [
        {"params": [reference_layer.weight], "weight_decay": 0.1},
        {"params": [reference_layer.bias], "weight_decay": 0},
    ]
    reference_optimizer = torch.optim.AdamW(groups, 4e-3)
    for step in range(1, 6):
        pairs = zip(network.parameters(), reference_layer.parameters(), strict=True)
        for parameter, reference_parameter in pairs:
            parameter.grad = torch.randn_like(parameter) * 0.1
            reference_parameter.grad = parameter.grad.clone()
        optimizer.set_schedule(1, step)
        optimizer.step()
        reference_optimizer.step()
    torch.testing.assert_close(network.layers[0].state_dict(), reference_layer.state_dict())


def test_step_updates_the_ema_with_decay_after_25_steps():
    network = SequentialModel(torch.nn.Linear(3, 8))
    (optimizer, ema_model), expected = create_optimizer(network), 0
    weight = network.layers[0].weight
    for step in range(1, 101):
        for parameter in network.parameters():
            parameter.grad = torch.ones_like(parameter)
        optimizer.set_schedule(1, step)
        optimizer.step()
        expected = expected + min(1, 25 / step) * (weight.detach() - expected)
    torch.testing.assert_close(ema_model.layers[0].weight, expected)
    assert (ema_model.layers[0].weight - weight).min() > 0.02


def test_muon_update_is_independent_of_memory_format():
    contiguous = SequentialModel(torch.nn.Conv2d(4, 8, 3, bias=False))
    channels_last_copy = copy.deepcopy(contiguous).to(memory_format=torch.channels_last)
    initial = copy.deepcopy(contiguous)
    gradient = torch.randn(8, 4, 3, 3)
    for network in (contiguous, channels_last_copy):
        weight = network.layers[0].weight
        weight.grad = torch.empty_like(weight).copy_(gradient)
        create_optimizer(network)[0].step()
    torch.testing.assert_close(contiguous.state_dict(), channels_last_copy.state_dict())
    update_norm = (contiguous.layers[0].weight - initial.layers[0].weight).norm().item()
    assert update_norm == pytest.approx(0.04 * 8**0.5, rel=0.3)  # lr, for each of 8 singular values


def test_pretrained_backbone_has_a_separate_group_with_a_lower_lr():
    network = build_network(create_metadata(compose_run_settings("model=yolo_resnet18")))
    groups = {group["name"]: group for group in create_optimizer(network)[0].param_groups}
    assert set(groups["backbone"]["params"]) == set(network.pyramid.backbone.body.parameters())
    assert groups["backbone"]["lr"] == pytest.approx(3e-4)
