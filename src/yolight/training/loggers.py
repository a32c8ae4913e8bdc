"""The Lightning loggers of a run, and what is logged before and after `Trainer.fit`."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from pytorch_lightning import loggers
from pytorch_lightning.loggers import CSVLogger, Logger, TensorBoardLogger, WandbLogger

from yolight.models.weights import read_checkpoint
from yolight.runs import Run

RESULT_KEYS = ("ap", "ap50", "ap75")
# MLflow treats a name as a relative path, so a segment cannot be empty or start with a dot.
INVALID_MLFLOW_CHARACTER = re.compile(r"[^a-zA-Z0-9_/. -]|(?<=/)[./]|/$")


def create_tensorboard_logger(
    save_dir: str | os.PathLike[str], **options: Any
) -> TensorBoardLogger:
    """Return a logger that writes directly into the run directory `save_dir`.

    If the run has a checkpoint, events after its step are purged, so a resumed curve is continuous.

    Args:
        save_dir: The run directory.
        options: Further arguments of `TensorBoardLogger`.
    """
    checkpoint = Run(save_dir).checkpoint
    purge_step = read_checkpoint(checkpoint)["global_step"] + 1 if checkpoint.exists() else None
    defaults: dict[str, Any] = {
        "name": "",
        "version": "",
        "default_hp_metric": False,
        "purge_step": purge_step,
    }
    return TensorBoardLogger(os.fspath(save_dir), **defaults | options)


class MLFlowLogger(loggers.MLFlowLogger):
    """Escapes names that MLflow rejects. Lightning strips characters, which merges class names."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        super().log_metrics(_escape_names(metrics), step)

    def log_hyperparams(self, params: Any) -> None:
        super().log_hyperparams(_escape_names(params) if isinstance(params, Mapping) else params)


def _escape_names(values: Mapping[str, Any]) -> dict[str, Any]:
    """Replace each invalid character of the keys with its code point: `+` becomes `_u002b`."""
    return {
        INVALID_MLFLOW_CHARACTER.sub(lambda match: f"_u{ord(match[0]):04x}", name): value
        for name, value in values.items()
    }


@contextmanager
def open_experiments(
    run_loggers: Sequence[Logger], hyperparameters: dict[str, Any]
) -> Iterator[None]:
    """Log `hyperparameters`, which creates each experiment before DDP spawns its ranks.

    W&B keeps one global run per process. It is finished on exit, or a sweep's jobs would share it.
    """
    for logger in run_loggers:
        if not isinstance(logger, TensorBoardLogger):  # it accepts them once, with the results
            logger.log_hyperparams(hyperparameters)
    exit_code = 1
    try:
        yield
        exit_code = 0
    finally:
        for logger in run_loggers:
            if isinstance(logger, WandbLogger):
                logger.experiment.finish(exit_code=exit_code)


def log_results(
    run_loggers: Sequence[Logger], hyperparameters: dict[str, Any], metrics: Mapping[str, Any]
) -> None:
    """Log the best epoch's metrics from `metrics` as `result/*`, and finalize each logger."""
    results = {f"result/{key}": metrics[key] or 0 for key in RESULT_KEYS}
    for logger in run_loggers:
        if isinstance(logger, TensorBoardLogger):
            logger.log_hyperparams(hyperparameters, results)
        elif not isinstance(logger, CSVLogger):  # after a DDP spawn, its header here is stale
            logger.log_metrics(results, metrics["steps"])
        logger.finalize("success")
