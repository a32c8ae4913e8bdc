"""Training from Python."""

import signal
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from support import inject_training_fault, raise_keyboard_interrupt, run_cli

import yolight


def test_python_and_the_command_line_train_the_same_weights(
    train_keys, train_overrides, monkeypatch
):
    run_cli(
        "train",
        *train_overrides,
        "epochs=1",
        "augment.zoom=[1,1.5]",
        "model.optimizer.muon=20",
        "out=a",
    )
    monkeypatch.setattr(signal, "signal", lambda *_: pytest.fail("A signal handler was installed."))
    overrides = {"augment": {"zoom": (1, 1.5)}, "model.optimizer.muon": 20}
    run = yolight.train(**train_keys, **overrides, epochs=1)
    torch.testing.assert_close(
        load_file(run.weights), load_file("a/model.safetensors"), atol=0, rtol=0
    )
    assert run.path.parent == Path("outputs") and "&lt;h1&gt;" in run._repr_html_()


def test_keyboard_interrupt_propagates_and_sigint_handler_is_restored(train_keys, monkeypatch):
    previous_handler = signal.getsignal(signal.SIGINT)
    inject_training_fault(monkeypatch, 1, raise_keyboard_interrupt)
    with pytest.raises(KeyboardInterrupt):
        yolight.train(**train_keys)
    assert signal.getsignal(signal.SIGINT) == previous_handler


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"epoch": 3}, "Did you mean epochs"),
        ({"anchors": "faces"}, "Choose from: auto"),
        ({"data": {"rot": "x"}}, r"Did you mean data\.root"),
        ({"lr": "fast"}, "lr: Value 'fast'"),
        ({"data": "no ${where}"}, r"no \$\{where\} does not exist"),
    ],
)
def test_invalid_key_raises_user_error_and_leaves_no_directory(keys, message):
    with pytest.raises(yolight.UserError, match=message):
        yolight.train(**keys)
    assert not list(Path().glob("outputs/*"))
