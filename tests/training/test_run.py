import json
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from support import (
    SQUARE_COLOURS,
    create_texture_image,
    create_voc_xml,
    draw_squares,
    inject_training_fault,
    needs_cuda,
    raise_keyboard_interrupt,
    read_run_metrics,
    run_cli,
    write_file,
    write_squares,
)
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import yolight
from yolight import Detector, UserError
from yolight.models.backbones.dinov2 import Dinov2FeatureExtractor


def test_run_converges_and_writes_all_outputs(trained_run):
    metrics = read_run_metrics(trained_run)
    assert metrics["ap50"] > 0.9 and metrics["images"] == 24
    assert set(metrics["classes"]) == {"blue", "red"}
    assert (trained_run / ".hydra/config.yaml").exists()
    assert "loss against epoch" in (trained_run / "report.html").read_text()
    checkpoint = torch.load(trained_run / "checkpoints/last.ckpt", weights_only=True)
    assert checkpoint["global_step"] == 160
    assert Detector.load(trained_run).thresholds == {
        name: row["threshold"] for name, row in metrics["classes"].items()
    }
    assert metrics["ap"] == metrics["history"][metrics["best_epoch"] - 1]["val/ap"]
    versions = json.loads((trained_run / "run.json").read_bytes())["versions"]
    assert versions["torch"] in torch.__version__
    events = EventAccumulator(str(trained_run)).Reload()
    assert set(events.Tags()["images"]) == {"augmented_batch", "matched_anchors", "predictions"}
    expected_tags = {
        "loss/box",
        "loss/class",
        "loss/objectness",
        "lr/muon",
        "speed/images_per_second",
        "val/ap",
        "ap50/red",
        "result/ap",
    }
    assert expected_tags <= set(events.Tags()["scalars"]) and events.PluginTagToContent("hparams")


def test_new_run_does_not_overwrite_an_existing_run(trained_run, train_overrides):
    expected = (trained_run / ".hydra/config.yaml").read_bytes()
    with pytest.raises(SystemExit, match="already holds a run"):
        run_cli("train", *train_overrides, f"hydra.run.dir={trained_run}")
    assert (trained_run / ".hydra/config.yaml").read_bytes() == expected


def test_non_finite_loss_stops_the_run_and_keeps_the_last_finite_checkpoint(
    train_overrides, monkeypatch
):
    inject_training_fault(
        monkeypatch, 5, lambda module: next(module.network.parameters()).data.fill_(torch.nan)
    )
    with pytest.raises(SystemExit, match="diverged in epoch 2"):
        run_cli("train", *train_overrides, "epochs=3", "hydra.run.dir=run")
    checkpoint = torch.load("run/checkpoints/last.ckpt", weights_only=True)
    assert checkpoint["global_step"] == 4
    assert all(
        tensor.isfinite().all()
        for tensor in (
            *checkpoint["state_dict"].values(),
            *load_file("run/model.safetensors").values(),
        )
    )


def test_out_of_memory_error_suggests_a_smaller_batch_size(train_overrides, monkeypatch):
    def raise_out_of_memory(module):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    inject_training_fault(monkeypatch, 0, raise_out_of_memory)
    with pytest.raises(SystemExit, match="Try batch_size=4"):
        run_cli("train", *train_overrides)


def test_parent_classes_and_fitted_anchors_are_used_in_prediction(trained_run, train_overrides):
    arguments = (
        "data.parents={red:square,blue:square}",
        "anchors=auto",
        f"weights={trained_run}",
        "lr=1e-3",
        "epochs=20",
        "validations=1",
    )
    run_cli("train", *train_overrides, *arguments, "hydra.run.dir=run")
    detector = Detector.load("run", threshold=0.3)
    assert detector.metadata.anchors["aspects"] != [[1, 1], [1, 2], [2, 1]]
    assert sorted(detector(draw_squares(100)[0])[:2].names(0.3)) == [
        ["blue", "square"],
        ["red", "square"],
    ]
    assert read_run_metrics("run")["classes"]["square"]["boxes"] == 48


