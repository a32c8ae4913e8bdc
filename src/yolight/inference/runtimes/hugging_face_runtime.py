"""Runs an object detector from the Hugging Face Hub, or a local copy of one, in `transformers`.

Only safetensors weights are loaded, and remote code is never run. torch and `transformers` are
imported only when a model is loaded.
"""

import copy
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from threading import Lock
from typing import Any, Self

import numpy as np

from yolight.errors import UserError, require
from yolight.structures.letterbox import Size
from yolight.structures.model_metadata import ModelMetadata
from yolight.structures.model_names import HUGGING_FACE_PREFIX

CONFIG_FILE = "config.json"
MODEL_FILE_PATTERNS = ["*config.json", "model*.safetensors", "model.safetensors.index.json"]
LOCAL_OPTIONS: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}

UNUSED_CLASS_NAME = "N/A"  # fills the gaps in COCO's category ids
# A softmax over the classes and "no object" gives far higher scores than per-class sigmoids do.
SOFTMAX_MODEL_TYPES = ("detr", "table-transformer", "yolos")
SOFTMAX_SCORE_THRESHOLD = 0.8
SIGMOID_SCORE_THRESHOLD = 0.4
FALLBACK_IMAGE_SIZE = (960, 960)  # the tile size for an image processor that declares no size


