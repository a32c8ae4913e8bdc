import copy

import numpy as np
import pytest
import torch
from support import (
    REPOSITORY_ROOT,
    compose_run_settings,
    create_ground_truth,
    create_metadata,
    draw_squares,
)
from torchvision import ops

from yolight import Detector
from yolight.geometry.matcher import Matcher
from yolight.geometry.nms import select_detections
from yolight.models.weights import build_network, load_network, write_weights
from yolight.training.optimizer import MuonAdamW

MODEL_OVERRIDES = [
    f"{group}={file.stem}"
    for group in ("model", "experiment")
    for file in sorted((REPOSITORY_ROOT / "conf" / group).iterdir())
    if file.stem != "coco_pretrain"  # its network is that of model=yolo_stride8
]


@pytest.mark.parametrize("override", MODEL_OVERRIDES)
def test_model_contract(override, tmp_path, shallow_dinov2):
    """The model overfits a few boxes, accepts an empty batch, and survives save and export."""
    torch.manual_seed(0)
    settings = compose_run_settings(override, "image_size=[96,64]")
    if settings.network.loss == "classic":  # narrower, as Muon's cost grows with the width cubed
        for widths in (settings.network.widths, settings.network.mix, settings.network.predict):
            widths[:] = [min(width, 64) for width in widths]
    metadata, scenes = create_metadata(settings), [draw_squares(seed) for seed in (2, 4)]
    network = build_network(metadata)
    images = torch.tensor(np.stack([pixels for pixels, _ in scenes]))
    matcher = Matcher(settings.anchors, metadata.image_size, settings.network.matching)
    targets = matcher(
        create_ground_truth(
            *(
                [(metadata.classes.index(name), *box) for name, *box in objects]
                for _, objects in scenes
            )
        )
    )
    with torch.autocast("cpu"):
        empty_batch_loss = sum(
            network.compute_losses(images, matcher(create_ground_truth([], []))).values()
        )
    assert empty_batch_loss.isfinite() and empty_batch_loss.dtype == torch.float32

    optimizer = MuonAdamW(network, copy.deepcopy(network), 1e-3, settings.optimizer, graphed=False)
    steps = 90
    for step in range(1, steps + 1):
        optimizer.zero_grad()
        sum(network.compute_losses(images, targets).values()).backward()
        optimizer.set_schedule(min(step / 10, 1 - step / steps), step)
        optimizer.step()
    with torch.no_grad():
        # Two small images are too few for batch norm's running statistics: use the batch
        # statistics.
        for layer in network.modules():
            layer.momentum = 1
        network(images.repeat(16, 1, 1, 1))
        boxes, scores, image_indices = network.eval()(images)
        padded = select_detections(*network.predict_candidates(images, fixed_shapes=True))
    confident_count = int((scores.amax(1) > 0.05).sum())
    torch.testing.assert_close(
        padded[0][:confident_count], boxes[:confident_count], atol=1e-3, rtol=0
    )
    for index, (_, objects) in enumerate(scenes):
        for name, *box in objects:
            is_match = (ops.box_iou(boxes, torch.tensor([box]))[:, 0] > 0.5) & (
                image_indices == index
            )
            assert (scores[is_match, metadata.classes.index(name)] > 0.3).any(), (index, name)

    write_weights(tmp_path / "model.safetensors", metadata, network.state_dict())
    torch.testing.assert_close(
        load_network(tmp_path / "model.safetensors")[1](images), (boxes, scores, image_indices)
    )
    exported = Detector.load(tmp_path, threshold=0.3, device="cpu")(scenes[0][0])
    expected = boxes[(image_indices == 0) & (scores.amax(1) >= 0.3) & (ops.box_area(boxes) > 0)]
    assert (
        len(exported) == len(expected)
        and np.abs(exported.boxes[:, None] - expected.numpy()).max(2).min(0).max() < 0.05
    )
