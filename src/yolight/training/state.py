"""The training state that checkpoints store, and the module's interface to its callbacks."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Protocol, cast

import pytorch_lightning as pl
import torch

from yolight.models.base import DetectionModel
from yolight.models.weights import read_checkpoint
from yolight.structures.detections import Detections
from yolight.structures.model_metadata import ModelMetadata
from yolight.structures.samples import Sample
from yolight.training.migration import migrate_checkpoint
from yolight.training.optimizer import MuonAdamW
from yolight.training.settings import RunSettings

# The key of each stored field of `TrainingState` in a checkpoint's `progress` entry.
STATE_KEYS = {
    "progress_fraction": "share",
    "validated_fraction": "validated_at",
    "elapsed_seconds": "seconds",
    "history": "history",
    "image_count": "images",
    "training_seconds": "busy",
    "best_ap": "best",
    "best_epoch": "best_epoch",
}


@dataclass
class TrainingState:
    """The progress of a run. The module owns it, and saves it in each checkpoint."""

    # Written by `LearningRateScheduler`, or by `TimeBudget` under `time=`.
    progress_fraction: float = 0.0  # of the schedule; `EarlyStopping` sets it to 1
    progress_per_step: float = 0.0  # not stored: it is recomputed before each step
    # Written by `ValidationInterval`.
    validated_fraction: float = 0.0  # `progress_fraction` at the last validation
    # Written by `TimeBudget`.
    elapsed_seconds: float = 0.0  # including the time before a resume
    # Written by `TrainingMonitor`.
    history: list[dict[str, float]] = field(default_factory=list)  # one row per epoch
    image_count: int = 0  # training images processed, on all ranks
    training_seconds: float = 0.0  # spent on those images, without validation
    # Written by the module, at each validation.
    best_ap: float = -1.0
    best_epoch: int | None = None  # 0 is the initial model

    @property
    def initial_metrics(self) -> dict[str, float]:
        """The initial model's row of `history`; empty if no initial model was validated."""
        return self.history[0] if self.history and self.history[0]["epoch"] == 0 else {}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> TrainingState:
        """Restore the state from a checkpoint's `progress` entry."""
        return cls(**{name: stored[key] for name, key in STATE_KEYS.items()})

    def to_dict(self) -> dict[str, Any]:
        """Return a checkpoint's `progress` entry, as a copy."""
        values = asdict(self)
        return {key: values[name] for name, key in STATE_KEYS.items()}


class TrainingModuleProtocol(Protocol):
    """What callbacks use of `DetectorModule`, which they cannot import because it imports them."""

    metadata: ModelMetadata
    settings: RunSettings
    ema_model: DetectionModel
    optimizer: MuonAdamW
    state: TrainingState
    epoch: int
    device: torch.device
    loss_names: list[str]
    validation_samples: list[Sample]
    detections: dict[int, Detections]
    validation_metrics: dict[str, Any]


def cast_module(module: pl.LightningModule) -> TrainingModuleProtocol:
    """Return the `pl_module` argument of a callback hook, with its precise type."""
    return cast(TrainingModuleProtocol, module)


def load_checkpoint(path: Path) -> dict[str, Any]:
    """Read a checkpoint of any format, and return it in the current one."""
    checkpoint = read_checkpoint(path)
    migrate_checkpoint(checkpoint)
    return checkpoint
