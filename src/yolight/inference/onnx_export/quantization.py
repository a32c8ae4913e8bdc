"""Static int8 quantization of hidden convolutions. Output layers and box decoding stay float32."""

import logging
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import yolight.inference.onnx_session  # noqa: F401 (disables telemetry before the last import)
from yolight.inference.onnx_export.graph_transforms import find_linear_chain
from yolight.models.fpn import PIXEL_MEAN

# isort: split
from onnxruntime import quantization

PACK_WIDTH, KERNEL_SIZE, STRIDE = 4, 3, 2  # pixels
OUTPUTS_PER_PACK = PACK_WIDTH // STRIDE
STEM_OPS = ["Transpose", "DequantizeLinear", "Conv", "QuantizeLinear"]
UNPACKED_ATTRIBUTES = {"kernel_shape": [KERNEL_SIZE] * 2, "strides": [STRIDE] * 2, "pads": [1] * 4}
PACKED_ATTRIBUTES = {"kernel_shape": [KERNEL_SIZE, 2], "strides": [STRIDE, 1], "pads": [1, 1, 1, 0]}

# Rows are padded to a multiple of `PACK_WIDTH` with the zero point, and cropped afterwards.
PACK_GRAPH = """before () => () {{
    pack_width = Shape <start = 2, end = 3> ({pixels})
    pack_negative_width = Neg (pack_width)
    pack_size = Constant <value_ints = [{pack}]> ()
    pack_padding = Mod (pack_negative_width, pack_size)
    pack_zeros = Constant <value_ints = [0, 0, 0, 0, 0, 0]> ()
    pack_zero = Constant <value_ints = [0]> ()
    pack_pads = Concat <axis = 0> (pack_zeros, pack_padding, pack_zero)
    pack_zero_point = Constant <value = uint8 {{{zero_point}}}> ()
    pack_padded = Pad ({pixels}, pack_pads, pack_zero_point)
    pack_shape = Constant <value_ints = [0, 0, -1, {channels}]> ()
    packs = Reshape (pack_padded, pack_shape)
}}"""
UNPACK_GRAPH = """after () => () {{
    pack_pairs = Transpose <perm = [0, 2, 3, 1]> (pack_outputs)
    pack_map_shape = Constant <value_ints = [0, 0, -1, {filters}]> ()
    pack_map = Reshape (pack_pairs, pack_map_shape)
    pack_one = Constant <value_ints = [1]> ()
    pack_two = Constant <value_ints = [2]> ()
    pack_width_plus_one = Add (pack_width, pack_one)
    pack_columns = Div (pack_width_plus_one, pack_two)
    pack_cropped = Slice (pack_map, pack_zero, pack_columns, pack_two)
    pack_result = Transpose <perm = [0, 3, 1, 2]> (pack_cropped)
}}"""


Feed = dict[str, np.ndarray]

INTERMEDIATE_OPS = ("Relu", "Add", "Concat", "Resize", "MaxPool")


class CalibrationReader(quantization.CalibrationDataReader):
    """Supplies calibration feeds to ONNX Runtime's quantizer."""

    def __init__(self, feeds: Iterable[Feed]) -> None:
        self.feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self.feeds, None)


def quantize_model(
    model: onnx.ModelProto, feeds: Iterable[Feed], output_tensor_names: set[str]
) -> onnx.ModelProto:
    """Return `model` with its hidden convolutions quantized to int8.

    Args:
        model: The float32 model.
        feeds: Calibration inputs. Each activation's range is its minimum and maximum over them.
        output_tensor_names: The weights of the output layers, which stay float32.
    """
    with tempfile.TemporaryDirectory() as directory, _suppress_quantizer_log():
        float_path, int8_path = Path(directory, "float.onnx"), Path(directory, "int8.onnx")
        onnx.save(model, float_path)
        quantization.quantize_static(
            float_path,
            int8_path,
            CalibrationReader(feeds),
            nodes_to_quantize=_list_hidden_nodes(model.graph, output_tensor_names),
            per_channel=True,
            reduce_range=True,  # 7-bit weights: full ones overflow on CPUs without VNNI
            activation_type=quantization.QuantType.QUInt8,
        )
        return onnx.load(int8_path)


