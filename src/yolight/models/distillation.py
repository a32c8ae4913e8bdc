"""Feature distillation: regressing PCA-reduced DINOv2 features from the backbone's maps.

It gives every cell of an image a dense target, where the detection loss supervises few anchors.
"""

import hashlib

import torch
from torch import Tensor, nn
from torch.nn import functional

from yolight.errors import require
from yolight.geometry.targets import Targets
from yolight.models.backbones.dinov2 import FEATURE_SPAN, Dinov2FeatureExtractor, fit_whitening
from yolight.models.backbones.resnet import build_conv_layers
from yolight.models.base import DetectionModel
from yolight.models.fpn import FeaturePyramidNetwork

PROJECTOR_WIDTH = 384


class ReducedFeatures(nn.Module):
    """Maps uint8 images [batch, height, width, 3] to targets [batch, rows, columns, channels].

    Args:
        teacher: The frozen feature extractor.
        mean: The mean of its features [teacher channels].
        basis: The PCA projection [teacher channels, channels].
    """

    mean: Tensor
    basis: Tensor

    def __init__(self, teacher: Dinov2FeatureExtractor, mean: Tensor, basis: Tensor) -> None:
        super().__init__()
        self.teacher, self.channels = teacher, basis.shape[1]
        self.register_buffer("mean", mean.clone())
        self.register_buffer("basis", basis.clone())

    def compute_digest(self) -> str:
        """Return a cache key that identifies the teacher and the projection."""
        projection = torch.vstack([self.mean[None], self.basis.T]).cpu().numpy()
        return self.teacher.compute_digest() + hashlib.sha256(projection.tobytes()).hexdigest()

    def forward(self, images: Tensor) -> Tensor:
        return (self.teacher(images) - self.mean) @ self.basis


class Distillation(nn.Module):
    """The projector and the PCA of a run. Checkpoints store them, and weights files do not.

    Args:
        network: The student. For a Faster R-CNN, the proposal network's backbone is used.
        teacher_channels: The width of the teacher's features.
        channels: The number of principal components to regress.
        loss_weight: The factor on the mean squared error.
    """

    mean: Tensor
    basis: Tensor

    def __init__(
        self, network: DetectionModel, teacher_channels: int, channels: int, loss_weight: float
    ) -> None:
        super().__init__()
        require(
            channels <= teacher_channels,
            f"distillation.channels={channels} exceeds the {teacher_channels} channels of "
            "distillation.features.",
        )
        self.loss_weight = loss_weight
        self.register_buffer("mean", torch.zeros(teacher_channels))
        self.register_buffer("basis", torch.zeros(teacher_channels, channels))
        pyramid = _get_pyramid(network)
        # The maps at the teacher's span and coarser; if there is none, the coarsest.
        self.map_count = max(1, sum(int(span) >= FEATURE_SPAN for span in pyramid.neck))
        input_width = sum(pyramid.backbone.channels[-self.map_count :])
        self.projector = nn.Sequential(
            *build_conv_layers(input_width, PROJECTOR_WIDTH, kernel_size=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(PROJECTOR_WIDTH, channels, 1),
        ).to(memory_format=torch.channels_last)

    def fit_pca(self, feature_vectors: Tensor) -> None:
        """Fit `mean` and `basis` to a sample of teacher features [N, teacher channels]."""
        mean, basis = fit_whitening(feature_vectors, self.basis.shape[1])
        self.mean.copy_(mean)
        self.basis.copy_(basis)

    def compute_losses(
        self, network: DetectionModel, images: Tensor, targets: Targets, target_features: Tensor
    ) -> dict[str, Tensor]:
        """Return the terms of `network.compute_losses` and `distillation`, from one forward pass.

        Args:
            target_features: [batch, rows, columns, channels], aligned with `images`.
        """
        feature_maps: list[Tensor] = []
        backbone = _get_pyramid(network).backbone
        with backbone.register_forward_hook(
            lambda _module, _inputs, output: feature_maps.extend(output)
        ):
            losses = network.compute_losses(images, targets)
        size = target_features.shape[1:3]
        resized = [functional.interpolate(level, size) for level in feature_maps[-self.map_count :]]
        predicted = self.projector(torch.cat(resized, 1)).permute(0, 2, 3, 1)
        error = functional.mse_loss(predicted.float(), target_features)
        return losses | {"distillation": self.loss_weight * error}


def _get_pyramid(network: DetectionModel) -> FeaturePyramidNetwork:
    return next(module for module in network.modules() if isinstance(module, FeaturePyramidNetwork))