class HuggingFaceRuntime:
    """A `Runtime` whose inputs are not letterboxed: the model's image processor resizes them.

    Args:
        weights: `hf:NAME`, where NAME is a Hub repository or a local directory.
        device: cpu, cuda, cuda:N or mps.
        image_size: The (width, height) that images are fitted into; None is the processor's size.
    """

    batch_size = 1  # padding to a common size would make a result depend on the other images

    def __init__(self, weights: str, device: str = "cpu", image_size: Size | None = None) -> None:
        self.directory, self._processor, model = load_hugging_face_model(weights)
        from yolight.inference.runtimes.torch_runtime import resolve_device

        self._model = model.to(resolve_device(device))
        self._device, self._image_size = device, image_size
        self._lock = Lock()  # one forward pass already uses every core

        names = {
            label_id: name
            for label_id, name in sorted(model.config.id2label.items())
            if name.strip().upper() != UNUSED_CLASS_NAME
        }
        require(names, f"weights={weights} has no class other than {UNUSED_CLASS_NAME}.")
        classes = tuple(dict.fromkeys(names.values()))
        self._class_indices = {label_id: classes.index(name) for label_id, name in names.items()}
        is_softmax = model.config.model_type in SOFTMAX_MODEL_TYPES
        threshold = SOFTMAX_SCORE_THRESHOLD if is_softmax else SIGMOID_SCORE_THRESHOLD
        self.metadata = ModelMetadata(
            classes,
            _get_image_size(self._processor.size),
            anchors={},
            network={},
            thresholds=dict.fromkeys(classes, threshold),
            category_ids={name: label_id for label_id, name in names.items()},
        )

    def __reduce__(self) -> tuple:
        return HuggingFaceRuntime, (f"hf:{self.directory}", self._device, self._image_size)

    @property
    def is_resizable(self) -> bool:
        """Whether the model takes inputs of any size, as those that keep the aspect ratio do."""
        size = self._processor.size
        has_fixed_padding = getattr(self._processor, "pad_size", None) is not None
        return bool(size and size.get("shortest_edge")) and not has_fixed_padding

    def with_image_size(self, image_size: Size) -> Self:
        """Return a runtime that shares this model, at `image_size` if it is resizable."""
        runtime = copy.copy(self)
        is_custom = self.is_resizable and image_size != self.metadata.image_size
        runtime._image_size = image_size if is_custom else None
        return runtime

    def __copy__(self) -> Self:
        """Share the loaded model; the default would load it again through `__reduce__`."""
        runtime = object.__new__(type(self))
        vars(runtime).update(vars(self))
        return runtime

    def compute_digest(self) -> str:
        """Return the SHA-256 of the model's weights and configuration, for use in cache keys."""
        digest = hashlib.sha256()
        for path in sorted([*self.directory.glob("*.json"), *self.directory.glob("*.safetensors")]):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    def __call__(self, images: np.ndarray, score_threshold: float) -> list[np.ndarray]:
        """Detect objects in `images`, uint8 RGB [batch, height, width, 3], as in `Runtime`."""
        boxes, class_scores = zip(
            *(self._detect_image(image, score_threshold) for image in images), strict=True
        )
        image_indices = np.repeat(np.arange(len(images)), [len(part) for part in boxes])
        return [np.vstack(boxes), np.vstack(class_scores), image_indices]

    def _detect_image(
        self, image: np.ndarray, score_threshold: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the boxes [N, 4] and class scores [N, classes] of one image, after NMS."""
        import torch

        from yolight.geometry.nms import apply_nms
        from yolight.geometry.nms_thresholds import CLASS_AGNOSTIC_IOU_THRESHOLD

        boxes, class_scores = self._group_by_box(self._run_model(image, score_threshold))
        boxes = boxes.clip(0, np.tile(image.shape[1::-1], 2)).astype(np.float32)
        if not len(boxes):
            return boxes, class_scores
        scores, class_ids = torch.from_numpy(class_scores)[None].max(-1)
        box_batch = torch.from_numpy(boxes)[None]
        kept = apply_nms(
            box_batch, scores, CLASS_AGNOSTIC_IOU_THRESHOLD, score_threshold, class_ids
        )[1].numpy()
        return boxes[kept], class_scores[kept]

    def _run_model(self, image: np.ndarray, score_threshold: float) -> dict[str, np.ndarray]:
        """Return the image processor's `boxes` [N, 4], `scores` [N] and `labels` [N]."""
        import torch
        from PIL import Image

        options = {}
        if self._image_size:
            options["size"] = {"max_width": self._image_size[0], "max_height": self._image_size[1]}
        with self._lock, torch.inference_mode():
            inputs = self._processor(images=Image.fromarray(image), return_tensors="pt", **options)
            outputs = self._model(**inputs.to(self._model.device))
            (result,) = self._processor.post_process_object_detection(
                outputs, threshold=score_threshold, target_sizes=torch.tensor([image.shape[:2]])
            )
        return {key: result[key].cpu().numpy() for key in ("boxes", "scores", "labels")}

    def _group_by_box(self, result: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Drop unused classes, and merge the rows that a sigmoid model repeats for each class."""
        label_ids = result["labels"].tolist()
        class_ids = np.array([self._class_indices.get(index, -1) for index in label_ids], int)
        is_used = class_ids >= 0
        boxes, box_indices = np.unique(result["boxes"][is_used], axis=0, return_inverse=True)
        class_scores = np.zeros((len(boxes), len(self.metadata.classes)), np.float32)
        np.maximum.at(class_scores, (box_indices, class_ids[is_used]), result["scores"][is_used])
        return boxes, class_scores


def load_hugging_face_model(weights: str) -> tuple[Path, Any, Any]:
    """Load the model that `weights` names, downloading it into the Hub cache if necessary.

    Args:
        weights: `hf:NAME`, where NAME is a local directory or else a Hub repository.

    Returns:
        The directory of the model's files, its image processor, and the model in evaluation mode.
    """
    require(
        find_spec("transformers"),
        f"{weights} needs the package transformers. Install the extra `hf`: "
        "pip install '.[hf]' in yolight's checkout.",
    )
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # read when the Hub client is imported
    name = weights.removeprefix(HUGGING_FACE_PREFIX)
    require(name, f"{weights} lacks a model name, as in hf:facebook/detr-resnet-50.")
    directory = Path(name).expanduser()
    if directory.is_dir():
        _require_object_detector(directory, weights)
    else:
        # The configuration comes first, so that no weights are downloaded for another task's model.
        _require_object_detector(_download_files(name, [CONFIG_FILE]), weights)
        directory = _download_files(name, MODEL_FILE_PATTERNS)
    require(
        any(directory.glob("model*.safetensors")),
        f"{weights} has no model.safetensors. Pickled weights such as pytorch_model.bin can run "
        "code, and are not loaded. Choose a model with safetensors weights.",
    )
    return directory.absolute(), *_load_processor_and_model(directory, weights)


def _download_files(name: str, patterns: list[str]) -> Path:
    """Return the Hub cache directory of the repository `name`, with the files in `patterns`."""
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=patterns))
    except Exception as error:  # the Hub client and its HTTP library share no base class
        raise UserError(
            f"{HUGGING_FACE_PREFIX}{name} is not a local directory, and could not be downloaded "
            f"from the Hugging Face Hub ({type(error).__name__}). Check the name (OWNER/MODEL, as "
            "in hf:facebook/detr-resnet-50) and the connection; a private model needs HF_TOKEN."
        ) from error


def _require_object_detector(directory: Path, weights: str) -> None:
    from transformers.models.auto.modeling_auto import MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES

    try:
        model_type = json.loads((directory / CONFIG_FILE).read_bytes())["model_type"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{weights} is not a transformers model: it has no valid {CONFIG_FILE} with a "
            "model_type. For a yolight run or weights file, omit hf:."
        ) from error
    require(
        model_type in MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES,
        f"{weights} has model_type={model_type}, which is not an object detector built into "
        "transformers, and code from a model's repository is never run. Supported types: "
        f"{', '.join(MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES)}.",
    )


@contextmanager
def _silence_transformers() -> Iterator[None]:
    """Hide the load report and its progress bar; missing tensors are raised as an error here."""
    from transformers.utils import logging

    verbosity, has_progress_bar = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if has_progress_bar:
            logging.enable_progress_bar()


@_silence_transformers()
def _load_processor_and_model(directory: Path, weights: str) -> tuple[Any, Any]:
    import torch
    from transformers import AutoImageProcessor, AutoModelForObjectDetection

    try:
        processor = AutoImageProcessor.from_pretrained(directory, **LOCAL_OPTIONS)
        model, loading_info = AutoModelForObjectDetection.from_pretrained(
            directory,
            use_safetensors=True,
            dtype=torch.float32,
            attn_implementation="eager",  # a configuration could name a kernel to download
            output_loading_info=True,
            **LOCAL_OPTIONS,
        )
    except Exception as error:  # transformers and safetensors share no base class
        raise UserError(
            f"{weights} could not be loaded from {directory} ({type(error).__name__}: {error})"
        ) from error
    missing_keys = sorted(loading_info["missing_keys"])
    if missing_keys:
        raise UserError(
            f"{weights} lacks {len(missing_keys)} tensors, such as {missing_keys[0]}, which would "
            "be random. Choose a checkpoint that was trained for object detection."
        )
    return processor, model.eval()


def _get_image_size(size: Any) -> Size:
    """Return the largest landscape (width, height) that an image processor's `size` allows."""
    size = size or {}
    height = size.get("height") or size.get("max_height") or size.get("shortest_edge")
    width = size.get("width") or size.get("max_width") or size.get("longest_edge")
    return (width or height, height or width) if width or height else FALLBACK_IMAGE_SIZE
