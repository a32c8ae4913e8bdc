"""Feature distillation, and the pretraining experiment that uses it."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import (
    compose_run_settings,
    inject_training_fault,
    load_readable_dataset,
    needs_cuda,
    raise_keyboard_interrupt,
)

import yolight
from yolight import UserError
from yolight.models.backbones.dinov2 import fit_whitening
from yolight.training.builder import build_module_and_datamodule
from yolight.training.data.feature_cache import FeatureMaps, extract_features

SMALL_PRETRAINING = {
    "experiment": "coco_pretrain",
    "model.widths": [16],
    "augment.source_size": 64,
    "augment.canvas": 48,
    "distillation.channels": 8,
    "steps": 8,
    "validations": 2,
}


def test_whitening_keeps_the_principal_components():
    stds = torch.tensor([1.0, 9, 2, 4])
    cells = 3 + stds * torch.randn(20_000, 4, generator=torch.Generator().manual_seed(0))
    mean, basis = fit_whitening(cells, 2)
    assert basis.argmax(0).tolist() == [3, 1]
    expected_stds = (np.array([4, 9]) / 6.5) ** 0.5  # the square root, at unit mean variance
    np.testing.assert_allclose(((cells - mean) @ basis).std(0), expected_stds, atol=0.02)


@pytest.mark.parametrize("fits_cache", [True, False])
def test_targets_are_the_teachers_features_of_the_training_input(
    squares_dataset, shallow_dinov2, monkeypatch, fits_cache
):
    identity = "{mosaic:0,zoom:[1,1],stretch:0,flip:0,aim:0,saturation:0,brightness:0,tint:0}"
    settings = compose_run_settings(
        "model=yolo_small",
        "image_size=[96,64]",
        f"augment={identity}",
        "distillation={weight:6,channels:8}",
        "trainer.accelerator=cpu",
    )
    module, data = build_module_and_datamodule(settings, load_readable_dataset(squares_dataset))
    monkeypatch.setattr(FeatureMaps, "fits_cache", lambda *_: fits_cache)
    data.setup_device(torch.device("cpu"))
    assert len(data.image_store.sources) == 1 + fits_cache
    batch = data.build_batch(*data.image_store.fetch_batch(np.arange(8).reshape(2, 4)))
    expected = extract_features(data.features.cache.extractor, batch.images)
    assert expected.shape == (2, 4, 6, 8) and expected.std() > 0.5
    torch.testing.assert_close(batch.features, expected, atol=0.05, rtol=0)

    losses = module.distillation.compute_losses(module.network, *batch)
    losses["distillation"].backward()
    assert all(weight.grad.any() for weight in module.network.pyramid.backbone.parameters())


def test_pretraining_resumes_exactly_and_saves_no_projector(
    train_keys, shallow_dinov2, monkeypatch
):
    train_keys |= SMALL_PRETRAINING
    expected_run = yolight.train(**train_keys)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        inject_training_fault(patch, 5, raise_keyboard_interrupt)
        yolight.train(**train_keys, out="run")
    run = yolight.train(resume="run")
    state = load_file(run.weights)
    torch.testing.assert_close(state, load_file(expected_run.weights), atol=0, rtol=0)
    assert {name.split(".")[0] for name in state} == {"pyramid", "heads", "outputs"}
    first_epoch, last_epoch = run.metrics["history"]
    assert last_epoch["loss/distillation"] < first_epoch["loss/distillation"]
    assert (
        last_epoch["loss/distillation"] == expected_run.metrics["history"][-1]["loss/distillation"]
    )
    assert run.metrics["image_size"] == [96, 96]


def test_distillation_trains_on_two_ranks(train_keys, shallow_dinov2):
    two_ranks = {"trainer": {"accelerator": "cpu", "devices": 2}, "steps": 4, "validations": 1}
    metrics = yolight.train(**train_keys | SMALL_PRETRAINING | two_ranks).metrics
    assert metrics["epochs"] == 4 * 2 * 8 / 32 and metrics["history"][-1]["loss/distillation"] > 0


@needs_cuda
@pytest.mark.parametrize("fits_cache", [True, False])
def test_distillation_replays_as_cuda_graphs(train_keys, shallow_dinov2, monkeypatch, fits_cache):
    monkeypatch.setattr(FeatureMaps, "fits_cache", lambda maps, _: fits_cache or maps.shape[2] > 8)
    train_keys |= SMALL_PRETRAINING | {"steps": 60, "trainer": {"accelerator": "cuda"}}
    eager, graphed = (
        yolight.train(**train_keys, cuda_graphs=enabled).metrics["history"][-1]["loss/distillation"]
        for enabled in (False, True)
    )
    assert graphed == pytest.approx(eager, rel=0.2)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model": "yolo_dinov2"}, r"cannot be combined with model\.features"),
        ({"distillation.channels": 49}, "channels=49 exceeds the 48 channels"),
        ({"distillation.weight": -1}, "must be 0 or positive"),
    ],
)
def test_invalid_distillation_settings_are_refused(train_keys, shallow_dinov2, overrides, message):
    with pytest.raises(UserError, match=message):
        yolight.train(**train_keys | SMALL_PRETRAINING | overrides)
