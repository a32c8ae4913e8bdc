"""`yolight.prepare`: the Lightning module and data module, for the caller's own Trainer."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from yolight.commands.config import compose_from_keys, list_override_keys
from yolight.commands.parameters import (
    ConfigGroup,
    Data,
    ImageSize,
    StrPath,
    mark_default,
    select_explicit_keys,
)
from yolight.commands.run_data import load_training_dataset, split_training_dataset
from yolight.commands.settings import parse_run_settings
from yolight.errors import require, translate_import_errors

if TYPE_CHECKING:
    from yolight.training.data.datamodule import DetectionDataModule
    from yolight.training.module import DetectorModule


@translate_import_errors()
def prepare(
    *,
    data: Data | None = mark_default("demo"),
    model: ConfigGroup = mark_default("yolo"),
    anchors: ConfigGroup = mark_default("general"),
    experiment: str | None = mark_default(None),
    weights: StrPath | None = mark_default(None),
    lr: float | None = mark_default(None),
    epochs: int | None = mark_default(None),
    steps: int | None = mark_default(None),
    time: str | None = mark_default(None),
    batch_size: int = mark_default(16),
    image_size: ImageSize | None = mark_default(None),
    seed: int = mark_default(0),
    validations: int | None = mark_default(None),
    patience: int | None = mark_default(None),
    cuda_graphs: bool = mark_default(True),
    fixed_shapes: bool | None = mark_default(None),
    augment: Mapping[str, Any] = mark_default({}),
    distillation: Mapping[str, Any] = mark_default({}),
    trainer: ConfigGroup = mark_default("default"),
    **overrides: Any,
) -> "tuple[DetectorModule, DetectionDataModule]":
    """Return the LightningModule and LightningDataModule that `train` would fit.

    The parameters are those of `yolight.train`, which documents them.
    """
    keys = select_explicit_keys(locals())
    settings = parse_run_settings(compose_from_keys("train", keys), list_override_keys(keys))
    require(
        not settings.teacher,
        f"teacher={settings.teacher} is not supported by `yolight.prepare`. Use `yolight.train`.",
    )
    dataset = split_training_dataset(settings, load_training_dataset(settings))
    from yolight.training.builder import build_module_and_datamodule

    return build_module_and_datamodule(settings, dataset)
