"""`yolight.export`: output files, int8 calibration and verification."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from stored_models import (
    FASTER_RCNN,
    FORMAT1_EXPORT,
    IMAGE_DIRECTORY,
    STORED_DIRECTORY,
    YOLO,
    assert_same_boxes,
)
from support import (
    REPOSITORY_ROOT,
    compose_run_settings,
    create_metadata,
    create_texture_image,
    draw_squares,
    write_file,
)

import yolight
from yolight import Detector, UserError
from yolight.inference import exporter
from yolight.inference.exporter import compute_agreement
from yolight.inference.onnx_export.spec import ExportSpec
from yolight.inference.runtimes.onnx_runtime import OnnxRuntime
from yolight.models.weights import build_network


def write_images(name, images):
    Path(name).mkdir()
    for index, pixels in enumerate(images):
        Image.fromarray(np.asarray(pixels, np.uint8)).save(f"{name}/{index}.png")
    return name


def test_export_defaults_to_a_new_directory_and_stores_its_settings():
    onnx_path = yolight.export(
        weights=STORED_DIRECTORY / "format1.ckpt", image_size=128, threshold=0.25
    )
    assert onnx_path.parts[0] == "outputs" and Detector.load(onnx_path).image_size == (128, 128)
    defaults = {tensor.name: tensor for tensor in onnx.load(onnx_path).graph.initializer}
    assert onnx.numpy_helper.to_array(defaults["threshold"]) == 0.25


def test_only_an_unmodified_export_is_overwritten():
    path = yolight.export(weights=YOLO, out="m.onnx").rename("moved.onnx")
    size = path.stat().st_size
    assert yolight.export(weights=FASTER_RCNN, out=path).stat().st_size > size

    edited = onnx.load(path)
    edited.doc_string = "mine"
    Path("directory.onnx").mkdir()
    foreign_files = {
        write_file(Path("edited.onnx"), edited.SerializeToString()),
        write_file(Path("foreign.onnx"), FORMAT1_EXPORT.read_bytes()),
        write_file(Path("empty.onnx"), b""),
    }
    expected = {file: file.read_bytes() for file in foreign_files}
    for file in (*foreign_files, "directory.onnx"):
        with pytest.raises(UserError, match=f"would overwrite {file}"):
            yolight.export(weights=YOLO, out=file)
    assert expected == {file: file.read_bytes() for file in foreign_files}


@pytest.mark.parametrize("weights", [YOLO, FASTER_RCNN], ids=["yolo", "faster_rcnn"])
def test_int8_export_has_int8_convolutions_and_similar_map(weights):
    onnx_path = yolight.export(
        weights=weights, int8=True, data=IMAGE_DIRECTORY / "train", out="m.onnx"
    )
    tensors = onnx.load(onnx_path).graph.initializer
    data_types = [tensor.data_type for tensor in tensors if tensor.dims[2:3] == [3]]
    assert data_types and set(data_types) == {onnx.TensorProto.INT8}
    exported, source = (
        yolight.evaluate(weights=model, data=IMAGE_DIRECTORY) for model in (onnx_path, weights)
    )
    assert exported["ap"] > source["ap"] - 0.04 > 0.2


@pytest.mark.parametrize("content", ["blank", "unrelated"])
def test_calibration_without_objects_is_refused_and_keeps_the_previous_export(content):
    previous_export = yolight.export(weights=YOLO, out="m.onnx").read_bytes()
    images = [
        np.array(create_texture_image(seed)) // 4 * (content == "unrelated") + 90
        for seed in range(6)
    ]
    with pytest.raises(UserError, match=r"Nothing was written.* 0 of 6"):
        yolight.export(weights=YOLO, int8=True, data=write_images(content, images), out="m.onnx")
    assert Path("m.onnx").read_bytes() == previous_export
    assert set(Path().iterdir()) == {Path(content), Path("m.onnx")}


def test_badly_calibrated_export_fails_verification_on_the_validation_images(monkeypatch):
    write_file(Path("run/model.safetensors"), YOLO.read_bytes())
    rows = {
        name: [[str(file), "", 0] for file in IMAGE_DIRECTORY.glob(f"{name}/*.png")]
        for name in ("train", "val")
    }
    write_file(Path("run/split.json"), json.dumps(rows))
    build_model = exporter.build_end_to_end_model

    def build_with_low_contrast_calibration(metadata, network, calibration, threshold):
        return build_model(
            metadata, network, [image // 8 + 100 for image in calibration], threshold
        )

    monkeypatch.setattr(exporter, "build_end_to_end_model", build_with_low_contrast_calibration)
    with pytest.raises(UserError, match=r"Nothing was written.* agrees with its source by only"):
        yolight.export(weights="run", int8=True)
    assert not Path("outputs").exists()


FAULTS = {
    "shifted boxes": lambda boxes, scores: (boxes + 2, scores),
    "low scores": lambda boxes, scores: (boxes, scores * 0.75),
    "suppressed class": lambda boxes, scores: (boxes, scores * [1, 0.01]),
    "swapped classes": lambda boxes, scores: (boxes, scores[:, ::-1]),
    "false positives": lambda boxes, scores: (boxes, np.maximum(scores, [0.9, 0]) ** 1.0),
    "no detections": lambda boxes, scores: (boxes[:0], scores[:0]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_agreement_check_detects_each_fault(fault):
    source, images = OnnxRuntime(FORMAT1_EXPORT, 1), [draw_squares(seed)[0] for seed in range(8)]

    def run_faulty_model(images, score_threshold):
        boxes, scores, index = source(images, score_threshold)
        return *FAULTS[fault](boxes, scores), index

    run_faulty_model.metadata = source.metadata
    assert compute_agreement(source, source, images).fraction == pytest.approx(1)
    assert compute_agreement(source, run_faulty_model, images).fraction < exporter.MIN_AGREEMENT


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"out": "m.txt"}, r"must name an \.onnx"),
        ({"threshold": 2}, "between 0 and 1"),
        ({"raw": True, "threshold": 0.5}, "leaves the threshold"),
        ({"int8": True}, "Set data.root"),
        ({"data": IMAGE_DIRECTORY, "out": IMAGE_DIRECTORY / "m.onnx"}, "inside the data directory"),
        ({"weights": FASTER_RCNN, "raw": True}, "does not support Faster R-CNN"),
        ({"weights": FORMAT1_EXPORT}, "contains no trainable weights"),
    ],
)
def test_invalid_export_is_refused(keys, message):
    with pytest.raises(UserError, match=message):
        yolight.export(**{"weights": YOLO} | keys)
    assert not any(Path().iterdir())


def test_int8_is_refused_for_frozen_features(monkeypatch):
    metadata = create_metadata(
        compose_run_settings("model=yolo_dinov2", "anchors=general", "image_size=64")
    )
    monkeypatch.setattr(exporter, "load_network", lambda path: (metadata, build_network(metadata)))
    with pytest.raises(UserError, match="teacher=RUN"):
        exporter.export_and_verify(YOLO, ExportSpec(int8=True), None, [], [])


def test_documented_examples_match_the_detector():
    shutil.copy(YOLO, write_file(Path("outputs/mine/model.safetensors"), b""))
    Image.fromarray(draw_squares(100)[0]).resize((1200, 800)).save("street.jpg", quality=95)
    manual = (REPOSITORY_ROOT / "docs/export.md").read_text(encoding="utf-8")
    exporting_block, full_block, raw_block = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    exec(exporting_block, {})
    expected = Detector.load(YOLO, threshold=0.3)("street.jpg").boxes
    for block, tolerance in ((full_block, 3), (raw_block, 50)):  # a raw export has no box voting
        exec(block, namespace := {})
        assert_same_boxes(namespace["boxes"], expected, tolerance)
    with pytest.raises(UserError, match="is a raw export"):
        Detector.load("raw.onnx")
