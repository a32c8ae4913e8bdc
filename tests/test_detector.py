import json
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from stored_models import (
    FORMAT1_EXPORT,
    STORED_DIRECTORY,
    YOLO,
    assert_same_boxes,
    draw_square_grid,
)
from support import REAL_DATA_DIRECTORY, draw_squares, needs_cuda, needs_real_data, write_file

from yolight import Detector, UserError
from yolight.geometry.box_ops_numpy import compute_pairwise_iou
from yolight.inference.onnx_export.graph_builder import build_end_to_end_model
from yolight.inference.runtimes.onnx_runtime import OnnxRuntime
from yolight.inference.runtimes.torch_runtime import TorchRuntime
from yolight.models.weights import load_network
from yolight.runs import PACKAGED_WEIGHTS


def test_every_input_type_gives_ground_truth_boxes(tmp_path):
    (pixels, objects), detector = draw_squares(100), Detector.load(YOLO)
    image, path = Image.fromarray(pixels), tmp_path / "a.png"
    image.save(path)
    for detections in (
        detector(pixels),
        *detector([pixels, image.convert("RGBA"), path, str(path)]),
    ):
        assert sorted(detections.labels) == ["blue", "red"] and detections.class_scores.shape == (
            2,
            2,
        )
        for name, *box in objects:
            assert (
                compute_pairwise_iou(detections[detections.labels == name].boxes, np.array([box]))
                > 0.6
            )
    assert detector([]) == []
    with pytest.raises(UserError, match="uint8 RGB"):
        detector(pixels / 255)


def test_non_image_source_error_names_the_right_call(tmp_path):
    detector = Detector.load(FORMAT1_EXPORT)
    cases = {
        write_file(tmp_path / "a.mp4", b"\0\0\0\x18ftypisom"): r"a video.*detector\.track\(",
        tmp_path: r"a directory.*yolight\.predict\(",
        "rtsp://camera/door": r"detector\.track\(url\)",
        write_file(tmp_path / "truncated.jpg", b"\xff\xd8"): "cannot be read as an image",
    }
    for source, message in cases.items():
        with pytest.raises(UserError, match=message):
            detector(source)


def test_repr_shows_image_size_and_thresholds():
    detector = Detector.load(FORMAT1_EXPORT, threshold={"blue": 0.25, "red": 0.5}, image_size=64)
    assert repr(detector) == "<Detector at 64x64: blue from 0.25, red from 0.5>"


def test_detections_can_be_filtered_drawn_and_serialized():
    pixels = draw_squares(100)[0]
    detections = Detector.load(YOLO)(pixels)
    assert detections.above({"blue": 0, "red": 1}).labels.tolist() == ["blue"]
    assert len(detections[0]) == 1 and len(detections.above(1)) == 0
    assert json.loads(json.dumps(detections.to_list()))[0]["label"] == detections.labels[0]
    assert (np.asarray(detections.draw(pixels)) != pixels).any() and (
        pixels == draw_squares(100)[0]
    ).all()
    assert (np.asarray(detections[:0].draw(pixels, blur=True)) == pixels).all()


def test_threshold_only_filters_and_is_inclusive():
    pixels = draw_squares(100)[0]
    unfiltered = Detector.load(YOLO, threshold=0)(pixels)
    for count in (1, 2, 3):
        detections = Detector.load(YOLO, threshold=float(unfiltered.scores[count - 1]))(pixels)
        assert_same_boxes(detections.boxes, unfiltered.boxes[:count], 1e-4)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
def test_threaded_and_batched_results_match_single_calls(device):
    detector, reference = Detector.load(YOLO, device=device), Detector.load(YOLO, device="cpu")
    images = [draw_squares(seed, (96, 48 + 16 * (seed % 2)))[0] for seed in range(500, 540)]
    with ThreadPoolExecutor(8) as pool:
        threaded = list(pool.map(detector, images))
    batches = [detector(images) for _ in range(4)][-1]
    for image, *results in zip(images, threaded, batches, strict=True):
        for detections in results:
            assert_same_boxes(detections.boxes, reference(image).boxes, 0.5 * (device == "cuda"))


def test_tiling_detects_each_small_object_once():
    pixels, boxes = draw_square_grid()
    ious = compute_pairwise_iou(Detector.load(YOLO, tile=True)(pixels).boxes, boxes)
    assert ((ious > 0.2).sum(0) == 1).all() and (ious.max(0) > 0.5).all()


