import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from stored_models import FASTER_RCNN, STORED_DIRECTORY, YOLO, assert_same_boxes
from support import draw_squares, needs_cuda

from yolight import Detector
from yolight.inference import runtimes
from yolight.inference.runtimes.onnx_runtime import OnnxRuntime
from yolight.inference.runtimes.torch_runtime import TorchRuntime
from yolight.models import devices


def assert_same_outputs(outputs, expected, tolerance):
    """Skip the lowest scores: they tie on flat regions, where rounding decides which NMS keeps."""
    assert len(outputs[0]) == pytest.approx(len(expected[0]), rel=0.05)
    outputs, expected = (
        [part[parts[1].max(1) > 0.02] for part in parts] for parts in (outputs, expected)
    )
    assert len(expected[0])
    for image_index in np.unique(expected[2]):
        is_in_actual, is_in_expected = outputs[2] == image_index, expected[2] == image_index
        assert_same_boxes(outputs[0][is_in_actual], expected[0][is_in_expected], tolerance)
    np.testing.assert_allclose(np.sort(outputs[1], 0), np.sort(expected[1], 0), atol=1e-4)


@pytest.mark.parametrize("weights", [YOLO, FASTER_RCNN], ids=["yolo", "faster_rcnn"])
def test_runtimes_agree_for_any_batch_size_and_threshold(weights):
    dynamic_runtime, fixed_runtime = TorchRuntime(weights), TorchRuntime(weights, fixed_shapes=True)
    onnx_runtime = runtimes.open_runtime(weights, "cpu")
    format1_runtime = OnnxRuntime(weights.with_suffix(".onnx"))
    for batch_size, size in ((1, (96, 64)), (3, (150, 70)), (4, (150, 70))):
        images = np.stack([draw_squares(seed, size)[0] for seed in range(batch_size)])
        for score_threshold in (0.001, 0.3):
            expected = dynamic_runtime(images, score_threshold)
            assert expected[1].max(1).min() > score_threshold
            assert_same_outputs(fixed_runtime(images, score_threshold), expected, 1e-2)
            assert_same_outputs(onnx_runtime(images, score_threshold), expected, 1e-2)
        # A format 1 graph contains that release's NMS, which removes more low-score boxes.
        kept = format1_runtime(images, 0.3)
        kept = [part[kept[1].max(1) > 0.3] for part in kept]
        assert_same_outputs(kept, expected, 1e-2)
    assert set(fixed_runtime.graphs) == {(1, 64, 96, 3), (4, 70, 150, 3)}
    assert not dynamic_runtime.graphs


def test_runtimes_reproduce_stored_export_at_lowest_threshold():
    weights = STORED_DIRECTORY / "format2.safetensors"
    stored_export = OnnxRuntime(STORED_DIRECTORY / "format2.onnx")
    current_runtimes = [TorchRuntime(weights), runtimes.open_runtime(weights, "cpu")]
    for size in ((96, 64), (160, 96)):
        images = np.stack([draw_squares(seed, size)[0] for seed in range(3)])
        # Noise breaks the score ties of flat regions, so that every row is comparable.
        images ^= np.random.default_rng(0).integers(0, 16, images.shape, np.uint8)
        expected_boxes, expected_scores, _ = stored_export(images, 0.001)
        assert expected_scores.max(1).min() < 0.002
        for runtime in current_runtimes:
            boxes, scores, _ = runtime(images, 0.001)
            assert_same_boxes(boxes, expected_boxes, 0.01)
            np.testing.assert_allclose(np.sort(scores, 0), np.sort(expected_scores, 0), atol=1e-4)


def test_auto_device_skips_gpu_without_kernels(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: f"/usr/bin/{name}")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (6, 1))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90"])
    monkeypatch.setattr(devices, "is_cuda_usable", devices.is_cuda_usable.__wrapped__)
    runtimes.prepare_for_cpu(YOLO)
    assert isinstance(runtimes.open_runtime(YOLO, "auto"), OnnxRuntime)


def test_prepared_weights_open_without_torch():
    runtimes.prepare_for_cpu(FASTER_RCNN)
    program = (
        "import sys, yolight; yolight.Detector.load(sys.argv[1], device='cpu');"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, FASTER_RCNN], check=True)


@needs_cuda
def test_two_detectors_capture_concurrently_on_one_or_two_gpus():
    last_index = torch.cuda.device_count() - 1
    detectors = [Detector.load(YOLO, device=f"cuda:{index}") for index in (0, last_index)]
    pixels = draw_squares(100)[0]
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda detector: detector(pixels), 6 * detectors))
    for detections in results:
        assert_same_boxes(detections.boxes, Detector.load(YOLO, device="cpu")(pixels).boxes, 0.5)
    for detector in detectors:
        assert all(function.graph is not None for function in detector.runtime.graphs.values())
