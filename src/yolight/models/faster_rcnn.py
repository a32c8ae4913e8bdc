"""Faster R-CNN (Ren et al., 2015): a region proposal network, followed by an RoI head."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from yolight.geometry.anchors import Anchors
from yolight.geometry.box_ops import (
    CENTERED_DELTA,
    clip_boxes,
    compute_giou,
    compute_iou,
    decode_box_deltas,
    gather_rows,
    get_box_centers,
    get_box_sizes,
)
from yolight.geometry.nms import (
    ScoreThreshold,
    apply_nms,
    get_top_k_indices,
    get_top_scores,
    select_candidate_indices,
)
from yolight.geometry.nms_thresholds import MIN_SCORE_THRESHOLD
from yolight.geometry.targets import NEGATIVE, Targets
from yolight.models.base import AnchorOutputs, DetectionModel
from yolight.models.fpn import FeaturePyramidNetwork
from yolight.models.losses import (
    BOX_LOSS_WEIGHT,
    LossTerms,
    binary_cross_entropy,
    compute_weighted_mean,
)
from yolight.models.spec import NetworkSpec
from yolight.models.yolo import MIN_CLASS_PRIOR, OUTPUT_WEIGHT_STD, Yolo

ROI_SIDE = 7

HIDDEN_WIDTH = 256
SAMPLES_PER_GROUP = 32  # proposals per image from positive anchors, and from negative anchors
BASE_SAMPLING_WEIGHT = 0.1  # added to a positive anchor's objectness when sampling
POSITIVE_IOU_THRESHOLD = 0.4  # above it, a proposal is assigned to a ground-truth box
PROPOSAL_SCORE_THRESHOLD = 0.005
PROPOSAL_NMS_IOU_THRESHOLD = 0.7
BOX_DELTA_SCALE = 0.2  # proposals are already accurate, so the RoI head's deltas are damped
LARGE_LOGIT = 1e3
DELTAS_PER_CLASS = 4


class SampledProposals(NamedTuple):
    """The proposals that the RoI head is trained on, [batch, 2 * SAMPLES_PER_GROUP, ...]."""

    boxes: Tensor
    is_valid: Tensor  # bool: the proposal's anchor is not ignored
    is_positive: Tensor  # bool
    ground_truth_boxes: Tensor
    labels: Tensor


class RoiHeadOutputs(NamedTuple):
    """The RoI head's predictions for each proposal."""

    class_logits: Tensor  # [batch, proposals, classes]
    non_object_logits: Tensor  # [batch, proposals]
    boxes: Tensor  # [batch, proposals, 4]


