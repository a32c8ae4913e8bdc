"""Building a network from its metadata, and reading and writing weights files."""

import hashlib
import json
import pickle
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from yolight.errors import UserError, require
from yolight.geometry.anchors import Anchors
from yolight.models.base import DetectionModel
from yolight.models.faster_rcnn import FasterRcnn
from yolight.models.spec import NetworkSpec
from yolight.models.yolo import Yolo
from yolight.structures.model_metadata import ModelMetadata
from yolight.system.files import replace_atomically

StateDict = dict[str, Tensor]
READ_ERRORS = (safetensors.SafetensorError, pickle.UnpicklingError, RuntimeError, OSError, EOFError)
ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, ValueError)
DIGEST_KEY = "sha256"
HEADER_LENGTH_SIZE = 8  # bytes at the start of a safetensors file


def build_network(metadata: ModelMetadata, pretrained: bool = False) -> DetectionModel:
    """Return the network that `metadata` describes, with its initial weights.

    Args:
        metadata: The architecture, anchors and classes.
        pretrained: Whether to load the published weights of a timm backbone or DINOv2.
    """
    spec = NetworkSpec(**metadata.network)
    model_class = {"yolo": Yolo, "faster_rcnn": FasterRcnn}[spec.kind]
    network = model_class(spec, Anchors(**metadata.anchors), len(metadata.classes), pretrained)
    return network.to(memory_format=torch.channels_last)


def write_weights(path: Path, metadata: ModelMetadata, state: StateDict) -> None:
    """Replace the `.safetensors` file `path` atomically, with a digest in its metadata."""
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in state.items()}
    entries = metadata.to_strings()
    entries[DIGEST_KEY] = _compute_digest(tensors, entries)
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(safetensors.torch.save(tensors, entries))


def _compute_digest(tensors: StateDict, entries: Mapping[str, str]) -> str:
    """Return the SHA-256 digest of the tensors and the other metadata, as a JSON string."""
    hashed_entries = {key: value for key, value in entries.items() if key != DIGEST_KEY}
    digest = hashlib.sha256(json.dumps(hashed_entries, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(json.dumps([name, str(tensor.dtype), list(tensor.shape)]).encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return json.dumps(digest.hexdigest())


def read_weights(path: Path) -> tuple[ModelMetadata, StateDict]:
    """Return the metadata and tensors of a `.safetensors` file, or the EMA weights of a `.ckpt`."""
    metadata, state = _read_model_file(path)
    require(
        all(tensor.isfinite().all() for tensor in state.values()),
        f"{path} contains NaN or infinite weights: its training run diverged. Train again with a "
        "lower lr.",
    )
    return metadata, state


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Verify the CRC of each archive member, and unpickle only tensors and plain values."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:
                raise _create_corruption_error(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except (*READ_ERRORS, *ARCHIVE_ERRORS) as error:
        raise _create_corruption_error(path) from error


def _create_corruption_error(path: Path) -> UserError:
    return UserError(f"{path} is truncated, damaged or not a yolight model. Copy it again.")


def _read_model_file(path: Path) -> tuple[ModelMetadata, StateDict]:
    require(
        path.suffix != ".onnx",
        f"{path} contains no trainable weights. Use a run directory, .safetensors or .ckpt.",
    )
    try:
        if path.suffix == ".ckpt":
            checkpoint = read_checkpoint(path)
            metadata = ModelMetadata.from_strings(checkpoint.get("card"), path)
            ema_items = (
                item for item in checkpoint["state_dict"].items() if item[0].startswith("averaged.")
            )
            return metadata, {name.removeprefix("averaged."): tensor for name, tensor in ema_items}
        return _read_safetensors(path)
    except READ_ERRORS as error:
        raise _create_corruption_error(path) from error
    except (AttributeError, KeyError, IndexError, ValueError) as error:
        raise UserError(f"{path} is not a yolight model.") from error


def _read_safetensors(path: Path) -> tuple[ModelMetadata, StateDict]:
    # Read once, as a training run may replace the file between two reads.
    content = path.read_bytes()
    tensors = safetensors.torch.load(content)
    header_end = HEADER_LENGTH_SIZE + int.from_bytes(content[:HEADER_LENGTH_SIZE], "little")
    entries = json.loads(content[HEADER_LENGTH_SIZE:header_end]).get("__metadata__") or {}
    metadata = ModelMetadata.from_strings(entries, path)
    require(
        DIGEST_KEY not in entries or entries[DIGEST_KEY] == _compute_digest(tensors, entries),
        f"{path} is damaged: its content does not match its {DIGEST_KEY} metadata entry. "
        "Copy it again. If you edited it deliberately, remove that entry.",
    )
    return metadata, tensors


def load_network(path: Path) -> tuple[ModelMetadata, DetectionModel]:
    """Return the metadata and the network stored at `path`, frozen and in evaluation mode."""
    metadata, state = read_weights(path)
    try:
        network = build_network(metadata)
        network.load_state_dict(state)
    except (RuntimeError, TypeError) as error:
        raise UserError(
            f"{path} is damaged: its tensors do not match the architecture in its metadata."
        ) from error
    return metadata, network.eval().requires_grad_(False)