def test_dataset_of_five_images_trains(tmp_path, train_overrides):
    run_cli(
        "train",
        *train_overrides,
        f"data.root={write_squares(tmp_path, range(5))}",
        "anchors=auto",
        "epochs=1",
        "hydra.run.dir=run",
    )
    assert read_run_metrics("run")["images"] == 1


def test_loading_a_completed_run_does_not_import_torch(trained_run):
    program = (
        "import sys, yolight; yolight.Detector.load(sys.argv[1], device='cpu');"
        "assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", program, trained_run]).returncode == 0


def test_divergence_error_suggests_a_lower_lr(train_keys):
    with pytest.raises(UserError, match=r"diverged.*Lower lr"):
        yolight.train(**train_keys, lr=10, epochs=5)


def test_oversized_batch_is_rejected_before_any_image_is_decoded(train_keys, monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: Mock(total=16e9))
    monkeypatch.delattr("yolight.datasets.image_cache.ImageCache._decode_file")
    with pytest.raises(UserError, match=r"4096x4096 needs over 20 GB.*augment.canvas=416"):
        yolight.train(**train_keys | {"image_size": 4096})


def test_step_limit_ends_mid_epoch_after_five_validations(train_keys):
    metrics = yolight.train(**train_keys, steps=22).metrics
    assert (metrics["steps"], metrics["epochs"]) == (22, 6)
    assert sum("val/ap" in row for row in metrics["history"]) == 5


def test_fine_tuning_inherits_the_metadata_and_keeps_a_better_initial_model(
    trained_run, squares_dataset
):
    run = yolight.train(
        weights=trained_run, data=squares_dataset, lr=0.05, epochs=1, trainer={"accelerator": "cpu"}
    )
    initial, final = Detector.load(trained_run).metadata, Detector.load(run).metadata
    assert (final.network, final.anchors, final.image_size) == (
        initial.network,
        initial.anchors,
        (96, 96),
    )
    assert run.metrics["best_epoch"] == 0 and run.metrics["history"][1]["val/ap"] < 0.5
    assert run.metrics["ap"] == run.metrics["before"]["ap"]
    assert run.metrics["ap"] == pytest.approx(yolight.Run(trained_run).metrics["ap"], abs=1e-3)
    torch.testing.assert_close(load_file(run.weights), load_file(trained_run / "model.safetensors"))


def test_fine_tuning_blends_with_the_initial_model_across_a_resume(trained_run, squares_dataset):
    keys = {
        "weights": trained_run,
        "data": squares_dataset,
        "epochs": 3,
        "trainer.accelerator": "cpu",
    }
    with pytest.MonkeyPatch.context() as fault_patch, pytest.raises(KeyboardInterrupt):
        inject_training_fault(fault_patch, 4, raise_keyboard_interrupt)
        yolight.train(**keys, out="run")
    run = yolight.train(resume="run")
    # In so few steps the EMA equals its input.
    state, name = torch.load(run.checkpoint, weights_only=True)["state_dict"], "outputs.8.weight"
    initial, final = load_file(trained_run / "model.safetensors")[name], state[f"network.{name}"]
    fraction = run.metrics["before"]["ap50"] * 50 / (50 + 32)
    assert fraction > 0.3 and (final - initial).abs().max() > 1e-3
    torch.testing.assert_close(
        state[f"averaged.{name}"], fraction * initial + (1 - fraction) * final
    )


def test_fine_tuning_does_not_validate_on_training_images_of_the_initial_model(
    trained_run, tmp_path
):
    root = write_squares(tmp_path / "dataset", [*range(32), *range(200, 212)])
    run = yolight.train(weights=trained_run, data=root, steps=1, trainer={"accelerator": "cpu"})
    validation_seeds = [int(file.stem) for file in run.list_split_files("val")]
    assert validation_seeds and min(validation_seeds) >= 200


