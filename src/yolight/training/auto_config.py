"""Automatic configuration: defaults that are fitted to the dataset.

Each choice is logged in one line, with the config key that overrides it.
"""

import logging
import math
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from yolight.geometry.anchors import Anchors, describe_coverage, fit_anchors
from yolight.models.backbones.timm_backbone import get_pixel_statistics
from yolight.models.spec import NetworkSpec
from yolight.models.transfer import match_classes
from yolight.structures.letterbox import Size
from yolight.structures.model_metadata import ModelMetadata
from yolight.structures.samples import Dataset, Sample, compute_input_box_sizes
from yolight.training.flip_sensitivity import find_mirrored_class_pair
from yolight.training.settings import RunSettings

log = logging.getLogger(__name__)

# Sides are in pixels.
DEFAULT_INPUT_SIDE = 416  # the largest automatic training input, and the smallest `image_size`
MIN_INPUT_SIDE = 288
MAX_UNTILED_SIDE = 1024
MAX_IMAGE_SIDE = 8192
SIDE_MULTIPLE = 32
SMALL_OBJECT_PERCENTILE, MIN_OBJECT_SIDE = 10, 18  # 90% of the objects should be at least 18 px
LARGE_OBJECT_PERCENTILE = 90
INPUT_TO_OBJECT_RATIO = 4  # so a mosaic quadrant is twice the side of a large object
DEFAULT_AIM_PROBABILITY = 0.5  # for an input that is a crop, which would often have no object
DEFAULT_FLIP_PROBABILITY = 0.5

MIN_EPOCHS = 60
# A small dataset gets 190 * sqrt(image count) steps, up to 4000.
STEPS_PER_SQRT_IMAGE, MAX_SMALL_DATASET_STEPS = 190, 4000
INITIAL_MODEL_IMAGE_COUNT = 50  # in the WiSE-FT blend, it has the weight of this many new images

# The key of each field of `TrainingPlan` in a checkpoint's `plan` entry.
PLAN_KEYS = {
    "lr": "lr",
    "recommended_steps": "recommended_steps",
    "input_size": "canvas",
    "aim_probability": "aim",
    "flip_probability": "flip",
    "max_initial_fraction": "earlier_share",
}


@dataclass(frozen=True)
class ScheduleDefaults:
    """The default learning rate and length for one type of run."""

    lr: float
    step_scale: float  # relative to training from scratch


FROM_SCRATCH = ScheduleDefaults(lr=1e-3, step_scale=1)
# Shorter, because late in training a student fits the errors of its teacher.
PSEUDO_LABELLED = ScheduleDefaults(lr=1e-3, step_scale=0.6)
PRETRAINED = ScheduleDefaults(lr=4e-4, step_scale=1)  # from the packaged COCO model
PRETRAINED_STUDENT = ScheduleDefaults(
    lr=PRETRAINED.lr, step_scale=PSEUDO_LABELLED.step_scale * PRETRAINED.step_scale
)
NEW_CLASSES = ScheduleDefaults(lr=4e-4, step_scale=1 / 2)  # the initial model has under half
FINE_TUNING = ScheduleDefaults(lr=1e-4, step_scale=1 / 4)


@dataclass(frozen=True)
class TrainingPlan:
    """The resolved hyperparameters of a run. Checkpoints store them, so a resume keeps them.

    Attributes:
        lr: The base learning rate.
        recommended_steps: The length of the run without `steps=`, `epochs=` or `time=`.
        input_size: The width and height of the network input in training.
        aim_probability: The value of `augment.aim`.
        flip_probability: The value of `augment.flip`.
        max_initial_fraction: The initial model's weight in the EMA blend, if its mAP50 is 1.
    """

    lr: float
    recommended_steps: int
    input_size: Size
    aim_probability: float
    flip_probability: float
    max_initial_fraction: float = 0.0

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> TrainingPlan:
        """Restore the plan from a checkpoint's `plan` entry."""
        return cls(**{name: stored[key] for name, key in PLAN_KEYS.items() if key in stored})

    def to_dict(self) -> dict[str, Any]:
        """Return a checkpoint's `plan` entry."""
        return {PLAN_KEYS[name]: value for name, value in asdict(self).items()}


