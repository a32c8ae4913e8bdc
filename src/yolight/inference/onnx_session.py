"""ONNX Runtime sessions, with telemetry disabled. Import `onnxruntime` only through this module."""

import ctypes
import os
from weakref import WeakSet

import numpy as np

from yolight.system.process import get_cpu_count

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read on import

import onnxruntime

onnxruntime.disable_telemetry_events()

MAX_THREADS = 8  # more threads only add synchronization overhead on a small network
LOG_SEVERITY_ERROR = 3


class OnnxSession:
    """An ONNX Runtime CPU session that can be pickled, and used after a fork.

    Args:
        model: The serialized ONNX model.
        threads: The thread limit of one call; 0 is every core, up to `MAX_THREADS`.
    """

    def __init__(self, model: bytes, threads: int = 0) -> None:
        self._model, self._threads = model, threads
        self._inference_session: onnxruntime.InferenceSession | None = None
        _SESSIONS.add(self)

    def __reduce__(self) -> tuple:
        return OnnxSession, (self._model, self._threads)

    @property
    def inference_session(self) -> onnxruntime.InferenceSession:
        """The underlying session, which is created on first use in each process."""
        if self._inference_session is None:
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = self._threads or min(get_cpu_count(), MAX_THREADS)
            options.log_severity_level = LOG_SEVERITY_ERROR
            # Otherwise its threads spin between calls, on cores that image decoding needs.
            options.add_session_config_entry("session.force_spinning_stop", "1")
            providers = ["CPUExecutionProvider"]
            self._inference_session = onnxruntime.InferenceSession(self._model, options, providers)
        return self._inference_session

    def __call__(self, **inputs: np.ndarray) -> list[np.ndarray]:
        return self.inference_session.run(None, inputs)

    def leak_after_fork(self) -> None:
        """Discard the session without destroying it, which would deadlock in a forked child.

        The child does not inherit the threads that the destructor joins.
        """
        if self._inference_session is not None:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._inference_session))
            self._inference_session = None


_SESSIONS: WeakSet[OnnxSession] = WeakSet()


def _leak_inherited_sessions() -> None:
    for session in _SESSIONS:
        session.leak_after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leak_inherited_sessions)
