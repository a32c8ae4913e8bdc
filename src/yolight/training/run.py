"""A training run: pseudo-labelling, `Trainer.fit`, threshold fitting and the report."""

import logging
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from yolight.errors import UserError, require
from yolight.evaluation.error_analysis import MIN_BOXES_TO_FIT_THRESHOLD, fit_thresholds
from yolight.models.weights import load_network, read_weights, write_weights
from yolight.reports.evaluation_report import write_evaluation_report
from yolight.runs import Run
from yolight.structures.detections import Detections
from yolight.structures.model_metadata import ModelMetadata
from yolight.structures.samples import Dataset, Sample, count_objects_by_class
from yolight.training.builder import build_module_and_datamodule
from yolight.training.callbacks.checkpoint import AtomicCheckpointIO, CheckpointSaver
from yolight.training.callbacks.monitor import PreviewLogger
from yolight.training.callbacks.progress_bar import TrainingProgressBar
from yolight.training.hardware import resolve_trainer_arguments
from yolight.training.loggers import create_tensorboard_logger, log_results, open_experiments
from yolight.training.module import DetectorModule
from yolight.training.process import (
    RankSetup,
    configure_process_temporarily,
    disable_signal_handlers,
    translate_training_errors,
)
from yolight.training.pseudo_labels import Teacher, is_model_labelled
from yolight.training.settings import RunSettings
from yolight.training.state import TrainingState, load_checkpoint
from yolight.training.validation import NetworkRuntime

log = logging.getLogger(__name__)

UNLIMITED = -1  # for the Trainer's epoch and step limits


def train(
    settings: RunSettings,
    dataset: Dataset,
    run: os.PathLike[str],
    started: float | None = None,
    loggers: Sequence[Logger] | None = None,
    callbacks: Sequence[pl.Callback] = (),
) -> dict[str, Any] | None:
    """Train a model, or resume from the checkpoint in `run` if there is one.

    Args:
        settings: The settings of the run.
        dataset: The labelled data, with a validation split.
        run: The run directory.
        started: The start of the time budget, by `time.time()`. The default is now.
        loggers: Lightning loggers. The default is TensorBoard.
        callbacks: Lightning callbacks, in addition to the built-in ones.

    Returns:
        The content of `metrics.json` on rank 0, and None on other ranks.
    """
    run = Run(run)
    settings = replace(settings, started=started or time.time(), spaces_validations=True)
    checkpoint_path = run.checkpoint if run.checkpoint.exists() else None
    teacher = Teacher(settings.teacher, dataset) if settings.teacher else None
    loggers = [create_tensorboard_logger(run)] if loggers is None else loggers
    run_info: dict[str, Any] = {"model": str(run)}
    if teacher and is_model_labelled(dataset):
        run_info["is_teacher_agreement"] = True
    elif teacher:
        pseudo_labelled = teacher.label_paths(settings.unlabelled_paths)
        dataset = replace(dataset, train=dataset.train + pseudo_labelled)
    with configure_process_temporarily(), translate_training_errors(settings.batch_size):
        module, datamodule = build_module_and_datamodule(settings, dataset, checkpoint_path)
        trainer = _create_trainer(module, run, loggers, callbacks)
        parameter_count = _count_trainable_parameters(module.network)
        device = trainer.strategy.root_device
        log.info(
            f"Training {parameter_count:,} parameters on {device.type} ({trainer.precision}), "
            f"into {run}"
        )
        if trainer.is_global_zero:
            run.remove_temporary_files()
        with open_experiments(trainer.loggers, settings.hyperparameters):
            trainer.fit(module, datamodule, ckpt_path=checkpoint_path, weights_only=True)
            if not trainer.is_global_zero:
                return None
            run_info["parameters"] = parameter_count
            metrics = finalize_run(run, module, dataset, teacher, device, run_info)
            log_results(trainer.loggers, settings.hyperparameters, metrics)
    return metrics


def _count_trainable_parameters(model: torch.nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)


