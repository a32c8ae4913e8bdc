import pytest

from yolight.training.callbacks.lr_scheduler import compute_lr_multiplier


def test_lr_multiplier_has_warmup_constant_and_decay_phases():
    points = (0.025, 50), (0.2, 10), (0.2, 400), (0.65, 999), (1, 2000)
    multipliers = [compute_lr_multiplier(progress, step) for progress, step in points]
    assert multipliers == pytest.approx([0.5, 0.5, 1, 0.5, 0])
