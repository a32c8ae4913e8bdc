"""Runs an exported model on the CPU, without torch."""

from pathlib import Path

import numpy as np

from yolight.errors import UserError, require
from yolight.inference.onnx_export.digest import verify_digest
from yolight.inference.onnx_session import OnnxSession
from yolight.structures.model_metadata import ModelMetadata

# Sixteen float32 NaNs in a row, as x86, ARM and NVIDIA's processors write them.
NAN_BYTE_PATTERNS = [16 * bytes.fromhex(nan) for nan in ("0000c0ff", "0000c07f", "ffffff7f")]


class OnnxRuntime:
    """A `Runtime` for an ONNX export.

    Args:
        path: The ONNX file.
        threads: The thread limit of one call; 0 is every core.
        model: The serialized model. If it is not None, `path` is used only in error messages.
    """

    batch_size = 1  # the feature maps of one image fit the CPU cache; those of a batch do not

    def __init__(self, path: Path, threads: int = 0, model: bytes | None = None) -> None:
        model = model or path.read_bytes()
        verify_digest(model, path)
        self._session = OnnxSession(model, threads)
        try:
            session = self._session.inference_session
        except Exception as error:  # its errors share no base class
            raise UserError(
                f"{path} is truncated, damaged or not an ONNX model. Copy or export it again."
            ) from error
        self.metadata = ModelMetadata.from_strings(
            session.get_modelmeta().custom_metadata_map, path
        )
        require(
            "image_index" in [output.name for output in session.get_outputs()],
            f"{path} is a raw export, which is for other runtimes. Use its run directory, or "
            "export it without raw=true.",
        )
        # NaN weights would cause no error, only empty results: a NaN score passes no threshold.
        require(
            not any(pattern in model for pattern in NAN_BYTE_PATTERNS),
            f"{path} contains NaN weights: its training run diverged. Train again with a lower lr.",
        )
        # Format 1 exports have no `threshold` and `image_size` inputs.
        self._has_optional_inputs = bool(session.get_overridable_initializers())

    def __call__(self, images: np.ndarray, score_threshold: float) -> list[np.ndarray]:
        if not self._has_optional_inputs:
            return self._session(images=images)
        # The images are already letterboxed, so the graph must not resize them.
        input_size = np.array([images.shape[2], images.shape[1]], np.int64)
        threshold = np.array([score_threshold], np.float32)
        return self._session(images=images, threshold=threshold, image_size=input_size)
