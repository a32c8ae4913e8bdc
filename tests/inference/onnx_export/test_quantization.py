import cv2
import numpy as np
import onnx
import pytest
from stored_models import YOLO
from support import draw_squares

from yolight.inference.onnx_export import quantization
from yolight.inference.onnx_export.graph_builder import build_end_to_end_model, build_raw_model
from yolight.inference.onnx_session import OnnxSession
from yolight.models.weights import load_network


def test_packed_first_convolution_is_bit_identical(monkeypatch):
    metadata, network = load_network(YOLO)
    pixels = draw_squares(100)[0]
    packed = build_end_to_end_model(metadata, network, [pixels])
    monkeypatch.setattr(quantization, "pack_first_convolution", lambda graph: None)
    unpacked = build_end_to_end_model(metadata, network, [pixels])
    assert [12, 3, 2] in [
        tensor.dims[1:] for tensor in onnx.load_from_string(packed).graph.initializer
    ]
    for width in range(93, 97):  # every remainder modulo the pack width
        feed = {"images": pixels[None, :, :width], "image_size": np.array([width, len(pixels)])}
        actual, expected = OnnxSession(packed, 1)(**feed), OnnxSession(unpacked, 1)(**feed)
        assert len(expected[0]) and all(map(np.array_equal, actual, expected, strict=True))


@pytest.mark.parametrize("export", [build_end_to_end_model, build_raw_model])
def test_int8_export_keeps_output_layers_in_float(export):
    metadata, network = load_network(YOLO)
    network_input = cv2.resize(draw_squares(100)[0], metadata.image_size)
    graph = onnx.load_from_string(export(metadata, network, [network_input])).graph
    float_tensors = [
        tensor for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT
    ]
    filters = [tensor for tensor in float_tensors if len(tensor.dims) == 4]
    assert len(filters) == len(network.get_output_layers())
