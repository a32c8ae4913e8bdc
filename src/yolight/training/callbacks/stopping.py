"""Stopping criteria other than a step count: a time budget, and early stopping."""

import statistics
import time
from typing import Any

import pytorch_lightning as pl

from yolight.training.state import TrainingModuleProtocol, cast_module

TIMED_STEP_COUNT = 10  # their median duration gives the first estimate of a validation's
VALIDATION_SPEEDUP = 2  # images validated in the time that one is trained on
REPORT_SECONDS = 4  # including the ONNX export for the CPU
RESERVED_VALIDATION_COUNT = 2  # the last validation, and as long again for its report
MIN_STEP_SECONDS = 1e-3
PROGRESS_EPSILON = 1e-9  # so that the last step reaches 1 despite rounding


class TimeBudget(pl.Callback):
    """Records the elapsed time. Under `time=`, it advances the schedule by the clock."""

    def __init__(self) -> None:
        self.step_durations: list[float] = []  # in seconds, until a validation is timed
        self.validation_seconds = 0.0

    def on_fit_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.start_time = cast_module(pl_module).settings.started or time.time()

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.start_time -= cast_module(pl_module).state.elapsed_seconds  # spent before a resume
        self.step_start_time = time.time()
        self.startup_seconds = self.step_start_time - self.start_time

    def on_train_batch_start(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, batch: Any, batch_idx: int
    ) -> None:
        module = cast_module(pl_module)
        state, budget_seconds = module.state, module.settings.seconds
        if budget_seconds is None:
            return
        progress_per_step = self._compute_step_progress(module, budget_seconds, trainer.world_size)
        state.progress_per_step = trainer.strategy.broadcast(progress_per_step)
        progress_fraction = state.progress_fraction + state.progress_per_step
        state.progress_fraction = min(1, progress_fraction + PROGRESS_EPSILON)

    def on_train_batch_end(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, *_: Any
    ) -> None:
        cast_module(pl_module).state.elapsed_seconds = time.time() - self.start_time

    def on_validation_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.validation_start_time = time.time()

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.validation_seconds = time.time() - self.validation_start_time

    def _compute_step_progress(
        self, module: TrainingModuleProtocol, budget_seconds: float, world_size: int
    ) -> float:
        """Spread the rest of the schedule over the rest of the time, and return one step's part."""
        now = time.time()
        step_seconds = max(now - self.step_start_time, MIN_STEP_SECONDS)
        self.step_start_time = now
        if not self.validation_seconds:
            # On a large dataset, the budget may end before any validation has been timed.
            self.step_durations.append(step_seconds)
            if len(self.step_durations) == TIMED_STEP_COUNT:
                self.validation_seconds = self._estimate_validation_seconds(module, world_size)
        reserved_seconds = min(
            RESERVED_VALIDATION_COUNT * self.validation_seconds,
            (budget_seconds - self.startup_seconds) / 2,
        )
        usable_seconds = budget_seconds - reserved_seconds - REPORT_SECONDS
        remaining_seconds = max(usable_seconds - (now - self.start_time), 0)
        remaining_fraction = 1 - module.state.progress_fraction
        return remaining_fraction * step_seconds / (step_seconds + remaining_seconds)

    def _estimate_validation_seconds(
        self, module: TrainingModuleProtocol, world_size: int
    ) -> float:
        batch_count = len(module.validation_samples) / (module.settings.batch_size * world_size)
        return batch_count * statistics.median(self.step_durations) / VALIDATION_SPEEDUP


class EarlyStopping(pl.Callback):
    """Ends the schedule when validation mAP50-95 has not improved for `patience` epochs."""

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        module = cast_module(pl_module)
        patience, best_epoch = module.settings.patience, module.state.best_epoch
        if patience and module.epoch - (best_epoch or 0) >= patience:
            module.state.progress_fraction, trainer.should_stop = 1.0, True
