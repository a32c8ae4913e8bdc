"""Frozen DINOv2 features (Oquab et al., 2023), and their fusion with a trainable backbone.

They are never trained, so a run computes them once per image. They provide semantics, and the
trainable backbone provides localization.
"""

import hashlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from yolight.errors import require
from yolight.models.backbones.resnet import build_conv_layers
from yolight.models.backbones.timm_backbone import create_timm_model

FEATURE_SPAN = 16
CHANNEL_DROPOUT = 0.2
# The probability of dropping all features of a training image. Without it, the network relies on
# them even where the backbone is more discriminative, as between two chess pieces.
IMAGE_DROPOUT = 0.3
WHITENING_EXPONENT = 0.25  # features are divided by variance ** exponent; 0.5 would whiten fully


class Dinov2FeatureExtractor(nn.Module):
    """Maps uint8 images [batch, height, width, 3] to features [batch, rows, columns, channels].

    Args:
        name: A timm DINOv2 model without registers.
        pretrained: Whether to load its published weights.
        key: The configuration key of `name`, for error messages.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, pretrained: bool, key: str = "model.features") -> None:
        super().__init__()
        require(
            "_patch14_dinov2" in name,
            f"{key}={name} is not supported. Use a timm DINOv2 model without registers, such as "
            "vit_small_patch14_dinov2.lvd142m.",
        )
        self.vit: Any = create_timm_model(name, pretrained).requires_grad_(False)
        self.channels: int = self.vit.embed_dim
        for buffer_name in ("mean", "std"):
            statistic = 255 * torch.tensor(self.vit.pretrained_cfg[buffer_name])[:, None, None]
            self.register_buffer(buffer_name, statistic, persistent=False)

    def __deepcopy__(self, memo: dict) -> Dinov2FeatureExtractor:
        return self  # a network and its EMA copy share the frozen weights

    def compute_digest(self) -> str:
        """Return a cache key that identifies the weights."""
        return hashlib.sha256(self.vit.pos_embed.cpu().numpy()[0, :2]).hexdigest()

    def forward(self, images: Tensor) -> Tensor:
        vit, patch_size = self.vit, self.vit.patch_embed.patch_size[0]
        height, width = images.shape[1], images.shape[2]
        rows = (height + FEATURE_SPAN - 1) // FEATURE_SPAN
        columns = (width + FEATURE_SPAN - 1) // FEATURE_SPAN
        pixels = (images.permute(0, 3, 1, 2).float() - self.mean) / self.std
        padding = (0, columns * FEATURE_SPAN - width, 0, rows * FEATURE_SPAN - height)
        # Downscale, so that one patch covers one cell of `FEATURE_SPAN` pixels.
        pixels = functional.pad(pixels, padding)
        pixels = functional.interpolate(
            pixels, (rows * patch_size, columns * patch_size), mode="bilinear"
        )

        # timm's resizing of the position embedding cannot be exported to ONNX.
        positions = vit.pos_embed[:, 1:].reshape(1, *vit.patch_embed.grid_size, self.channels)
        positions = functional.interpolate(
            positions.permute(0, 3, 1, 2), (rows, columns), mode="bicubic"
        )
        patches = (vit.patch_embed.proj(pixels) + positions).flatten(2).transpose(1, 2)
        class_token = (vit.cls_token + vit.pos_embed[:, :1]).expand(patches.shape[0], -1, -1)
        tokens = vit.norm(vit.blocks(torch.cat([class_token, patches], 1)))
        return tokens[:, 1:].reshape(-1, rows, columns, self.channels)


def fit_whitening(feature_vectors: Tensor, component_count: int) -> tuple[Tensor, Tensor]:
    """Fit a partial PCA whitening to `feature_vectors` [N, channels].

    Returns:
        `mean` [channels] and `basis` [channels, component_count], the principal components in
        ascending order of variance. After centering and projection, the standard deviation is 1.
    """
    feature_vectors = feature_vectors.float().cpu()
    variances, components = torch.linalg.eigh(feature_vectors.T.cov())
    # An eigenvector's sign is arbitrary, and ranks on different machines must agree on it.
    components *= components.gather(0, components.abs().argmax(0, keepdim=True)).sign()
    min_variance = 1e-4 * variances.max()  # a small sample leaves some components without variance
    whitened_components = components * variances.clamp(min=min_variance) ** -WHITENING_EXPONENT
    basis = whitened_components[:, -component_count:]
    mean = feature_vectors.mean(0)
    return mean, basis / ((feature_vectors - mean) @ basis).std()


class FeatureFusion(nn.Module):
    """Adds a learned projection of the frozen features to each of a backbone's feature maps.

    Args:
        name: A timm DINOv2 model.
        spans: The stride of each feature map.
        widths: The number of channels of each feature map.
        pretrained: Whether to load DINOv2's published weights.
    """

    # `centre`, `basis`, `frozen` and `lifts` (the projections) are stored `state_dict` keys.
    centre: Tensor
    basis: Tensor

    def __init__(
        self, name: str, spans: Sequence[int], widths: Sequence[int], pretrained: bool
    ) -> None:
        super().__init__()
        self.spans = list(spans)
        self.frozen = Dinov2FeatureExtractor(name, pretrained)
        channels = self.frozen.channels
        self.register_buffer("centre", torch.zeros(channels))
        self.register_buffer("basis", torch.eye(channels))
        self.lifts = nn.ModuleDict()
        for span, width in zip(spans, widths, strict=True):
            self.lifts[str(span)] = nn.Sequential(*build_conv_layers(channels, width, 1))

    @property
    def is_fitted(self) -> bool:
        return bool(self.centre.any())

    @torch.no_grad()
    def fit_pca(self, feature_vectors: Tensor) -> None:
        """Fit the partial whitening, which amplifies low-variance components, to [N, channels]."""
        mean, basis = fit_whitening(feature_vectors, self.frozen.channels)
        self.centre.copy_(mean)
        self.basis.copy_(basis)

    def zero_projection(self, span: int) -> None:
        """Zero the batch norm scale at `span`, so the backbone's map is initially unchanged."""
        nn.init.zeros_(self.lifts[str(span)].get_parameter("1.weight"))

    def forward(
        self, feature_maps: list[Tensor], images: Tensor, features: Tensor | None
    ) -> list[Tensor]:
        features = self.frozen(images) if features is None else features
        whitened = ((features - self.centre) @ self.basis).permute(0, 3, 1, 2)
        whitened = functional.dropout2d(whitened, CHANNEL_DROPOUT, self.training)
        projections = [
            self._project_features(whitened, *pair)
            for pair in zip(self.spans, feature_maps, strict=True)
        ]
        if self.training:
            is_kept = torch.rand_like(whitened[:, :1, :1, :1]) >= IMAGE_DROPOUT  # [batch, 1, 1, 1]
            projections = [projection * is_kept for projection in projections]
        return [
            feature_map + projection
            for feature_map, projection in zip(feature_maps, projections, strict=True)
        ]

    def _project_features(self, whitened: Tensor, span: int, feature_map: Tensor) -> Tensor:
        """Project `whitened` to the shape of the backbone's `feature_map` at `span`."""
        projector = self.lifts[str(span)]
        if span >= FEATURE_SPAN:
            return projector(functional.avg_pool2d(whitened, span // FEATURE_SPAN, ceil_mode=True))
        scale = FEATURE_SPAN // span
        projection = functional.interpolate(
            projector(whitened), scale_factor=scale, mode="bilinear"
        )
        return projection[:, :, : feature_map.shape[2], : feature_map.shape[3]]
