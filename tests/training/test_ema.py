import copy

import torch

from yolight.training.ema import ModelEma


def test_ema_moves_towards_the_blend_with_the_initial_model():
    model = torch.nn.BatchNorm1d(2)
    ema_model, initial_model = copy.deepcopy(model), copy.deepcopy(model)
    ema = ModelEma(model, ema_model)
    model.running_mean.fill_(8)
    model.num_batches_tracked.fill_(100)
    initial_model.running_mean.fill_(4)
    ema.blend_with(initial_model, 0.25)
    ema.update(torch.tensor(50.0))
    assert ema_model.running_mean.tolist() == [3.5, 3.5]  # halfway from 0 to 0.75 * 8 + 0.25 * 4
    assert ema_model.num_batches_tracked == 0
