"""Batched mosaic augmentation: sampling of layouts, and their application to boxes and pixels.

A mosaic has four quadrants, each of which shows an affine transform of one source image. There are
two renderers: a GPU is fastest with one large call, and a CPU quadrant by quadrant, in uint8.
"""

import math
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from yolight.geometry.box_ops import (
    compute_box_areas,
    gather_rows,
    get_box_centers,
    get_box_sizes,
    intersect_boxes,
)
from yolight.geometry.targets import GroundTruth
from yolight.structures.letterbox import Size
from yolight.training.settings import AugmentSpec

QUADRANT_COUNT = 4
CENTER_RANGE = (0.25, 0.75)  # where the quadrants meet, as a fraction of the input size
MIN_VISIBLE_FRACTION = 0.35  # of a box's area, for it to remain valid
MIN_IGNORED_SIDE = 8  # pixels; a truncated box is an ignored region, or background if narrower
FOCUS_SIZE_RANGE = (0.02, 0.55)  # of a focused box, as a fraction of the input's longer side
FOCUS_ZOOM_RANGE = (0.07, 6.0)
LUMA_WEIGHTS = (0.299, 0.587, 0.114)


class MosaicLayout(NamedTuple):
    """A source's point p maps to `linear @ p + translation`, and is visible inside its quadrant."""

    linear: Tensor  # [batch, 4, 2, 2]
    translation: Tensor  # [batch, 4, 2]
    quadrants: Tensor  # [batch, 4, 4] integer corners; top left, top right, bottom left and right
    color_matrix: Tensor  # [batch, 3, 3], applied to RGB
    gamma: Tensor  # [batch]
    input_size: Size


