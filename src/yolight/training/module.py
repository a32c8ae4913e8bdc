"""The LightningModule: the model, its EMA, the training step and validation."""

import copy
from contextlib import nullcontext
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.strategies import SingleDeviceStrategy
from torch import Tensor, distributed

from yolight.evaluation.average_precision import compute_ap_metrics
from yolight.models.base import DetectionModel
from yolight.models.devices import CudaGraphFunction
from yolight.models.distillation import Distillation
from yolight.structures.detections import Detections
from yolight.structures.model_metadata import ModelMetadata
from yolight.structures.samples import Sample
from yolight.system.process import release_freed_memory
from yolight.training.auto_config import TrainingPlan
from yolight.training.callbacks.lr_scheduler import LearningRateScheduler
from yolight.training.callbacks.monitor import VALIDATION_KEYS, TrainingMonitor
from yolight.training.callbacks.stopping import EarlyStopping, TimeBudget
from yolight.training.callbacks.validation_interval import ValidationInterval
from yolight.training.data.datamodule import Batch
from yolight.training.migration import migrate_checkpoint
from yolight.training.optimizer import MuonAdamW
from yolight.training.process import pin_threads
from yolight.training.settings import RunSettings
from yolight.training.state import TrainingState
from yolight.training.validation import NetworkRuntime, compute_validation_loss

# With fewer validation images, the last epoch is kept if it is within the tolerance of the best.
MIN_RELIABLE_IMAGE_COUNT, LAST_EPOCH_AP_TOLERANCE = 20, 0.05


