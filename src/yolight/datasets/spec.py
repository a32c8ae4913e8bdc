"""The location of a dataset and the options for reading it."""

from dataclasses import dataclass
from typing import Any

from yolight.errors import require

BOX_FORMATS = {
    "xyxy": "two corners",
    "xywh": "top-left corner and size",
    "cxcywh": "centre and size",
}


@dataclass
class DataSpec:
    """The `data.*` configuration keys. `conf/data/` documents each field."""

    root: Any = None  # a directory or zip file, or a list of them to merge
    kaggle: str | None = None
    format: str | None = None
    images: str | None = None
    labels: str | None = None
    names: list[str] | None = None
    partial: bool = False
    rename: dict[Any, Any] | None = None
    drop: list[str] | None = None
    parents: dict[Any, Any] | None = None
    val_share: float = 0.2
    split_seed: int = 0
    unlabelled: Any = None  # directories or videos for a teacher to pseudo-label
    box_format: str | None = None  # a key of `BOX_FORMATS`; overrides the format's box layout

    def __post_init__(self) -> None:
        require(
            0 < self.val_share < 1,
            f"data.val_share={self.val_share} must be greater than 0 and less than 1.",
        )
        require(self.split_seed >= 0, f"data.split_seed={self.split_seed} must not be negative.")
        require(
            self.box_format in (None, *BOX_FORMATS),
            f"data.box_format={self.box_format} is unknown. Choose from: {', '.join(BOX_FORMATS)}.",
        )
        require(
            len(self.roots) < 2 or not (self.images or self.labels),
            "data.images and data.labels require a single data.root, but data.root lists "
            f"{len(self.roots)}. Remove them, or set one root.",
        )

    @property
    def roots(self) -> list[str]:
        """The entries of `root`; if it is not set, `labels` or `images`."""
        roots = self.root if self.root is not None else self.labels or self.images or []
        return [str(root) for root in (roots if isinstance(roots, list | tuple) else [roots])]

    @property
    def input_paths(self) -> list[str]:
        """The files and directories that no output may be written into."""
        return [*self.roots, *filter(None, (self.images, self.labels))]

    @property
    def is_demo(self) -> bool:
        """Whether no data is configured, so that the synthetic dataset is used."""
        return not self.roots and not self.kaggle
