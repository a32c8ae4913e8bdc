"""Exported graphs, run by ONNX Runtime alone, as in deployment."""

import re
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from stored_models import FASTER_RCNN, YOLO, assert_same_boxes, draw_square_grid
from support import REPOSITORY_ROOT, compose_run_settings, create_metadata, draw_squares

from yolight import Detector
from yolight.geometry.box_ops_numpy import compute_pairwise_iou
from yolight.inference.onnx_export.graph_builder import build_end_to_end_model, build_raw_model
from yolight.inference.onnx_export.tracing import convert_to_raw_input
from yolight.inference.onnx_session import OnnxSession
from yolight.inference.runtimes.onnx_runtime import OnnxRuntime
from yolight.inference.runtimes.torch_runtime import TorchRuntime
from yolight.models.weights import build_network, load_network


@pytest.fixture(scope="module", params=[YOLO, FASTER_RCNN], ids=["yolo", "faster_rcnn"])
def export_and_detector(request):
    """A session of an export, and a detector of its source model."""
    model = build_end_to_end_model(*load_network(request.param))
    onnx.checker.check_model(model)
    return OnnxSession(model, 1), Detector(TorchRuntime(request.param), threshold=0.3)


@pytest.mark.parametrize(
    "size", [(96, 64), (40, 30), (191, 129), (192, 128), (2400, 1601), (1001, 1203), (777, 300)]
)
def test_export_matches_detector_at_any_image_size(export_and_detector, size):
    session, detector = export_and_detector
    batch = np.stack([cv2.resize(draw_squares(seed)[0], size) for seed in (100, 101)])
    boxes, scores, image_indices = session(images=batch)
    for index, pixels in enumerate(batch):
        is_kept = (image_indices == index) & (scores.max(1) >= 0.3)
        assert_same_boxes(boxes[is_kept], detector(pixels).boxes, 0.002 * max(size))
    assert (boxes >= 0).all() and (boxes <= 2 * size).all() and (boxes[:, 2:] > boxes[:, :2]).all()


def test_threshold_and_image_size_inputs_override_defaults(export_and_detector):
    (session, detector), pixels = export_and_detector, draw_squares(100, (200, 100))[0]
    settings = {"threshold": np.float32([0.3]), "image_size": np.array([128, 128])}
    boxes, _, _ = session(images=pixels[None], **settings)
    assert_same_boxes(boxes, detector.with_settings(image_size=128)(pixels).boxes, 0.3)
    assert len(session(images=pixels[None])[0]) > len(boxes)


@pytest.mark.parametrize("shape", [(1, 1, 1, 3), (2, 3, 2000, 3), (1, 300, 400, 3)])
def test_blank_image_gives_empty_outputs(export_and_detector, shape):
    blank, threshold = np.full(shape, 114, np.uint8), np.float32([0.3])
    outputs = export_and_detector[0](images=blank, threshold=threshold)
    assert [output.shape for output in outputs] == [(0, 4), (0, 2), (0,)]


def test_export_of_tiled_model_matches_detector():
    metadata, network = load_network(YOLO)
    source = TorchRuntime(YOLO)
    source.metadata = replace(metadata, image_size=(500, 500), tile=96)
    model = build_end_to_end_model(source.metadata, network, threshold=0.3)
    small = draw_square_grid()[0]
    small[:, 300:] = 120
    small[100:200, 350:450] = (30, 60, 230)  # too large for all but the last tile
    large = small.repeat(3, 0).repeat(3, 1)
    for pixels in (small, large, draw_squares(100)[0]):
        expected = Detector(source, threshold=0.3)(pixels)
        assert set(expected.labels) == {"blue", "red"}
        boxes, _, image_indices = OnnxSession(model, 1)(images=np.stack([pixels, pixels]))
        for index in (0, 1):
            assert_same_boxes(
                boxes[image_indices == index], expected.boxes, 0.002 * pixels.shape[1]
            )
        export_detector = Detector(OnnxRuntime(YOLO, 1, model), threshold=0.3)
        assert_same_boxes(export_detector(pixels).boxes, expected.boxes, 0.01)


def test_export_matches_detector_at_lowest_threshold(export_and_detector):
    session, detector = export_and_detector
    for seed in range(100, 104):
        pixels = draw_squares(seed)[0]
        boxes, scores, _ = session(images=pixels[None])
        expected = detector(pixels, threshold=0.001)
        assert len(expected) > len(expected.above(0.3))
        assert_same_boxes(boxes, expected.boxes, 0.01)
        np.testing.assert_allclose(np.sort(scores.max(1))[::-1], expected.scores, atol=1e-5)


