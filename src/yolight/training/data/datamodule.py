"""The LightningDataModule: from labelled images to augmented batches with per-anchor targets."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from yolight.datasets.image_cache import ImageCache
from yolight.geometry.anchors import Anchors
from yolight.geometry.matcher import Matcher
from yolight.geometry.targets import Targets
from yolight.models.backbones.dinov2 import FEATURE_SPAN, Dinov2FeatureExtractor
from yolight.models.devices import CudaGraphFunction
from yolight.structures.model_metadata import ModelMetadata
from yolight.structures.samples import Dataset, count_objects_by_class
from yolight.system.process import map_in_threads
from yolight.training.auto_config import TrainingPlan
from yolight.training.data.feature_cache import (
    FeatureCache,
    FeatureExtractor,
    FeatureMaps,
    extract_features,
)
from yolight.training.data.image_store import BoxTable, ImageStore, create_tile_crops
from yolight.training.data.mosaic import (
    QUADRANT_COUNT,
    Mosaic,
    render_features,
    render_with_opencv,
    render_with_torch,
    transform_boxes,
)
from yolight.training.settings import RunSettings

VALIDATION_CHUNK_SIZE = 512  # images per validation step; `Detector` splits them into batches
REPEAT_THRESHOLD = 0.6  # a class in a smaller fraction of the images is oversampled


class Batch(NamedTuple):
    """One training batch, on the training device."""

    images: Tensor  # uint8 [batch, height, width, 3]
    targets: Targets
    features: Tensor | None  # [batch, rows, columns, channels]: an input, or a distillation target


class BatchLoader:
    """Replaces a DataLoader: resident images need no workers, and threads read the others."""

    def __init__(self, batch_count: int, iterate_epoch: Callable[[], Iterator[Any]]) -> None:
        self.batch_count, self.iterate_epoch = batch_count, iterate_epoch

    def __len__(self) -> int:
        return self.batch_count

    def __iter__(self) -> Iterator[Any]:
        yield from self.iterate_epoch()


class DetectionDataModule(pl.LightningDataModule):
    """A training batch is a `Batch`; a validation batch is a tensor of indices of `dataset.val`.

    Augmentation and label assignment run on the training device, after the batch transfer.

    Args:
        dataset: The labelled data, with a validation split.
        metadata: The metadata of the model to train.
        settings: The settings of the run.
        plan: The automatically configured hyperparameters.
        feature_extractor: The model's frozen feature extractor, if it has one.
    """

    trainer: pl.Trainer

    def __init__(
        self,
        dataset: Dataset,
        metadata: ModelMetadata,
        settings: RunSettings,
        plan: TrainingPlan,
        feature_extractor: Dinov2FeatureExtractor | None = None,
    ) -> None:
        super().__init__()
        self.dataset, self.metadata, self.settings, self.plan = dataset, metadata, settings, plan
        self.samples, offsets, source_size = dataset.train, None, metadata.image_size
        if source_side := settings.augment.source_size:
            source_size = (source_side, source_side)
        if tile_side := metadata.tile:
            self.samples, offsets = create_tile_crops(dataset.train, metadata.image_size, tile_side)
            source_size = (tile_side, tile_side)
        self.images = ImageCache(self.samples, source_size, metadata.fill, offsets)
        self.features: FeatureMaps | None = None
        if feature_extractor:
            self.set_feature_extractor(feature_extractor)
        self.probabilities = self._compute_probabilities() if settings.augment.oversample else None

    def set_feature_extractor(self, extractor: FeatureExtractor) -> None:
        """Make each `Batch` carry the features of `extractor`. Call it before `setup`."""
        cache = FeatureCache(extractor, self.dataset.train, self.metadata.image_size)
        self.features = FeatureMaps(self.images, cache)

    def sample_features(self, image_count: int) -> Tensor:
        """Return the features [cells, channels] of up to `image_count` training images."""
        assert self.features is not None
        indices = np.random.default_rng(0).permutation(len(self.samples))[:image_count]
        self.features.fill_cache(indices.tolist())
        cells = torch.from_numpy(self.features.read_images(indices.tolist())).flatten(0, 2)
        return cells[cells.any(1)]

    def setup(self, stage: str) -> None:
        is_shared = self.trainer.world_size > 1 or self.settings.share_pixels
        self.setup_device(self.trainer.strategy.root_device, on_disk=is_shared)

    def setup_device(self, device: torch.device, on_disk: bool = False) -> None:
        """Load the training data, and create the batch pipeline on `device`.

        Args:
            device: The training device.
            on_disk: Whether to cache the resized images on disk, for other processes.
        """
        settings, plan, source_size = self.settings, self.plan, self.images.size
        self.fixed_shapes = settings.uses_fixed_shapes(device.type)
        if self.features:
            self.features.cache.extractor.to(device)
        is_distilling = bool(settings.distillation.weight)
        self.image_store = ImageStore(self.images, self.features, device, on_disk, is_distilling)
        self.box_table = BoxTable(self.samples, source_size, self.fixed_shapes).to(device)
        augment = replace(settings.augment, aim=plan.aim_probability, flip=plan.flip_probability)
        self.mosaic = Mosaic(augment, source_size, plan.input_size).to(device)
        uses_opencv = device.type == "cpu" and not self.fixed_shapes
        self.render_images = render_with_opencv if uses_opencv else render_with_torch
        anchors, rule = Anchors(**self.metadata.anchors), self.metadata.network["matching"]
        self.matcher = Matcher(anchors, plan.input_size, rule, self.fixed_shapes).to(device)
        graphed = settings.uses_cuda_graphs(device.type)
        self.build_batch = CudaGraphFunction(self._build_batch, graphed)

    def train_dataloader(self) -> BatchLoader:
        trainer = self.trainer
        step_count = math.ceil(len(self.samples) / (self.settings.batch_size * trainer.world_size))

        def iterate_epoch() -> Iterator[tuple[Tensor, ...]]:
            indices_by_step = self.sample_epoch_indices(
                step_count, trainer.current_epoch, trainer.global_rank, trainer.world_size
            )
            if self.image_store.resident_tensors:
                return map(self.image_store.fetch_batch, indices_by_step)
            return map_in_threads(self.image_store.fetch_batch, indices_by_step)

        return BatchLoader(step_count, iterate_epoch)

    def val_dataloader(self) -> BatchLoader:
        # Each image is validated once. All ranks have the same step count, or DDP would deadlock.
        indices, world_size = torch.arange(len(self.dataset.val)), self.trainer.world_size
        step_count = math.ceil(len(indices) / (VALIDATION_CHUNK_SIZE * world_size))
        chunks = indices[self.trainer.global_rank :: world_size].tensor_split(step_count)
        return BatchLoader(step_count, lambda: iter(chunks))

    def sample_epoch_indices(
        self, step_count: int, epoch: int, rank: int = 0, world_size: int = 1
    ) -> list[np.ndarray]:
        """Return each step's image indices [batch, 4], one per mosaic quadrant.

        This also seeds torch from `seed`, `epoch` and `rank`, so a resumed epoch is reproducible.
        """
        image_count, shape = len(self.samples), (step_count, self.settings.batch_size)
        # The ranks divide one permutation for the first quadrant. It wraps to fill the last batch.
        permutation = np.random.default_rng([self.settings.seed, epoch]).permutation(image_count)
        first_indices = np.resize(permutation, (*shape, world_size))[..., rank]
        rng = np.random.default_rng([self.settings.seed, epoch, rank + 1])
        torch.manual_seed(int(rng.integers(2**62)))
        other_indices = rng.choice(image_count, (*shape, QUADRANT_COUNT - 1), p=self.probabilities)
        if self.probabilities is not None:
            # Without a mosaic only the first quadrant is visible, so it is oversampled that often.
            is_resampled = rng.random(shape) >= self.settings.augment.mosaic
            resampled_indices = rng.choice(image_count, shape, p=self.probabilities)
            first_indices = np.where(is_resampled, resampled_indices, first_indices)
        return list(np.concatenate([first_indices[..., None], other_indices], -1))

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        return self.build_batch(*batch) if self.trainer.training else batch

    def _build_batch(self, image_indices: Tensor, *fetched: Tensor) -> Batch:
        source_ground_truth = self.box_table(image_indices)
        layout = self.mosaic(source_ground_truth, self.box_table.content_sizes[image_indices])
        indices, (sources, *feature_maps) = self.image_store.locate_images(image_indices, *fetched)
        images = self.render_images(sources, indices, layout, self.metadata.fill)
        features = None
        if feature_maps:
            features = render_features(feature_maps[0], indices, layout, FEATURE_SPAN)
        elif self.features:  # they exceed the cache
            features = extract_features(self.features.cache.extractor, images)
        ground_truth = transform_boxes(source_ground_truth, layout, self.fixed_shapes)
        return Batch(images, self.matcher(ground_truth), features)

    def _compute_probabilities(self) -> np.ndarray:
        """Return each image's probability by repeat factor sampling (LVIS, Gupta et al., 2019)."""
        has_class = count_objects_by_class(self.samples) > 0
        class_repeat_factors = np.sqrt(REPEAT_THRESHOLD / has_class.mean(0).clip(min=1e-9))
        image_repeat_factors = (has_class * class_repeat_factors).max(1).clip(min=1)
        return image_repeat_factors / image_repeat_factors.sum()
