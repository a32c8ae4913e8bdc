"""The images and targets of a training batch."""

import numpy as np
import pytest
import torch
from support import (
    SQUARE_COLOURS,
    compose_run_settings,
    create_voc_xml,
    load_readable_dataset,
    write_file,
    write_image,
)

from yolight.training.builder import build_module_and_datamodule
from yolight.training.data.mosaic import (
    render_with_torch,
    transform_boxes,
)

NO_COLOUR_JITTER = ["augment.saturation=0", "augment.brightness=0", "augment.tint=0"]


def build_module_and_data(root, *overrides):
    settings = compose_run_settings("image_size=[96,80]", "batch_size=8", *overrides)
    module, data = build_module_and_datamodule(settings, load_readable_dataset(root))
    data.setup_device(torch.device("cpu"))
    return module, data


def build_data(root, *overrides):
    return build_module_and_data(root, *overrides)[1]


def build_first_batch(data):
    return data.build_batch(*data.image_store.fetch_batch(data.sample_epoch_indices(1, 0)[0]))


def sample_first_layout(data):
    indices = torch.from_numpy(data.sample_epoch_indices(1, 0)[0])
    return indices, data.mosaic(data.box_table(indices), data.box_table.content_sizes[indices])


@pytest.mark.parametrize("seed", range(3))
def test_transformed_boxes_enclose_the_rendered_objects(squares_dataset, seed):
    images, targets, _ = build_first_batch(
        build_data(squares_dataset, f"seed={seed}", "augment.focus=0.3", *NO_COLOUR_JITTER)
    )
    boxes, labels, is_valid, _ = targets.ground_truth
    assert images.shape == (8, 80, 96, 3) and images.dtype == torch.uint8 and is_valid.sum() > 8
    for image_index, box_index in is_valid.nonzero().tolist():
        assert (targets.matched_indices[image_index] == box_index).any()
        x1, y1, x2, y2 = boxes[image_index, box_index].round().int().tolist()
        if min(x2 - x1, y2 - y1) > 6:
            colour = list(SQUARE_COLOURS.values())[labels[image_index, box_index].int().argmax()]
            interior = images[image_index, y1 + 2 : y2 - 2, x1 + 2 : x2 - 2].numpy()
            assert np.abs(interior - np.array(colour)).mean() < 3


def test_streamed_and_resident_images_give_the_same_batch(
    squares_dataset, monkeypatch, shallow_dinov2
):
    resident = build_first_batch(build_data(squares_dataset, "model=yolo_dinov2"))
    monkeypatch.setattr("yolight.training.data.image_store.MAX_HOST_BYTES", 0)
    streaming = build_data(squares_dataset, "model=yolo_dinov2")
    assert not streaming.image_store.resident_tensors
    torch.testing.assert_close(build_first_batch(streaming), resident)


def test_every_box_of_a_crowd_is_assigned_an_anchor(tmp_path):
    write_image(tmp_path / "a.jpg", (96, 80))
    crowd = [("head", x, y, x + 3, y + 3) for x in range(0, 96, 6) for y in range(0, 80, 8)]
    write_file(tmp_path / "a.xml", create_voc_xml(*crowd, size=(96, 80)))
    _, targets, _ = build_first_batch(
        build_data(tmp_path, "augment.mosaic=0", "augment.zoom=[1,1]", "augment.stretch=0")
    )
    assert all(len(matched[matched >= 0].unique()) == 160 for matched in targets.matched_indices)


def test_ranks_partition_the_images_and_have_different_seeds(squares_dataset):
    data, first_indices, draws = build_data(squares_dataset), [], []
    for rank in range(2):
        first_indices += np.stack(data.sample_epoch_indices(2, 0, rank, 2))[..., 0].ravel().tolist()
        draws.append(torch.rand(1))
    assert sorted(first_indices) == list(range(32)) and draws[0] != draws[1]


def test_identity_augmentation_gives_the_extractor_features(squares_dataset, shallow_dinov2):
    identity = "augment.mosaic=0", "augment.zoom=[1,1]", "augment.stretch=0", "augment.flip=0"
    module, data = build_module_and_data(
        squares_dataset, "model=yolo_dinov2", "image_size=[96,64]", *identity, *NO_COLOUR_JITTER
    )
    images, _, features = build_first_batch(data)
    torch.testing.assert_close(features, module.network.frozen_features(images), atol=0.1, rtol=0)


@pytest.mark.parametrize(
    "model_override", ["model=yolo", "model=faster_rcnn", "experiment=classic_yolov2"]
)
def test_fixed_and_trimmed_shapes_give_the_same_loss(squares_dataset, model_override):
    overrides = model_override, "model.widths=[8]", "model.mix=[8]", "model.predict=[8]"
    module, trimmed_data = build_module_and_data(squares_dataset, *overrides)
    padded_data = build_data(squares_dataset, *overrides, "fixed_shapes=true")
    indices = torch.from_numpy(padded_data.sample_epoch_indices(1, 0)[0])
    ground_truth, layout = padded_data.box_table(indices), sample_first_layout(padded_data)[1]
    images = render_with_torch(padded_data.image_store.resident_tensors[0], indices, layout, 114)
    losses = []
    for data in (trimmed_data, padded_data):
        torch.manual_seed(0)
        targets = data.matcher(transform_boxes(ground_truth, layout, data.fixed_shapes))
        losses.append(module.network.compute_losses(images, targets))
    torch.testing.assert_close(*losses, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("model", ["yolo", "faster_rcnn", "yolo_dinov2"])
def test_fixed_shape_step_has_no_host_synchronization(
    squares_dataset, model, shallow_dinov2, monkeypatch
):
    """Tensors on the meta device have no values, so whatever a CUDA graph forbids fails there."""
    module, data = build_module_and_data(
        squares_dataset, f"model={model}", "fixed_shapes=true", "augment.canvas=64"
    )
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda _: False)  # it rejects the meta device
    for submodule in (module, data.box_table, data.mosaic, data.matcher):
        submodule.to("meta")
    data.image_store.resident_tensors = [
        tensor.to("meta") for tensor in data.image_store.resident_tensors
    ]
    batch = data.build_batch(torch.zeros(8, 4, dtype=torch.long, device="meta"))
    sum(module.network.compute_losses(*batch).values()).backward()
    assert batch.images.shape == (8, 64, 64, 3)
    assert all(
        weight.grad is not None for weight in module.network.parameters() if weight.requires_grad
    )


def test_rare_class_is_oversampled_without_mosaics(tmp_path):
    for index in range(20):
        write_image(tmp_path / f"{index:02}.jpg")
        write_file(
            tmp_path / f"{index:02}.xml",
            create_voc_xml(("common" if index else "rare", 10, 10, 50, 50)),
        )
    first_indices = np.stack(build_data(tmp_path, "augment.mosaic=0").sample_epoch_indices(500, 0))[
        ..., 0
    ]
    repeat_factor = (0.6 * 20) ** 0.5
    assert np.mean(first_indices == 0) == pytest.approx(
        repeat_factor / (19 + repeat_factor), abs=0.02
    )