@pytest.mark.parametrize("uses_torch", [False, True])
def test_detector_can_be_pickled(uses_torch):
    runtime = TorchRuntime(YOLO) if uses_torch else Detector.load(YOLO).runtime
    detector, pixels = Detector(runtime, threshold=0.2, image_size=128), draw_squares(100)[0]
    copy = pickle.loads(pickle.dumps(detector))
    assert repr(copy) == repr(detector)
    assert_same_boxes(copy(pixels).boxes, detector(pixels).boxes, 0)


FORK_SCRIPT = """
import os, signal, sys, numpy, yolight
sys.modules.update(dict.fromkeys("av filelock hydra pillow_heif platformdirs scipy tqdm".split()))
detector = yolight.Detector.load(sys.argv[1], threads=2, threshold=0)
pixels = numpy.random.default_rng(0).integers(0, 255, (900, 900, 3), "uint8")
count = len(detector(pixels))
for is_used_in_child in (False, True):
    if os.fork() == 0:
        signal.alarm(20)
        sys.exit(is_used_in_child and len(detector([pixels])[0]) != count)
    assert count and os.wait()[1] == 0
assert "torch" not in sys.modules and os.environ["ORT_DISABLE_TELEMETRY"] == "1"
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows cannot fork")
def test_export_runs_without_torch_and_forked_child_exits():
    subprocess.run([sys.executable, "-c", FORK_SCRIPT, FORMAT1_EXPORT], check=True, timeout=60)


class FileCreatingPickle:
    def __reduce__(self):
        return Path.touch, (Path("executed"),)


def create_nan_export():
    model = onnx.load(FORMAT1_EXPORT)
    for tensor in model.graph.initializer:
        values = onnx.numpy_helper.to_array(tensor) * np.float32("nan")
        tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    return model.SerializeToString()


def test_invalid_weights_file_error_names_the_cause(tmp_path):
    save_file({"w": torch.zeros(1)}, tmp_path / "foreign.safetensors")
    save_file(load_file(YOLO), tmp_path / "newer.safetensors", {"format_version": "99"})
    torch.save([1], tmp_path / "foreign.ckpt")
    cases = {
        write_file(tmp_path / "truncated.safetensors", YOLO.read_bytes()[:-99]): "truncated",
        write_file(
            tmp_path / "truncated.ckpt", (STORED_DIRECTORY / "format1.ckpt").read_bytes()[:9999]
        ): "truncated",
        write_file(tmp_path / "truncated.onnx", b"\x08\x07\x12"): "truncated",
        write_file(tmp_path / "nan.onnx", create_nan_export()): "NaN weights",
        write_file(
            tmp_path / "unsafe.ckpt", pickle.dumps(FileCreatingPickle(), 2)
        ): "not a yolight model",
        tmp_path / "foreign.safetensors": "not a yolight model",
        tmp_path / "foreign.ckpt": "not a yolight model",
        tmp_path / "newer.safetensors": "format version 99.*Upgrade",
        tmp_path / "absent": "does not exist",
    }
    for path, message in cases.items():
        with pytest.raises(UserError, match=f"{path.name}.*{message}"):
            Detector.load(path)
    assert not Path("executed").exists()


def test_packaged_model_has_mask_classes_and_is_under_10_mb():
    assert Detector.load().classes == ("mask_weared_incorrect", "with_mask", "without_mask")
    assert sum(file.stat().st_size for file in PACKAGED_WEIGHTS.parent.iterdir()) <= 10e6


@needs_real_data
def test_fp32_export_of_packaged_model_matches_torch_on_720p_image():
    image = Image.open(REAL_DATA_DIRECTORY / "wild/images/017.jpg").resize((1280, 720))
    actual = Detector(
        OnnxRuntime(PACKAGED_WEIGHTS, 1, build_end_to_end_model(*load_network(PACKAGED_WEIGHTS)))
    )(image)
    expected = Detector(TorchRuntime(PACKAGED_WEIGHTS))(image)
    assert_same_boxes(actual.boxes, expected.boxes, 0.5)
    np.testing.assert_allclose(actual.class_scores, expected.class_scores, atol=0.001)


@needs_real_data
def test_packaged_int8_export_matches_torch_on_720p_image():
    image = Image.open(REAL_DATA_DIRECTORY / "wild/images/017.jpg").resize((1280, 720))
    exported = Detector.load(device="cpu")(image)
    source = Detector(TorchRuntime(PACKAGED_WEIGHTS))(image)
    # The export is int8, so corners and scores have quantization error.
    ious = compute_pairwise_iou(source.boxes, exported.boxes)
    assert len(exported) == len(source) > 0 and ious.max(1).min() > 0.9
    matched_scores = exported.class_scores[ious.argmax(1)]
    np.testing.assert_allclose(matched_scores, source.class_scores, atol=0.05)
