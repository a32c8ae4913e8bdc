"""Conversion of a torch network to an ONNX graph by TorchScript tracing."""

import io
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from yolight.geometry.anchor_generator import clip_boxes
from yolight.geometry.box_ops import decode_box_deltas
from yolight.geometry.nms_thresholds import MIN_SCORE_THRESHOLD
from yolight.inference.onnx_export.graph_transforms import NETWORK_INPUTS, NETWORK_OUTPUTS, OPSET
from yolight.inference.onnx_session import onnxruntime
from yolight.models.base import DetectionModel
from yolight.models.yolo import Yolo
from yolight.structures.letterbox import Size

RAW_OPSET = 17  # the newest opset that OpenCV 4 and TensorRT 8 fully support
EXAMPLE_SHAPE = (2, 96, 160, 3)  # small, so tracing is fast; the graph accepts any shape


class RawYolo(nn.Module):
    """A YOLO without candidate selection or NMS, so that no shape depends on the image content."""

    def __init__(self, yolo: Yolo) -> None:
        super().__init__()
        self.yolo = yolo

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Map float RGB [1, 3, height, width] to boxes [1, anchors, 4] and their class scores."""
        height, width = (int(side) for side in images.shape[2:])
        outputs = self.yolo.run_heads(self.yolo.pyramid(images.permute(0, 2, 3, 1).clone()))
        boxes = decode_box_deltas(self.yolo.anchor_generator(width, height), outputs.box_deltas)
        return clip_boxes(boxes, width, height), outputs.class_scores


def trace_network(network: DetectionModel) -> onnx.ModelProto:
    """Return a graph with dynamic batch and input sizes that includes box decoding and NMS."""
    example_inputs = (
        torch.zeros(EXAMPLE_SHAPE, dtype=torch.uint8),
        torch.tensor([MIN_SCORE_THRESHOLD]),
    )
    dynamic_axes = {NETWORK_INPUTS[0]: {0: "batch", 1: "input_height", 2: "input_width"}}
    dynamic_axes |= {name: {0: "detections"} for name in NETWORK_OUTPUTS}
    return _trace_module(
        network, example_inputs, OPSET, NETWORK_INPUTS, NETWORK_OUTPUTS, dynamic_axes
    )


def trace_raw_yolo(yolo: Yolo, input_size: Size) -> onnx.ModelProto:
    """Return a graph for one input of `input_size` (width, height), with an output per anchor."""
    example_inputs = (torch.zeros(1, 3, input_size[1], input_size[0]),)
    output_names = ("boxes", "class_scores")
    return _trace_module(
        RawYolo(yolo).eval(), example_inputs, RAW_OPSET, ("images",), output_names, {}
    )


def convert_to_raw_input(images: np.ndarray) -> np.ndarray:
    """Convert uint8 [1, height, width, 3] to a raw export's float32 [1, 3, height, width]."""
    return images.transpose(0, 3, 1, 2).astype(np.float32)


def _trace_module(
    module: nn.Module,
    example_inputs: tuple[Tensor, ...],
    opset: int,
    input_names: tuple[str, ...],
    output_names: tuple[str, ...],
    dynamic_axes: dict[str, dict[int, str]],
) -> onnx.ModelProto:
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        # Every training run ends with an export. Tracing takes about 1 s, and the dynamo exporter
        # over 10 s.
        torch.onnx.export(
            module,
            example_inputs,
            file,  # type: ignore[arg-type]
            dynamo=False,
            opset_version=opset,
            input_names=input_names,
            output_names=output_names,
            dynamic_axes=dynamic_axes,
        )
    return _simplify_model(file.getvalue())


def _simplify_model(model: bytes) -> onnx.ModelProto:
    """Fold constants and eliminate common subexpressions, using only standard operators."""
    with tempfile.TemporaryDirectory() as directory:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(Path(directory, "simple.onnx"))
        options.intra_op_num_threads = 1
        onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        simplified = onnx.load(options.optimized_model_filepath)
    standard_opset = next(opset for opset in simplified.opset_import if not opset.domain)
    simplified.ClearField("opset_import")  # ONNX Runtime lists all of its domains, even unused ones
    simplified.opset_import.append(standard_opset)
    for node in simplified.graph.node:
        node.doc_string = ""  # stack traces, which contain local file paths
    return simplified
