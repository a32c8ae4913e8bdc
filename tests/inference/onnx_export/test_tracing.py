import numpy as np
from stored_models import YOLO, assert_same_boxes
from support import draw_squares

from yolight.inference.onnx_export.tracing import trace_network
from yolight.inference.onnx_session import OnnxSession
from yolight.inference.runtimes.torch_runtime import TorchRuntime
from yolight.models.weights import load_network


def test_torchscript_exporter_is_available():
    """torch has deprecated it, and `tracing.py` depends on it for its short export time."""
    session = OnnxSession(trace_network(load_network(YOLO)[1]).SerializeToString(), 1)
    images = draw_squares(100, (128, 80))[0][None]  # not the traced shape
    boxes = session(network_input=images, threshold=np.float32([0.3]))[0]
    assert_same_boxes(boxes, TorchRuntime(YOLO)(images, 0.3)[0], 0.01)
