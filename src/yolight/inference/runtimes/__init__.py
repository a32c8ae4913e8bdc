"""The `Runtime` protocol, and selection of the fastest runtime for a model and device."""

import shutil
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

import numpy as np

from yolight.errors import require
from yolight.inference.runtimes.hugging_face_runtime import HuggingFaceRuntime
from yolight.runs import PACKAGED_WEIGHTS, Weights, find_weights
from yolight.structures.model_metadata import ModelMetadata
from yolight.structures.model_names import is_hugging_face_model
from yolight.system.files import compute_file_digest

EXPORT_VERSION = 4  # increment when the exported graph changes, to invalidate cached exports


class Runtime(Protocol):
    """Runs a network, including NMS, on a batch of network inputs."""

    metadata: ModelMetadata
    batch_size: int  # the preferred batch size; at 1, `Detector.stream` calls from many threads

    def __call__(self, images: np.ndarray, score_threshold: float) -> list[np.ndarray]:
        """Return boxes [N, 4], class scores [N, classes] and image indices [N], in any order.

        Args:
            images: Letterboxed images, uint8 RGB [batch, height, width, 3].
            score_threshold: Detections with this score or less may be omitted.
        """


def open_runtime(weights: Weights, device: str = "auto", threads: int = 0) -> Runtime:
    """Return a runtime for `weights`: ONNX Runtime on a CPU, and torch on a GPU.

    Args:
        weights: Anything that `Detector.load` accepts. `hf:NAME` always runs in torch.
        device: auto, cpu, cuda, cuda:N or mps.
        threads: The thread limit of one ONNX Runtime call; 0 is every core.
    """
    if is_hugging_face_model(weights):
        if device == "auto":
            device = "cuda" if _has_gpu() else "cpu"
        return HuggingFaceRuntime(str(weights), device)
    path = find_weights(weights)
    if device == "auto":
        device = "cuda" if path.suffix != ".onnx" and _has_gpu() else "cpu"
    if device == "cpu":
        from yolight.inference.runtimes.onnx_runtime import OnnxRuntime

        return OnnxRuntime(_get_onnx_path(path), threads)
    require(
        path.suffix != ".onnx",
        f"{path} runs only on the CPU. For device={device}, use the run directory or a "
        ".safetensors file.",
    )
    from yolight.inference.runtimes.torch_runtime import TorchRuntime

    return TorchRuntime(path, device)


def prepare_for_cpu(weights: Path) -> None:
    """Export `weights` to the cache now, so that their first use on a CPU need not load torch."""
    _get_onnx_path(find_weights(weights))


def _has_gpu() -> bool:
    # torch takes seconds to import, so it is imported only if there is an NVIDIA driver.
    if not (shutil.which("nvidia-smi") and find_spec("torch")):
        return False
    from yolight.models.devices import is_cuda_usable

    return is_cuda_usable()


def _get_onnx_path(path: Path) -> Path:
    """Return the ONNX file for `path`. Other formats are exported once, into the cache."""
    if path.suffix == ".onnx" or path == PACKAGED_WEIGHTS:
        return path.with_suffix(".onnx")
    from yolight.system.cache import get_or_build_entry

    def write_export(entry: Path) -> None:
        from yolight.inference.onnx_export.digest import append_digest
        from yolight.inference.onnx_export.graph_builder import build_end_to_end_model
        from yolight.models.weights import load_network

        (entry / "model.onnx").write_bytes(
            append_digest(build_end_to_end_model(*load_network(path)))
        )

    return (
        get_or_build_entry(f"onnx-{EXPORT_VERSION}-{compute_file_digest(path)[:24]}", write_export)
        / "model.onnx"
    )