class DetectorModule(pl.LightningModule):
    """Trains `network`, and validates its EMA, which is the model that a run saves.

    It configures the callbacks that it needs, so any `Trainer` can fit it. Other callbacks can
    monitor `val/ap`.

    Args:
        metadata: The classes, input size, anchors and architecture of `network`.
        network: The model to train, with its initial weights.
        settings: The settings of the run.
        plan: The automatically configured hyperparameters.
        validation_samples: The validation split, which validation batches index.
        distillation: The projector and loss for feature distillation, if that is enabled.
    """

    def __init__(
        self,
        metadata: ModelMetadata,
        network: DetectionModel,
        settings: RunSettings,
        plan: TrainingPlan,
        validation_samples: list[Sample],
        distillation: Distillation | None = None,
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.metadata, self.settings, self.plan = metadata, settings, plan
        self.validation_samples = validation_samples
        # These four names are the prefixes of a checkpoint's tensors.
        self.network, self.distillation = network, distillation
        self.averaged = copy.deepcopy(network).requires_grad_(False)
        self.earlier = copy.deepcopy(self.averaged) if plan.max_initial_fraction else None
        self.state = TrainingState()
        self.loss_names: list[str] = []
        self.detections: dict[int, Detections] = {}  # by index of `validation_samples`
        self.best_detections: dict[int, Detections] = {}
        self.validation_metrics: dict[str, Any] = {}  # empty after an unscored sanity check

    @property
    def ema_model(self) -> DetectionModel:
        """The exponential moving average of `network`."""
        return self.averaged

    @property
    def initial_model(self) -> DetectionModel | None:
        """The model before fine-tuning, if the EMA is blended with it."""
        return self.earlier

    @property
    def epoch(self) -> int:
        """The current epoch, starting at 1. A validation before training is epoch 0."""
        return 0 if self.trainer.sanity_checking else self.current_epoch + 1

    def configure_callbacks(self) -> list[pl.Callback]:
        # In dependency order: the schedule's progress is advanced first, and then read.
        return [
            TimeBudget(),
            LearningRateScheduler(),
            ValidationInterval(),
            EarlyStopping(),
            TrainingMonitor(),
        ]

    def configure_optimizers(self) -> MuonAdamW:
        # DDP's hooks cannot be captured, and the update's graph needs a captured backward pass.
        is_single_device = isinstance(self.trainer.strategy, SingleDeviceStrategy)
        graphed = is_single_device and self.settings.uses_cuda_graphs(self.device.type)
        self.compute_gradients = CudaGraphFunction(self._compute_gradients, graphed)
        spec = self.settings.optimizer
        auxiliary_parameters = self.distillation.parameters() if self.distillation else ()
        self.optimizer = MuonAdamW(
            self.network, self.ema_model, self.plan.lr, spec, graphed, auxiliary_parameters
        )
        return self.optimizer

    def on_train_start(self) -> None:
        """Blend the EMA with the initial model, in proportion to that model's validation mAP50."""
        if self.initial_model is not None and self.state.initial_metrics:
            initial_ap50 = self.state.initial_metrics.get("val/ap50", 0)
            initial_fraction = self.plan.max_initial_fraction * initial_ap50
            self.optimizer.ema.blend_with(self.initial_model, initial_fraction)

    def training_step(self, batch: Batch, batch_index: int) -> dict[str, Tensor]:
        with pin_threads() if self.device.type == "cpu" else nullcontext():
            losses = self.compute_gradients(batch)
            self.optimizers().step()  # type: ignore[union-attr]
        return {"losses": losses}

    def _compute_gradients(self, batch: Batch) -> Tensor:
        """Run the forward and backward pass. Return the losses, in the order of `loss_names`."""
        self.optimizer.zero_grad()
        images, targets, features = batch
        if self.distillation and features is not None:
            named_losses = self.distillation.compute_losses(self.network, images, targets, features)
        else:
            named_losses = self.network.compute_losses(images, targets, features)
        self.loss_names, losses = list(named_losses), torch.stack(list(named_losses.values()))
        self.manual_backward(losses.sum())
        return losses.detach()

    def on_validation_epoch_start(self) -> None:
        self.detections, self.validation_metrics = {}, {}
        if self.trainer.world_size > 1:
            # Each rank has separate batch norm statistics, and those of rank 0 are saved.
            for buffer in self.ema_model.buffers():
                distributed.broadcast(buffer, 0)

    def validation_step(self, batch: Tensor, batch_index: int) -> None:
        indices = batch.tolist()
        runtime = NetworkRuntime(self.metadata, self.ema_model, self.validation_samples)
        detections = runtime.detect_samples([self.validation_samples[index] for index in indices])
        self.detections.update(zip(indices, detections, strict=True))
        if batch_index:
            release_freed_memory()

    def on_validation_epoch_end(self) -> None:
        if self.trainer.world_size > 1:
            self._gather_detections()
        if self.trainer.sanity_checking and not self._has_validated_initial_model():
            return
        indices = sorted(self.detections)
        samples = [self.validation_samples[index] for index in indices]
        metrics = compute_ap_metrics(samples, [self.detections[index] for index in indices])
        runtime = NetworkRuntime(self.metadata, self.ema_model, self.validation_samples)
        metrics["loss"] = compute_validation_loss(runtime, self.validation_samples)
        self.validation_metrics = metrics
        self.log_dict({f"val/{key}": metrics[key] or 0.0 for key in VALIDATION_KEYS}, logger=False)
        ap = metrics["ap"] or 0.0
        if ap >= self.state.best_ap - self._get_ap_tolerance():
            self.state.best_ap, self.state.best_epoch = ap, self.epoch
            self.best_detections = self.detections

    def _gather_detections(self) -> None:
        detections_by_rank: list[Any] = [None] * self.trainer.world_size
        distributed.all_gather_object(detections_by_rank, self.detections)
        self.detections = dict(item for by_index in detections_by_rank for item in by_index.items())

    def _get_ap_tolerance(self) -> float:
        """On few images, an early epoch often scores highest by chance and generalizes worse."""
        prefers_epoch = self.state.progress_fraction >= 1 and not self.settings.is_fine_tuning
        is_noisy = len(self.validation_samples) < MIN_RELIABLE_IMAGE_COUNT
        return LAST_EPOCH_AP_TOLERANCE if prefers_epoch and is_noisy else 0

    def _has_validated_initial_model(self) -> bool:
        """Return whether the sanity check ran the model of `weights=` on every image."""
        return bool(self.settings.weights) and len(self.detections) == len(self.validation_samples)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["card"] = self.metadata.to_strings()
        checkpoint["plan"], checkpoint["progress"] = self.plan.to_dict(), self.state.to_dict()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        migrate_checkpoint(checkpoint)  # Lightning calls this before it restores the callbacks
        self.state = TrainingState.from_dict(checkpoint["progress"])
