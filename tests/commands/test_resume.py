"""`resume=` after interruptions, signals, requeues and moves."""

import errno
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from support import (
    REPOSITORY_ROOT,
    build_cli_command,
    create_texture_image,
    inject_training_fault,
    needs_signals,
    raise_keyboard_interrupt,
    read_run_metrics,
    restore_sigint_handler,
    run_cli,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from yolight import Run
from yolight.models.weights import load_network


def load_checkpoint(run):
    return torch.load(Path(run, "checkpoints/last.ckpt"), weights_only=True)


def test_run_interrupted_in_its_third_epoch_resumes_to_identical_weights(
    train_overrides, monkeypatch, tmp_path
):
    run_cli(
        "train",
        *train_overrides,
        "epochs=4",
        "trainer.log_every_n_steps=1",
        "hydra.run.dir=reference",
    )
    with monkeypatch.context() as patch, pytest.raises(SystemExit) as exit_info:
        inject_training_fault(patch, 10, raise_keyboard_interrupt)
        run_cli(
            "train",
            *train_overrides,
            "epochs=4",
            "trainer.log_every_n_steps=1",
            "hydra.run.dir=interrupted",
        )
    assert exit_info.value.code and load_checkpoint("interrupted")["global_step"] == 8
    reference_run, interrupted_run = Path("reference").resolve(), Path("interrupted").resolve()
    monkeypatch.chdir(tmp_path)
    for _ in range(2):  # the second call has no remaining steps
        run_cli("train", f"resume={interrupted_run}")
        torch.testing.assert_close(
            load_checkpoint(interrupted_run)["state_dict"],
            load_checkpoint(reference_run)["state_dict"],
            atol=0,
            rtol=0,
        )
    torch.testing.assert_close(
        *(load_file(run / "model.safetensors") for run in (reference_run, interrupted_run)),
        atol=0,
        rtol=0,
    )
    assert [
        event.step
        for event in EventAccumulator(str(interrupted_run)).Reload().Scalars("loss/total")
    ] == list(range(1, 17))
    assert not Path("outputs").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (
            lambda root: create_texture_image(0, (96, 64)).save(root / "val/100.png"),
            r"the image .*100.png differs",
        ),
        (
            lambda root: shutil.copy(root / "train/001.xml", root / "train/002.xml"),
            r"the labels of .*002.png differ",
        ),
        (lambda root: (root / "train/003.png").unlink(), r"003.png is missing"),
    ],
)
def test_changed_data_is_refused_with_its_cause(
    change, cause, train_overrides, squares_dataset, tmp_path
):
    root = shutil.copytree(squares_dataset, tmp_path / "dataset")
    run_cli("train", *train_overrides, f"data.root={root}", "epochs=1", "hydra.run.dir=run")
    change(root)
    with pytest.raises(SystemExit, match=cause):
        run_cli("train", "resume=run")


def test_full_disk_preserves_the_last_checkpoint_and_weights(train_overrides, monkeypatch):
    def write_partially(path, content):
        with path.open("wb") as file:
            file.write(content[:100])
        raise OSError(errno.ENOSPC, "No space left on device", str(path))

    inject_training_fault(
        monkeypatch, 5, lambda _: monkeypatch.setattr(Path, "write_bytes", write_partially)
    )
    with pytest.raises(SystemExit, match="No space left"):
        run_cli("train", *train_overrides, "epochs=3", "hydra.run.dir=run")
    assert load_checkpoint("run")["global_step"] == 4 and load_file("run/model.safetensors")
    assert not list(Path("run").rglob("*.part"))


@needs_signals
def test_signals_leave_loadable_files_and_a_nonzero_exit_code(train_overrides):
    arguments = [*train_overrides, "epochs=500", "validations=500", "hydra.run.dir=run"]
    checkpoint_file, previous_mtime = Path("run/checkpoints/last.ckpt"), None
    for signal_number in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT):
        with subprocess.Popen(
            build_cli_command("train", *arguments),
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=restore_sigint_handler,
        ) as process:
            while process.poll() is None and (
                not checkpoint_file.exists() or checkpoint_file.stat().st_mtime_ns == previous_mtime
            ):
                time.sleep(0.02)
            process.send_signal(signal_number)
            assert "Traceback" not in process.communicate(timeout=60)[1] and process.returncode != 0
        assert load_network(checkpoint_file)[0] == load_network(Path("run/model.safetensors"))[0]
        arguments, previous_mtime = ["resume=run"], checkpoint_file.stat().st_mtime_ns


def test_format_1_run_resumes_after_its_project_is_moved(tmp_path):
    run = (
        shutil.copytree(REPOSITORY_ROOT / "tests/stored/format1_project", tmp_path / "moved")
        / "run"
    )
    initial_history = load_checkpoint(run)["callbacks"]["Monitor"]["history"]
    run_cli("train", f"resume={run}")
    metrics = read_run_metrics(run)
    assert len(initial_history) == 30 and metrics["history"][:30] == initial_history
    assert (metrics["epochs"], metrics["steps"]) == (80, 160) and metrics["ap50"] > 0.8


def test_moved_project_resumes_unless_locked_or_reconfigured(
    train_overrides, squares_dataset, monkeypatch
):
    shutil.copytree(squares_dataset, "old/dataset")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        inject_training_fault(patch, 5, raise_keyboard_interrupt)
        run_cli(
            "train",
            *train_overrides,
            f"data.root={Path('old/dataset').resolve()}",
            "epochs=2",
            "out=old/runs/a",
        )
    Path("old").rename("new")
    with Run("new/runs/a").lock_directory(), pytest.raises(SystemExit, match="another process"):
        run_cli("train", "resume=new/runs/a")
    with pytest.raises(SystemExit, match="keeps its settings, so lr cannot"):
        run_cli("train", "resume=new/runs/a", "lr=1")
    run_cli("train", "resume=new/runs/a", "trainer.precision=32")
    assert read_run_metrics("new/runs/a")["steps"] == 8


def test_requeued_slurm_job_resumes_in_its_directory(train_overrides, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "77")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        inject_training_fault(patch, 5, raise_keyboard_interrupt)
        run_cli("train", *train_overrides, "epochs=2")
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    inject_training_fault(monkeypatch, 0, lambda _: pytest.fail("Training restarted from step 0."))
    run_cli("train", *train_overrides, "epochs=2")
    [run] = Path("outputs").iterdir()
    assert read_run_metrics(run)["steps"] == 8
