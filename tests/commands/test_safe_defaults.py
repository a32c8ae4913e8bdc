"""Under default settings, commands neither destroy results nor use the wrong model or data."""

import random
import shutil
from pathlib import Path

import onnx
import pytest
from clips import SQUARES_MODEL
from PIL import ExifTags, Image
from support import (
    REPOSITORY_ROOT,
    draw_squares,
    inject_training_fault,
    raise_keyboard_interrupt,
    write_squares,
)

import yolight
from yolight import Detector, UserError
from yolight.inference.onnx_export.digest import append_digest
from yolight.models.weights import read_weights


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def flip_bit(content, index):
    return content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]


@pytest.mark.parametrize("name", ["model.safetensors", "checkpoints/last.ckpt"])
def test_weights_with_one_flipped_bit_are_refused(trained_run, name):
    content, path = (trained_run / name).read_bytes(), Path(Path(name).name)
    tensors = read_weights(trained_run / name)[1].values()
    largest = max(tensors, key=lambda tensor: tensor.numel())
    start = content.index(largest.permute(0, 2, 3, 1).flatten()[:1].numpy().tobytes())
    for offset in random.Random(0).sample(range(largest.numel()), 3):
        path.write_bytes(flip_bit(content, start + offset))
        with pytest.raises(UserError, match="damaged"):
            read_weights(path)


def test_export_with_one_flipped_bit_is_refused():
    content = append_digest((REPOSITORY_ROOT / "tests/stored/format1.onnx").read_bytes())
    assert onnx.load_from_string(content).metadata_props[-1].key == "sha256"
    Path("model.onnx").write_bytes(content)
    assert Detector.load("model.onnx").classes
    for index in random.Random(0).sample(range(len(content) - 100), 5):
        Path("model.onnx").write_bytes(flip_bit(content, index))
        with pytest.raises(UserError, match="damaged"):
            Detector.load("model.onnx")


def test_resume_without_checkpoint_leaves_the_run_unchanged(trained_run):
    shutil.copytree(trained_run, "run", ignore=shutil.ignore_patterns("last.ckpt", "metrics.json"))
    expected = read_files("run")
    with pytest.raises(UserError, match=r"last\.ckpt does not exist"):
        yolight.train(resume="run")
    assert read_files("run") == expected


def test_requeued_job_resumes_only_the_run_that_it_started(trained_run, train_keys, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "78")
    for seed in (1, 2):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            inject_training_fault(patch, 4, raise_keyboard_interrupt)
            yolight.train(**train_keys, epochs=2, seed=seed)
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    expected = read_files(trained_run)
    with pytest.raises(UserError, match="already holds a run"):
        yolight.train(**train_keys, out=trained_run)
    assert read_files(trained_run) == expected
    inject_training_fault(monkeypatch, 0, lambda _: pytest.fail("Training restarted from step 0."))
    run = yolight.train(**train_keys, epochs=2, seed=1)
    assert "seed: 1\n" in run.config_file.read_text() and len(list(Path("outputs").iterdir())) == 2


def test_evaluate_without_data_uses_the_validation_split_of_the_run(trained_run):
    metrics = yolight.evaluate(weights=trained_run, device="cpu")
    assert metrics["images"] == 24
    assert metrics["ap50"] == pytest.approx(yolight.Run(trained_run).metrics["ap50"], abs=0.02)


def test_weights_beside_an_unrelated_split_file_have_no_run(trained_run, squares_dataset):
    weights = shutil.copy(trained_run / "model.safetensors", ".")
    Path("split.json").write_text('{"train": 0.8, "val": 0.2}')
    with pytest.raises(UserError, match=r"Set data\.root"):
        yolight.evaluate(weights=weights)
    assert yolight.evaluate(weights=weights, data=squares_dataset, device="cpu")["images"] == 24


@pytest.mark.parametrize("name", ["train", "evaluate", "inspect", "convert", "label", "export"])
def test_output_inside_the_data_is_refused(name):
    write_squares(Path("images"), range(2))
    write_squares(Path("labels"), range(2))
    Path("described").mkdir()
    write_squares(Path("described/images"), range(2))
    Path("described/data.yaml").write_text("train: images\nnames: [blue, red]\n")
    keys = {"format": "voc"} if name == "convert" else {}
    for data, out in (
        ({"root": "images", "labels": "labels"}, "labels/out.onnx"),
        ("described/data.yaml", "described/images/out.onnx"),
    ):
        with pytest.raises(UserError, match="inside the data directory"):
            getattr(yolight, name)(data=data, out=out, **keys)
        assert not Path(out).exists()


@pytest.mark.parametrize("has_source_record", [True, False])
def test_predict_keeps_the_results_of_another_source(has_source_record):
    for name in ("monday", "tuesday"):
        write_squares(Path(name), range(1))
    keys = {"weights": SQUARES_MODEL, "out": "results"}
    yolight.predict(source="monday", **keys)
    if not has_source_record:  # as format 2 wrote them
        Path("results/.yolight-predict.sources").unlink()
    expected = read_files("results")
    with pytest.raises(UserError, match="another source"):
        yolight.predict(source="tuesday", **keys)
    assert read_files("results") == expected
    assert yolight.predict(source="monday/*.png", **keys).summary["complete"]
    with pytest.raises(UserError, match="inside the data directory"):
        yolight.predict(source="monday/*.png", weights=SQUARES_MODEL, out="monday/results")


def test_label_names_the_default_model_and_copies_no_location(monkeypatch):
    warnings = []
    monkeypatch.setattr("yolight.commands.label.log.warning", warnings.append)
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = {1: "N", 28: b"Rue de Rivoli"}
    Path("images").mkdir()
    for seed, suffix in enumerate(("jpg", "png", "webp", "tif", "avif")):
        path = Path(f"images/{seed}.{suffix}")
        Image.fromarray(draw_squares(seed)[0]).save(path, exif=exif.tobytes())
        assert b"Rivoli" in path.read_bytes()

    results = yolight.label(source="images", out="round", device="cpu", image_size=64)

    assert len(results.pictures) == 5 and "packaged face-mask model" in warnings[0]
    assert not any(b"Rivoli" in content for content in read_files("round").values())
