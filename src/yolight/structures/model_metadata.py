"""The metadata of a trained model, stored in every weights file and export."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from yolight.errors import UserError, require

FORMAT_VERSION = 3  # each version adds fields, which take their defaults in older files
DEFAULT_THRESHOLD = 0.3  # for a class with too few validation boxes to fit one
MAX_PADDING_MULTIPLE = 32  # coarser feature maps round their size up, so need no more padding


@dataclass(frozen=True)
class ModelMetadata:
    """Everything but the weights that is needed to run a model. Field names are stored keys."""

    classes: tuple[str, ...]
    image_size: tuple[int, int]  # the (width, height) that an image is letterboxed to
    anchors: dict[str, Any]  # the fields of `Anchors`
    network: dict[str, Any]  # the fields of `NetworkSpec`
    thresholds: dict[str, float] = field(default_factory=dict)
    category_ids: dict[str, int] = field(default_factory=dict)  # the training dataset's, by class
    tile: int | None = None  # the side of the square tiles that the resized image is split into

    @property
    def fill(self) -> int:
        """The grey level of the letterbox padding."""
        return self.network["fill"]

    @property
    def span(self) -> int:
        """The multiple that the input size is padded to."""
        return min(max(self.anchors["spans"]), MAX_PADDING_MULTIPLE)

    def get_class_thresholds(self) -> dict[str, float]:
        """Return the score threshold of every class, with the default where none was fitted."""
        return {name: self.thresholds.get(name, DEFAULT_THRESHOLD) for name in self.classes}

    def to_strings(self) -> dict[str, str]:
        """Return the fields and `format_version` as JSON strings, for safetensors and ONNX."""
        entries = {"format_version": FORMAT_VERSION, **asdict(self)}
        return {key: json.dumps(value) for key, value in entries.items()}

    @classmethod
    def from_strings(cls, strings: Mapping[str, str] | None, path: Path) -> ModelMetadata:
        """Parse the result of `to_strings`. Unknown keys are ignored.

        Args:
            strings: The metadata entries of a file.
            path: That file, for error messages.

        Raises:
            UserError: The entries are missing or invalid, or have a newer format version.
        """
        try:
            entries = dict(strings or {})
            version = int(entries["format_version"])
            require(
                version <= FORMAT_VERSION,
                f"{path} has format version {version}, and this yolight reads up to "
                f"{FORMAT_VERSION}. Upgrade yolight.",
            )
            stored_keys = entries.keys() & cls.__dataclass_fields__.keys()
            values = {key: json.loads(entries[key]) for key in stored_keys}
            values.update(classes=tuple(values["classes"]), image_size=tuple(values["image_size"]))
            return cls(**values)
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(
                f"{path} is not a yolight model: it lacks yolight's metadata."
            ) from error
