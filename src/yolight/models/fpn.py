"""A backbone with a top-down feature pyramid network (FPN, Lin et al., 2017)."""

from collections.abc import Sequence
from itertools import cycle

import torch
from torch import Tensor, nn
from torch.nn import functional

from yolight.models.backbones.dinov2 import FeatureFusion
from yolight.models.backbones.resnet import ResNet, build_conv_layers
from yolight.models.backbones.timm_backbone import TimmBackbone
from yolight.models.spec import NetworkSpec

# (x / 255 - 0.45) / 0.225, with an integer mean so that 16-bit floats subtract it exactly.
PIXEL_MEAN, PIXEL_STD = 115, 57.375


def build_conv_stack(
    in_channels: int, widths: Sequence[int], kernel_sizes: Sequence[int], norm: bool
) -> nn.Sequential:
    """Return a convolution and a ReLU for each of `widths`, cycling through `kernel_sizes`."""
    layers = nn.Sequential()
    for out_channels, kernel_size in zip(widths, cycle(kernel_sizes)):
        layers.extend(build_conv_layers(in_channels, out_channels, kernel_size, norm=norm))
        layers.append(nn.ReLU(inplace=True))
        in_channels = out_channels
    return layers


class FeaturePyramidNetwork(nn.Module):
    """Maps uint8 images [batch, height, width, 3] to one feature map per span, finest first.

    Args:
        spec: The architecture.
        spans: The strides of the feature maps, in increasing order.
        pretrained: Whether to load the published weights of a timm backbone or DINOv2.

    Attributes:
        channels: The number of channels of each feature map.
    """

    statistics: Tensor | None

    def __init__(self, spec: NetworkSpec, spans: Sequence[int], pretrained: bool) -> None:
        super().__init__()
        self.backbone: TimmBackbone | ResNet = (
            TimmBackbone(spec, spans, pretrained) if spec.backbone else ResNet(spec, spans)
        )
        self.fusion = None
        if spec.features:
            self.fusion = FeatureFusion(spec.features, spans, self.backbone.channels, pretrained)
        statistics = None  # [2, 3, 1, 1]
        if spec.pixel_statistics:
            statistics = 255 * torch.tensor(spec.pixel_statistics)[..., None, None]
        self.register_buffer("statistics", statistics, persistent=False)
        self.neck = nn.ModuleDict()  # by span, coarsest first
        self.channels: list[int] = []
        for span, width in zip(spans[::-1], self.backbone.channels[::-1], strict=True):
            in_channels = width + (self.channels[0] if self.channels else 0)
            mix_widths = spec.scale_widths(spec.mix, span)
            self.neck[str(span)] = build_conv_stack(in_channels, mix_widths, (1, 3), spec.head_norm)
            self.channels.insert(0, mix_widths[-1] if mix_widths else in_channels)

    def list_neck_inputs(self) -> dict[str, tuple[int, str | None]]:
        """Return, by span, the width of the backbone's map and the next coarser span (or None)."""
        coarser_spans = [None, *self.neck][:-1]
        inputs = zip(self.backbone.channels[::-1], coarser_spans, strict=True)
        return dict(zip(self.neck, inputs, strict=True))

    def forward(self, images: Tensor, features: Tensor | None = None) -> list[Tensor]:
        levels = self.backbone(self._normalize_images(images))
        if self.fusion is not None:
            levels = self.fusion(levels, images, features)
        feature_maps: list[Tensor] = []
        for level, block in zip(reversed(levels), self.neck.values(), strict=True):
            if feature_maps:
                coarser = functional.interpolate(feature_maps[0], size=level.shape[2:])
                level = torch.cat([level, coarser], 1)
            feature_maps.insert(0, block(level))
        return feature_maps

    def _normalize_images(self, images: Tensor) -> Tensor:
        device_type, dtype = images.device.type, torch.float32
        if torch.is_autocast_enabled(device_type):
            dtype = torch.get_autocast_dtype(device_type)
        pixels = images.permute(0, 3, 1, 2).to(dtype)
        if self.statistics is not None:
            return (pixels - self.statistics[0]) / self.statistics[1]
        return pixels.sub_(PIXEL_MEAN).mul_(1 / PIXEL_STD)
