"""Runs a model in torch. On CUDA it uses half precision and CUDA graphs."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import pairwise
from pathlib import Path
from threading import Lock

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from yolight.errors import UserError, require
from yolight.geometry.nms import select_detections
from yolight.geometry.nms_thresholds import MIN_SCORE_THRESHOLD
from yolight.models.devices import CudaGraphFunction, is_cuda_usable
from yolight.models.weights import load_network

CUDA_BATCH_SIZE, CPU_BATCH_SIZE = 32, 4
MAX_CUDA_GRAPHS = 64  # further input shapes run eagerly
MAX_CPU_NMS_CANDIDATES = 500  # up to this count, NMS on the CPU saves 60 kernel launches

# Everything except replay runs in this thread: cuDNN warms up per thread, and two runtimes on one
# GPU must not capture concurrently.
_CAPTURE_EXECUTOR = ThreadPoolExecutor(1)


class TorchRuntime:
    """A `Runtime` for a weights file or checkpoint.

    Args:
        path: The weights file or checkpoint.
        device: cpu, cuda, cuda:N or mps.
        fixed_shapes: Use few tensor shapes, which never depend on the image content. CUDA graphs
            require this, so it is the default on CUDA. On other devices it only adds time.
    """

    def __init__(self, path: Path, device: str = "cpu", fixed_shapes: bool | None = None) -> None:
        self._arguments = (path.resolve(), device, fixed_shapes)
        self.device = resolve_device(device)
        self.is_cuda = self.device.type == "cuda"
        self.fixed_shapes = self.is_cuda if fixed_shapes is None else fixed_shapes
        self.batch_size = CUDA_BATCH_SIZE if self.is_cuda else CPU_BATCH_SIZE

        self.metadata, network = load_network(path)
        _fuse_batch_norms(network)
        for layer in network.modules():
            if self.is_cuda and isinstance(layer, nn.Conv2d | nn.Linear):
                layer.half()
        self.network = network.to(self.device).to(memory_format=torch.channels_last)

        self.graphs: dict[tuple[int, ...], CudaGraphFunction] = {}
        self._pool = torch.cuda.graph_pool_handle() if self.is_cuda else None
        self._lock = Lock()  # the graphs share that pool's memory

    def __reduce__(self) -> tuple:
        return TorchRuntime, self._arguments

    def __call__(self, images: np.ndarray, score_threshold: float) -> list[np.ndarray]:
        if not self.is_cuda:
            return self._run_batch(images, score_threshold)
        with self._lock:
            graph_function = self.graphs.get(_get_padded_shape(images.shape))
            if graph_function is not None and graph_function.graph is not None:
                return self._run_batch(images, score_threshold)
            return _CAPTURE_EXECUTOR.submit(self._run_batch, images, score_threshold).result()

    @torch.no_grad()
    def _run_batch(self, images: np.ndarray, score_threshold: float) -> list[np.ndarray]:
        # A graph is captured on the current device's stream, and replayed there.
        with torch.cuda.device(self.device) if self.is_cuda else nullcontext():
            batch = torch.from_numpy(images).to(self.device)
            if self.fixed_shapes:
                boxes, scores = self._predict_with_fixed_shapes(batch)
            else:
                boxes, scores = self._predict_candidates(batch, score_threshold)
            if (
                len(images) == 1
                and (scores.amax(-1) > score_threshold).sum() <= MAX_CPU_NMS_CANDIDATES
            ):
                boxes, scores = boxes.cpu(), scores.cpu()
            outputs = select_detections(boxes, scores, score_threshold)
            return [output.cpu().numpy() for output in outputs]

    def _predict_with_fixed_shapes(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        image_count, shape = len(batch), _get_padded_shape(batch.shape)
        if image_count < shape[0]:
            batch = torch.cat([batch, batch[: shape[0] - image_count]])
        if shape not in self.graphs and len(self.graphs) < MAX_CUDA_GRAPHS:
            can_capture = self.is_cuda and self.network.supports_fixed_shapes
            self.graphs[shape] = CudaGraphFunction(
                self._predict_candidates, can_capture, self._pool
            )
        boxes, scores = self.graphs.get(shape, self._predict_candidates)(batch)
        return boxes[:image_count], scores[:image_count]

    def _predict_candidates(
        self, batch: Tensor, score_threshold: float = MIN_SCORE_THRESHOLD
    ) -> tuple[Tensor, Tensor]:
        with (
            torch.autocast("cuda", torch.float16, cache_enabled=False)
            if self.is_cuda
            else nullcontext()
        ):
            return self.network.predict_candidates(batch, score_threshold, self.fixed_shapes)


def resolve_device(name: str) -> torch.device:
    """Return the torch device `name`, or raise `UserError` if this machine cannot run on it."""
    try:
        device = torch.empty(0, device=name).device  # adds the device index if `name` has none
    except (RuntimeError, AssertionError) as error:
        raise UserError(
            f"device={name} is not available. Choose auto, cpu, cuda, cuda:N or mps."
        ) from error
    # `is_cuda_usable` checks only the current GPU.
    if device.type == "cuda" and device.index == torch.cuda.current_device():
        require(
            is_cuda_usable(),
            f"This build of torch has no kernels for device={name}. Use device=cpu.",
        )
    return device


def _get_padded_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Round the batch size up to a power of two, to limit the number of CUDA graphs."""
    batch_size, *image_shape = shape
    return 2 ** (batch_size - 1).bit_length(), *image_shape


def _fuse_batch_norms(network: nn.Module) -> None:
    sequences = [module for module in network.modules() if type(module) is nn.Sequential]
    for layers in sequences:
        for index, (first, second) in enumerate(pairwise(list(layers))):
            if type(first) is nn.Conv2d and type(second) is nn.BatchNorm2d:
                layers[index], layers[index + 1] = fuse_conv_bn_eval(first, second), nn.Identity()
