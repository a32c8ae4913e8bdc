"""Errors, imports and the working directory of a command line run."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import REPOSITORY_ROOT, read_run_metrics, run_cli, write_file, write_squares

from yolight import UserError, train


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("epoch=3", "no key epoch. Did you mean epochs?"),
        ("anchors=faces", "Choose from: auto, classic"),
        ("anchors.spans=[8,12]", "increasing powers of two"),
        ("anchors.aspects=[[1,0]]", "positive .width,height. pairs"),
        ("anchors.aspects=[1,2]", "anchors.aspects"),
        ("image_size=0", "image_size=0 is invalid"),
        ("anchors.spans=8", "anchors.spans: expected a list"),
        ("lr=fast", "lr: Value 'fast'"),
        ("epochs=0", "must be a positive number"),
        ("time=soon", "not a positive duration"),
        ("model.matching=best", "Choose from: nearest"),
        ("data.root=nowhere", "nowhere does not exist"),
        ("data.root=[nowhere, .]", "inside the data directory"),
        ("resume=nowhere", "not a run directory"),
        ("epochs", "Write key=value"),
        ("teacher=packaged", "must be set together"),
    ],
)
def test_invalid_override_prints_one_error_and_leaves_no_directory(arguments, message):
    with pytest.raises(SystemExit, match=message):
        run_cli("train", arguments)
    assert not list(Path().glob("outputs/*"))


@pytest.mark.parametrize("argument", ["--help", "anchors.spans=[7]", "epoch=1"])
def test_help_and_config_errors_do_not_import_torch(argument):
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    result = subprocess.run(
        [sys.executable, REPOSITORY_ROOT / "train.py", argument],
        capture_output=True,
        text=True,
        env=environment,
    )
    assert (result.returncode == 0) == (argument == "--help")
    assert " torch" not in result.stderr and "Traceback" not in result.stderr


def test_paths_stay_relative_to_the_shell_when_hydra_changes_directory(train_overrides):
    write_squares(Path("dataset"), range(5))
    run_cli(
        "train", *train_overrides, "data.root=dataset", "steps=1", "hydra.job.chdir=true", "out=run"
    )
    assert read_run_metrics("run")["images"] == 1


def test_run_does_not_overwrite_a_foreign_report(train_overrides):
    report = write_file(Path("mine/report.html"), "my own")
    with pytest.raises(SystemExit, match=r"would overwrite mine.report\.html"):
        run_cli("train", *train_overrides, "out=mine")
    assert [*report.parent.iterdir()] == [report] and report.read_text() == "my own"


def test_missing_package_error_names_the_install_command(train_overrides, train_keys, monkeypatch):
    monkeypatch.setitem(sys.modules, "yolight.training.run", None)
    monkeypatch.delattr("yolight.training.run", raising=False)
    with pytest.raises(SystemExit, match=r"requires the package.*pip install"):
        run_cli("train", *train_overrides)
    with pytest.raises(UserError, match=r"requires the package.*pip install"):
        train(**train_keys)
