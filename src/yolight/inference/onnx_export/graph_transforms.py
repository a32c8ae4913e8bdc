"""Transforms of a traced ONNX graph: adding pre- and postprocessing, and fusing normalization.

Tracing cannot record loops or branches, so preprocessing and postprocessing are written in ONNX
text syntax, in the `.onnxtxt` files of this package. `_render_graph_text` substitutes each `$name`.
"""

from collections.abc import Iterator
from pathlib import Path
from string import Template

import numpy as np
import onnx
import onnx.inliner
from onnx import GraphProto, ModelProto, TensorProto, numpy_helper

from yolight.geometry.nms_thresholds import CLASS_AGNOSTIC_IOU_THRESHOLD, PER_CLASS_IOU_THRESHOLD
from yolight.inference import tiling
from yolight.models.fpn import PIXEL_MEAN, PIXEL_STD
from yolight.structures.model_metadata import ModelMetadata

OPSET = 18
IR_VERSION = 8  # the oldest version that supports this opset
# The value names of the traced network, which the `.onnxtxt` graphs use too.
NETWORK_INPUTS = ("network_input", "threshold")
NETWORK_OUTPUTS = ("network_boxes", "network_scores", "network_indices")

_OPSET_IMPORTS = f'opset_import: ["" : {OPSET}, "yolight" : 1]'
_TENSOR_TYPES = ("BOOL", "DOUBLE", "FLOAT", "INT64", "UINT8")

NORMALIZATION_OPS = ["Transpose", "Cast", "Sub", "Mul"]
REQUANTIZATION_OPS = ["QuantizeLinear", "DequantizeLinear"]


def add_pre_and_postprocessing(
    network: ModelProto, metadata: ModelMetadata, threshold: float
) -> ModelProto:
    """Wrap `network` in the graph that letterboxes or tiles images and maps the boxes back.

    Only the input `images` is required. `threshold` and `metadata.image_size` become the defaults
    of the other two inputs.
    """
    model = onnx.inliner.inline_local_functions(
        onnx.parser.parse_model(_render_graph_text(metadata))
    )
    _insert_network(network.graph, model.graph)
    defaults: dict[str, np.ndarray] = {
        "threshold": np.array([threshold], np.float32),
        "image_size": np.array(metadata.image_size, np.int64),
    }
    for name, value in defaults.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    del model.opset_import[1:]  # "yolight" is inlined
    return model


def fuse_normalization(graph: onnx.GraphProto) -> bool:
    """Replace the cast, subtraction and multiplication of the input by one `DequantizeLinear`.

    They are equivalent because `PIXEL_MEAN` is an integer. This turns three passes over the input
    into one, and into none before an int8 convolution, which then reads the uint8 input directly.

    Returns:
        Whether the graph was changed. It is not for a backbone with other pixel statistics.
    """
    chain = find_linear_chain(
        graph, graph.input[0].name, len(NORMALIZATION_OPS + REQUANTIZATION_OPS)
    )
    op_types = [node.op_type for node in chain]
    if op_types != NORMALIZATION_OPS + REQUANTIZATION_OPS:
        if op_types[: len(NORMALIZATION_OPS)] != NORMALIZATION_OPS:
            return False
        chain = chain[: len(NORMALIZATION_OPS)]
    transpose, *replaced, last = chain
    old_inputs = {name for node in chain for name in node.input}

    constants = {"pixel_scale": np.float32(1 / PIXEL_STD), "pixel_mean": np.uint8(PIXEL_MEAN)}
    for name, value in constants.items():
        graph.initializer.append(numpy_helper.from_array(np.array(value), name))
    inputs = [transpose.output[0], *constants]
    last.CopyFrom(onnx.helper.make_node("DequantizeLinear", inputs, list(last.output), "pixels"))
    for node in replaced:
        graph.node.remove(node)
    # Runtimes warn about unused initializers.
    unused_names = old_inputs - {
        name for subgraph in iterate_graphs(graph) for node in subgraph.node for name in node.input
    }
    for tensor in [tensor for tensor in graph.initializer if tensor.name in unused_names]:
        graph.initializer.remove(tensor)
    return True


def find_linear_chain(
    graph: onnx.GraphProto, value_name: str, max_length: int
) -> list[onnx.NodeProto]:
    """Return up to `max_length` nodes after `value_name`, while each value has one consumer."""
    chain: list[onnx.NodeProto] = []
    while len(chain) < max_length:
        consumers = [node for node in graph.node if value_name in node.input]
        if not chain:  # box decoding also reads the shape of the input
            consumers = [node for node in consumers if node.op_type != "Shape"]
        if len(consumers) != 1:
            break
        chain.append(consumers[0])
        value_name = consumers[0].output[0]
    return chain


def iterate_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    """Yield `graph` and, recursively, the subgraphs of its branches and loops."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from iterate_graphs(attribute.g)


def _render_graph_text(metadata: ModelMetadata) -> str:
    class_count = len(metadata.classes)
    min_side_fraction = (
        tiling.SIDE_RANGE_OVERLAP_START * tiling.OVERLAP_FRACTION / tiling.TILE_SCALE_FACTOR
    )
    values = {
        "function": f'<domain: "yolight", {_OPSET_IMPORTS}>',
        "inputs": "uint8[batch, height, width, 3] images, float[1] threshold, int64[2] image_size",
        "outputs": f"float[objects, 4] boxes, float[objects, {class_count}] class_scores, "
        "int64[objects] image_index",
        "classes": class_count,
        "zero_scores": ", ".join(["0"] * class_count),
        "fill": metadata.fill,
        "span": metadata.span,
        "tile": metadata.tile,
        "OVERLAP_FRACTION": tiling.OVERLAP_FRACTION,
        "TILE_SCALE_FACTOR": tiling.TILE_SCALE_FACTOR,
        "CORE_MARGIN_FRACTION": tiling.CORE_MARGIN_FRACTION,
        "MIN_SIDE_FRACTION": min_side_fraction,
        "PER_CLASS_IOU_THRESHOLD": PER_CLASS_IOU_THRESHOLD,
        "CLASS_AGNOSTIC_IOU_THRESHOLD": CLASS_AGNOSTIC_IOU_THRESHOLD,
    }
    values |= {name: TensorProto.DataType.Value(name) for name in _TENSOR_TYPES}
    file_names = ("tiled.onnxtxt" if metadata.tile else "untiled.onnxtxt", "letterbox.onnxtxt")
    text = "".join(Path(__file__).with_name(name).read_text() for name in file_names)
    return f"<ir_version: {IR_VERSION}, {_OPSET_IMPORTS}>\n{Template(text).substitute(values)}"


def _insert_network(network: GraphProto, outer_graph: GraphProto) -> None:
    """Replace the `Network` placeholder node of `outer_graph` with the nodes of `network`."""
    graph, index = next(
        (graph, index)
        for graph in iterate_graphs(outer_graph)
        for index, node in enumerate(graph.node)
        if node.op_type == "Network"
    )
    later_nodes = list(graph.node[index + 1 :])
    del graph.node[index:]
    graph.node.extend([*network.node, *later_nodes])
    graph.initializer.extend(network.initializer)