def _create_trainer(
    module: DetectorModule, run: Run, loggers: Sequence[Logger], callbacks: Sequence[pl.Callback]
) -> pl.Trainer:
    settings = module.settings
    for group in ("logger", "callbacks"):
        require(
            not isinstance(settings.trainer.get(group), dict | list),
            f"trainer.{group} is not instantiated. Write +{group}.NAME._target_=package.Class.",
        )
    is_step_limited = not (settings.seconds or settings.epochs)
    step_count = settings.steps or module.plan.recommended_steps
    default_arguments: dict[str, Any] = {
        "default_root_dir": run.path,
        "max_epochs": UNLIMITED if settings.seconds or is_step_limited else settings.epochs,
        "max_steps": step_count if is_step_limited else UNLIMITED,
        # An initial model is validated on every image, because it can be the best of the run.
        "num_sanity_val_steps": UNLIMITED if settings.weights else 0,
        "logger": list(loggers) or False,
        "callbacks": [
            RankSetup(),
            TrainingProgressBar(),
            PreviewLogger(),
            *callbacks,
            CheckpointSaver(run),
        ],
        "plugins": [AtomicCheckpointIO()],
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "use_distributed_sampler": False,
    }
    try:
        trainer = pl.Trainer(**default_arguments | resolve_trainer_arguments(settings.trainer))
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise UserError(f"trainer: {error}") from error
    disable_signal_handlers(trainer)
    return trainer


def finalize_run(
    run: Run,
    module: DetectorModule,
    dataset: Dataset,
    teacher: Teacher | None,
    device: torch.device,
    run_info: dict[str, Any],
) -> dict[str, Any]:
    """Fit the score thresholds of the best weights, and write `metrics.json` and the report.

    The training state is read from the run's files, because DDP trains in other processes.

    Args:
        run: The run directory.
        module: The module that was passed to `Trainer.fit`.
        dataset: The data that it was trained and validated on.
        teacher: The pseudo-labelling teacher to compare the model with, if any.
        device: Where to run the model if its validation detections must be recomputed.
        run_info: Additional entries of `metrics.json`.

    Returns:
        The content of `metrics.json`.
    """
    require(
        run.checkpoint.exists(), f"{run} ended before its first validation, so it has no model."
    )
    checkpoint = load_checkpoint(run.checkpoint)
    state = TrainingState.from_dict(checkpoint["progress"])
    detections = _get_best_detections(run, module, device)
    metadata, state_dict = read_weights(run.weights)
    thresholds = _fit_class_thresholds(metadata, dataset.val, detections)
    write_weights(run.weights, replace(metadata, thresholds=thresholds), state_dict)

    initial_row, last_row = state.initial_metrics, state.history[-1]
    run_info = run_info | {
        "epochs": last_row["epoch"],
        "best_epoch": state.best_epoch,
        "steps": checkpoint["global_step"],
        "recommended_steps": module.plan.recommended_steps,
        "image_size": metadata.image_size,
        "has_features": bool(metadata.network.get("features")),
        "seconds": last_row["seconds"],
        "images_per_second": state.image_count / state.training_seconds,
        "history": state.history,
    }
    if initial_row:
        run_info["before"] = {"ap": initial_row.get("val/ap"), "ap50": initial_row.get("val/ap50")}
    if teacher:
        run_info["teacher"] = teacher.compare_with_student(run)
    model_description = f"The EMA weights of epoch {state.best_epoch} of {last_row['epoch']}"
    if state.best_epoch == 0:
        model_description = "The initial model, which no epoch improved on"
    note = (
        f"{model_description}, evaluated on the validation split. That split also selected the "
        "epoch and the thresholds, so a test split would give a less biased estimate."
    )
    return write_evaluation_report(
        run.path.joinpath,
        f"Run {run}",
        dataset.val,
        detections,
        thresholds,
        [note],
        state.history,
        run_info,
        dataset.train,
    )


def _get_best_detections(
    run: Run, module: DetectorModule, device: torch.device
) -> list[Detections]:
    """Reuse those of the best validation, unless it ran in another process or on a subset."""
    samples = module.validation_samples
    if len(module.best_detections) == len(samples):
        return [detections for _, detections in sorted(module.best_detections.items())]
    metadata, network = load_network(run.weights)
    network.to(device)
    return NetworkRuntime(metadata, network, samples).detect_samples(samples)


def _fit_class_thresholds(
    metadata: ModelMetadata, samples: list[Sample], detections: list[Detections]
) -> dict[str, float]:
    """A class with too few validation boxes keeps its threshold from `metadata`."""
    fitted, initial = fit_thresholds(samples, detections), metadata.get_class_thresholds()
    box_counts = dict(zip(metadata.classes, count_objects_by_class(samples).sum(0), strict=True))
    return {
        name: (fitted if box_counts[name] >= MIN_BOXES_TO_FIT_THRESHOLD else initial)[name]
        for name in fitted
    }