def create_model_metadata(
    settings: RunSettings, dataset: Dataset, initial: ModelMetadata | None
) -> ModelMetadata:
    """Return the metadata of the model to train.

    Args:
        settings: The settings of the run.
        dataset: Its training split determines the image size and any fitted anchors.
        initial: The metadata of the model that is fine-tuned. It supplies each unset value.
    """
    image_size, tile_side = _choose_image_size(settings, dataset.train, initial)
    box_sizes = compute_input_box_sizes(dataset.train, image_size)
    anchors = settings.anchors or fit_anchors(box_sizes)
    if initial and settings.anchors:
        anchors = Anchors(**_inherit_values(settings, "anchors", "anchors", initial.anchors))
    if settings.anchors is None:
        log.info(f"Fitted anchors: spans {anchors.spans}, aspects {anchors.aspects}.")
    log.info(describe_coverage(anchors, box_sizes))

    initial_indices = match_classes(dataset.classes, initial.classes) if initial else {}
    initial_thresholds = list(initial.get_class_thresholds().values()) if initial else []
    thresholds = {
        dataset.classes[class_index]: initial_thresholds[initial_index]
        for class_index, initial_index in initial_indices.items()
    }
    return ModelMetadata(
        dataset.classes,
        image_size,
        asdict(anchors),
        asdict(_resolve_network_spec(settings, initial)),
        thresholds,
        dataset.category_ids,
        tile_side,
    )


def create_training_plan(
    settings: RunSettings,
    dataset: Dataset,
    metadata: ModelMetadata,
    initial: ModelMetadata | None,
    world_size: int,
    is_pretrained: bool = False,
) -> TrainingPlan:
    """Choose each hyperparameter that `settings` leaves as None.

    Args:
        settings: The settings of the run.
        dataset: The labelled data.
        metadata: The metadata of the model to train.
        initial: The metadata of the model that is fine-tuned, if any.
        world_size: The number of ranks, each of which takes `batch_size` images per step.
        is_pretrained: Whether the network is initialized from the packaged COCO model.
    """
    defaults = PSEUDO_LABELLED if settings.teacher else FROM_SCRATCH
    if is_pretrained:
        defaults = PRETRAINED_STUDENT if settings.teacher else PRETRAINED
    image_count, initial_fraction = len(dataset.train), 0.0
    if initial:
        shared_class_count = len(match_classes(metadata.classes, initial.classes))
        defaults = FINE_TUNING if 2 * shared_class_count >= len(metadata.classes) else NEW_CLASSES
        if settings.lr is None:
            log.info(f"Learning rate: {defaults.lr:g}, reduced for fine-tuning (lr=).")
        if settings.lr is None and defaults is FINE_TUNING:
            initial_fraction = INITIAL_MODEL_IMAGE_COUNT / (INITIAL_MODEL_IMAGE_COUNT + image_count)

    base_steps = _compute_base_steps(image_count, settings.batch_size * world_size)
    steps = round(defaults.step_scale * base_steps)
    if not (settings.epochs or settings.steps or settings.seconds):
        log.info(
            f"Schedule: {steps:,} steps for {image_count:,} images (steps=, epochs= or time=)."
        )

    input_size = _choose_input_size(settings, metadata, dataset.train)
    aim_probability = settings.augment.aim
    if aim_probability is None:
        aim_probability = DEFAULT_AIM_PROBABILITY if input_size != metadata.image_size else 0
    flip_probability = _choose_flip_probability(settings, dataset)
    lr = settings.lr or defaults.lr
    return TrainingPlan(lr, steps, input_size, aim_probability, flip_probability, initial_fraction)


def _compute_base_steps(image_count: int, global_batch_size: int) -> float:
    """Return the number of steps for training from scratch."""
    min_steps = min(MAX_SMALL_DATASET_STEPS, STEPS_PER_SQRT_IMAGE * math.sqrt(image_count))
    return max(min_steps, MIN_EPOCHS * math.ceil(image_count / global_batch_size))


