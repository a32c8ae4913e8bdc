"""The `logger` and `callbacks` config groups, and the Optuna sweeper."""

import csv
import os
import sys
from pathlib import Path

import pytest
from omegaconf import OmegaConf
from support import inject_training_fault, raise_keyboard_interrupt, read_run_metrics, run_cli

from yolight import train
from yolight.commands.config import compose_from_overrides
from yolight.errors import UserError
from yolight.runs import Run
from yolight.training.loggers import _escape_names

CALLBACK_SOURCE = """
from pathlib import Path
import pytorch_lightning as pl

Path("imported.txt").touch()

class MyCallback(pl.Callback):
    def __init__(self, file="called.txt"):
        self.file = file

    def on_train_end(self, trainer, module):
        Path(self.file).write_text(str(float(trainer.callback_metrics["val/loss"])))
"""
CALLBACK_OVERRIDE = "+callbacks.mine._target_=my_package.MyCallback"


@pytest.fixture
def user_package(monkeypatch):
    Path("my_package.py").write_text(CALLBACK_SOURCE)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    yield
    sys.modules.pop("my_package", None)


def test_command_line_logs_to_mlflow_and_calls_user_callback(
    train_overrides, user_package, monkeypatch
):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY", raising=False)
    overrides = ["logger=mlflow", CALLBACK_OVERRIDE, "+data.rename={red:猫}"]
    run_cli("train", *train_overrides, "epochs=1", "out=run", *overrides)
    assert os.environ["MLFLOW_DISABLE_TELEMETRY"] == "true"
    from mlflow import MlflowClient

    client = MlflowClient("sqlite:///outputs/mlflow.db")
    [logged_run] = client.search_runs([client.get_experiment_by_name("yolight").experiment_id])
    metrics, logged_metrics = read_run_metrics("run"), logged_run.data.metrics
    assert logged_run.info.status == "FINISHED" and logged_run.data.params["epochs"] == "1"
    assert logged_metrics["val/ap75"] == pytest.approx(metrics["ap75"])
    assert logged_metrics["ap/_u732b"] == pytest.approx(metrics["classes"]["猫"]["ap"])
    assert logged_metrics["val/loss"] == pytest.approx(float(Path("called.txt").read_text()))
    assert metrics["model"] == "run"


def test_python_combines_csv_and_offline_wandb_loggers(
    train_keys, user_package, monkeypatch, tmp_path
):
    monkeypatch.setenv("WANDB_MODE", "offline")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    callbacks = {"mine": {"_target_": "my_package.MyCallback", "file": "loss.txt"}}
    run = train(**train_keys, epochs=1, logger=["csv", "wandb"], callbacks=callbacks)
    with (run.path / "csv/version_0/metrics.csv").open() as file:
        [loss] = [float(row["val/loss"]) for row in csv.DictReader(file) if row["val/loss"]]
    assert loss > 0 and loss == pytest.approx(float(Path("loss.txt").read_text()))
    assert list(run.path.glob("wandb/offline-run-*/*.wandb"))
    assert sys.modules["wandb"].run is None
    assert not list(run.path.glob("events.*"))
    sys.modules["wandb"].teardown()


def test_resume_instantiates_stored_target_only_on_request(
    train_overrides, user_package, monkeypatch
):
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        inject_training_fault(patch, 5, raise_keyboard_interrupt)
        run_cli("train", *train_overrides, "epochs=2", "out=run", "logger=csv")
    config_file = Run("run").config_file
    stored_config = OmegaConf.load(config_file)
    target = {"_target_": "my_package.MyCallback"}
    for changes in (
        {"logger": {"csv": {"name": target}}},
        {"logger": {"csv": {"save_dir": "elsewhere"}}},
        {"callbacks": "${hidden}", "hidden": {"mine": target}},
        {"callbacks": {"mine": target}},
    ):
        config = OmegaConf.to_container(OmegaConf.merge(stored_config, changes))
        OmegaConf.save(config, config_file)
        with pytest.raises(UserError, match="does not instantiate from a stored config"):
            train(resume="run")
    assert not Path("imported.txt").exists()

    run_cli("train", "resume=run", CALLBACK_OVERRIDE)
    assert Path("called.txt").exists() and read_run_metrics("run")["epochs"] == 2
    assert len(list(Path("run/csv").glob("version_*/metrics.csv"))) == 2


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("logger=mlflow", r"logger.mlflow requires the mlflow extra"),
        ("logger=wandb", r"logger.wandb requires the wandb extra"),
        ("+callbacks.mine.target=a.B", "callbacks.mine has no _target_"),
        ("+callbacks.mine._target_=absent.Callback", "_target_=absent.Callback failed"),
        ("+callbacks.mine._target_=builtins.dict", "not a pytorch_lightning Callback"),
    ],
)
def test_invalid_component_is_explained(train_overrides, monkeypatch, override, message):
    monkeypatch.setattr("yolight.commands.components.find_spec", lambda name: None)
    with pytest.raises(SystemExit, match=message):
        run_cli("train", *train_overrides, "epochs=1", override)


def test_mlflow_names_stay_distinct():
    names = ["ap/C", "ap/C+", "ap/..", "ap/a/"]
    expected = ["ap/C", "ap/C_u002b", "ap/_u002e.", "ap/a_u002f"]
    assert list(_escape_names(dict.fromkeys(names))) == expected


def test_default_config_has_no_custom_component():
    config = compose_from_overrides("train")
    assert list(config.logger) == ["tensorboard"] and config.callbacks == {}


def test_optuna_maximises_ap_and_prints_best_run(monkeypatch, capsys):
    def write_metrics(run, config, settings, start_time):
        if config.seed:
            raise UserError("trial failed")
        ap = 100 * config.lr
        run.metrics_file.write_text(f'{{"ap": {ap}, "ap50": 1, "ap_interval": null}}')

    monkeypatch.setattr("yolight.commands.train.start_run", write_metrics)
    sweep = ["train", "-m", "hydra/sweeper=optuna", "lr=tag(log,interval(1e-4,3e-3))"]
    # TPE samples at random for its first 10 trials.
    run_cli(*sweep, "hydra.sweeper.n_trials=4", "hydra.sweeper.sampler.n_startup_trials=2", "out=a")
    best_job = max(Run("a").list_jobs(), key=lambda job: job.metrics["ap"])
    results = OmegaConf.load("a/optimization_results.yaml")
    assert results.best_value == best_job.metrics["ap"]
    assert f"Best run: {best_job} " in capsys.readouterr().out

    with pytest.raises(SystemExit, match="2 of 2 jobs failed"):
        run_cli(*sweep, "hydra.sweeper.n_trials=2", "seed=1", "out=b")
