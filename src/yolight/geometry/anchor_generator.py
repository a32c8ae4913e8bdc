"""Generation of anchor boxes for a network input."""

import torch
from torch import Tensor, nn

from yolight.geometry.anchors import Anchors
from yolight.geometry.box_ops import clip_boxes


class AnchorGenerator(nn.Module):
    """Generates the boxes of `anchors` for any input size, also in an exported ONNX graph."""

    spans: Tensor
    corner_offsets: Tensor  # [spans, shapes, 4]: from a cell's center to its anchors' corners

    def __init__(self, anchors: Anchors) -> None:
        super().__init__()
        self.anchors = anchors
        spans = torch.tensor(anchors.spans)
        half_sizes = spans[:, None, None] * torch.tensor(anchors.shapes) / 2
        self.register_buffer("spans", spans, persistent=False)
        corner_offsets = torch.cat([-half_sizes, half_sizes], -1)
        self.register_buffer("corner_offsets", corner_offsets, persistent=False)

    def forward(self, width: int, height: int) -> Tensor:
        """Return all boxes [anchors, 4], ordered by span (finest first), row, column and shape."""
        levels = []
        for span, corner_offsets in zip(self.anchors.spans, self.corner_offsets, strict=True):
            xs = torch.arange(0, width, span, device=corner_offsets.device) + span / 2
            ys = torch.arange(0, height, span, device=corner_offsets.device) + span / 2
            y, x = torch.meshgrid(ys, xs, indexing="ij")
            centers = torch.stack([x, y, x, y], -1)  # [rows, columns, 4]
            levels.append((centers[:, :, None] + corner_offsets).reshape(-1, 4))
        return self._clip_anchors(torch.cat(levels), width, height)

    def generate_by_index(self, indices: Tensor, width: int, height: int) -> Tensor:
        """Return `self(width, height)[indices]` without generating the other anchors."""
        shape_count = len(self.anchors.shapes)
        column_counts = _divide_integers(self.spans - 1 + width, self.spans)  # [spans]
        cell_counts = column_counts * _divide_integers(self.spans - 1 + height, self.spans)
        level_ends = cell_counts.cumsum(0)

        cell_index = _divide_integers(indices, shape_count)
        shape_index = indices - cell_index * shape_count
        level = (cell_index[..., None] >= level_ends).sum(-1)
        cell_index = cell_index - (level_ends - cell_counts)[level]
        row = _divide_integers(cell_index, column_counts[level])
        column = cell_index - row * column_counts[level]

        position = torch.stack([column, row, column, row], -1).float()
        centers = (position + 0.5) * self.spans[level][..., None]
        corner_offsets = self.corner_offsets.view(-1, 4)[level * shape_count + shape_index]
        return self._clip_anchors(centers + corner_offsets, width, height)

    def _clip_anchors(self, boxes: Tensor, width: int, height: int) -> Tensor:
        """If `anchors.clip` is set, shift boxes in at the top and left, then clip to the image."""
        if not self.anchors.clip:
            return boxes
        overhang = boxes[..., :2].clamp(max=0)
        return clip_boxes(boxes - torch.cat([overhang, overhang], -1), width, height)


def _divide_integers(dividend: Tensor, divisor: Tensor | int) -> Tensor:
    """Return `dividend // divisor` as one ONNX operator; `//` exports as eight."""
    return torch.div(dividend, divisor, rounding_mode="trunc")