def pack_first_convolution(graph: onnx.GraphProto) -> None:
    """Make the first int8 convolution read four pixels at a time, with bit-identical results.

    ONNX Runtime's fast int8 kernel needs a multiple of four input channels. With three it takes a
    slow path, which costs a fifth of a small network's time. A row of pixels [width, 3] has the
    same bytes as [width / 4, 12], on which a convolution with twice the filters gives two outputs
    per step:

        packs     |  -4  -3  -2  -1  |  0  1  2  3  |
        filter 1                  x     x  x
        filter 2                           x  x  x

    `fuse_normalization` must have been applied to `graph`. Any other kind of stem is unchanged.
    """
    chain = find_linear_chain(graph, graph.input[0].name, len(STEM_OPS))
    if [node.op_type for node in chain] != STEM_OPS:
        return
    transpose, _, convolution, quantize = chain
    attributes = {attribute.name: attribute for attribute in convolution.attribute}
    if any(list(attributes[name].ints) != value for name, value in UNPACKED_ATTRIBUTES.items()):
        return

    for name, value in PACKED_ATTRIBUTES.items():
        attributes[name].CopyFrom(helper.make_attribute(name, value))
    filter_count = _pack_weights(graph, convolution)
    pack_text = PACK_GRAPH.format(
        pixels=transpose.input[0], pack=PACK_WIDTH, zero_point=PIXEL_MEAN, channels=3 * PACK_WIDTH
    )
    unpack_text = UNPACK_GRAPH.format(filters=filter_count)
    _insert_nodes(graph, list(graph.node).index(transpose), pack_text)
    _insert_nodes(graph, list(graph.node).index(quantize) + 1, unpack_text)
    for node in graph.node:
        node.input[:] = [
            "pack_result" if name == quantize.output[0] else name for name in node.input
        ]
    transpose.input[0], quantize.output[0] = "packs", "pack_outputs"
    del graph.value_info[:]  # some of the inferred shapes are now stale


def _pack_weights(graph: onnx.GraphProto, convolution: onnx.NodeProto) -> int:
    """Pack the filters, biases, scales and zero points. Return the original filter count."""
    dequantize_nodes = [node for node in graph.node if node.output[0] in convolution.input[1:]]
    names = {name for node in dequantize_nodes for name in node.input}
    for tensor in graph.initializer:
        if tensor.name in names:
            values = numpy_helper.to_array(tensor)
            if values.ndim == 4:
                filter_count, values = len(values), _pack_filters(values)
            else:
                values = np.tile(values, OUTPUTS_PER_PACK)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    return filter_count


def _pack_filters(weights: np.ndarray) -> np.ndarray:
    """Convert [filters, 3, rows, columns] to [2 * filters, 12, rows, 2]."""
    filter_count = len(weights)
    padded_weights = np.zeros(
        (OUTPUTS_PER_PACK, filter_count, 3, KERNEL_SIZE, 2 * PACK_WIDTH), weights.dtype
    )
    for output_index in range(OUTPUTS_PER_PACK):
        first_column = PACK_WIDTH + STRIDE * output_index - KERNEL_SIZE // 2
        padded_weights[output_index, ..., first_column : first_column + KERNEL_SIZE] = weights
    # Axes: filter, channel, row, pack, pixel.
    by_pack = padded_weights.reshape(-1, 3, KERNEL_SIZE, 2, PACK_WIDTH)
    return by_pack.transpose(0, 4, 1, 2, 3).reshape(-1, 3 * PACK_WIDTH, KERNEL_SIZE, 2)


def _insert_nodes(graph: onnx.GraphProto, index: int, text: str) -> None:
    for offset, node in enumerate(onnx.parser.parse_graph(text).node):
        graph.node.insert(index + offset, node)


def _list_hidden_nodes(graph: onnx.GraphProto, output_tensor_names: set[str]) -> list[str]:
    """Return the nodes from the first to the last hidden convolution, which all run in int8."""
    hidden_values: set[str] = set()
    names = []
    # A wrapper module prefixes the tensor names, so they are compared by suffix.
    suffixes = tuple(output_tensor_names)
    for node in graph.node:
        is_convolution = node.op_type == "Conv" and not node.input[1].endswith(suffixes)
        is_intermediate = node.op_type in INTERMEDIATE_OPS and node.input[0] in hidden_values
        if is_convolution or is_intermediate:
            hidden_values.update(node.output)
            names.append(node.name)
    return names


@contextmanager
def _suppress_quantizer_log() -> Iterator[None]:
    """Filter the quantizer's root logger warning about preprocessing, which is already done."""
    root_logger, null_handler = logging.getLogger(), logging.NullHandler()

    def is_from_other_package(record: logging.LogRecord) -> bool:
        return "onnxruntime" not in record.pathname

    # Without a handler, `logging.warning` would install one permanently.
    root_logger.addHandler(null_handler)
    root_logger.addFilter(is_from_other_package)
    try:
        yield
    finally:
        root_logger.removeFilter(is_from_other_package)
        root_logger.removeHandler(null_handler)
