"""Which images and classes `yolight.evaluate` uses."""

import json
import shutil
from pathlib import Path

import pytest
from support import (
    REPOSITORY_ROOT,
    create_voc_xml,
    load_readable_dataset,
    run_cli,
    write_file,
    write_image,
    write_squares,
)

import yolight
from yolight.datasets.splits import with_validation
from yolight.runs import Run

MODEL = REPOSITORY_ROOT / "tests" / "stored" / "format1.onnx"


def read_metrics(directory):
    return json.loads(Path(directory, "metrics.json").read_bytes())


def run_evaluate(weights, root, **options):
    data = {"root": root, **options.pop("data", {})}
    shutil.rmtree("results", ignore_errors=True)  # it may hold the results of another dataset
    metrics = yolight.evaluate(weights=weights, data=data, device="cpu", out="results", **options)
    assert metrics == read_metrics("results")
    return metrics


def create_run(root, run_directory, seed=0):
    """Write a run with the stored model and a saved split of `root`; return the model's path."""
    Run(run_directory).write_split(with_validation(load_readable_dataset(root), 0.2, seed))
    return shutil.copy(MODEL, run_directory)


def test_evaluate_reproduces_the_map_of_the_run(trained_run, squares_dataset):
    overrides = [f"weights={trained_run}", f"data.root={squares_dataset}", "device=cpu"]
    run_cli("evaluate", *overrides, "out=results")
    metrics = read_metrics("results")
    assert metrics["ap"] == pytest.approx(Run(trained_run).metrics["ap"], abs=1e-3)
    assert metrics["images"] == 24 and "trained on 0 of them" in metrics["notes"][0]


def test_dataset_without_splits_uses_the_saved_split_if_the_run_trained_on_it(tmp_path):
    root = write_squares(tmp_path / "dataset", range(200, 210))
    model, moved_root = create_run(root, tmp_path / "run"), root.rename(tmp_path / "moved")
    assert run_evaluate(model, moved_root)["images"] == 2
    assert run_evaluate(model, write_squares(tmp_path / "other", range(300, 305)))["images"] == 5
    metrics = run_evaluate(model, moved_root, split="all")
    assert "trained on 8 of them" in metrics["notes"][0]
    assert metrics["without_twins"]["images"] == 2


def test_classes_are_matched_by_name_and_the_class_map_applies_to_the_model(tmp_path):
    root = write_squares(tmp_path / "dataset", range(100, 110))
    for file in root.glob("*.xml"):
        file.write_text(file.read_text().replace("red", "Azure").replace("blue", " BLUE"))
    partial = run_evaluate(MODEL, root)
    assert partial["ap50"] == partial["classes"]["BLUE"]["ap50"] > 0.9
    assert partial["classes"]["Azure"]["ap"] is None
    assert "Only the model has red" in partial["notes"][1]
    assert "Only the dataset has Azure" in partial["notes"][2]
    assert "BLUE" in partial._repr_html_()
    renamed = run_evaluate(MODEL, root, data={"rename": {"red": "Azure"}})
    assert renamed["classes"]["Azure"]["ap50"] > 0.9
    merged = run_evaluate(MODEL, root, data={"rename": {"red": "BLUE", "Azure": "BLUE"}})
    assert merged["classes"]["BLUE"]["boxes"] == 20 and merged["ap50"] > 0.9
    write_image(tmp_path / "cats" / "a.jpg")
    write_file(tmp_path / "cats" / "a.xml", create_voc_xml(("cat", 1, 1, 9, 9)))
    with pytest.raises(yolight.UserError, match="no class in common"):
        run_evaluate(MODEL, tmp_path / "cats")


def test_models_are_compared_on_the_same_images(tmp_path):
    root = write_squares(tmp_path / "dataset", range(100, 110))
    other_model = MODEL.with_name("format1_faster_rcnn.onnx")
    row_a, row_b = run_evaluate([MODEL, other_model], root)["models"]
    expected = [read_metrics(f"results/{letter}")["ap"] for letter in "AB"]
    assert [row_a["ap"], row_b["ap"]] == pytest.approx(expected)
    low, high = row_b["difference"]["ap_interval"]
    assert low < row_b["difference"]["ap"] == pytest.approx(row_b["ap"] - row_a["ap"])
    assert high > low
    assert 'href="B/report.html"' in Path("results/report.html").read_text(encoding="utf-8")


def test_runs_are_compared_on_the_intersection_of_their_validation_splits(tmp_path):
    root = write_squares(tmp_path / "dataset", range(200, 260))
    models = [create_run(root, tmp_path / f"run{seed}", seed) for seed in (0, 1)]
    val_files = [set(Run(tmp_path / f"run{seed}").list_split_files("val")) for seed in (0, 1)]
    assert 0 < run_evaluate(models, root)["images"] == len(val_files[0] & val_files[1]) < 12