def create_noisy_grid():
    """Return an image on which runtimes can agree exactly.

    Noise breaks the score ties of flat regions, and the one downscaled tile is exactly halved, so
    that OpenCV and ONNX Runtime round its pixels identically.
    """
    pixels = draw_square_grid()[0][:128, :192]
    return pixels ^ np.random.default_rng(0).integers(0, 16, pixels.shape, np.uint8)


@pytest.fixture(scope="module")
def tiled_export_and_detector():
    """A tiled export with per-class thresholds, and a detector on its source."""
    metadata, network = load_network(YOLO)
    source = TorchRuntime(YOLO)
    source.metadata = replace(metadata, image_size=(500, 500), tile=96, thresholds={"blue": 0.004})
    return build_end_to_end_model(source.metadata, network), Detector(source)


def test_tiled_export_matches_detector_on_overlapping_classes(tiled_export_and_detector):
    (model, detector), pixels = tiled_export_and_detector, create_noisy_grid()
    expected = detector(pixels, threshold=0.001)
    blue, red = expected.of_classes("blue"), expected.of_classes("red")
    ious = compute_pairwise_iou(blue.boxes, red.boxes)
    assert 0.5 < ious.max() <= 0.7
    assert_same_boxes(OnnxSession(model, 1)(images=pixels[None])[0], expected.boxes, 0.01)


def run_documented_example(model, pixels):
    """Run the ONNX Runtime example of the export page, and return its variables."""
    Path("model.onnx").write_bytes(model)
    Image.fromarray(pixels).save("street.jpg", quality=95)
    page = (REPOSITORY_ROOT / "docs/export.md").read_text("utf-8")
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(next(block for block in blocks if "import onnxruntime" in block), variables := {})
    return variables


@pytest.mark.parametrize("thresholds", [{"blue": 0.003, "red": 0.02}, {"blue": 0.003}, "tiled"])
def test_documented_example_matches_detector(thresholds, tiled_export_and_detector):
    if thresholds == "tiled":
        model, pixels = tiled_export_and_detector[0], create_noisy_grid()
    else:
        metadata, network = load_network(YOLO)
        model = build_end_to_end_model(replace(metadata, thresholds=thresholds), network)
        pixels = draw_squares(100)[0]
    variables = run_documented_example(model, pixels)
    expected = Detector.load("model.onnx")("street.jpg")
    assert len(expected) > len(expected.above(0.3))
    assert_same_boxes(variables["boxes"], expected.boxes, 0.01)
    assert variables["labels"].tolist() == expected.labels.tolist()


@pytest.mark.parametrize(
    "settings",
    [
        ["model=yolo_dinov2"],
        ["model.backbone=resnet10t", "+model.pixel_statistics=[[0.4,0.5,0.6],[0.2,0.3,0.4]]"],
    ],
    ids=["dinov2", "timm"],
)
def test_other_backbones_support_dynamic_and_raw_export(settings):
    torch.manual_seed(0)
    metadata = create_metadata(
        compose_run_settings(*settings, "anchors=general", "image_size=[96,64]")
    )
    network = build_network(metadata).eval().requires_grad_(False)
    if network.frozen_features:
        del network.frozen_features.vit.blocks[1:]  # all blocks have the same operators
    for layer in network.get_output_layers():
        layer.weight.mul_(30)  # so that the outputs depend on the image
    runtime = OnnxRuntime(YOLO, 1, build_end_to_end_model(metadata, network))
    for size in ((150, 70), (96, 64)):
        images = np.random.default_rng(0).integers(0, 255, (1, *size[::-1], 3), np.uint8)
        boxes, scores, _ = network(torch.from_numpy(images))
        outputs = runtime(images, 0.001)
        np.testing.assert_allclose(outputs[1][0], scores[0], rtol=1e-3)
        np.testing.assert_allclose(outputs[0][0], boxes[0], atol=0.05)
    raw_session = OnnxSession(build_raw_model(metadata, network), 1)
    raw_scores = raw_session(images=convert_to_raw_input(images))[1]
    assert raw_scores.max() == pytest.approx(float(scores.max()), rel=1e-3)


def test_raw_export_has_fixed_shapes_and_only_portable_operators():
    model = onnx.load_from_string(build_raw_model(*load_network(YOLO)))
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    for value in (*graph.input, *graph.value_info, *graph.output):
        assert all(side.dim_value > 0 for side in value.type.tensor_type.shape.dim)
    unportable_ops = {
        "If",
        "Loop",
        "NonMaxSuppression",
        "NonZero",
        "TopK",
        "Shape",
        "Range",
        "Cast",
    }
    assert not unportable_ops & {node.op_type for node in graph.node}
