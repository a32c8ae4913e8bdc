"""Monitoring of a run: scalar metrics, the divergence check, and preview images."""

import io
import logging
import time
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from PIL import Image
from pytorch_lightning.loggers import TensorBoardLogger
from tensorboard.compat.proto.summary_pb2 import Summary
from torch import Tensor

from yolight.errors import require
from yolight.geometry.targets import Targets
from yolight.reports.thumbnails import build_image_grid
from yolight.structures.letterbox import Letterbox
from yolight.system.drawing import draw_boxes, draw_ground_truth, get_class_colour
from yolight.system.image_io import to_rgb_array
from yolight.training.state import TrainingModuleProtocol, cast_module

log = logging.getLogger(__name__)

VALIDATION_KEYS = ("ap", "ap50", "ap75", "loss")  # logged as val/KEY
# Weights normally stay under 100. Batch norm can keep the loss finite while they diverge.
MAX_WEIGHT_MAGNITUDE = 1e4

PREVIEW_IMAGE_COUNT, PREVIEW_COLUMN_COUNT = 4, 2
MAX_PREVIEW_SIDE = 640
PREVIEW_JPEG_QUALITY = 90
WHITE = (255, 255, 255)


class TrainingMonitor(pl.Callback):
    """Logs metrics, records them in `state.history`, and stops a run that has diverged.

    Losses are summed on the device, and copied to the host only every `log_every_n_steps`.
    """

    def __init__(self) -> None:
        self.epoch_metrics: dict[str, float] = {}
        self.loss_sums: Tensor | None = None  # [losses], since the last log
        self.step_count = 0  # since the last log
        self.has_warned = False

    def on_train_epoch_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.last_log_time, self.epoch_metrics = time.perf_counter(), {}

    def on_train_batch_end(
        self, trainer: Any, pl_module: pl.LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        losses = outputs["losses"]
        self.loss_sums = losses.clone() if self.loss_sums is None else self.loss_sums.add_(losses)
        self.step_count += 1
        is_last_step = trainer.is_last_batch or trainer.should_stop
        if self.step_count >= trainer.log_every_n_steps or is_last_step:
            module, mean_losses = cast_module(pl_module), self.loss_sums / self.step_count
            _check_divergence(module, mean_losses)
            self._log_training_metrics(trainer, module, mean_losses, len(batch.images))
            self._log_unmatched_fraction(trainer, batch.targets)

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        module = cast_module(pl_module)
        metrics = module.validation_metrics
        if not metrics:
            return
        per_class_metrics = {
            f"{key}/{class_name}": class_metrics[key]
            for class_name, class_metrics in metrics["classes"].items()
            for key in ("ap", "ap50")
        }
        self._log_metrics(trainer, {f"val/{key}": metrics[key] for key in VALIDATION_KEYS})
        self._log_metrics(trainer, per_class_metrics, in_history=False)
        if trainer.sanity_checking:
            self._append_history_row(module)

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._append_history_row(cast_module(pl_module))

    def _append_history_row(self, module: TrainingModuleProtocol) -> None:
        history, seconds = module.state.history, module.state.elapsed_seconds
        if history and history[-1]["epoch"] == module.epoch:
            return  # after a resume, Lightning can end the checkpoint's epoch a second time
        history.append({"epoch": module.epoch, **self.epoch_metrics, "seconds": seconds})

    def _log_training_metrics(
        self, trainer: pl.Trainer, module: TrainingModuleProtocol, losses: Tensor, batch_size: int
    ) -> None:
        named_losses = dict(zip(module.loss_names, losses.tolist(), strict=True))
        named_losses["total"] = sum(named_losses.values())
        image_count = self.step_count * batch_size * trainer.world_size
        seconds = time.perf_counter() - self.last_log_time
        module.state.image_count += image_count
        module.state.training_seconds += seconds
        learning_rates = module.optimizer.get_learning_rates()
        self._log_metrics(trainer, {f"loss/{name}": loss for name, loss in named_losses.items()})
        self._log_metrics(trainer, {f"lr/{name}": lr for name, lr in learning_rates.items()})
        self._log_metrics(trainer, {"speed/images_per_second": image_count / seconds})
        self.loss_sums, self.step_count, self.last_log_time = None, 0, time.perf_counter()

    def _log_unmatched_fraction(self, trainer: pl.Trainer, targets: Targets) -> None:
        unmatched_fraction = targets.compute_unmatched_fraction()
        self._log_metrics(trainer, {"matching/boxes_without_anchor": unmatched_fraction})
        if unmatched_fraction and not self.has_warned and trainer.is_global_zero:
            self.has_warned = True
            log.warning(
                f"\n{unmatched_fraction:.1%} of a batch's ground-truth boxes were assigned no "
                "anchor, so they are not trained on. Set model.matching=nearest; for crowded "
                "images, raise image_size or add a smaller value to anchors.spans."
            )

    def _log_metrics(
        self, trainer: pl.Trainer, metrics: dict[str, Any], in_history: bool = True
    ) -> None:
        defined_metrics = {key: value for key, value in metrics.items() if value is not None}
        if in_history:
            self.epoch_metrics |= defined_metrics
        for logger in trainer.loggers:
            logger.log_metrics(defined_metrics, trainer.global_step)


def _check_divergence(module: TrainingModuleProtocol, losses: Tensor) -> None:
    """Raise `UserError` if training has diverged. This runs before any file is saved."""
    optimizer = module.optimizer
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    max_magnitude = torch.nn.utils.get_total_norm(parameters, torch.inf)
    state_norm = torch.nn.utils.get_total_norm(optimizer.ema.model_tensors)  # with the buffers
    require(
        (losses.sum() + state_norm).isfinite() and max_magnitude < MAX_WEIGHT_MAGNITUDE,
        f"Training diverged in epoch {module.epoch}: the loss or a weight is not finite, or a "
        f"weight exceeds {MAX_WEIGHT_MAGNITUDE:g}. Any saved checkpoint is from before that. "
        "Lower lr, or try trainer.precision=32.",
    )


class PreviewLogger(pl.Callback):
    """Logs images to TensorBoard: the first batch, its label assignment, and predictions."""

    def on_train_batch_start(
        self, trainer: Any, pl_module: pl.LightningModule, batch: Any, batch_idx: int
    ) -> None:
        if trainer.global_step == 0 and _list_tensorboard_loggers(trainer):
            images, targets, anchors = batch.images, batch.targets, trainer.datamodule.matcher.boxes
            _log_image(trainer, "augmented_batch", draw_batch_grid(images, targets))
            _log_image(trainer, "matched_anchors", draw_anchor_grid(images, targets, anchors))

    def on_validation_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if _list_tensorboard_loggers(trainer):
            _log_image(trainer, "predictions", _draw_prediction_grid(cast_module(pl_module)))


def draw_batch_grid(images: Tensor, targets: Targets) -> np.ndarray:
    """Draw the ground truth on the first `images`, uint8 [batch, height, width, 3], in a grid."""
    previews = []
    for index, image in enumerate(images[:PREVIEW_IMAGE_COUNT].cpu().numpy()):
        boxes, labels, is_valid, is_ignored = (
            column[index].cpu().numpy() for column in targets.ground_truth
        )
        is_box = is_valid | is_ignored
        preview = draw_ground_truth(image.copy(), boxes[is_box], labels[is_box], is_ignored[is_box])
        previews.append(preview)
    return build_image_grid(previews, PREVIEW_COLUMN_COUNT)


def draw_anchor_grid(images: Tensor, targets: Targets, anchors: Tensor) -> np.ndarray:
    """Draw each ground-truth box in white and its assigned anchors in one colour, in a grid.

    Args:
        images: uint8 [batch, height, width, 3]. Only the first few are drawn.
        targets: The label assignment of `images`.
        anchors: [anchors, 4] corners.
    """
    ground_truth, previews = targets.ground_truth, []
    for index, image in enumerate(images[:PREVIEW_IMAGE_COUNT].cpu().numpy()):
        matched_indices = targets.matched_indices[index].cpu().numpy()
        is_positive = matched_indices >= 0
        boxes = ground_truth.boxes[index][ground_truth.is_valid[index]].cpu().numpy()
        _, colour_indices = np.unique(matched_indices[is_positive], return_inverse=True)
        colours = [get_class_colour(colour_index) for colour_index in colour_indices.tolist()]
        positive_anchors = anchors.cpu().numpy()[is_positive]
        preview = draw_boxes(image // 2, positive_anchors, colours, min_thickness=1)
        previews.append(draw_boxes(preview, boxes, [WHITE] * len(boxes)))
    return build_image_grid(previews, PREVIEW_COLUMN_COUNT)


def _draw_prediction_grid(module: TrainingModuleProtocol) -> np.ndarray:
    metadata, previews = module.metadata, []
    width, height = (min(side, MAX_PREVIEW_SIDE) for side in metadata.image_size)
    for index in sorted(module.detections)[:PREVIEW_IMAGE_COUNT]:
        image, source_size = to_rgb_array(module.validation_samples[index].file, max(width, height))
        letterbox = Letterbox.from_sizes(source_size, (width, height))
        detections = module.detections[index].above(metadata.get_class_thresholds())
        detections = detections.with_boxes(letterbox.map_boxes_to_input(detections.boxes))
        previews.append(detections.draw_in_place(letterbox.transform_image(image, metadata.fill)))
    return build_image_grid(previews, PREVIEW_COLUMN_COUNT)


def _list_tensorboard_loggers(trainer: pl.Trainer) -> list[TensorBoardLogger]:
    """Return the loggers that this rank writes images to."""
    loggers = trainer.loggers if trainer.is_global_zero else []
    return [logger for logger in loggers if isinstance(logger, TensorBoardLogger)]


def _log_image(trainer: Any, tag: str, image: np.ndarray) -> None:
    # `add_image` encodes PNG, which takes as long as a dozen steps on a GPU.
    jpeg = io.BytesIO()
    Image.fromarray(image).save(jpeg, "JPEG", quality=PREVIEW_JPEG_QUALITY, subsampling=0)
    height, width = image.shape[:2]
    image_summary = {"height": height, "width": width, "encoded_image_string": jpeg.getvalue()}
    summary = Summary(value=[{"tag": tag, "image": image_summary}])
    for logger in _list_tensorboard_loggers(trainer):
        logger.experiment.file_writer.add_summary(summary, trainer.global_step)
