"""Saves the best weights and the latest checkpoint, each atomically."""

import io
import time
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.plugins.io import TorchCheckpointIO

from yolight.models.weights import write_weights
from yolight.runs import Run
from yolight.system.files import replace_atomically
from yolight.training.state import TrainingModuleProtocol, cast_module

# Minimum intervals between checkpoints. On a GPU, or with 90 MB of frozen weights to write, an
# epoch can be too short to justify one.
GPU_SAVE_INTERVAL_SECONDS, FROZEN_FEATURES_SAVE_INTERVAL_SECONDS = 3.0, 60.0


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's write is atomic only if the temporary directory is on the same file system."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        content = io.BytesIO()
        torch.save(checkpoint, content)  # to memory, so that a full disk raises a plain OSError
        with replace_atomically(Path(path)) as temporary_path:
            temporary_path.write_bytes(content.getbuffer())


class CheckpointSaver(Checkpoint):
    """Writes the weights file and the checkpoint of `run`.

    Lightning calls a `Checkpoint` after all other callbacks, so it saves their state updates.
    """

    def __init__(self, run: Run) -> None:
        run.require_resumable()
        self.run = run
        self.last_save_time, self.has_validated = 0.0, False

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        module, self.has_validated = cast_module(pl_module), True
        if module.state.best_epoch == module.epoch:
            self._save_weights(trainer, module)

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        # Only between epochs, where the random state follows from the seed and needs no saving.
        module = cast_module(pl_module)
        is_due = self.has_validated or time.time() - self.last_save_time >= _get_save_interval(
            module
        )
        if trainer.strategy.broadcast(is_due):
            if module.state.best_epoch is None:  # before any validation, keep the latest weights
                self._save_weights(trainer, module)
            trainer.save_checkpoint(self.run.checkpoint, weights_only=False)
            if trainer.is_global_zero:
                self.run.provisional_marker.unlink(missing_ok=True)
            self.last_save_time, self.has_validated = time.time(), False

    def _save_weights(self, trainer: pl.Trainer, module: TrainingModuleProtocol) -> None:
        if trainer.is_global_zero:
            if not self.run.checkpoint.exists():
                self.run.provisional_marker.touch()
            write_weights(self.run.weights, module.metadata, module.ema_model.state_dict())


def _get_save_interval(module: TrainingModuleProtocol) -> float:
    if module.ema_model.frozen_features:
        return FROZEN_FEATURES_SAVE_INTERVAL_SECONDS
    return 0 if module.device.type == "cpu" else GPU_SAVE_INTERVAL_SECONDS
