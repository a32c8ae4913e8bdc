"""A simulated training loop for the schedule's callbacks."""

from typing import NamedTuple
from unittest.mock import Mock

import pytest
import torch

from yolight.training.callbacks.lr_scheduler import LearningRateScheduler
from yolight.training.callbacks.stopping import EarlyStopping, TimeBudget
from yolight.training.callbacks.validation_interval import ValidationInterval
from yolight.training.state import TrainingState


class SimulationResult(NamedTuple):
    seconds: float
    validation_steps: list[int]
    last_lr_multiplier: float


@pytest.fixture
def simulate_training(monkeypatch):
    """By a fake clock, a training step takes 0.5 s, and a validation batch 0.25 s."""
    clock = Mock(now=1000.0)
    monkeypatch.setattr("yolight.training.callbacks.stopping.time", Mock(time=lambda: clock.now))

    def run_simulation(settings, steps=0, device="cpu", validation_batches=1, steps_per_epoch=1):
        trainer = Mock(should_stop=False, global_step=0, world_size=1)
        trainer.estimated_stepping_batches = steps
        trainer.strategy.broadcast = lambda value: value
        module = Mock(settings=settings, state=TrainingState(), device=torch.device(device))
        module.validation_samples = range(16 * validation_batches)
        callbacks = [TimeBudget(), LearningRateScheduler(), ValidationInterval(), EarlyStopping()]
        validation_steps = []

        def call_hook(name, *arguments):
            for callback in callbacks:
                getattr(callback, name)(trainer, module, *arguments)

        call_hook("on_fit_start")
        call_hook("on_train_start")
        while not trainer.should_stop:
            call_hook("on_train_batch_start", None, 0)
            trainer.global_step += 1
            clock.now += 0.5
            call_hook("on_train_batch_end", None, None, 0)
            is_epoch_end = trainer.global_step % steps_per_epoch == 0 or trainer.should_stop
            if is_epoch_end and trainer.check_val_every_n_epoch == 1:
                call_hook("on_validation_start")
                clock.now += validation_batches / 4
                call_hook("on_validation_end")
                validation_steps.append(trainer.global_step)
        last_lr_multiplier = module.optimizer.set_schedule.call_args.args[0]
        return SimulationResult(clock.now - 1000, validation_steps, last_lr_multiplier)

    return run_simulation