class Mosaic(nn.Module):
    """Samples random mosaic layouts from torch's generator, without a host synchronization.

    Args:
        spec: The augmentation settings.
        source_size: The width and height of the letterboxed source images.
        input_size: The width and height of the network input, which may be smaller.
    """

    input_extent: Tensor
    source_center: Tensor
    is_after_center: Tensor  # [4, 2]: whether a quadrant is right of, and below, the center
    luma_weights: Tensor

    def __init__(self, spec: AugmentSpec, source_size: Size, input_size: Size) -> None:
        super().__init__()
        self.spec, self.input_size = spec, input_size
        is_after_center = torch.tensor([[0, 0], [1, 0], [0, 1], [1, 1]]).bool()
        self.register_buffer("input_extent", torch.tensor(input_size, dtype=torch.float32))
        self.register_buffer("source_center", torch.tensor(source_size) / 2)
        self.register_buffer("is_after_center", is_after_center)
        self.register_buffer("luma_weights", torch.tensor(LUMA_WEIGHTS))

    def forward(self, ground_truth: GroundTruth, content_sizes: Tensor) -> MosaicLayout:
        """Sample one layout per batch item.

        Args:
            ground_truth: The boxes of the source images, [batch, 4, M, ...].
            content_sizes: [batch, 4, 2] widths and heights of the sources without their padding.
        """
        spec, batch_size = self.spec, len(content_sizes)
        shape = (batch_size, QUADRANT_COUNT)
        quadrants = self._sample_quadrants(batch_size)
        has_boxes = ground_truth.is_valid.any(-1, keepdim=True)
        target_boxes = _sample_valid_boxes(ground_truth)  # [batch, 4, 4]

        # A focused source is zoomed for its target box, so every class is seen at every size.
        mode_draw = self._sample_uniform(0, 1, *shape, 1)
        is_focused = (mode_draw < spec.focus) & has_boxes
        focus_side = self._sample_log_uniform(*FOCUS_SIZE_RANGE, *shape, 1) * max(self.input_size)
        target_side = compute_box_areas(target_boxes).sqrt()[..., None].clamp(min=1)
        focus_zoom = (focus_side / target_side).clamp(*FOCUS_ZOOM_RANGE)
        default_zoom = self._sample_log_uniform(spec.zoom[0], spec.zoom[1], *shape, 1)
        stretch = self._sample_uniform(-spec.stretch, spec.stretch, *shape, 2).exp()
        zoom = torch.where(is_focused, focus_zoom, default_zoom) * stretch  # [batch, 4, 2]

        # A focused or aimed source is positioned by its target box, and any other by its content.
        is_aimed = (mode_draw < max(spec.focus, spec.aim or 0)) & has_boxes
        pivot = torch.where(is_aimed, get_box_centers(target_boxes), self.source_center)
        extent = torch.where(is_aimed, get_box_sizes(target_boxes), content_sizes)
        # An extent that is smaller than its quadrant lies inside it, and a larger one covers it.
        slack = get_box_sizes(quadrants) - extent * zoom
        position = get_box_centers(quadrants) + self._sample_uniform(-0.5, 0.5, *shape, 2) * slack

        linear = zoom[..., None] * self._sample_rotations(batch_size)
        translation = position - (linear * pivot[:, :, None]).sum(-1)
        gamma = self._sample_uniform(-spec.gamma, spec.gamma, batch_size).exp()
        color_matrix = self._sample_color_matrices(batch_size)
        return MosaicLayout(linear, translation, quadrants, color_matrix, gamma, self.input_size)

    def _sample_quadrants(self, batch_size: int) -> Tensor:
        """Without a mosaic, they meet at the bottom right corner, so the first fills the input."""
        center = (self._sample_uniform(*CENTER_RANGE, batch_size, 1, 2) * self.input_extent).round()
        is_mosaic = self._sample_uniform(0, 1, batch_size, 1, 1) < self.spec.mosaic
        center = torch.where(is_mosaic, center, self.input_extent)
        top_left = torch.where(self.is_after_center, center, 0)
        bottom_right = torch.where(self.is_after_center, self.input_extent, center)
        return torch.cat([top_left, bottom_right], -1)

    def _sample_rotations(self, batch_size: int) -> Tensor:
        """Return matrices [batch, 4, 2, 2] that flip and rotate. Small angles are more likely."""
        shape = (batch_size, QUADRANT_COUNT)
        signed_scale = self._sample_uniform(-1, 1, *shape)
        angle = signed_scale * self._sample_uniform(0, math.radians(self.spec.turn), *shape)
        is_flipped = self._sample_uniform(0, 1, *shape) < (self.spec.flip or 0)
        x_sign, cos, sin = torch.where(is_flipped, -1.0, 1.0), angle.cos(), angle.sin()
        return torch.stack([cos * x_sign, -sin, sin * x_sign, cos], -1).view(*shape, 2, 2)

    def _sample_color_matrices(self, batch_size: int) -> Tensor:
        spec = self.spec
        saturation = 1 + self._sample_uniform(-spec.saturation, spec.saturation, batch_size, 1, 1)
        brightness = 1 + self._sample_uniform(-spec.brightness, spec.brightness, batch_size, 1, 1)
        tint = 1 + self._sample_uniform(-spec.tint, spec.tint, batch_size, 3, 1)
        identity = torch.eye(3, device=tint.device)
        return brightness * tint * (saturation * identity + (1 - saturation) * self.luma_weights)

    def _sample_uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return low + (high - low) * torch.rand(shape, device=self.input_extent.device)

    def _sample_log_uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return self._sample_uniform(math.log(low), math.log(high), *shape).exp()


def _sample_valid_boxes(ground_truth: GroundTruth) -> Tensor:
    """Return one random valid box [batch, 4, 4] per source, or an arbitrary one if it has none."""
    boxes = ground_truth.boxes
    indices = (torch.rand_like(boxes[..., 0]) * ground_truth.is_valid).argmax(-1, keepdim=True)
    sampled_boxes = gather_rows(boxes.flatten(0, 1), indices.flatten(0, 1))
    return sampled_boxes.view(len(boxes), QUADRANT_COUNT, 4)


