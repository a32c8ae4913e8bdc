"""Device support: capability checks, and CUDA graph capture and replay."""

import logging
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

log = logging.getLogger(__name__)

WARMUP_CALL_COUNT = 2


@cache
def is_cuda_usable() -> bool:
    """Return whether the current GPU can run this build of torch.

    `torch.cuda.is_available` is also true for a GPU for which the build has no kernels.
    """
    if not torch.cuda.is_available():
        return False
    with warnings.catch_warnings(action="ignore"):  # torch warns about the same condition
        major, minor = torch.cuda.get_device_capability()
    # Binary code (sm) runs on later GPUs of the same major version, and PTX (compute) on all later
    # GPUs.
    for code_type, _, version in (name.partition("_") for name in torch.cuda.get_arch_list()):
        if not version.rstrip("af").isdecimal():  # ROCm uses other architecture names
            return True
        built_capability = divmod(int(version.rstrip("af")), 10)
        if built_capability <= (major, minor) and (
            code_type == "compute" or built_capability[0] == major
        ):
            return True
    log.warning(
        f"This build of torch has no kernels for GPU compute capability {major}.{minor}, so the "
        "CPU is used. pytorch.org has builds for older GPUs."
    )
    return False


def has_fast_bf16(device_type: str) -> bool:
    """Return whether bfloat16 is faster than float32 on `device_type`."""
    if device_type == "cuda":
        return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    has_kernels = device_type == "cpu" and torch.backends.mkldnn.is_available()
    return has_kernels and torch.cpu._is_avx512_bf16_supported()


class CudaGraphFunction:
    """Replays a function as a CUDA graph, as kernel launches dominate a small network's time.

    The warmup calls run eagerly and return real results, and capture executes nothing, so no state
    has to be restored. Every replay returns the same output tensors: use them before the next call.

    Args:
        function: Its tensor arguments, which may be nested in tuples, must have fixed shapes. It
            must not synchronize with the host.
        enabled: If false, every call runs eagerly.
        pool: A CUDA graph memory pool to share with other graphs.
    """

    def __init__(self, function: Callable[..., Any], enabled: bool, pool: Any = None) -> None:
        self.function, self.enabled, self.pool = function, enabled, pool
        self.call_count = 0
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, *arguments: Any) -> Any:
        if not self.enabled:
            return self.function(*arguments)
        self.call_count += 1
        if self.call_count <= WARMUP_CALL_COUNT:
            return self.function(*arguments)
        if self.graph is None:
            self.static_inputs = tree_map_only(Tensor, Tensor.clone, arguments)
            graph = torch.cuda.CUDAGraph()
            stream = _get_capture_stream(torch.cuda.current_device())
            with torch.cuda.graph(graph, self.pool, stream, capture_error_mode="thread_local"):
                self.static_outputs = self.function(*self.static_inputs)
            self.graph = graph
        for static_input, argument in zip(
            tree_leaves(self.static_inputs), tree_leaves(arguments), strict=True
        ):
            if isinstance(static_input, Tensor):
                static_input.copy_(argument, non_blocking=True)
        self.graph.replay()
        return self.static_outputs


@cache
def _get_capture_stream(device_index: int) -> torch.cuda.Stream:
    """Return one capture stream per device; torch's default stays on the first device used."""
    return torch.cuda.Stream(device_index)
