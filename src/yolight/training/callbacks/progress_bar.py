"""The console progress bar."""

import sys
from typing import Any

import pytorch_lightning as pl
from tqdm import tqdm

from yolight.training.state import cast_module

TICK_COUNT = 1000
TERMINAL_REFRESH_SECONDS, LOG_FILE_REFRESH_SECONDS = 0.5, 10


class TrainingProgressBar(pl.Callback):
    """One bar for the whole run, whether its length is in steps or in time."""

    def __init__(self) -> None:
        self.bar: tqdm | None = None

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        is_terminal = sys.stderr.isatty()
        self.bar = tqdm(
            total=TICK_COUNT,
            initial=int(TICK_COUNT * cast_module(pl_module).state.progress_fraction),
            bar_format="{percentage:3.0f}%|{bar}| {elapsed}, {remaining} left  {desc}",
            smoothing=0.02,
            mininterval=TERMINAL_REFRESH_SECONDS if is_terminal else LOG_FILE_REFRESH_SECONDS,
            disable=not trainer.is_global_zero,
        )

    def on_train_batch_end(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, *_: Any
    ) -> None:
        module = cast_module(pl_module)
        state, fields = module.state, [f"epoch {module.epoch}"]
        if state.history and "loss/total" in state.history[-1]:
            fields.append(f"loss {state.history[-1]['loss/total']:.2f}")
        if state.training_seconds:
            fields.append(f"{state.image_count / state.training_seconds:.0f} img/s")
        if module.validation_metrics:
            fields.append(f"mAP50-95 {module.validation_metrics['ap'] or 0:.3f}")
        if self.bar is not None:
            self.bar.set_description_str(", ".join(fields), refresh=False)
            self.bar.update(int(TICK_COUNT * state.progress_fraction) - self.bar.n)

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if self.bar is not None:
            self.bar.close()
        self.bar = None

    def on_exception(self, trainer: pl.Trainer, pl_module: pl.LightningModule, *_: Any) -> None:
        self.on_train_end(trainer, pl_module)
