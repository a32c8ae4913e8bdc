"""Stored checkpoints and run directories, from the releases that tests/test_stored.py names."""

import pytest
import torch
from omegaconf import OmegaConf
from support import REPOSITORY_ROOT

from yolight.commands.config import CONFIG_DIRECTORY
from yolight.runs import Run
from yolight.training.auto_config import TrainingPlan
from yolight.training.migration import migrate_run
from yolight.training.state import TrainingState, load_checkpoint

FORMAT_1_RUN = Run(REPOSITORY_ROOT / "tests/stored/format1_project/run")
FORMAT_2_RUN = Run(REPOSITORY_ROOT / "tests/stored/format2_project/interrupted")


def read_config(path):
    return OmegaConf.to_container(OmegaConf.load(path))


def load_default_config():
    groups = {
        "data": {"root": None, "kaggle": None, "images": None, "labels": None},
        "anchors": {"new_key": 1},
        "model": {"new_key": 2, "optimizer": {"backbone": 0.3}},
        "logger": {"new_key": 3},
        "callbacks": {},
    }
    return read_config(CONFIG_DIRECTORY / "train.yaml") | groups


def test_format_1_callback_states_become_the_training_state():
    callbacks = torch.load(FORMAT_1_RUN.checkpoint, weights_only=True)["callbacks"]
    checkpoint = load_checkpoint(FORMAT_1_RUN.checkpoint)
    state = TrainingState.from_dict(checkpoint["progress"])
    assert state.progress_fraction == pytest.approx(30 / 80)
    assert state.history == callbacks["Monitor"]["history"]
    assert state.best_ap == callbacks["Keeper"]["best"]
    assert checkpoint["callbacks"] == {} and checkpoint["plan"] is None


def test_format_2_state_and_plan_keep_the_stored_keys():
    expected = torch.load(FORMAT_2_RUN.checkpoint, weights_only=True)
    checkpoint = load_checkpoint(FORMAT_2_RUN.checkpoint)
    state = TrainingState.from_dict(checkpoint["progress"])
    plan = TrainingPlan.from_dict(checkpoint["plan"])
    assert (state.progress_fraction, plan.input_size) == (12 / 16, expected["plan"]["canvas"])
    assert (state.to_dict(), plan.to_dict()) == (expected["progress"], expected["plan"])


def test_format_1_config_keeps_the_defaults_of_format_1():
    stored = read_config(FORMAT_1_RUN.config_file) | {"epochs": None}
    config, metadata = migrate_run(FORMAT_1_RUN, stored, load_default_config)
    assert (config["epochs"], config["anchors"]) == (60, stored["anchors"])
    assert (config["model"]["new_key"], config["model"]["optimizer"]["backbone"]) == (2, None)
    assert config["data"]["root"] == stored["data"]["root"]
    assert metadata.run_directory == metadata.working_directory / "run"


def test_format_2_config_gains_only_the_later_keys():
    stored = read_config(FORMAT_2_RUN.config_file)
    config, metadata = migrate_run(FORMAT_2_RUN, stored, load_default_config)
    assert config.keys() - stored.keys() == {"classes", "distillation", "logger", "callbacks"}
    assert all(config[key] == value for key, value in stored.items())
    assert config["logger"] == {"new_key": 3} and "epochs" in metadata.override_keys
