"""Run exports in third-party runtimes, and compare their detections with yolight's.

    python3 -m venv ../runtimes && ../runtimes/bin/pip install numpy 'opencv-python-headless<5'
    ../runtimes/bin/pip install --no-deps openvino  # omits openvino-telemetry
    npm install --prefix ../web onnxruntime-web
    python -m benchmarks.onnx_runtimes IMAGE CALIBRATION_DIRECTORY \\
        --python ../runtimes/bin/python --npm-directory ../web

The exit status is 1 unless every runtime agrees.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

import yolight
from benchmarks.common.console import create_parser, format_table
from benchmarks.common.processes import build_worker_command, build_worker_environment
from yolight.geometry.box_ops_numpy import compute_pairwise_iou
from yolight.inference.onnx_export.tracing import convert_to_raw_input
from yolight.inference.onnx_session import OnnxSession
from yolight.structures.letterbox import Letterbox
from yolight.structures.model_metadata import ModelMetadata

WEB_RUNNER = Path(__file__).resolve().parent / "workers" / "onnx_runner.mjs"
LONG_SIDE, SCORE_THRESHOLD = 2400, 0.3
MIN_IOU, SCORE_MARGIN = 0.9, 0.1  # int8 kernels round differently in each runtime
EXPORT_TYPES = ("full", "raw")


class Case(NamedTuple):
    """A model input, and yolight's outputs for it."""

    images: np.ndarray
    boxes: np.ndarray  # [N, 4]
    class_scores: np.ndarray  # [N, classes]


def build_case(model: Path, metadata: ModelMetadata, pixels: np.ndarray, is_raw: bool) -> Case:
    """Run the export `model` in yolight, on uint8 `pixels` [height, width, 3]."""
    if not is_raw:
        detections = yolight.Detector.load(model, threshold=SCORE_THRESHOLD)(pixels)
        return Case(pixels[None], detections.boxes, detections.class_scores)
    letterbox = Letterbox.from_sizes((pixels.shape[1], pixels.shape[0]), metadata.image_size)
    network_input = letterbox.transform_image(pixels, metadata.fill)
    images = np.ascontiguousarray(convert_to_raw_input(network_input[None]))
    boxes, class_scores = OnnxSession(model.read_bytes())(images=images)
    return Case(images, boxes[0], class_scores[0])


def compare_outputs(case: Case, boxes: np.ndarray, class_scores: np.ndarray, is_raw: bool) -> str:
    """Return a table cell. Each side's boxes that are well above the threshold must be matched."""
    scores = class_scores.max(1)
    expected_boxes = case.boxes[case.class_scores.max(1) > SCORE_THRESHOLD + SCORE_MARGIN]
    if not len(expected_boxes):
        box_count = (scores > SCORE_THRESHOLD).sum() if is_raw else len(boxes)
        return f"{'DIFFERS' if box_count else 'agrees'}: {box_count} boxes"
    confident_boxes = boxes[scores > SCORE_THRESHOLD + SCORE_MARGIN]
    iou_matrices = (
        compute_pairwise_iou(expected_boxes, boxes),
        compute_pairwise_iou(confident_boxes, case.boxes),
    )
    min_iou = min(ious.max(1, initial=0).min(initial=1) for ious in iou_matrices)
    status = "agrees" if min_iou >= MIN_IOU else "DIFFERS"
    return f"{status}: {len(expected_boxes)} boxes, minimum IoU {min_iou:.3f}"


def check_runtime(command: Sequence[str], model: Path, case: Case, is_raw: bool) -> str:
    """Run `model` with the worker `command`. Return the comparison, or the runtime's error."""
    input_file, output_file = model.with_name("input.bin"), model.with_name("output.json")
    case.images.tofile(input_file)
    process = subprocess.run(
        [*command, model, input_file, json.dumps(case.images.shape), output_file],
        capture_output=True,
        text=True,
        env=os.environ | build_worker_environment(model.parent),
    )
    if process.returncode:
        return f"fails: {process.stderr.strip().splitlines()[-1][:200]}"
    outputs = json.loads(output_file.read_bytes())
    boxes = np.reshape(outputs["boxes"], (-1, 4))
    class_scores = np.reshape(outputs["class_scores"], (-1, case.class_scores.shape[-1]))
    return compare_outputs(case, boxes, class_scores, is_raw)


def build_runtime_commands(options: argparse.Namespace, is_raw: bool) -> dict[str, list[str]]:
    """Return, by name, the worker commands of the runtimes that support an export type."""
    openvino = build_worker_command(options.python, "onnx_runner", "openvino")
    if is_raw:
        return {
            "OpenCV 4": build_worker_command(options.python, "onnx_runner", "opencv"),
            "OpenCV 5": build_worker_command(sys.executable, "onnx_runner", "opencv"),
            "OpenVINO": openvino,
        }
    return {
        "ONNX Runtime": build_worker_command(sys.executable, "onnx_runner", "onnxruntime"),
        "OpenVINO": openvino,
        "onnxruntime-web": ["node", str(WEB_RUNNER), str(options.npm_directory.resolve())],
    }


def check_export(
    options: argparse.Namespace, inputs: Sequence[np.ndarray], export_type: str, precision: str
) -> list[list[str]]:
    """Export the model, and return one table row per runtime, with one cell per input."""
    is_raw = export_type == "raw"
    metadata = yolight.Detector.load(options.weights, device="cpu").metadata
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        model = yolight.export(
            weights=options.weights,
            data=options.calibration_directory,
            int8=precision == "int8",
            raw=is_raw,
            threshold=None if is_raw else SCORE_THRESHOLD,
            out=Path(directory, "model.onnx"),
        )
        cases = [build_case(model, metadata, pixels, is_raw) for pixels in inputs]
        for name, command in build_runtime_commands(options, is_raw).items():
            cells = [check_runtime(command, model, case, is_raw) for case in cases]
            rows.append([f"{export_type}, {precision}", name, *cells])
    return rows


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("image", help="must contain a detection; it is resized to 2,400 px")
    parser.add_argument("calibration_directory", help="images for int8 calibration")
    parser.add_argument("--weights", default="packaged")
    parser.add_argument("--python", required=True, help="an interpreter with OpenVINO and OpenCV 4")
    parser.add_argument("--npm-directory", type=Path, required=True, help="has onnxruntime-web")
    parser.add_argument("--exports", nargs="+", default=EXPORT_TYPES, choices=EXPORT_TYPES)
    options = parser.parse_args()

    image = Image.open(options.image).convert("RGB")
    width, height = (round(side * LONG_SIDE / max(image.size)) for side in image.size)
    inputs = [np.asarray(image.resize((width, height))), np.full((480, 640, 3), 114, np.uint8)]
    rows = []
    for export_type in options.exports:
        for precision in ("fp32", "int8"):
            rows += check_export(options, inputs, export_type, precision)
    print(format_table(["Export", "Runtime", f"A {LONG_SIDE} px image", "A blank image"], rows))
    sys.exit(not all(cell.startswith("agrees") for row in rows for cell in row[2:]))


if __name__ == "__main__":
    main()
