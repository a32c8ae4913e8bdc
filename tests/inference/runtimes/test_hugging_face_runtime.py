"""`hf:NAME`, with tiny randomly initialised models in local directories."""

import json
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import create_voc_xml, write_file
from tiny_hugging_face import IMAGE, LABELS, write_tiny_model

import yolight
from yolight import Detector, UserError
from yolight.geometry.box_ops_numpy import compute_pairwise_iou


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("detr")
    write_tiny_model(directory)
    return directory


def compute_reference_rows(model, processor, **options):
    """Return the boxes, scores and labels of `transformers` itself, without unused classes."""
    with torch.no_grad():
        outputs = model(**processor(images=IMAGE, return_tensors="pt", **options))
    (result,) = processor.post_process_object_detection(outputs, 0.05, [IMAGE.size[::-1]])
    labels = np.array([LABELS[index] for index in result["labels"].tolist()])
    is_used = labels != "N/A"
    assert is_used.any() and not is_used.all()
    boxes = result["boxes"].numpy().clip(0, IMAGE.size * 2)
    return boxes[is_used], result["scores"].numpy()[is_used], labels[is_used]


def assert_matches_reference(detections, boxes, scores, labels):
    """Apply NMS to the reference rows by brute force, and compare."""
    ious, order = compute_pairwise_iou(boxes, boxes), np.argsort(-scores).tolist()
    is_repeated = (boxes[:, None] == boxes).all(2)
    for conflicts in (is_repeated, (ious > 0.5) & (labels[:, None] == labels), ious > 0.7):
        kept = []
        for index in order:
            if not conflicts[index, kept].any():
                kept.append(index)
        order = kept
    order = [index for index in order if (boxes[index, 2:] > boxes[index, :2]).all()]
    assert len(order) > 1 and detections.labels.tolist() == labels[order].tolist()
    np.testing.assert_allclose(detections.boxes, boxes[order], atol=0.05)
    np.testing.assert_allclose(detections.scores, scores[order], atol=1e-3)


@pytest.mark.parametrize(("architecture", "threshold"), [("Detr", 0.8), ("ConditionalDetr", 0.4)])
def test_detections_match_transformers(tmp_path, architecture, threshold):
    model, processor = write_tiny_model(tmp_path, architecture)
    detector = Detector.load(f"hf:{tmp_path}")
    assert detector.thresholds == {"person": threshold, "car": threshold}
    assert detector.metadata.category_ids == {"person": 1, "car": 3}
    resized = compute_reference_rows(model, processor, size={"max_width": 48, "max_height": 48})
    assert_matches_reference(detector.with_settings(0.05, image_size=48)(IMAGE), *resized)
    reference = compute_reference_rows(model, processor)
    assert_matches_reference(detector(IMAGE, threshold=0.05), *reference)
    assert len(detector(IMAGE, threshold=1)) == 0


def test_fixed_size_processor_refuses_image_size(tmp_path):
    model, processor = write_tiny_model(tmp_path, size={"height": 64, "width": 64})
    detections = Detector.load(f"hf:{tmp_path}", threshold=0.05)(IMAGE)
    assert_matches_reference(detections, *compute_reference_rows(model, processor))
    with pytest.raises(UserError, match=r"image_size=96.*fixed input size"):
        Detector.load(f"hf:{tmp_path}", image_size=96)


def test_pickled_detector_gives_same_results_in_batches(model_directory):
    detector = Detector.load(f"hf:{model_directory}", threshold=0.05, image_size=48, tile=True)
    expected = detector(IMAGE)
    for actual in pickle.loads(pickle.dumps(detector))([IMAGE, IMAGE]):
        assert len(actual) > 0
        np.testing.assert_allclose(actual.boxes, expected.boxes, atol=1e-3)


def test_commands_accept_hugging_face_model(model_directory):
    weights = f"hf:{model_directory}"
    expected = Detector.load(weights, threshold=0.3)(IMAGE)
    for directory in ("images", "dataset"):
        Path(directory).mkdir()
        IMAGE.save(f"{directory}/a.png")

    yolight.predict(source="images", weights=weights, threshold=0.3, out="predicted")
    row = json.loads(Path("predicted/detections.jsonl").read_bytes())
    assert row["detections"] == expected.to_list() != []

    yolight.label(source="images", weights=weights, threshold=0.3, format="voc", out="labelled")
    (annotation_path,) = Path("labelled").rglob("*.xml")
    assert annotation_path.read_text().count("<bndbox>") == len(expected)

    best_objects = [(name, *expected.of_classes(name).boxes[0]) for name in ("person", "car")]
    write_file(Path("dataset/a.xml"), create_voc_xml(*best_objects, size=IMAGE.size))
    assert yolight.evaluate(weights=weights, data="dataset")["ap50"] == pytest.approx(1)


def test_export_and_fine_tuning_are_refused(model_directory, squares_dataset):
    weights, message = f"hf:{model_directory}", "cannot be exported or fine-tuned.*teacher=hf:"
    with pytest.raises(UserError, match=message):
        yolight.export(weights=weights)
    with pytest.raises(UserError, match=message):
        yolight.train(weights=weights, data=squares_dataset)


def test_digest_depends_on_content_only(model_directory):
    def compute_digest(directory):
        return Detector.load(f"hf:{directory}").runtime.compute_digest()

    copy = shutil.copytree(model_directory, Path("copy"))
    assert compute_digest(copy) == compute_digest(model_directory)
    tensors = load_file(copy / "model.safetensors")
    save_file({key: 2 * value for key, value in tensors.items()}, copy / "model.safetensors")
    assert compute_digest(copy) != compute_digest(model_directory)


def test_unsafe_or_incomplete_models_are_refused(model_directory):
    def copy_model(name):
        return shutil.copytree(model_directory, Path(name))

    tensors = load_file(model_directory / "model.safetensors")
    (copy_model("pickled") / "model.safetensors").unlink()
    torch.save(tensors, "pickled/pytorch_model.bin")
    headless = {key: value for key, value in tensors.items() if "classifier" not in key}
    save_file(headless, copy_model("headless") / "model.safetensors")
    (copy_model("truncated") / "model.safetensors").write_bytes(b"\0" * 9)
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}
    (copy_model("custom") / "config.json").write_text(json.dumps(config))
    Path("custom/custom.py").write_text("open('executed', 'w')")
    Path("empty").mkdir()
    cases = {
        "pickled": "no model.safetensors",
        "headless": "lacks 2 tensors",
        "truncated": "could not be loaded",
        "custom": "model_type=custom",
        "empty": "not a transformers model",
        "": "lacks a model name",
    }
    for name, message in cases.items():
        with pytest.raises(UserError, match=f"hf:{name} .*{message}"):
            Detector.load(f"hf:{name}")
    assert not Path("executed").exists()


def test_mistyped_name_is_reported(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(
        UserError, match=r"hf:facebook/dter is not a local directory.*Check the name"
    ):
        Detector.load("hf:facebook/dter")


def test_missing_package_names_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(UserError, match=r"\[hf\]"):
        Detector.load("hf:facebook/detr-resnet-50")
