"""Conversion of a Hydra config to the typed values that the rest of the package takes."""

import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from yolight.commands.config import flatten_config, to_config_value
from yolight.datasets.spec import DataSpec
from yolight.errors import UserError, require
from yolight.geometry.anchors import Anchors
from yolight.models.spec import NetworkSpec
from yolight.training.settings import AugmentSpec, DistillationSpec, OptimizerSpec, RunSettings

MIN_IMAGE_SIDE, MAX_IMAGE_SIDE = 32, 8192
DEMO_EPOCHS = 10
DURATION_PATTERN = re.compile(r"(?:(\d*\.?\d+)h)?(?:(\d*\.?\d+)m)?(?:(\d*\.?\d+)s)?")
UNIT_SECONDS = (3600, 60, 1)


@dataclass
class _TrainingKeys:
    """The keys that are passed to `RunSettings` unchanged."""

    lr: float | None
    epochs: int | None
    steps: int | None
    batch_size: int
    seed: int
    validations: int | None
    patience: int | None
    weights: str | None
    teacher: str | None
    cuda_graphs: bool
    fixed_shapes: bool | None
    classes: list[str] | None


def parse_dataclass[T](schema: type[T], node: DictConfig, prefix: str = "") -> T:
    """Return an instance of the dataclass `schema`, with type-checked values from `node`.

    Args:
        schema: The dataclass. Keys of `node` that are not its fields are ignored.
        node: The config node.
        prefix: The dotted path of `node` with a final dot, for error messages.
    """
    values = cast(dict[str, Any], OmegaConf.to_container(node, resolve=True))
    field_names = cast(Any, schema).__dataclass_fields__
    fields = {key: to_config_value(value) for key, value in values.items() if key in field_names}
    try:
        return cast(T, OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(schema), fields)))
    except OmegaConfBaseException as error:
        cause = str(error).splitlines()[0]
        if "not a ListConfig" in str(error):
            cause = "expected a list. Write it in brackets: [a,b]."
        raise UserError(f"{prefix}{error.full_key}: {cause}") from error


def parse_anchors(node: DictConfig) -> Anchors | None:
    """Return the configured anchors, or None for `anchors=auto`."""
    return None if node.get("fit") else parse_dataclass(Anchors, node, "anchors.")


def parse_image_size(value: Any) -> tuple[int, int]:
    """Return (width, height) for a value such as `416` or `[640,480]`."""
    sides = list(value) if OmegaConf.is_list(value) else [value, value]
    are_valid = all(
        type(side) is int and MIN_IMAGE_SIDE <= side <= MAX_IMAGE_SIDE for side in sides
    )
    require(
        len(sides) == 2 and are_valid,
        f"image_size={value} is invalid. Use {MIN_IMAGE_SIDE} to {MAX_IMAGE_SIDE} pixels, "
        "as one number or as 'image_size=[width,height]'.",
    )
    return sides[0], sides[1]


def parse_optional_image_size(value: Any) -> tuple[int, int] | None:
    """Like `parse_image_size`, but return None for `image_size=null`."""
    return None if value is None else parse_image_size(value)


def parse_run_settings(
    config: DictConfig, override_keys: Iterable[str] = (), is_sweep_job: bool = False
) -> RunSettings:
    """Return the validated settings of a training run.

    Args:
        config: The composed `train` config.
        override_keys: The groups and dotted keys that the user set.
        is_sweep_job: Whether to keep resized images on disk for the other jobs of a sweep.
    """
    data = parse_dataclass(DataSpec, config.data, "data.")
    training_keys = parse_dataclass(_TrainingKeys, config)
    has_schedule_length = training_keys.epochs is not None or training_keys.steps is not None
    if data.is_demo and not training_keys.teacher and not has_schedule_length:
        training_keys.epochs = DEMO_EPOCHS
    return RunSettings(
        data=data,
        network=parse_dataclass(NetworkSpec, config.model, "model."),
        anchors=parse_anchors(config.anchors),
        augment=parse_dataclass(AugmentSpec, config.augment, "augment."),
        optimizer=parse_dataclass(OptimizerSpec, config.model.optimizer, "model.optimizer."),
        distillation=parse_dataclass(DistillationSpec, config.distillation, "distillation."),
        image_size=parse_optional_image_size(config.image_size),
        seconds=None if config.time is None else _parse_duration(config.time),
        pretrained=bool(config.model.pretrained),
        trainer=cast(dict[str, Any], OmegaConf.to_container(config.trainer, resolve=True)),
        # A logger's arguments may hold credentials, such as a tracking URI with a password.
        hyperparameters={
            key: value
            for key, value in flatten_config(config).items()
            if not key.startswith("logger.")
        },
        given=tuple(override_keys),
        share_pixels=is_sweep_job,
        **asdict(training_keys),
    )


def _parse_duration(budget: object) -> float:
    """Return the seconds in a duration such as `1h30m`."""
    match = DURATION_PATTERN.fullmatch(str(budget))
    amounts = [float(part or 0) for part in match.groups()] if match else [0, 0, 0]
    seconds = sum(amount * unit for amount, unit in zip(amounts, UNIT_SECONDS, strict=True))
    require(seconds > 0, f"time={budget} is not a positive duration, such as 90s, 10m or 1h30m.")
    return seconds
