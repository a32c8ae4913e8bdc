from dataclasses import asdict, replace

import pytest
import torch
from stored_models import STORED_DIRECTORY
from support import compose_run_settings, create_metadata, draw_squares

from yolight.geometry.anchors import Anchors
from yolight.models.transfer import transfer_weights
from yolight.models.weights import build_network, load_network, write_weights

IMAGES = torch.tensor(draw_squares(100)[0][None])


@pytest.mark.parametrize("file_name", ["format1.safetensors", "format1_faster_rcnn.safetensors"])
def test_classes_are_matched_by_name_and_boxes_are_unchanged(file_name):
    metadata, source = load_network(STORED_DIRECTORY / file_name)
    metadata = replace(metadata, classes=("amber", "Red", "green", "blue"))
    network = build_network(metadata).eval()
    network.initialize_class_priors(torch.full((4,), 0.01))
    transfer_weights(STORED_DIRECTORY / file_name, metadata, network)
    (boxes, scores, _), (source_boxes, source_scores, _) = network(IMAGES), source(IMAGES)
    torch.testing.assert_close(boxes[:2], source_boxes[:2], atol=0.1, rtol=0)
    torch.testing.assert_close(scores[:2, [3, 1]], source_scores[:2])


def test_different_anchor_shapes_predict_same_boxes():
    metadata, source = load_network(STORED_DIRECTORY / "format1.safetensors")
    metadata = replace(metadata, anchors=asdict(Anchors([8, 16], [[2.4, 0.9], [1.2, 1.1]])))
    network = build_network(metadata).eval()
    transfer_weights(STORED_DIRECTORY / "format1.safetensors", metadata, network)

    def decode_all_boxes(model, shape_count):
        outputs = model.run_heads(model.pyramid(IMAGES))
        anchor_indices = torch.arange(outputs.objectness.shape[1])[None]
        return model.decode_boxes(IMAGES, outputs, anchor_indices).view(-1, shape_count, 4)

    torch.testing.assert_close(
        decode_all_boxes(network, 2), decode_all_boxes(source, 3)[:, [2, 0]], atol=1e-3, rtol=0
    )


@pytest.fixture(scope="module")
def initial_weights(tmp_path_factory):
    """The pretraining network with random weights and the classes `blue` and `red`."""
    metadata, path = (
        create_metadata(compose_run_settings("model=yolo_stride8")),
        tmp_path_factory.mktemp("initial") / "model.safetensors",
    )
    write_weights(path, metadata, build_network(metadata).state_dict())
    return path


def initialize_network(path, *overrides, classes=("blue", "red")):
    metadata = create_metadata(compose_run_settings("model=yolo_stride8", *overrides), classes)
    network = build_network(metadata).eval()
    transfer_weights(path, metadata, network)
    return network


@pytest.mark.parametrize(
    ("override", "missing_modules"),
    [
        ("model.features=vit_small_patch14_dinov2.lvd142m", "pyramid.fusion"),
        (
            "anchors.spans=[4,8,16,32,64,128]",
            "heads.128, heads.4, pyramid.backbone.stages.4, pyramid.neck.128, pyramid.neck.4",
        ),
    ],
)
def test_added_modules_are_named_and_leave_the_loaded_feature_maps_unchanged(
    initial_weights, override, missing_modules, shallow_dinov2, caplog
):
    with caplog.at_level("INFO", "yolight"):
        network = initialize_network(initial_weights, override)
    assert f"Not loaded: {missing_modules}." in caplog.text
    maps = dict(zip(network.heads, network.pyramid(IMAGES), strict=True))
    expected_maps = load_network(initial_weights)[1].pyramid(IMAGES)
    torch.testing.assert_close([maps[span] for span in ("8", "16", "32", "64")], expected_maps)


def test_both_faster_rcnn_stages_are_initialized_from_yolo(initial_weights):
    network = initialize_network(
        initial_weights, "model.kind=faster_rcnn", "+model.shared_backbone=false"
    )
    source = load_network(initial_weights)[1]
    expected_maps = source.pyramid(IMAGES)
    torch.testing.assert_close(network.pyramid(IMAGES), expected_maps)
    proposals = network.proposer.run_heads(network.proposer.pyramid(IMAGES))
    torch.testing.assert_close(proposals.values, source.run_heads(expected_maps).values[..., :5])


def test_dropped_classes_and_an_incompatible_backbone_are_reported(initial_weights, caplog):
    initialize_network(initial_weights, "model.widths=[48,64]", classes=("Red", "green"))
    assert "drops them: blue." in caplog.text
    assert "of this backbone's parameters" in caplog.text