def transform_boxes(
    ground_truth: GroundTruth, layout: MosaicLayout, fixed_shapes: bool
) -> GroundTruth:
    """Map the source boxes into their mosaics, and clip each to its quadrant.

    Args:
        ground_truth: The boxes of the source images, [batch, 4, M, ...].
        layout: The layout of each mosaic.
        fixed_shapes: Whether to keep all padding, which avoids a host synchronization.

    Returns:
        The boxes of each mosaic: [batch, 4 M, ...] with `fixed_shapes`, and otherwise trimmed.
    """
    source_boxes, labels, was_valid, was_ignored = ground_truth
    linear, translation = layout.linear[:, :, None], layout.translation[:, :, None]
    centers = (linear * get_box_centers(source_boxes)[..., None, :]).sum(-1) + translation
    # The bounds of the inscribed ellipse, which stay tight under rotation.
    half_sizes = (linear * get_box_sizes(source_boxes)[..., None, :] / 2).square().sum(-1).sqrt()
    unclipped_boxes = torch.cat([centers - half_sizes, centers + half_sizes], -1)
    boxes = intersect_boxes(unclipped_boxes, layout.quadrants[:, :, None])

    areas = compute_box_areas(boxes)
    is_valid = was_valid & (areas > MIN_VISIBLE_FRACTION * compute_box_areas(unclipped_boxes))
    is_truncated = was_valid & ~is_valid & (get_box_sizes(boxes) >= MIN_IGNORED_SIDE).all(-1)
    is_ignored = is_truncated | (was_ignored & (areas > 0))
    boxes = boxes * (is_valid | is_ignored)[..., None]
    columns = (boxes, labels, is_valid, is_ignored)
    transformed = GroundTruth(*(column.flatten(1, 2) for column in columns))
    return transformed if fixed_shapes else _trim_padding(transformed)


def _trim_padding(ground_truth: GroundTruth) -> GroundTruth:
    """Move the padding to the end, and keep only what the image with the most boxes needs."""
    is_box = ground_truth.is_valid | ground_truth.is_ignored
    max_box_count = max(1, int(is_box.sum(1).max()))
    box_indices = is_box.byte().argsort(descending=True, stable=True)[:, :max_box_count]
    image_indices = torch.arange(len(box_indices), device=box_indices.device)[:, None]
    return GroundTruth(*(column[image_indices, box_indices] for column in ground_truth))


def render_with_torch(images: Tensor, indices: Tensor, layout: MosaicLayout, fill: int) -> Tensor:
    """Render the mosaics with one `grid_sample` call.

    Args:
        images: uint8 [N, source height, source width, 3].
        indices: [batch, 4] indices of `images`, one per quadrant.
        layout: The layout of each mosaic.
        fill: The gray level outside a source image.

    Returns:
        uint8 [batch, input height, input width, 3].
    """
    height, width = images.shape[1:3]
    quadrant_indices, x, y = _compute_source_coordinates(layout, stride=1)
    # The four sources are stacked vertically, with a row of padding above and below each.
    sources = functional.pad(images[indices].float().sub_(fill), (0, 0, 0, 0, 1, 1))
    sources = sources.flatten(1, 2).permute(0, 3, 1, 2)  # [batch, 3, 4 (height + 2), width]
    y = y.clamp(-0.5, height + 0.5) + 1 + quadrant_indices * (height + 2)
    grid = torch.stack([x * (2 / width), y * (2 / sources.shape[2])], -1) - 1
    warped = functional.grid_sample(sources, grid, align_corners=False).add_(fill)

    jittered = (layout.color_matrix / 255 @ warped.flatten(2)).clamp_(0, 1)
    mosaics = jittered.pow_(layout.gamma[:, None, None]).mul_(255).round_().byte()
    return mosaics.view(warped.shape).permute(0, 2, 3, 1).contiguous()


