"""The base class of detection models, and the layout of per-anchor outputs."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor, nn

from yolight.geometry.box_ops import gather_rows
from yolight.geometry.nms import ScoreThreshold, select_detections
from yolight.geometry.nms_thresholds import MIN_SCORE_THRESHOLD
from yolight.geometry.targets import Targets
from yolight.models.backbones.dinov2 import Dinov2FeatureExtractor

# The columns of an anchor's output, in the order in which weights files store them.
OBJECTNESS_COLUMN = 0
CENTER_COLUMNS, SIZE_COLUMNS = slice(1, 3), slice(3, 5)
DELTA_COLUMNS = slice(CENTER_COLUMNS.start, SIZE_COLUMNS.stop)
FIRST_CLASS_COLUMN = DELTA_COLUMNS.stop


@dataclass(frozen=True)
class AnchorOutputs:
    """Named views of the head output, which stays one tensor so that gathering is one operation."""

    values: Tensor  # [batch, anchors, columns]
    class_count: int

    @property
    def objectness(self) -> Tensor:
        """Objectness logits [batch, anchors]."""
        return self.values[..., OBJECTNESS_COLUMN]

    @property
    def box_deltas(self) -> Tensor:
        """Box deltas [batch, anchors, 4], as `encode_box_deltas` defines them."""
        return self.values[..., DELTA_COLUMNS]

    @property
    def class_logits(self) -> Tensor:
        """Class logits [batch, anchors, classes]."""
        return self.values[..., FIRST_CLASS_COLUMN : FIRST_CLASS_COLUMN + self.class_count]

    @property
    def class_scores(self) -> Tensor:
        """Objectness times class probability [batch, anchors, classes], from 0 to 1."""
        # A slice, as OpenVINO cannot load the int8 export of an index that is then unsqueezed.
        objectness = self.values[..., OBJECTNESS_COLUMN : OBJECTNESS_COLUMN + 1]
        return objectness.sigmoid() * self.class_logits.sigmoid()

    @property
    def non_object_logits(self) -> Tensor:
        """Logits [batch, anchors] of the extra class that `model.non_object` adds."""
        return self.values[..., FIRST_CLASS_COLUMN + self.class_count]

    def gather_anchors(self, anchor_indices: Tensor) -> AnchorOutputs:
        """Return the outputs of the anchors `anchor_indices` [batch, K]."""
        return AnchorOutputs(gather_rows(self.values, anchor_indices), self.class_count)


class DetectionModel(nn.Module):
    """The interface of a detection network.

    In every method, `images` is uint8 RGB [batch, height, width, 3] of any size. `features` is the
    cached output [batch, rows, columns, channels] of `frozen_features`; if it is None, a network
    that uses such features computes them from `images`.
    """

    supports_fixed_shapes = True  # whether `predict_candidates` can run as a CUDA graph

    def compute_losses(
        self, images: Tensor, targets: Targets, features: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Return the weighted loss terms by name. The training loss is their sum."""
        raise NotImplementedError

    def predict_candidates(
        self,
        images: Tensor,
        score_threshold: ScoreThreshold = MIN_SCORE_THRESHOLD,
        fixed_shapes: bool = False,
        features: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Return boxes [batch, N, 4] and class scores [batch, N, classes], before NMS.

        They include the boxes above `score_threshold`. With `fixed_shapes`, N does not depend on
        the image content.
        """
        raise NotImplementedError

    def initialize_class_priors(self, class_priors: Tensor) -> None:
        """Set the output biases so that the initial class probabilities are `class_priors`.

        Args:
            class_priors: The fraction of boxes that have each class, [classes].
        """
        raise NotImplementedError

    def get_output_layers(self) -> list[nn.Module]:
        """Return the final layers, whose output channels are objectness, deltas and classes."""
        raise NotImplementedError

    def transfer_output_layers(
        self, source: DetectionModel, class_indices: Mapping[int, int]
    ) -> None:
        """Copy the compatible parts of the output layers of `source`.

        Args:
            source: The initial model.
            class_indices: Maps a class index of this model to the same class in `source`.
        """
        raise NotImplementedError

    def get_output_tensor_names(self) -> set[str]:
        """Return the `state_dict` keys of the output layers, which ONNX graphs use too."""
        output_weights = {
            weight for layer in self.get_output_layers() for weight in layer.parameters()
        }
        return {name for name, weight in self.named_parameters() if weight in output_weights}

    @property
    def frozen_features(self) -> Dinov2FeatureExtractor | None:
        """The network's frozen DINOv2 feature extractor, if it has one."""
        extractors = (part for part in self.modules() if isinstance(part, Dinov2FeatureExtractor))
        return next(extractors, None)

    def forward(
        self,
        images: Tensor,
        score_threshold: ScoreThreshold = MIN_SCORE_THRESHOLD,
        features: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return boxes [N, 4], class scores [N, classes] and image indices [N] after NMS.

        Detections are in descending score order.
        """
        boxes, class_scores = self.predict_candidates(images, score_threshold, features=features)
        return select_detections(boxes, class_scores, score_threshold)
