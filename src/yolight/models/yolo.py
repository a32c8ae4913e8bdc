"""The multi-scale YOLO. Without classes, it is the region proposal network of Faster R-CNN."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from yolight.geometry.anchor_generator import AnchorGenerator
from yolight.geometry.anchors import Anchors
from yolight.geometry.box_ops import CENTERED_DELTA, clip_boxes, decode_box_deltas
from yolight.geometry.nms import ScoreThreshold, select_candidate_indices
from yolight.geometry.nms_thresholds import MIN_SCORE_THRESHOLD
from yolight.geometry.targets import Targets
from yolight.models.base import (
    CENTER_COLUMNS,
    FIRST_CLASS_COLUMN,
    OBJECTNESS_COLUMN,
    SIZE_COLUMNS,
    AnchorOutputs,
    DetectionModel,
)
from yolight.models.fpn import FeaturePyramidNetwork, build_conv_stack
from yolight.models.losses import LOSSES, LossTerms, compute_non_object_loss
from yolight.models.spec import NetworkSpec

OUTPUT_WEIGHT_STD = 0.01  # of an output layer's initial weights
MIN_CLASS_PRIOR = 0.01
# Almost no anchor is positive, but the classic losses weight positives and negatives similarly.
OBJECTNESS_BIAS, CLASSIC_OBJECTNESS_BIAS = -5, -2


class Yolo(DetectionModel):
    """A one-stage detector with one convolutional head per FPN level.

    Args:
        spec: The architecture.
        anchors: The anchors; each span is one FPN level.
        class_count: The number of classes, or 0 for a region proposal network.
        pretrained: Whether to load the published weights of a timm backbone or DINOv2.
    """

    def __init__(
        self, spec: NetworkSpec, anchors: Anchors, class_count: int, pretrained: bool = False
    ) -> None:
        super().__init__()
        self.spec, self.class_count = spec, class_count
        self.has_non_object = spec.non_object and class_count > 0
        self.column_count = FIRST_CLASS_COLUMN + class_count + self.has_non_object
        self.anchor_generator = AnchorGenerator(anchors)
        self.pyramid = FeaturePyramidNetwork(spec, anchors.spans, pretrained)
        # Keyed by span, so that weights can be transferred to a model with other spans.
        self.heads, self.outputs = nn.ModuleDict(), nn.ModuleDict()
        for span, width in zip(anchors.spans, self.pyramid.channels, strict=True):
            head_widths = spec.scale_widths(spec.predict, span)
            self.heads[str(span)] = build_conv_stack(width, head_widths, (3,), spec.head_norm)
            head_width = head_widths[-1] if head_widths else width
            output_layer = nn.Conv2d(head_width, len(anchors.shapes) * self.column_count, 1)
            nn.init.normal_(output_layer.weight, std=OUTPUT_WEIGHT_STD)
            self.outputs[str(span)] = output_layer
        self.initialize_class_priors(torch.full((class_count,), 0.5))

    def run_heads(self, feature_maps: list[Tensor]) -> AnchorOutputs:
        """Return the outputs for the FPN's `feature_maps`, in the order of `generate_anchors`."""
        levels = []
        for (span, head), feature_map in zip(self.heads.items(), feature_maps, strict=True):
            cell_outputs = self.outputs[span](head(feature_map)).permute(0, 2, 3, 1)
            levels.append(cell_outputs.reshape(feature_map.shape[0], -1, self.column_count))
        return AnchorOutputs(torch.cat(levels, 1).float(), self.class_count)

    def generate_anchors(self, images: Tensor) -> Tensor:
        """Return the anchor boxes [anchors, 4] for the size of `images`."""
        return self.anchor_generator(images.shape[2], images.shape[1])

    def decode_boxes(
        self, images: Tensor, outputs: AnchorOutputs, anchor_indices: Tensor
    ) -> Tensor:
        """Return the predicted boxes [batch, K, 4] of `anchor_indices` [batch, K], clipped."""
        width, height = images.shape[2], images.shape[1]
        anchors = self.anchor_generator.generate_by_index(anchor_indices, width, height)
        boxes = decode_box_deltas(anchors, outputs.gather_anchors(anchor_indices).box_deltas)
        return clip_boxes(boxes, width, height)

    def compute_losses(
        self, images: Tensor, targets: Targets, features: Tensor | None = None
    ) -> LossTerms:
        outputs = self.run_heads(self.pyramid(images, features))
        return self.compute_output_losses(images, outputs, targets)

    def compute_output_losses(
        self, images: Tensor, outputs: AnchorOutputs, targets: Targets
    ) -> LossTerms:
        """Return the loss terms for `outputs` that were already computed from `images`."""
        terms = LOSSES[self.spec.loss](outputs, self.generate_anchors(images), targets)
        if self.has_non_object:
            terms["non_object"] = compute_non_object_loss(outputs, targets)
        return terms

    def predict_candidates(
        self,
        images: Tensor,
        score_threshold: ScoreThreshold = MIN_SCORE_THRESHOLD,
        fixed_shapes: bool = False,
        features: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        outputs = self.run_heads(self.pyramid(images, features))
        anchor_indices = select_candidate_indices(outputs.objectness, score_threshold, fixed_shapes)
        boxes = self.decode_boxes(images, outputs, anchor_indices)
        return boxes, outputs.gather_anchors(anchor_indices).class_scores

    def get_output_layers(self) -> list[nn.Module]:
        return list(self.outputs.values())

    @torch.no_grad()
    def initialize_class_priors(self, class_priors: Tensor) -> None:
        is_classic = self.spec.loss != "quality"
        anchor_bias = torch.zeros(self.column_count)
        anchor_bias[OBJECTNESS_COLUMN] = CLASSIC_OBJECTNESS_BIAS if is_classic else OBJECTNESS_BIAS
        anchor_bias[CENTER_COLUMNS] = CENTERED_DELTA
        class_columns = slice(FIRST_CLASS_COLUMN, FIRST_CLASS_COLUMN + self.class_count)
        anchor_bias[class_columns] = class_priors.logit(MIN_CLASS_PRIOR)
        for span in self.outputs:
            _, bias = self._get_output_parameters(span)
            bias.copy_(anchor_bias)

    @torch.no_grad()
    def transfer_output_layers(
        self, source: DetectionModel, class_indices: Mapping[int, int]
    ) -> None:
        """Initialize each anchor shape from the nearest source shape, to predict the same box."""
        if not isinstance(source, Yolo):
            return
        shapes = torch.tensor(self.anchor_generator.anchors.shapes)
        # Source size over target size, [shapes, source shapes, 2].
        pairwise_ratios = torch.tensor(source.anchor_generator.anchors.shapes) / shapes[:, None]
        nearest_shapes = pairwise_ratios.log().abs().sum(-1).argmin(1)
        size_ratios = pairwise_ratios[torch.arange(len(shapes)), nearest_shapes]  # [shapes, 2]
        columns, source_columns = list(range(FIRST_CLASS_COLUMN)), list(range(FIRST_CLASS_COLUMN))
        for class_id, source_class_id in class_indices.items():
            columns.append(FIRST_CLASS_COLUMN + class_id)
            source_columns.append(FIRST_CLASS_COLUMN + source_class_id)
        if self.has_non_object and source.has_non_object:
            columns.append(-1)
            source_columns.append(-1)

        for span in self.outputs.keys() & source.outputs.keys():
            weight, bias = self._get_output_parameters(span)
            source_weight, source_bias = source._get_output_parameters(span)
            if weight.shape[-1] != source_weight.shape[-1]:
                continue
            weight[:, columns] = source_weight[nearest_shapes][:, source_columns]
            bias[:, columns] = source_bias[nearest_shapes][:, source_columns]
            # Box deltas are relative to the anchor size, so they are rescaled.
            weight[:, CENTER_COLUMNS] *= size_ratios[..., None]
            bias[:, CENTER_COLUMNS] = (
                CENTERED_DELTA + (bias[:, CENTER_COLUMNS] - CENTERED_DELTA) * size_ratios
            )
            bias[:, SIZE_COLUMNS] += size_ratios.log()

    def _get_output_parameters(self, span: str) -> tuple[Tensor, Tensor]:
        """Return views of the weight [shapes, columns, inputs] and bias [shapes, columns]."""
        layer = self.outputs[span]
        weight, bias = layer.get_parameter("weight")[:, :, 0, 0], layer.get_parameter("bias")
        return weight.unflatten(0, (-1, self.column_count)), bias.view(-1, self.column_count)