class FasterRcnn(DetectionModel):
    """A two-stage detector whose region proposal network is a `Yolo` without classes.

    Args:
        spec: The architecture.
        anchors: The anchors of the proposal network.
        class_count: The number of classes.
        pretrained: Whether to load the published weights of a timm backbone or DINOv2.
    """

    supports_fixed_shapes = False

    def __init__(
        self, spec: NetworkSpec, anchors: Anchors, class_count: int, pretrained: bool = False
    ) -> None:
        super().__init__()
        self.spec, self.class_count, self.span = spec, class_count, anchors.spans[0]
        self.proposer = Yolo(spec, anchors, 0, pretrained)
        self.pyramid = (
            None if spec.shared_backbone else FeaturePyramidNetwork(spec, anchors.spans, pretrained)
        )
        self.hidden = nn.Sequential(
            nn.Linear(self.proposer.pyramid.channels[0] * ROI_SIDE**2, HIDDEN_WIDTH),
            nn.LayerNorm(HIDDEN_WIDTH),
            nn.ReLU(),
            nn.Linear(HIDDEN_WIDTH, HIDDEN_WIDTH),
            nn.LayerNorm(HIDDEN_WIDTH),
            nn.ReLU(),
        )
        self.outputs = nn.ModuleDict()
        # The last output is the non-object class.
        self.outputs["class"] = nn.Linear(HIDDEN_WIDTH, class_count + 1)
        self.outputs["box"] = nn.Linear(HIDDEN_WIDTH, DELTAS_PER_CLASS * class_count)
        for name, parameter in self.outputs.named_parameters():
            nn.init.normal_(parameter, std=OUTPUT_WEIGHT_STD if name.endswith("weight") else 0)

    def compute_losses(
        self, images: Tensor, targets: Targets, features: Tensor | None = None
    ) -> LossTerms:
        outputs, feature_map = self._run_proposal_network(images, features)
        proposal_terms = self.proposer.compute_output_losses(images, outputs, targets)
        proposals = self._sample_proposals(images, outputs, targets)
        roi_outputs = self._run_roi_head(feature_map, proposals.boxes, proposals.labels)
        # The target is 1 - IoU, so that a well-localized box outranks a poorly localized one.
        ious = compute_iou(roi_outputs.boxes.detach(), proposals.ground_truth_boxes)
        non_object_targets = 1 - ious * proposals.is_positive
        non_object_losses = binary_cross_entropy(roi_outputs.non_object_logits, non_object_targets)
        giou_losses = 1 - compute_giou(roi_outputs.boxes, proposals.ground_truth_boxes)
        class_losses = binary_cross_entropy(roi_outputs.class_logits, proposals.labels).sum(-1)
        return {f"proposal_{name}": term for name, term in proposal_terms.items()} | {
            "non_object": compute_weighted_mean(non_object_losses, proposals.is_valid),
            "box": BOX_LOSS_WEIGHT / 2 * compute_weighted_mean(giou_losses, proposals.is_positive),
            "class": compute_weighted_mean(class_losses, proposals.is_positive),
        }

    def predict_candidates(
        self,
        images: Tensor,
        score_threshold: ScoreThreshold = MIN_SCORE_THRESHOLD,
        fixed_shapes: bool = False,
        features: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        outputs, feature_map = self._run_proposal_network(images, features)
        # `score_threshold` does not apply yet: the RoI head can raise a proposal's score.
        anchor_indices = select_candidate_indices(
            outputs.objectness, MIN_SCORE_THRESHOLD, fixed_shapes
        )
        boxes = self.proposer.decode_boxes(images, outputs, anchor_indices)
        scores = outputs.objectness.gather(1, anchor_indices).sigmoid()
        image_indices, box_indices = apply_nms(
            boxes, scores, PROPOSAL_NMS_IOU_THRESHOLD, PROPOSAL_SCORE_THRESHOLD
        )
        scores = torch.zeros_like(scores).index_put(
            (image_indices, box_indices), scores[image_indices, box_indices]
        )
        # Images with fewer proposals are padded with proposals of score 0.
        scores, order = get_top_scores(scores, 0, self.spec.proposals)

        roi_outputs = self._run_roi_head(feature_map, gather_rows(boxes, order))
        # The geometric mean of both stages.
        objectness = (scores * (1 - roi_outputs.non_object_logits.sigmoid())).sqrt()
        class_scores = objectness[..., None] * roi_outputs.class_logits.sigmoid()
        return clip_boxes(roi_outputs.boxes, images.shape[2], images.shape[1]), class_scores

    def get_output_layers(self) -> list[nn.Module]:
        return [*self.proposer.get_output_layers(), *self.outputs.values()]

    @torch.no_grad()
    def initialize_class_priors(self, class_priors: Tensor) -> None:
        self.outputs.get_parameter("class.bias")[:-1] = class_priors.logit(MIN_CLASS_PRIOR)

    @torch.no_grad()
    def transfer_output_layers(
        self, source: DetectionModel, class_indices: Mapping[int, int]
    ) -> None:
        if not isinstance(source, FasterRcnn):
            self.proposer.transfer_output_layers(source, {})
            return
        self.proposer.transfer_output_layers(source.proposer, {})
        target_ids, source_ids = list(class_indices), list(class_indices.values())
        for parameter_name in ("weight", "bias"):
            class_rows = self.outputs["class"].get_parameter(parameter_name)
            source_class_rows = source.outputs["class"].get_parameter(parameter_name)
            class_rows[[*target_ids, -1]] = source_class_rows[[*source_ids, -1]]
            box_rows, source_box_rows = (
                network.outputs["box"]
                .get_parameter(parameter_name)
                .unflatten(0, (-1, DELTAS_PER_CLASS))
                for network in (self, source)
            )
            box_rows[:] = source_box_rows.mean(0)  # new classes start from the mean regressor
            box_rows[target_ids] = source_box_rows[source_ids]

    def _run_proposal_network(
        self, images: Tensor, features: Tensor | None
    ) -> tuple[AnchorOutputs, Tensor]:
        """Return the per-anchor outputs, and the finest FPN level, from which RoIs are cropped."""
        feature_maps = self.proposer.pyramid(images, features)
        outputs = self.proposer.run_heads(feature_maps)
        if self.pyramid is not None:
            feature_maps = self.pyramid(images)
        return outputs, feature_maps[0]

    @torch.no_grad()
    def _sample_proposals(
        self, images: Tensor, outputs: AnchorOutputs, targets: Targets
    ) -> SampledProposals:
        """Sample a fixed number of likely positives and of hardest negatives, without NMS."""
        objectness, ground_truth = outputs.objectness, targets.ground_truth
        sampling_weights = objectness.sigmoid() + BASE_SAMPLING_WEIGHT
        is_positive, is_negative = targets.matched_indices >= 0, targets.matched_indices == NEGATIVE
        positive_priorities = sampling_weights * torch.rand_like(objectness) * is_positive
        negative_priorities = objectness.masked_fill(~is_negative, -LARGE_LOGIT)
        positive_indices = get_top_k_indices(positive_priorities, SAMPLES_PER_GROUP)
        negative_indices = get_top_k_indices(negative_priorities, SAMPLES_PER_GROUP)
        anchor_indices = torch.cat([positive_indices, negative_indices], 1)

        boxes = self.proposer.decode_boxes(images, outputs, anchor_indices)
        ious = compute_iou(boxes[:, :, None], ground_truth.boxes[:, None])
        best_ious, box_indices = (ious * ground_truth.is_valid[:, None]).max(-1)
        return SampledProposals(
            boxes,
            is_valid=targets.matched_indices.gather(1, anchor_indices) >= NEGATIVE,
            is_positive=best_ious > POSITIVE_IOU_THRESHOLD,
            ground_truth_boxes=gather_rows(ground_truth.boxes, box_indices),
            labels=gather_rows(ground_truth.labels, box_indices).float(),
        )

    def _run_roi_head(
        self, feature_map: Tensor, proposals: Tensor, labels: Tensor | None = None
    ) -> RoiHeadOutputs:
        """Classify `proposals` [batch, N, 4], and refine each with its best class's deltas.

        In training, the best class is chosen among the ground-truth `labels` [batch, N, classes].
        """
        hidden = self.hidden(crop_rois(feature_map, proposals, self.span).flatten(2))
        logits = self.outputs["class"](hidden).float()
        class_logits, non_object_logits = logits[..., :-1], logits[..., -1]

        ranking_logits = class_logits if labels is None else class_logits + LARGE_LOGIT * labels
        class_ids = ranking_logits.argmax(-1, keepdim=True)
        delta_offsets = torch.arange(DELTAS_PER_CLASS, device=class_ids.device)
        columns = DELTAS_PER_CLASS * class_ids + delta_offsets
        deltas = self.outputs["box"](hidden).float().gather(2, columns) * BOX_DELTA_SCALE
        center_deltas, size_deltas = deltas[..., :2], deltas[..., 2:]
        deltas = torch.cat([center_deltas + CENTERED_DELTA, size_deltas], -1)
        return RoiHeadOutputs(class_logits, non_object_logits, decode_box_deltas(proposals, deltas))


def crop_rois(feature_map: Tensor, boxes: Tensor, span: int, side: int = ROI_SIDE) -> Tensor:
    """Resample regions of interest from a feature map; equivalent to RoIAlign with one sample.

    Each box's affine transform has scale (x2 - x1) / W and shift (x2 + x1) / W - 1, and likewise
    for y. The sampling grids equal those of `affine_grid`, and are stacked into one grid per image,
    so that one `grid_sample` call suffices and the features are not copied for each box.

    Args:
        feature_map: [batch, channels, rows, columns].
        boxes: [batch, regions, 4], in pixels of the network input.
        span: The stride of `feature_map`.
        side: The output height and width.

    Returns:
        Crops [batch, regions, channels, side, side].
    """
    batch_size, channels, rows, columns = feature_map.shape
    one = boxes.new_ones(())
    extent = torch.stack([one * columns, one * rows]) * span
    scale, shift = get_box_sizes(boxes) / extent, 2 * get_box_centers(boxes) / extent - 1
    bin_centers = (2 * torch.arange(side, device=boxes.device) + 1) / side - 1
    unit_grid = torch.stack(torch.meshgrid(bin_centers, bin_centers, indexing="ij")[::-1], -1)
    grid = unit_grid * scale[:, :, None, None] + shift[:, :, None, None]
    crops = functional.grid_sample(
        feature_map.float(), grid.reshape(batch_size, -1, side, 2), align_corners=False
    )
    return crops.reshape(batch_size, channels, -1, side, side).transpose(1, 2)
