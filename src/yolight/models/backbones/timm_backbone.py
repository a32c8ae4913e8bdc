"""Backbones from timm, with or without their pretrained weights."""

import os
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from yolight.errors import UserError, require
from yolight.models.backbones.resnet import build_stage
from yolight.models.spec import NetworkSpec

PROBE_SIZE = (96, 160)  # height and width; differs from every backbone's training size


class TimmBackbone(nn.Module):
    """A timm network up to `spec.backbone_span`, then new ResNet stages for any coarser spans."""

    def __init__(self, spec: NetworkSpec, spans: Sequence[int], pretrained: bool) -> None:
        super().__init__()
        name, self.spans = str(spec.backbone), list(spans)
        feature_info = create_timm_model(name, False, features_only=True).feature_info
        available_spans = feature_info.reduction()
        max_span = min(spec.backbone_span, spans[-1])
        level_indices = {
            span: index for index, span in enumerate(available_spans) if span <= max_span
        }
        require(
            level_indices
            and all(span in level_indices or span > max(level_indices) for span in spans),
            f"model.backbone={name} has features at spans {available_spans}, which is "
            f"incompatible with anchors.spans={self.spans}.",
        )
        self.body: Any = create_timm_model(
            name, pretrained, features_only=True, out_indices=list(level_indices.values())
        )
        try:
            freeze_unused_parameters(self.body)
        except (AssertionError, RuntimeError, ValueError) as error:
            raise UserError(
                f"model.backbone={name} does not accept variable input sizes ({error}). Choose a "
                "convolutional network, such as resnet18.a1_in1k."
            ) from error
        if pretrained:
            rescale_filters(self.body)
        self.padding_multiple = max(level_indices)
        self.widths = dict(zip(level_indices, self.body.feature_info.channels(), strict=True))
        self.stages = nn.ModuleList()
        while (span := max(self.widths)) < spans[-1]:
            self.stages.append(build_stage(self.widths[span], spec.widths[-1], 1, 2))
            self.widths[span * 2] = spec.widths[-1]
        self.channels = [self.widths[span] for span in spans]

    def forward(self, images: Tensor) -> list[Tensor]:
        # Some networks round the feature map size down. Padding makes it match the anchor grid.
        height, width = images.shape[2:]
        right = (self.padding_multiple - width % self.padding_multiple) % self.padding_multiple
        bottom = (self.padding_multiple - height % self.padding_multiple) % self.padding_multiple
        feature_maps = self.body(functional.pad(images, (0, right, 0, bottom)))
        if str(getattr(self.body, "output_fmt", "")).endswith("NHWC"):
            feature_maps = [feature_map.permute(0, 3, 1, 2) for feature_map in feature_maps]
        for stage in self.stages:
            feature_maps.append(stage(feature_maps[-1]))
        maps_by_span = dict(zip(self.widths, feature_maps, strict=True))
        return [
            maps_by_span[span][:, :, : (height + span - 1) // span, : (width + span - 1) // span]
            for span in self.spans
        ]


def create_timm_model(name: str, pretrained: bool, **options: Any) -> Any:
    """Create a timm model.

    Args:
        name: An architecture, optionally with a pretrained tag: `resnet18.a1_in1k`.
        pretrained: Whether to download and load the published weights.
        **options: Passed to `timm.create_model`.
    """
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # read when timm imports its client
    import timm  # it takes a second to import

    require(timm.is_model(name), f"{name} is not a timm model. See `timm.list_models()`.")
    architecture, _, tag = name.partition(".")
    tagged_names = timm.models.get_arch_pretrained_cfgs(architecture)
    tags = [tagged_name.partition(".")[2] for tagged_name in tagged_names if "." in tagged_name]
    require(
        not tag or tag in tags,
        f"{name}: timm has no pretrained tag {tag!r} for {architecture}. "
        + (f"Choose from: {', '.join(tags)}." if tags else f"Write {architecture} without a tag."),
    )
    require(
        not pretrained or _has_published_weights(name),
        f"timm publishes no weights for {name}. Choose one of `timm.list_pretrained()`, or set "
        "model.pretrained=false.",
    )
    try:
        return timm.create_model(name, pretrained, **options)
    except Exception as error:  # timm and the Hub client share no base class
        if not pretrained:
            raise UserError(f"{name} cannot be used as a backbone: {error}") from error
        raise UserError(
            f"The weights of {name} could not be downloaded from huggingface.co "
            f"({type(error).__name__}). Check the connection, or copy ~/.cache/huggingface from a "
            "machine that has them. model=yolo and model.pretrained=false need no download."
        ) from error


def get_pixel_statistics(name: str) -> list[list[float]]:
    """Return the RGB means and standard deviations that the backbone `name` was trained with."""
    pretrained_config = create_timm_model(name, False, features_only=True).pretrained_cfg
    return [list(pretrained_config["mean"]), list(pretrained_config["std"])]


@torch.inference_mode(False)
@torch.enable_grad()
def freeze_unused_parameters(body: nn.Module) -> None:
    """Freeze the parameters that affect no output, as DDP would wait for their gradients.

    Some timm networks keep the blocks that follow their last requested feature map.
    """
    feature_maps = body.eval()(torch.zeros(1, 3, *PROBE_SIZE))
    torch.stack([feature_map.sum() for feature_map in feature_maps]).sum().backward()
    for weight in body.parameters():
        weight.requires_grad_(weight.grad is not None)
    body.train().zero_grad()


@torch.no_grad()
def rescale_filters(network: nn.Module) -> None:
    """Rescale each convolution that precedes a batch norm to a mean filter norm of 1.

    The network's function is unchanged. The scale of pretrained weights differs between networks,
    and one learning rate must suit them all.
    """
    calls: list[tuple[nn.Module, Tensor, Tensor]] = []
    layers = (layer for layer in network.modules() if isinstance(layer, nn.Conv2d | nn.BatchNorm2d))
    hooks = [
        layer.register_forward_hook(
            lambda module, inputs, output: calls.append((module, inputs[0], output))
        )
        for layer in layers
    ]
    network.eval()(torch.zeros(1, 3, *PROBE_SIZE))
    network.train()
    for hook in hooks:
        hook.remove()
    for (first, _, first_output), (second, second_input, _) in pairwise(calls):
        if (
            first_output is second_input
            and isinstance(first, nn.Conv2d)
            and first.bias is None
            and isinstance(second, nn.BatchNorm2d)
        ):
            norm = first.weight.flatten(1).norm(dim=1).mean()
            first.weight.div_(norm)
            second.get_buffer("running_mean").div_(norm)
            running_var = second.get_buffer("running_var")
            running_var.add_(second.eps).div_(norm**2).sub_(second.eps).clamp_(min=0)


def _has_published_weights(name: str) -> bool:
    import timm

    pretrained_config = timm.models.get_pretrained_cfg(name)
    return bool(pretrained_config and pretrained_config.has_weights)
