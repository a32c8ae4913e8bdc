"""Files that users stored with earlier releases must still load completely.

Format 1 files were written by commit ad03805, and format 2 files by a9845eb, which also produced
`expected_format2.json`. Both used the dataset in `format1_project/data`. In the run directories,
absolute paths are replaced by /home/me/..., and TensorBoard event files are omitted.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support import draw_squares

import yolight
from yolight import Detector, Run
from yolight.geometry.box_ops_numpy import compute_pairwise_iou

STORED_DIRECTORY = Path(__file__).parent / "stored"
STORED_MODEL_PATHS = sorted(STORED_DIRECTORY.glob("format*.*"))
DATASET_DIRECTORY = STORED_DIRECTORY / "format1_project" / "data"
EXPECTED_DETECTIONS = json.loads((STORED_DIRECTORY / "expected_format2.json").read_bytes())


@pytest.fixture
def format2_project(tmp_path):
    """A copy of the format 2 run directories, beside their dataset."""
    project_directory = shutil.copytree(STORED_DIRECTORY / "format2_project", tmp_path / "moved")
    shutil.copytree(DATASET_DIRECTORY, project_directory / "data")
    return project_directory


def assert_expected_detections(weights, file_name):
    # Integer kernels differ between CPU instruction sets.
    box_tolerance, score_tolerance = (1.0, 0.05) if "int8" in file_name else (0.02, 0.001)
    detector = Detector.load(weights, device="cpu")
    for image_name, expected in EXPECTED_DETECTIONS[file_name].items():
        detections = detector(DATASET_DIRECTORY / "val" / image_name)
        assert sorted(detections.labels) == sorted(expected["labels"])
        order = np.argsort(detections.labels, kind="stable")
        expected_order = np.argsort(expected["labels"], kind="stable")
        expected_boxes = np.array(expected["boxes"])[expected_order]
        expected_scores = np.array(expected["scores"])[expected_order]
        np.testing.assert_allclose(detections.boxes[order], expected_boxes, atol=box_tolerance)
        np.testing.assert_allclose(detections.scores[order], expected_scores, atol=score_tolerance)


@pytest.mark.parametrize("file_name", EXPECTED_DETECTIONS)
def test_format_2_model_gives_the_released_detections(file_name):
    assert_expected_detections(STORED_DIRECTORY / file_name, file_name)


def test_completed_format_2_run_opens_with_its_weights_and_metrics(format2_project):
    run = Run(format2_project / "run")
    assert_expected_detections(run, "format2.safetensors")
    assert (run.metrics["epochs"], run.metrics["ap50"]) == (120, 1)
    assert run.metrics["ap"] == pytest.approx(0.882, abs=0.001)
    metrics = yolight.evaluate(weights=run, data=format2_project / "data", device="cpu")
    assert metrics["ap"] == pytest.approx(0.882, abs=0.01)


def test_interrupted_format_2_run_resumes_from_its_checkpoint(format2_project):
    run = Run(format2_project / "interrupted")
    checkpoint = torch.load(run.checkpoint, weights_only=True)
    assert checkpoint["global_step"] == 12
    history = checkpoint["progress"]["history"]
    metrics = yolight.train(resume=run).metrics
    assert (metrics["epochs"], metrics["steps"]) == (8, 16)
    assert len(history) == 6 and metrics["history"][:6] == history


@pytest.mark.parametrize("file", STORED_MODEL_PATHS, ids=lambda file: file.name)
def test_stored_model_detects_squares(file):
    pixels, objects = draw_squares(100)
    detections = Detector.load(file, threshold=0.3)(pixels)[:2]
    for name, *box in objects:
        assert (
            compute_pairwise_iou(
                detections[np.equal(detections.labels, name)].boxes, np.array([box])
            ).max()
            > 0.5
        )


def test_released_import_paths_train_a_model(squares_dataset):
    from yolight.datasets.loading import load_dataset
    from yolight.datasets.spec import DataSpec
    from yolight.datasets.splits import with_validation
    from yolight.training.run import train
    from yolight.training.settings import RunSettings

    dataset = with_validation(
        load_dataset(DataSpec(root=squares_dataset / "train")), share=0.25, seed=0
    )
    metrics = train(RunSettings(epochs=1, image_size=(96, 96)), dataset, Path("outputs/mine"))
    assert metrics["images"] == 8 and Detector.load("outputs/mine").classes == ("blue", "red")
