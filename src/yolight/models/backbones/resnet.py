"""A ResNet (He et al., 2016) of basic blocks, whose depth follows from the anchor spans."""

from collections.abc import Sequence

from torch import Tensor, nn

from yolight.models.spec import NetworkSpec


def build_conv_layers(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1, norm: bool = True
) -> list[nn.Module]:
    """Return a padded convolution, followed by a batch norm if `norm` is true."""
    layer = nn.Conv2d(
        in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=not norm
    )
    if norm:
        return [layer, nn.BatchNorm2d(out_channels)]
    # torch's default initialization would shrink the activations from layer to layer.
    nn.init.kaiming_normal_(layer.weight)
    return [layer]


class BasicBlock(nn.Module):
    """Two 3x3 convolutions with a residual connection."""

    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        first = build_conv_layers(in_channels, out_channels, 3, stride)
        second = build_conv_layers(out_channels, out_channels)
        self.body = nn.Sequential(*first, nn.ReLU(inplace=True), *second)
        needs_projection = in_channels != out_channels or stride != 1
        self.shortcut = nn.Sequential(
            *build_conv_layers(in_channels, out_channels, 1, stride) if needs_projection else []
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.body(features).add_(self.shortcut(features)).relu_()


def build_stage(
    in_channels: int, out_channels: int, block_count: int, stride: int
) -> nn.Sequential:
    """Return `block_count` basic blocks, of which only the first has `stride`."""
    later_blocks = (BasicBlock(out_channels, out_channels, 1) for _ in range(block_count - 1))
    return nn.Sequential(BasicBlock(in_channels, out_channels, stride), *later_blocks)


class ResNet(nn.Module):
    """Returns one feature map for each of `spans`, whose widths are `channels`.

    A span finer than the stem's output is taken from inside the stem. If no span is as coarse as
    that output, the stem is truncated, so that the first stage still runs.
    """

    def __init__(self, spec: NetworkSpec, spans: Sequence[int]) -> None:
        super().__init__()
        self.stem, self.stages = nn.Sequential(), nn.ModuleList()
        # By span: the index in `[*stem, *stages]` of its last layer, and that layer's width.
        last_layers: dict[int, tuple[int, int]] = {}
        width, span = 3, 1
        for out_channels in spec.stem:
            if span == spans[-1]:
                break
            self.stem.extend(build_conv_layers(width, out_channels, 3, spec.stem_stride))
            self.stem.append(nn.ReLU(inplace=True))
            width, span = out_channels, span * spec.stem_stride
            last_layers[span] = len(self.stem) - 1, width
        while not self.stages or span < spans[-1]:
            depth = len(self.stages)
            out_channels, block_count = (
                values[min(depth, len(values) - 1)] for values in (spec.widths, spec.blocks)
            )
            stride = 2 if depth else 1
            self.stages.append(build_stage(width, out_channels, block_count, stride))
            width, span = out_channels, span * stride
            last_layers[span] = len(self.stem) + depth, width
        self.output_indices = [last_layers[span][0] for span in spans]
        self.channels = [last_layers[span][1] for span in spans]

    def forward(self, images: Tensor) -> list[Tensor]:
        features, feature_maps = images, []
        for index, layer in enumerate([*self.stem, *self.stages]):
            features = layer(features)
            if index in self.output_indices:
                feature_maps.append(features)
        return feature_maps
