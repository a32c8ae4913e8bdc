"""The learning rate schedule: linear warmup, constant, then linear decay."""

from typing import Any

import pytorch_lightning as pl

from yolight.errors import require
from yolight.training.state import cast_module

WARMUP_FRACTION, DECAY_FRACTION = 0.05, 0.7  # of the schedule
MIN_WARMUP_STEPS = 20
UNBOUNDED_STEP_COUNT = 10**9


def compute_lr_multiplier(progress_fraction: float, step: int) -> float:
    """Return the learning rate multiplier: linear warmup, constant, then linear decay to 0.

    Args:
        progress_fraction: Completed fraction of the schedule, from 0 to 1.
        step: Optimizer step, starting at 1.
    """
    warmup = min(step / MIN_WARMUP_STEPS, progress_fraction / WARMUP_FRACTION)
    decay = (1 - progress_fraction) / DECAY_FRACTION
    return max(0.0, min(warmup, 1, decay))


class LearningRateScheduler(pl.Callback):
    """Sets the learning rate before each step, and stops training at the end of the schedule.

    Progress is measured in steps. Under `time=`, `TimeBudget` measures it, and must run first.
    """

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        module = cast_module(pl_module)
        require(
            module.settings.seconds or trainer.estimated_stepping_batches < UNBOUNDED_STEP_COUNT,
            "The learning rate decays over the run, so the Trainer needs max_epochs or max_steps.",
        )
        trainer.should_stop |= module.state.progress_fraction >= 1  # a completed run was resumed

    def on_train_batch_start(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, batch: Any, batch_idx: int
    ) -> None:
        module, step = cast_module(pl_module), trainer.global_step + 1
        state = module.state
        if module.settings.seconds is None:
            state.progress_per_step = 1 / trainer.estimated_stepping_batches
            state.progress_fraction = step / trainer.estimated_stepping_batches
        step_midpoint = state.progress_fraction - state.progress_per_step / 2
        module.optimizer.set_schedule(compute_lr_multiplier(step_midpoint, step), step)

    def on_train_batch_end(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, *_: Any
    ) -> None:
        trainer.should_stop |= cast_module(pl_module).state.progress_fraction >= 1
