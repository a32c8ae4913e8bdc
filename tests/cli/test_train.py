"""Sweeps, launchers and distributed training from the command line."""

import csv
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from support import REPOSITORY_ROOT, read_run_metrics, run_cli, run_cli_subprocess, write_squares

from yolight import Detector, evaluate
from yolight.datasets.image_cache import ImageCache
from yolight.models.weights import read_weights, write_weights

pytestmark = pytest.mark.skipif(
    sys.platform == "win32", reason="the ranks are started with POSIX settings"
)


@pytest.fixture(autouse=True)
def loopback_interface(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")


def read_sweep_table():
    [sweep] = Path("outputs").iterdir()
    with (sweep / "sweep.csv").open(encoding="utf-8") as file:
        return sweep, list(csv.DictReader(file))


def test_sweep_decodes_once_ranks_its_runs_and_continues_after_a_failure(
    train_overrides, monkeypatch
):
    decoded_counts, original_decode = [], ImageCache._decode_all_files
    monkeypatch.setattr(
        ImageCache,
        "_decode_all_files",
        lambda self: decoded_counts.append(len(self)) or original_decode(self),
    )
    with pytest.raises(SystemExit, match="1 of 3 jobs failed"):
        run_cli(
            "train",
            "-m",
            *train_overrides,
            "image_size=[104,72]",
            "lr=1e-5,-1,1e-3",
            "epochs=5",
            "validations=1",
        )
    sweep, rows = read_sweep_table()
    assert [row["lr"] for row in rows] == ["0.001", "1e-05", "'-1"] and "epochs" not in rows[0]
    assert rows[2]["ap"] == "failed" and "lr=-1" in (sweep / "1/error.txt").read_text()
    first, last = (load_file(sweep / job / "model.safetensors")["outputs.8.weight"] for job in "02")
    assert not torch.equal(first, last) and decoded_counts == [32]


@pytest.mark.parametrize(
    "override", ["trainer.devices=2", "hydra/launcher=joblib", "hydra/launcher=submitit_local"]
)
def test_two_job_sweep_creates_exactly_two_run_directories(override, train_overrides):
    result = run_cli_subprocess(
        "train", "-m", *train_overrides, override, "anchors.spans=[8,16],[16]", "epochs=1"
    )
    assert result.returncode == 0, result.stderr
    sweep, rows = read_sweep_table()
    assert sorted(file.parent.name for file in sweep.rglob("model.safetensors")) == ["0", "1"]
    assert len(list(sweep.rglob(".hydra"))) == 2 and {row["anchors.spans"] for row in rows} == {
        "[8,16]",
        "[16]",
    }


def test_two_node_metrics_on_three_images_match_a_single_process(
    trained_run, train_overrides, tmp_path
):
    root = tmp_path / "dataset"
    write_squares(root / "train", range(16))
    write_squares(root / "val", range(100, 103))
    # Rank 1 gets only the middle image, which has no detections.
    Image.new("RGB", (96, 64), (114,) * 3).save(root / "val/101.png")
    metadata, state = read_weights(trained_run / "model.safetensors")
    for span in metadata.anchors["spans"]:
        # Lower the objectness, so that only high-confidence boxes pass the score threshold.
        state[f"outputs.{span}.bias"][::7] -= 5
    write_weights(weights_file := tmp_path / "low_scores.safetensors", metadata, state)
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
    launcher_command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    arguments = [
        *train_overrides,
        f"data.root={root}",
        f"weights={weights_file}",
        "epochs=2",
        "lr=1e-5",
        "batch_size=1",
        "image_size=[96,64]",
    ]
    nodes = [
        subprocess.Popen(
            [
                *launcher_command,
                f"--node-rank={rank}",
                REPOSITORY_ROOT / "train.py",
                *arguments,
                "trainer.precision=32",
            ],
            env=os.environ,
        )
        for rank in range(2)
    ]
    assert [node.wait(200) for node in nodes] == [0, 0]
    [run] = Path("outputs").iterdir()
    metrics = read_run_metrics(run)
    single_process_metrics = evaluate(
        weights=run, data=root, device="cpu", out=tmp_path / "evaluation"
    )
    assert metrics["ap"] == pytest.approx(single_process_metrics["ap"], abs=1e-6)
    assert len(Detector.load(run, threshold=0)(root / "val/101.png")) == 0
    assert 0 < metrics["ap"] < 0.7 and len(list(run.glob("events.*"))) <= 2
    assert torch.load(run / "checkpoints/last.ckpt", weights_only=True)["global_step"] == 16
