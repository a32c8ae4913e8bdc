"""`yolight.prepare` with the caller's own Trainer."""

from pathlib import Path

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger

import yolight
from yolight.commands.prepare import prepare


def test_custom_trainer_produces_the_same_weights_as_train(train_keys):
    checkpoint_callback = ModelCheckpoint("checkpoints", monitor="val/ap", mode="max")
    trainer = pl.Trainer(
        accelerator="cpu", max_epochs=2, logger=CSVLogger("logs"), callbacks=[checkpoint_callback]
    )
    module, datamodule = prepare(**train_keys)
    trainer.fit(module, datamodule)
    run = yolight.train(**train_keys, epochs=2, **{"trainer.precision": 32})
    expected = torch.load(run.checkpoint, weights_only=True)["state_dict"]
    torch.testing.assert_close(module.state_dict(), expected, atol=0, rtol=0)
    assert "loss/total" in Path(trainer.logger.log_dir, "metrics.csv").read_text()
    assert yolight.Detector.load(checkpoint_callback.best_model_path).classes == ("blue", "red")
