import pytest
import torch
from support import compose_run_settings, create_metadata
from torchvision import ops

from yolight.models.weights import build_network


def test_classic_yolov3_parameter_count_matches_reference():
    network = build_network(
        create_metadata(compose_run_settings("model=classic_yolo", "anchors=classic"), "abc")
    )
    assert sum(weight.numel() for weight in network.pyramid.backbone.parameters()) == 7_652_692
    assert sum(weight.numel() for weight in network.parameters()) == 19_014_300


def test_head_multipliers_scale_neck_and_head_widths_by_span():
    network = build_network(
        create_metadata(
            compose_run_settings("model=yolo_stride8", "anchors.spans=[4,8,16,32,64,128]")
        )
    )
    expected_widths = [32, 32, 64, 96, 96, 96]
    assert network.pyramid.channels == expected_widths
    assert [layer.in_channels for layer in network.get_output_layers()] == expected_widths


@pytest.mark.parametrize("spans", ["[4]", "[8,16]", "[8,32,128]", "[4,8,16,32,64,128]"])
@pytest.mark.parametrize(
    "backbone", ["model=yolo", "model=yolo_stride8", "model.backbone=mobilenetv4_conv_small"]
)
def test_outputs_are_in_anchor_order_on_non_square_image(spans, backbone):
    settings = compose_run_settings(f"anchors.spans={spans}", backbone, "model.predict=[]")
    network, images = (
        build_network(create_metadata(settings)).eval(),
        torch.zeros(1, 75, 133, 3, dtype=torch.uint8),
    )
    feature_maps = [torch.zeros_like(features) for features in network.pyramid(images)]
    for span, features in zip(settings.anchors.spans, feature_maps, strict=True):
        # Each cell's features are its center. Each shape's outputs copy them and add the anchor
        # size.
        features[0, 0] = (torch.arange(features.shape[3]) + 0.5) * span
        features[0, 1] = (torch.arange(features.shape[2])[:, None] + 0.5) * span
        output = network.outputs[str(span)].requires_grad_(False)
        output.weight.zero_()
        for shape, (width, height) in enumerate(settings.anchors.shapes):
            output.weight[7 * shape, 0] = output.weight[7 * shape + 1, 1] = 1
            output.bias[7 * shape : 7 * shape + 4] = torch.tensor(
                [0, 0, width * span, height * span]
            )
    expected = ops.box_convert(network.generate_anchors(images), "xyxy", "cxcywh")
    torch.testing.assert_close(network.run_heads(feature_maps).values[0, :, :4], expected)
