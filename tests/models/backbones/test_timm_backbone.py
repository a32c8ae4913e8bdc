import pytest
import torch
from support import compose_run_settings, create_metadata

from yolight import UserError
from yolight.models.backbones.timm_backbone import (
    create_timm_model,
    get_pixel_statistics,
    rescale_filters,
)
from yolight.models.weights import build_network


@pytest.mark.parametrize("pretrained", [False, True])
def test_unknown_pretrained_tag_is_named_with_the_valid_ones(pretrained):
    with pytest.raises(UserError, match=r"no pretrained tag 'a1_in1' for resnet18\..* a1_in1k,"):
        create_timm_model("resnet18.a1_in1", pretrained)


def test_model_without_published_weights_is_not_reported_as_a_download_failure():
    with pytest.raises(UserError, match="publishes no weights for resnet200"):
        create_timm_model("resnet200", pretrained=True)


def test_rescale_filters_preserves_output():
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3, bias=False), torch.nn.BatchNorm2d(4))
    network[0].weight.data *= 9
    network[1].running_mean += 2
    images = torch.randn(1, 3, 9, 9)
    expected = network.eval()(images)
    rescale_filters(network)
    assert network[0].weight.flatten(1).norm(dim=1).mean().item() == pytest.approx(1)
    torch.testing.assert_close(network.eval()(images), expected, atol=1e-4, rtol=0)


def test_download_error_suggests_pretrained_false(monkeypatch):
    def raise_connection_error(*arguments, **options):
        raise ConnectionError

    monkeypatch.setattr("timm.models._builder.load_pretrained", raise_connection_error)
    with pytest.raises(UserError, match=r"model\.pretrained=false"):
        build_network(create_metadata(compose_run_settings("model=yolo_resnet18")), pretrained=True)


def test_every_trainable_parameter_of_truncated_backbone_has_gradient():
    settings = compose_run_settings(
        "model.backbone=mobilenetv4_conv_small", "model.backbone_span=16"
    )
    network = build_network(create_metadata(settings))
    sum(
        level.sum() for level in network.pyramid(torch.zeros(2, 64, 64, 3, dtype=torch.uint8))
    ).backward()
    weights = list(network.pyramid.parameters())
    assert all(weight.requires_grad == (weight.grad is not None) for weight in weights)
    assert not all(weight.requires_grad for weight in weights)


def test_input_is_normalized_with_backbone_statistics():
    settings = compose_run_settings("model.backbone=tf_mobilenetv3_small_minimal_100")
    settings.network.pixel_statistics = get_pixel_statistics(settings.network.backbone)
    pyramid, backbone_inputs = build_network(create_metadata(settings)).pyramid.eval(), []
    pyramid.backbone.register_forward_pre_hook(lambda _, inputs: backbone_inputs.append(inputs[0]))
    pyramid(torch.full((1, 64, 64, 3), 255, dtype=torch.uint8))
    assert (backbone_inputs[0] == 1).all()  # it was trained on pixels from -1 to 1


def test_fixed_input_size_backbone_is_rejected():
    with pytest.raises(UserError, match=r"swin_tiny.* does not accept variable input sizes"):
        build_network(
            create_metadata(compose_run_settings("model.backbone=swin_tiny_patch4_window7_224"))
        )
