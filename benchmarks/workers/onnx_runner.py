"""Run one ONNX file on one input, for `benchmarks.onnx_runtimes`."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

OUTPUT_NAMES = ["boxes", "class_scores"]


def run_onnxruntime(model_path: str, images: np.ndarray) -> Sequence[np.ndarray]:
    from onnxruntime import InferenceSession

    return InferenceSession(model_path).run(OUTPUT_NAMES, {"images": images})


def run_openvino(model_path: str, images: np.ndarray) -> Sequence[np.ndarray]:
    from openvino import Core

    outputs = Core().compile_model(model_path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(images)
    return [outputs[name] for name in OUTPUT_NAMES]


def run_opencv(model_path: str, images: np.ndarray) -> Sequence[np.ndarray]:
    from cv2 import dnn

    network = dnn.readNetFromONNX(model_path)
    network.setInput(images)
    return network.forward(OUTPUT_NAMES)


RUNTIMES = {"onnxruntime": run_onnxruntime, "openvino": run_openvino, "opencv": run_opencv}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtime", choices=RUNTIMES)
    parser.add_argument("model")
    parser.add_argument("input", help="raw values: uint8 if channels are last, otherwise float32")
    parser.add_argument("shape", type=json.loads, help="the input's, as a JSON list")
    parser.add_argument("output", type=Path, help="receives the outputs by name, as JSON")
    options = parser.parse_args()

    dtype = np.uint8 if options.shape[-1] == 3 else np.float32
    images = np.fromfile(options.input, dtype).reshape(options.shape)
    outputs = zip(OUTPUT_NAMES, RUNTIMES[options.runtime](options.model, images), strict=True)
    options.output.write_text(json.dumps({name: values.tolist() for name, values in outputs}))


if __name__ == "__main__":
    main()
