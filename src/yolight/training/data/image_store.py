"""The source images of the mosaics: their tile crops, their boxes, and their storage."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
import psutil
import torch
from torch import Tensor, nn

from yolight.datasets.image_cache import CropOffset, ImageCache
from yolight.geometry.box_ops_numpy import compute_box_areas
from yolight.geometry.targets import GroundTruth
from yolight.inference.tiling import Tile, generate_tiles, shrink_to_fit
from yolight.structures.letterbox import Letterbox, Size, repeat_for_corners
from yolight.structures.samples import Sample
from yolight.training.data.feature_cache import FeatureMaps
from yolight.training.data.mosaic import MIN_VISIBLE_FRACTION

log = logging.getLogger(__name__)

# Limits on the memory of resident images. The fractions are of the free memory.
MAX_HOST_BYTES, MAX_HOST_FRACTION, MAX_DEVICE_FRACTION = 2e9, 0.25, 0.3
EMPTY_TILE_RATIO = 0.25  # empty tiles kept per tile with an object; at least one per scale
MIN_TILE_BOX_SIDE = 4  # pixels; a smaller object is detected in a tile of a finer scale


class ImageStore:
    """Holds the images and any features on the device if they fit, or reads them per batch.

    Args:
        images: The resized training images.
        features: Their frozen features, if training needs any.
        device: The training device.
        on_disk: Whether to cache the resized images on disk even if they fit in memory.
        features_are_optional: Whether features that exceed the cache are omitted from `sources`.
            Otherwise they raise `UserError`.
    """

    def __init__(
        self,
        images: ImageCache,
        features: FeatureMaps | None,
        device: torch.device,
        on_disk: bool,
        features_are_optional: bool = False,
    ) -> None:
        self.sources: list[ImageCache | FeatureMaps] = [images]
        available_bytes = _get_memory_budget(device)
        if on_disk or features or images.total_bytes > available_bytes:
            images.cache_on_disk()
        if features and features_are_optional and not features.fits_cache(len(images)):
            log.info(
                f"The distillation targets ({features.total_bytes / 1e9:.1f} GB) do not fit the "
                "cache (YOLIGHT_CACHE_GB), so they are computed in each step."
            )
        elif features:
            features.fill_cache()
            self.sources.append(features)
        self.resident_tensors: list[Tensor] = []  # one per source, or none
        if sum(source.total_bytes for source in self.sources) <= available_bytes:
            self.resident_tensors = [
                torch.from_numpy(source.read_all_images()).to(device) for source in self.sources
            ]

    def fetch_batch(self, image_indices: np.ndarray) -> tuple[Tensor, ...]:
        """Return the host tensors of a batch: `image_indices`, and each non-resident source."""
        sources = [] if self.resident_tensors else self.sources
        arrays = [source.read_images(image_indices.ravel().tolist()) for source in sources]
        return tuple(map(torch.from_numpy, [image_indices, *arrays]))

    def locate_images(
        self, image_indices: Tensor, *fetched: Tensor
    ) -> tuple[Tensor, Sequence[Tensor]]:
        """Find a batch's data, from the result of `fetch_batch` on the device.

        Returns:
            Indices with the shape of `image_indices`, and the tensors [N, ...] that they index,
            one per source.
        """
        if self.resident_tensors:
            return image_indices, self.resident_tensors
        indices = torch.arange(image_indices.numel(), device=image_indices.device)
        return indices.view_as(image_indices), fetched


def _get_memory_budget(device: torch.device) -> float:
    host_bytes = MAX_HOST_FRACTION * psutil.virtual_memory().available
    if device.type == "cuda":  # the images are in host memory only until they are copied
        return min(MAX_DEVICE_FRACTION * torch.cuda.mem_get_info(device)[0], 2 * host_bytes)
    return min(MAX_HOST_BYTES, host_bytes)


class BoxTable(nn.Module):
    """The ground truth of all images, concatenated, so that one crowded image pads no other.

    Args:
        samples: The training samples.
        size: The width and height that they are letterboxed to, in which boxes are stored.
        fixed_shapes: Whether to pad to the dataset's largest box count, and not the batch's.
    """

    boxes: Tensor  # [boxes, 4]
    labels: Tensor  # [boxes, classes]
    is_ignored: Tensor  # [boxes]
    start_indices: Tensor  # [images]
    box_counts: Tensor  # [images]
    content_sizes: Tensor  # [images, 2] width and height without the letterbox padding

    def __init__(self, samples: Sequence[Sample], size: Size, fixed_shapes: bool) -> None:
        super().__init__()
        letterboxes = {
            source_size: Letterbox.from_sizes(source_size, size)
            for source_size in {sample.size for sample in samples}
        }
        boxes = [letterboxes[sample.size].map_boxes_to_input(sample.boxes) for sample in samples]
        content_sizes = [letterboxes[sample.size].content_size for sample in samples]
        box_counts = np.array([len(sample.boxes) for sample in samples])
        self.max_box_count, self.fixed_shapes = int(box_counts.max()), fixed_shapes
        columns = {
            "boxes": np.concatenate(boxes),
            "labels": np.concatenate([sample.labels for sample in samples]),
            "is_ignored": np.concatenate([sample.ignored for sample in samples]),
            "start_indices": box_counts.cumsum() - box_counts,
            "box_counts": box_counts,
            "content_sizes": np.array(content_sizes, np.float32),
        }
        for name, column in columns.items():
            self.register_buffer(name, torch.from_numpy(column))

    def forward(self, image_indices: Tensor) -> GroundTruth:
        """Return the padded ground truth [..., M, ...] of `image_indices` [...]."""
        box_counts = self.box_counts[image_indices]
        padded_count = self.max_box_count if self.fixed_shapes else int(box_counts.max())
        offsets = torch.arange(max(1, padded_count), device=image_indices.device)
        is_box = offsets < box_counts[..., None]
        box_indices = (self.start_indices[image_indices][..., None] + offsets) * is_box
        boxes, labels = self.boxes[box_indices], self.labels[box_indices]
        is_ignored = self.is_ignored[box_indices]
        return GroundTruth(boxes, labels, is_box & ~is_ignored, is_box & is_ignored)


def create_tile_crops(
    samples: Sequence[Sample], image_size: Size, tile_side: int
) -> tuple[list[Sample], list[CropOffset]]:
    """Crop `samples` into the tiles that tiled inference uses.

    Most tiles of a large image have no object, and only a few of those are kept, as in SNIPER
    (Singh et al., 2018).

    Args:
        samples: The training samples.
        image_size: The size that an image is shrunk to fit before tiling.
        tile_side: The side of a tile, in pixels.

    Returns:
        One sample per tile, and the offset of each in its image file.
    """
    rng, crops, offsets = np.random.default_rng(0), [], []
    for sample in samples:
        resized_size = shrink_to_fit(sample.size, image_size)
        scale = repeat_for_corners(resized_size) / repeat_for_corners(sample.size)
        valid_boxes = sample.boxes[~sample.ignored] * scale
        all_tiles = generate_tiles(resized_size, tile_side)
        for _, same_scale_tiles in groupby(all_tiles, lambda tile: tile.min_box_side):
            for tile in _subsample_empty_tiles(list(same_scale_tiles), valid_boxes, rng):
                left, top, right, bottom = (tile.corners / scale).round().astype(int).tolist()
                offset, crop_size = (left, top), (right - left, bottom - top)
                crops.append(crop_sample(sample, offset, crop_size, tile_side))
                offsets.append(offset)
    return crops, offsets


def _subsample_empty_tiles(
    tiles: list[Tile], boxes: np.ndarray, rng: np.random.Generator
) -> list[Tile]:
    is_kept = np.array([tile.compute_ownership_mask(boxes).any() for tile in tiles])
    empty_count = max(1, math.ceil(EMPTY_TILE_RATIO * is_kept.sum()))
    is_kept[rng.permutation(np.flatnonzero(~is_kept))[:empty_count]] = True
    return [tiles[index] for index in np.flatnonzero(is_kept)]


def crop_sample(sample: Sample, offset: CropOffset, size: Size, tile_side: int) -> Sample:
    """Return the boxes of the crop at `offset`. Truncated and tiny ones become ignored regions."""
    boxes = sample.boxes - repeat_for_corners(offset)
    boxes = boxes.clip(0, repeat_for_corners(size)).astype(np.float32)
    areas = compute_box_areas(boxes)
    is_truncated = areas <= MIN_VISIBLE_FRACTION * compute_box_areas(sample.boxes)
    is_too_small = np.sqrt(areas) * tile_side / max(size) < MIN_TILE_BOX_SIDE
    is_ignored, is_visible = sample.ignored | is_truncated | is_too_small, areas > 0
    return replace(
        sample,
        size=size,
        boxes=boxes[is_visible],
        labels=sample.labels[is_visible],
        ignored=is_ignored[is_visible],
    )
