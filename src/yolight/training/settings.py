"""The settings of a training run, as plain dataclasses. This module does not import torch.

`conf/train.yaml` documents each key, and a test checks that its defaults equal these. `auto_config`
fits a value of None to the dataset.
"""

import math
from dataclasses import dataclass, field
from typing import Any

from yolight.datasets.spec import DataSpec
from yolight.errors import require
from yolight.geometry.anchors import Anchors
from yolight.models.spec import NetworkSpec, create_default_spec

UNIT_INTERVAL_KEYS = (
    "mosaic",
    "focus",
    "aim",
    "stretch",
    "flip",
    "saturation",
    "brightness",
    "tint",
    "gamma",
)
POSITIVE_KEYS = ("lr", "epochs", "steps", "batch_size", "validations", "patience")
MIN_SIDE = 32


@dataclass
class AugmentSpec:
    """The `augment` config group."""

    canvas: int | None = None
    source_size: int | None = None
    mosaic: float = 1.0
    zoom: list[float] = field(default_factory=lambda: [0.5, 2.0])
    focus: float = 0.0
    aim: float | None = None
    stretch: float = 0.1
    turn: float = 0.0
    flip: float | None = None
    saturation: float = 0.7
    brightness: float = 0.4
    tint: float = 0.08
    gamma: float = 0.0
    oversample: bool = True

    def __post_init__(self) -> None:
        require(
            len(self.zoom) == 2 and 0 < self.zoom[0] <= self.zoom[1],
            f"augment.zoom={self.zoom} must be [min,max], with 0 < min <= max.",
        )
        for key in ("canvas", "source_size"):
            side = getattr(self, key)
            require(
                side is None or side >= MIN_SIDE,
                f"augment.{key}={side} must be at least {MIN_SIDE} pixels.",
            )
        for key in UNIT_INTERVAL_KEYS:
            value = getattr(self, key)
            require(0 <= (value or 0) <= 1, f"augment.{key}={value} must be between 0 and 1.")


@dataclass
class OptimizerSpec:
    """The `model.optimizer` config group: each parameter group's learning rate, and the decay."""

    muon: float = 40.0  # times `lr`
    adamw: float = 12.0  # times `lr`
    backbone: float | None = 0.3  # times `lr`, if it is pretrained; None trains it like the rest
    weight_decay: float = 0.1


@dataclass
class DistillationSpec:
    """The `distillation` config group. A `weight` of 0 disables feature distillation."""

    weight: float = 0.0
    features: str = "vit_small_patch14_dinov2.lvd142m"
    channels: int = 192

    def __post_init__(self) -> None:
        require(
            0 <= self.weight < math.inf, f"distillation.weight={self.weight} must be 0 or positive."
        )
        require(self.channels > 0, f"distillation.channels={self.channels} must be positive.")


def _create_default_anchors() -> Anchors:
    return Anchors(spans=[8, 16, 32, 64], aspects=[[1, 1], [1, 2], [2, 1]])


@dataclass
class RunSettings:
    """The settings of a run. A field without a comment is the config key of the same name."""

    data: DataSpec = field(default_factory=DataSpec)
    network: NetworkSpec = field(default_factory=create_default_spec)  # the `model` group
    anchors: Anchors | None = field(default_factory=_create_default_anchors)
    augment: AugmentSpec = field(default_factory=AugmentSpec)
    optimizer: OptimizerSpec = field(default_factory=OptimizerSpec)  # `model.optimizer`
    image_size: tuple[int, int] | None = None
    lr: float | None = None
    epochs: int | None = None
    steps: int | None = None
    batch_size: int = 16
    seed: int = 0
    seconds: float | None = None  # `time`: a time budget, instead of `epochs` or `steps`
    validations: int | None = None
    patience: int | None = None
    weights: str | None = None
    teacher: str | None = None
    pretrained: bool = True  # `model.pretrained`
    cuda_graphs: bool = True
    fixed_shapes: bool | None = None
    trainer: dict[str, Any] = field(default_factory=dict)  # arguments of Lightning's Trainer
    given: tuple[str, ...] = ()  # the keys that the user set, so not inherited from `weights`
    started: float | None = None  # the start of the time budget, by `time.time()`
    spaces_validations: bool = False  # whether `validations` replaces the Trainer's interval
    share_pixels: bool = False  # cache resized images on disk, for the other jobs of a sweep
    hyperparameters: dict[str, Any] = field(default_factory=dict)  # the config, for loggers
    distillation: DistillationSpec = field(default_factory=DistillationSpec)
    classes: list[str] | None = None  # the classes of `teacher` to train on, without `data.root`

    def __post_init__(self) -> None:
        for key in POSITIVE_KEYS:
            value = getattr(self, key)
            require(
                value is None or 0 < value < math.inf, f"{key}={value} must be a positive number."
            )
        require(0 <= self.seed < 2**32, f"seed={self.seed} must be between 0 and 4294967295.")
        require(
            not (self.epochs and self.steps),
            f"epochs={self.epochs} and steps={self.steps} both set the length. Remove one.",
        )
        require(
            bool(self.teacher) == bool(self.data.unlabelled),
            "teacher=RUN and data.unlabelled=DIRECTORY must be set together: the teacher "
            "pseudo-labels those images.",
        )
        if self.classes is not None:
            require(
                not self.has_labels,
                f"classes={self.classes} applies to teacher= without data.root. "
                "To omit classes of a labelled dataset, use data.drop.",
            )
            require(
                self.classes and len(set(self.classes)) == len(self.classes),
                f"classes={self.classes} must list at least one class, and none twice.",
            )

    @property
    def has_labels(self) -> bool:
        """False if `teacher` is set without a dataset, and so labels both splits."""
        return not (self.teacher and self.data.is_demo)

    @property
    def unlabelled_paths(self) -> list[str]:
        """`data.unlabelled`, as a list."""
        paths = self.data.unlabelled or []
        return [str(path) for path in (paths if isinstance(paths, list | tuple) else [paths])]

    @property
    def is_fine_tuning(self) -> bool:
        """Whether the run inherits the configuration of `weights`. `coco` only initializes it."""
        return self.weights not in (None, "", "coco")

    def uses_fixed_shapes(self, device_type: str) -> bool:
        """Return whether to pad to static shapes, which is faster on a GPU and slower on a CPU."""
        return device_type != "cpu" if self.fixed_shapes is None else self.fixed_shapes

    def uses_cuda_graphs(self, device_type: str) -> bool:
        """Return whether training steps are replayed as CUDA graphs."""
        return self.cuda_graphs and device_type == "cuda" and self.uses_fixed_shapes(device_type)
