"""The validation loss."""

from dataclasses import replace

import numpy as np
import torch
from support import SQUARE_COLOURS, load_readable_dataset, read_run_metrics

from yolight.models.weights import load_network
from yolight.training.validation import NetworkRuntime, compute_validation_loss


def test_loss_is_repeatable_and_lower_for_correct_labels(trained_run, squares_dataset):
    metadata, network = load_network(trained_run / "model.safetensors")
    samples = load_readable_dataset(squares_dataset).val
    runtime = NetworkRuntime(metadata, network, samples)
    random_state = torch.get_rng_state()
    loss = compute_validation_loss(runtime, samples)
    assert torch.equal(torch.get_rng_state(), random_state)

    metrics = read_run_metrics(trained_run)
    [best_row] = [row for row in metrics["history"] if row["epoch"] == metrics["best_epoch"]]
    assert abs(loss - best_row["val/loss"]) < 1e-3
    swapped = [
        sample.reindex_classes(metadata.classes, metadata.classes[::-1]) for sample in samples
    ]
    assert compute_validation_loss(runtime, swapped) > loss


def test_loss_of_a_tiled_model_uses_the_tile_around_a_box(
    trained_run, squares_dataset, monkeypatch
):
    metadata, network = load_network(trained_run / "model.safetensors")
    metadata = replace(metadata, image_size=(1280, 1280), tile=512)
    samples = load_readable_dataset(squares_dataset).val[:1]
    calls = []

    def record_call(images, targets, features):
        calls.append((images.numpy(), targets.ground_truth))
        return {"box": torch.zeros(())}

    monkeypatch.setattr(network, "compute_losses", record_call)
    compute_validation_loss(NetworkRuntime(metadata, network, samples), samples)
    [(images, ground_truth)] = calls
    assert images.shape == (1, 512, 512, 3) and ground_truth.is_valid[0, 0]
    x, y = ground_truth.boxes[0, 0].view(2, 2).mean(0).int().tolist()
    class_name = metadata.classes[samples[0].labels[0].argmax()]
    np.testing.assert_allclose(images[0, y, x], SQUARE_COLOURS[class_name], atol=5)
