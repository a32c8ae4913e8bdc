"""The network architecture, as `conf/model/` and weights files store it. Imports no torch."""

from dataclasses import dataclass, field
from typing import Any

from yolight.errors import require

CHOICES = {
    "kind": ("yolo", "faster_rcnn"),
    "matching": ("nearest", "centre", "best_shape", "cell", "overlap"),
    "loss": ("quality", "classic", "smooth_l1"),
}
MAX_STEM_SPAN = 8
FIRST_MULTIPLIER_SPAN = 8  # the span of `head_multipliers[0]`; each later entry doubles it


@dataclass
class NetworkSpec:
    """`conf/model/yolo.yaml` documents each field. Weights files store these field names."""

    kind: str = "yolo"
    stem: list[int] = field(default_factory=lambda: [16, 32])
    stem_stride: int = 2
    widths: list[int] = field(default_factory=lambda: [32, 64, 96, 128])
    blocks: list[int] = field(default_factory=lambda: [1, 2, 2, 1])
    backbone: str | None = None
    backbone_span: int = 32
    # The RGB means and standard deviations of `backbone`, from 0 to 1.
    pixel_statistics: list[Any] | None = None
    features: str | None = None
    mix: list[int] = field(default_factory=lambda: [48, 48])
    predict: list[int] = field(default_factory=lambda: [48])
    # Models stored before format 3 lack this field, and depend on its default.
    head_multipliers: list[int] = field(default_factory=lambda: [1])
    head_norm: bool = True
    matching: str = "nearest"
    loss: str = "quality"
    non_object: bool = False
    fill: int = 114
    shared_backbone: bool = True
    proposals: int = 1000

    def __post_init__(self) -> None:
        for key, choices in CHOICES.items():
            value = getattr(self, key)
            require(
                value in choices,
                f"model.{key}={value} is unknown. Choose from: {', '.join(choices)}.",
            )
        for key in ("stem", "widths", "blocks", "mix", "predict", "head_multipliers"):
            values = getattr(self, key)
            require(values or key in ("mix", "predict"), f"model.{key} must not be empty.")
            require(
                all(value > 0 for value in values),
                f"model.{key}={values} must contain only positive numbers.",
            )
        require(
            self.stem_stride in (1, 2) and self.stem_stride ** len(self.stem) <= MAX_STEM_SPAN,
            f"model.stem_stride={self.stem_stride} must be 1 or 2, and model.stem={self.stem} "
            f"may downsample by at most {MAX_STEM_SPAN}.",
        )
        require(
            0 <= self.fill <= 255, f"model.fill={self.fill} must be a grey level from 0 to 255."
        )
        require(self.proposals > 0, f"model.proposals={self.proposals} must be positive.")
        require(
            self.shared_backbone or not self.features,
            "model.features needs model.shared_backbone=true.",
        )

    def scale_widths(self, widths: list[int], span: int) -> list[int]:
        """Return `widths` (`mix` or `predict`) times the `head_multipliers` entry for `span`."""
        index = max(span // FIRST_MULTIPLIER_SPAN, 1).bit_length() - 1
        multiplier = self.head_multipliers[min(index, len(self.head_multipliers) - 1)]
        return [width * multiplier for width in widths]