def test_frozen_features_are_computed_once_and_the_model_resumes_and_exports(
    train_keys, shallow_dinov2, monkeypatch
):
    forward_calls, forward = [], Dinov2FeatureExtractor.forward
    train_keys |= {"model": "yolo_dinov2", "model.widths": [16], "epochs": 3, "validations": 3}
    with monkeypatch.context() as patch:
        patch.setattr(
            Dinov2FeatureExtractor,
            "forward",
            lambda *arguments: forward_calls.append(1) or forward(*arguments),
        )
        with monkeypatch.context() as fault_patch, pytest.raises(KeyboardInterrupt):
            inject_training_fault(fault_patch, 6, raise_keyboard_interrupt)
            yolight.train(**train_keys, out="run")
        assert len(forward_calls) == 32 + 24
        run = yolight.train(resume="run")
    metrics = yolight.evaluate(weights=run, data=train_keys["data"], device="cpu")
    assert run.metrics["steps"] == 12 and metrics["ap50"] == pytest.approx(
        run.metrics["ap50"], abs=0.02
    )


def test_large_images_are_tiled_in_training_and_validation(tmp_path):
    rng = np.random.default_rng(0)
    for index in range(8):
        pixels = np.array(create_texture_image(index, (1100, 200))) // 4 + 90
        corners = [
            (x + int(rng.integers(200)), int(rng.integers(180))) for x in range(0, 1000, 250)
        ]
        for x, y in corners:
            pixels[y : y + 16, x : x + 16] = SQUARE_COLOURS["red"]
        objects = [("red", x, y, x + 16, y + 16) for x, y in corners]
        write_file(tmp_path / f"{index}.xml", create_voc_xml(*objects, size=(1100, 200)))
        Image.fromarray(pixels).save(tmp_path / f"{index}.png")
    run = yolight.train(
        data=tmp_path,
        model="yolo_small",
        augment={"canvas": 96},
        steps=100,
        batch_size=8,
        validations=1,
        trainer={"accelerator": "cpu"},
    )
    metadata = Detector.load(run).metadata
    assert (metadata.image_size, metadata.tile) == ((1120, 1120), 96) and run.metrics["ap50"] > 0.8


@needs_cuda
@pytest.mark.parametrize("model", ["yolo", "faster_rcnn", "yolo_dinov2"])
@pytest.mark.parametrize("devices", [1, [0]])
def test_cuda_graph_training_matches_eager_training(
    train_keys, model, devices, shallow_dinov2, monkeypatch
):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(
        torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(1) or replay(graph)
    )
    train_keys |= {
        "model": model,
        "epochs": 40,
        "trainer": {"accelerator": "cuda", "devices": devices},
    }
    eager = yolight.train(**train_keys, cuda_graphs=False).metrics
    assert not replays
    graphed = yolight.train(**train_keys).metrics
    assert len(replays) >= 3 * (160 - 2)  # batch, gradients and update, after two eager steps
    assert graphed["ap50"] > 0.9 and graphed["ap"] == pytest.approx(eager["ap"], abs=0.1)


def test_frozen_features_train_on_two_ranks(train_keys, shallow_dinov2):
    two_ranks = {"accelerator": "cpu", "devices": 2}
    run = yolight.train(**train_keys | {"model": "yolo_dinov2", "epochs": 2, "trainer": two_ranks})
    assert run.metrics["steps"] == 2 * 32 // (2 * 8) and run.metrics["images"] == 24
    ddp_ap = max(row["val/ap"] for row in run.metrics["history"])
    assert run.metrics["ap"] == pytest.approx(ddp_ap, abs=1e-6)


@pytest.mark.parametrize(
    ("image_count", "last_ap", "expected_epoch"), [(6, 0.48, 2), (6, 0.4, 1), (20, 0.48, 1)]
)
def test_last_epoch_is_kept_within_a_tolerance_on_few_validation_images(
    train_keys, tmp_path, monkeypatch, image_count, last_ap, expected_epoch
):
    write_squares(tmp_path / "train", range(8))
    write_squares(tmp_path / "val", range(100, 100 + image_count))
    metrics = iter({"ap": ap, "ap50": ap, "ap75": ap, "classes": {}} for ap in (0.5, last_ap))
    monkeypatch.setattr("yolight.training.module.compute_ap_metrics", lambda *_: next(metrics))
    assert (
        yolight.train(**train_keys | {"data": tmp_path, "epochs": 2}).metrics["best_epoch"]
        == expected_epoch
    )
