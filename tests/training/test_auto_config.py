from dataclasses import asdict, replace

import pytest
from support import compose_run_settings, create_sample

from yolight.models.weights import read_weights
from yolight.runs import PACKAGED_WEIGHTS
from yolight.structures.samples import Dataset
from yolight.training.auto_config import create_model_metadata, create_training_plan
from yolight.training.settings import RunSettings

MASK_CLASSES = ("with_mask", "without_mask")


def configure_run(
    *overrides, image_count=30, size=(640, 480), object_side=60, classes=MASK_CLASSES, initial=None
):
    keys = tuple(override.partition("=")[0] for override in overrides)
    settings = replace(
        compose_run_settings("data.root=x", "augment.flip=0", *overrides), given=keys
    )
    sample = replace(create_sample([[0, 0, object_side, object_side]], [0]), size=size)
    dataset = Dataset("voc", classes, [sample] * image_count, [], [])
    metadata = create_model_metadata(settings, dataset, initial)
    return metadata, create_training_plan(settings, dataset, metadata, initial, world_size=1)


@pytest.mark.parametrize(("image_count", "steps"), [(30, 1041), (448, 4000), (16_000, 60_000)])
def test_small_datasets_get_more_epochs(image_count, steps):
    assert configure_run(image_count=image_count)[1].recommended_steps == steps


@pytest.mark.parametrize(
    ("size", "object_side", "image_side", "tile", "input_side"),
    [
        ((640, 480), 60, 416, None, 288),
        ((832, 832), 170, 416, None, 352),  # 85 px after resizing, and 4 x 85 is 340
        ((640, 480), 400, 416, None, 416),
        ((400, 300), 6, 416, None, 288),  # upscaling adds no detail
        ((1024, 768), 29, 640, None, 288),
        ((4000, 3000), 20, 3616, 416, 416),
    ],
)
def test_image_size_and_input_size_depend_on_object_size(
    size, object_side, image_side, tile, input_side
):
    metadata, plan = configure_run(size=size, object_side=object_side)
    assert (metadata.image_size, metadata.tile) == ((image_side, image_side), tile)
    assert plan.input_size == (input_side, input_side)


def test_explicit_image_size_is_not_cropped():
    metadata, plan = configure_run("image_size=[640,480]")
    assert (metadata.image_size, metadata.tile) == ((640, 480), None)
    assert (plan.input_size, plan.aim_probability) == ((640, 480), 0)


def test_fine_tuning_inherits_each_value_that_is_not_overridden():
    initial = read_weights(PACKAGED_WEIGHTS)[0]
    metadata, plan = configure_run(initial=initial)
    assert (metadata.anchors, metadata.image_size) == (initial.anchors, initial.image_size)
    assert metadata.network.items() >= initial.network.items() and plan.lr == 1e-4
    assert metadata.thresholds == {name: initial.thresholds[name] for name in MASK_CLASSES}

    metadata, plan = configure_run(
        "model.predict=[48]", "anchors=general", "lr=1e-3", initial=initial
    )
    assert (metadata.network["predict"], metadata.network["mix"]) == ([48], initial.network["mix"])
    assert metadata.anchors == asdict(RunSettings().anchors) and plan.lr == 1e-3
    assert configure_run(classes=("cat", "dog"), initial=initial)[1].lr == 4e-4