def render_with_opencv(images: Tensor, indices: Tensor, layout: MosaicLayout, fill: int) -> Tensor:
    """Render the same mosaics as `render_with_torch`, one quadrant at a time, on the CPU."""
    width, height = layout.input_size
    mosaics = torch.empty(len(indices), height, width, 3, dtype=torch.uint8)
    # OpenCV's coordinates are pixel centers, and each warp's origin is its quadrant's corner.
    translations = layout.translation + layout.linear.sum(-1) / 2 - 0.5 - layout.quadrants[..., :2]
    matrices = torch.cat([layout.linear, translations[..., None]], -1).numpy()
    sources, quadrants = images.numpy(), layout.quadrants.int().tolist()
    for index, mosaic in enumerate(mosaics.numpy()):
        warps = zip(indices[index].tolist(), matrices[index], quadrants[index], strict=True)
        for source_index, matrix, (x1, y1, x2, y2) in warps:
            if x2 > x1 and y2 > y1:
                size, region = (x2 - x1, y2 - y1), mosaic[y1:y2, x1:x2]
                cv2.warpAffine(sources[source_index], matrix, size, region, borderValue=(fill,) * 3)
        cv2.transform(mosaic, layout.color_matrix[index].numpy(), mosaic)
        if (gamma := float(layout.gamma[index])) != 1:
            gamma_curve = 255 * np.linspace(0, 1, 256) ** gamma
            cv2.LUT(mosaic, gamma_curve.round().astype(np.uint8), mosaic)
    return mosaics


def render_features(
    feature_maps: Tensor, indices: Tensor, layout: MosaicLayout, stride: int
) -> Tensor:
    """Warp the sources' feature maps like their pixels, by bilinear interpolation.

    Only the four neighbours of each output cell are gathered, because whole maps are large.

    Args:
        feature_maps: [N, source rows, source columns, channels].
        indices: [batch, 4] indices of `feature_maps`, one per quadrant.
        layout: The layout of each mosaic.
        stride: The side of a cell, in pixels.

    Returns:
        float32 [batch, rows, columns, channels].
    """
    row_count, column_count, channel_count = feature_maps.shape[1:]
    quadrant_indices, x, y = _compute_source_coordinates(layout, stride)
    source_indices = indices.gather(1, quadrant_indices.flatten(1)).view_as(quadrant_indices)
    x, y = x / stride - 0.5, y / stride - 0.5  # in cells, from the center of the first
    warped = feature_maps.new_zeros((*quadrant_indices.shape, channel_count), dtype=torch.float32)
    for row_offset, column_offset in product((0, 1), repeat=2):
        row, column = y.floor() + row_offset, x.floor() + column_offset
        is_inside = (row >= 0) & (row < row_count) & (column >= 0) & (column < column_count)
        weights = (1 - (y - row).abs()) * (1 - (x - column).abs()) * is_inside
        cell_indices = (source_indices * row_count + row.long()) * column_count + column.long()
        cells = feature_maps.flatten(0, 2).index_select(0, (cell_indices * is_inside).flatten())
        warped.addcmul_(cells.view_as(warped), weights[..., None])
    return warped


def _compute_source_coordinates(layout: MosaicLayout, stride: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the quadrant index, source x and source y [batch, rows, columns] of cell centers."""
    device = layout.translation.device
    x, y = (torch.arange(0, side, stride, device=device) + stride / 2 for side in layout.input_size)
    y = y[:, None]
    center = layout.quadrants[:, 0, 2:, None, None]
    quadrant_indices = (x > center[:, 0]).long() + 2 * (y > center[:, 1])

    def gather_per_cell(quadrant_values: Tensor) -> Tensor:
        return quadrant_values.gather(1, quadrant_indices.flatten(1)).view_as(quadrant_indices)

    # The inverse of [[a, b], [c, d]] in closed form: `linalg.inv` synchronizes with the host.
    a, b, c, d = layout.linear.flatten(2).unbind(2)
    determinant = a * d - b * c
    dx = x - gather_per_cell(layout.translation[..., 0])
    dy = y - gather_per_cell(layout.translation[..., 1])
    source_x = gather_per_cell(d / determinant) * dx - gather_per_cell(b / determinant) * dy
    source_y = gather_per_cell(a / determinant) * dy - gather_per_cell(c / determinant) * dx
    return quadrant_indices, source_x, source_y
