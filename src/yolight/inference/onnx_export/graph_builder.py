"""Builds a serialized ONNX model, either end-to-end or raw."""

from collections.abc import Iterable, Sequence

import numpy as np
import onnx

from yolight.geometry.nms_thresholds import MIN_SCORE_THRESHOLD
from yolight.inference.onnx_export.graph_transforms import (
    add_pre_and_postprocessing,
    fuse_normalization,
)
from yolight.inference.onnx_export.tracing import (
    convert_to_raw_input,
    trace_network,
    trace_raw_yolo,
)
from yolight.models.base import DetectionModel
from yolight.models.yolo import Yolo
from yolight.structures.model_metadata import ModelMetadata


def build_end_to_end_model(
    metadata: ModelMetadata,
    network: DetectionModel,
    calibration_inputs: Sequence[np.ndarray] = (),
    threshold: float = MIN_SCORE_THRESHOLD,
) -> bytes:
    """Return a model from images of any size to detections in image coordinates.

    Args:
        metadata: The model metadata, which is embedded.
        network: The network to trace.
        calibration_inputs: Network inputs, uint8 [height, width, 3]. If there are any, the hidden
            convolutions are quantized to int8.
        threshold: The default of the graph's `threshold` input.
    """
    model = trace_network(network)
    if calibration_inputs:
        # A score threshold of 1 leaves no boxes for NMS, which calibration does not need.
        max_threshold = np.ones(1, np.float32)
        feeds = (
            {"network_input": pixels[None], "threshold": max_threshold}
            for pixels in calibration_inputs
        )
        model = _quantize_to_int8(model, network, feeds)
    if fuse_normalization(model.graph) and calibration_inputs:
        from yolight.inference.onnx_export.quantization import pack_first_convolution

        pack_first_convolution(model.graph)
    return _serialize_model(add_pre_and_postprocessing(model, metadata, threshold), metadata)


def build_raw_model(
    metadata: ModelMetadata, yolo: Yolo, calibration_inputs: Sequence[np.ndarray] = ()
) -> bytes:
    """Return a model from one input of `metadata.image_size` to a box and scores per anchor.

    It has fixed shapes and no NMS. `calibration_inputs` is as in `build_end_to_end_model`.
    """
    model = trace_raw_yolo(yolo, metadata.image_size)
    if calibration_inputs:
        feeds = ({"images": convert_to_raw_input(pixels[None])} for pixels in calibration_inputs)
        model = _quantize_to_int8(model, yolo, feeds)
    return _serialize_model(model, metadata)


def _quantize_to_int8(
    model: onnx.ModelProto, network: DetectionModel, feeds: Iterable[dict]
) -> onnx.ModelProto:
    from yolight.inference.onnx_export.quantization import quantize_model  # slow to import

    return quantize_model(model, feeds, network.get_output_tensor_names())


def _serialize_model(model: onnx.ModelProto, metadata: ModelMetadata) -> bytes:
    onnx.helper.set_model_props(model, metadata.to_strings())
    return model.SerializeToString()