def _choose_image_size(
    settings: RunSettings, samples: list[Sample], initial: ModelMetadata | None
) -> tuple[Size, int | None]:
    """Return the size that images are resized to fit, and the tile side, or None for no tiling."""
    input_side = settings.augment.canvas
    if settings.image_size:
        is_tiled = max(settings.image_size) > MAX_UNTILED_SIDE
        return settings.image_size, input_side if is_tiled else None
    if initial:
        return initial.image_size, initial.tile

    box_sizes = compute_input_box_sizes(samples, (DEFAULT_INPUT_SIDE, DEFAULT_INPUT_SIDE))
    small_object_side = np.percentile(np.sqrt(box_sizes.prod(1)), SMALL_OBJECT_PERCENTILE)
    required_side = DEFAULT_INPUT_SIDE * MIN_OBJECT_SIDE / small_object_side
    native_side = np.median([max(sample.size) for sample in samples])  # upscaling adds no detail
    side = max(_round_up_side(min(required_side, native_side, MAX_IMAGE_SIDE)), DEFAULT_INPUT_SIDE)
    tile_side = (input_side or DEFAULT_INPUT_SIDE) if side > MAX_UNTILED_SIDE else None
    log.info(
        f"Image size: {side} px{f', in tiles of {tile_side} px' if tile_side else ''}, at which "
        f"small objects are {small_object_side * side / DEFAULT_INPUT_SIDE:.0f} px (image_size=)."
    )
    return (side, side), tile_side


def _choose_input_size(
    settings: RunSettings, metadata: ModelMetadata, samples: list[Sample]
) -> Size:
    """Train on crops, so that a step's cost is independent of an automatic image size."""
    if metadata.tile:
        return metadata.tile, metadata.tile
    side = settings.augment.canvas or max(settings.image_size or (0, 0))
    if not side:  # small objects fit a smaller input, which makes a step faster
        box_sizes = compute_input_box_sizes(samples, metadata.image_size)
        large_object_side = np.percentile(box_sizes.max(1), LARGE_OBJECT_PERCENTILE)
        side = _round_up_side(INPUT_TO_OBJECT_RATIO * large_object_side)
        side = min(max(side, MIN_INPUT_SIDE), DEFAULT_INPUT_SIDE)
        log.info(
            f"Training input: {side} px, for objects of up to about {large_object_side:.0f} px "
            "(augment.canvas=)."
        )
    width, height = metadata.image_size
    return min(width, side), min(height, side)


def _round_up_side(side: float | np.floating) -> int:
    return SIDE_MULTIPLE * math.ceil(side / SIDE_MULTIPLE)


def _choose_flip_probability(settings: RunSettings, dataset: Dataset) -> float:
    if settings.augment.flip is not None:
        return settings.augment.flip
    if pair := find_mirrored_class_pair(dataset.train, dataset.classes):
        log.info(f"Horizontal flip: off, as {pair[0]} flipped would be {pair[1]} (augment.flip=).")
        return 0
    log.info("Horizontal flip: on, as no class is the mirror image of another (augment.flip=).")
    return DEFAULT_FLIP_PROBABILITY


def _resolve_network_spec(settings: RunSettings, initial: ModelMetadata | None) -> NetworkSpec:
    spec = settings.network
    if initial:
        spec = NetworkSpec(**_inherit_values(settings, "model", "network", initial.network))
        if spec.backbone == initial.network["backbone"]:
            return replace(spec, pixel_statistics=initial.network.get("pixel_statistics"))
    pixel_statistics = get_pixel_statistics(spec.backbone) if spec.backbone else None
    return replace(spec, pixel_statistics=pixel_statistics)


def _inherit_values(
    settings: RunSettings, config_group: str, field_name: str, initial_values: dict[str, Any]
) -> dict[str, Any]:
    """Return `initial_values`, overridden by the values of `config_group` that the user set.

    Args:
        settings: The settings of the run.
        config_group: The name of a group in the config.
        field_name: The field of `settings` that holds the group.
        initial_values: The initial model's values for the group.
    """
    values = asdict(getattr(settings, field_name))
    defaults = asdict(getattr(RunSettings(), field_name))
    if config_group in settings.given:
        return values
    overrides = {
        key: value
        for key, value in values.items()
        if value != defaults[key] or f"{config_group}.{key}" in settings.given
    }
    return initial_values | overrides
