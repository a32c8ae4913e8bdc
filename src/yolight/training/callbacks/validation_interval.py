"""Chooses the epochs that end with a validation."""

from typing import Any

import pytorch_lightning as pl

from yolight.training.state import TrainingModuleProtocol, cast_module

MIN_VALIDATION_COUNT, MAX_VALIDATION_COUNT = 5, 10
# Within those limits. A GPU speeds up the steps, but not computing metrics or saving files.
CPU_STEPS_PER_VALIDATION, CUDA_STEPS_PER_VALIDATION = 75, 400
SKIP_VALIDATION = 10**9  # a `check_val_every_n_epoch` that no epoch reaches
ROUNDING_TOLERANCE = 1e-6


class ValidationInterval(pl.Callback):
    """Spaces validations evenly over the schedule, if `settings.spaces_validations` is set."""

    def on_train_batch_end(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, *_: Any
    ) -> None:
        module = cast_module(pl_module)
        if module.settings.spaces_validations:
            trainer.check_val_every_n_epoch = 1 if _is_validation_due(module) else SKIP_VALIDATION

    def on_validation_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        state = cast_module(pl_module).state
        state.validated_fraction = state.progress_fraction


def _is_validation_due(module: TrainingModuleProtocol) -> bool:
    if module.settings.patience:  # early stopping counts epochs
        return True
    validation_count = module.settings.validations or _choose_validation_count(module)
    due_count = int(module.state.progress_fraction * validation_count + ROUNDING_TOLERANCE)
    completed_count = int(module.state.validated_fraction * validation_count + ROUNDING_TOLERANCE)
    return due_count > completed_count


def _choose_validation_count(module: TrainingModuleProtocol) -> int:
    is_cuda = module.device.type == "cuda"
    steps_per_validation = CUDA_STEPS_PER_VALIDATION if is_cuda else CPU_STEPS_PER_VALIDATION
    step_count = round(1 / module.state.progress_per_step)
    return min(MAX_VALIDATION_COUNT, max(MIN_VALIDATION_COUNT, step_count // steps_per_validation))
