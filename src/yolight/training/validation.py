"""Validation of a model in training: its detections and its loss.

Detections come from a `Detector`, so that validation measures the pipeline that users run.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import batched
from threading import Lock

import numpy as np
import torch
from torch import Tensor

from yolight.detector import Detector
from yolight.geometry.anchors import Anchors
from yolight.geometry.matcher import Matcher
from yolight.geometry.targets import GroundTruth
from yolight.models.base import DetectionModel
from yolight.structures.detections import Detections
from yolight.structures.letterbox import Letterbox
from yolight.structures.model_metadata import ModelMetadata
from yolight.structures.samples import Sample
from yolight.system.image_io import to_rgb_array
from yolight.training.data.feature_cache import FeatureCache
from yolight.training.data.image_store import crop_sample

CPU_BATCH_SIZE, GPU_BATCH_SIZE = 4, 32
# The loss needs a second forward pass, so it uses a fixed subset of a large validation split.
MAX_LOSS_IMAGE_COUNT = 32
LOSS_BATCH_SIZE = 4
MAX_PIXELS_PER_IMAGE = 640 * 640  # both loss limits shrink in proportion for larger inputs


class NetworkRuntime:
    """A `Runtime` that runs `network` in fp32, whatever the training precision.

    Args:
        metadata: The metadata of `network`.
        network: The model, on the device to run on.
        samples: The validation split, which selects the cache entry for frozen features.
    """

    def __init__(
        self, metadata: ModelMetadata, network: DetectionModel, samples: Sequence[Sample]
    ) -> None:
        self.metadata, self.network = metadata, network
        self.device = next(network.parameters()).device
        self.batch_size = CPU_BATCH_SIZE if self.device.type == "cpu" else GPU_BATCH_SIZE
        self.feature_cache: FeatureCache | None = None
        if extractor := network.frozen_features:
            self.feature_cache = FeatureCache(extractor, samples, metadata.image_size)
        self._lock = Lock()  # tiles come from several threads, and one call uses every core

    def __call__(self, images: np.ndarray, score_threshold: float = 0.0) -> list[np.ndarray]:
        """Return the network's outputs for uint8 `images` [batch, height, width, 3].

        `score_threshold` is ignored: AP needs the low scores that the network's default keeps.
        """
        with self._lock, torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            features = self.load_features(images)
            outputs = self.network(torch.from_numpy(images).to(self.device), features=features)
            return [output.cpu().numpy() for output in outputs]

    def load_features(self, images: np.ndarray) -> Tensor | None:
        """Return the cached frozen features of `images` [batch, height, width, 3], if any."""
        if not self.feature_cache:
            return None
        feature_maps = np.stack([self.feature_cache.load_features(image) for image in images])
        return torch.from_numpy(feature_maps).to(self.device).float()

    def detect_samples(self, samples: Sequence[Sample]) -> list[Detections]:
        """Return the detections of each sample, without a score threshold."""
        # Input shapes vary, and cuDNN would benchmark its kernels for each.
        previous_benchmark, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
        try:
            return list(Detector(self, threshold=0).stream(sample.file for sample in samples))
        finally:
            torch.backends.cudnn.benchmark = previous_benchmark


@torch.no_grad()
def compute_validation_loss(runtime: NetworkRuntime, samples: Sequence[Sample]) -> float:
    """Return the mean total loss of `runtime.network` on evenly spaced, unaugmented `samples`.

    The result is deterministic, and the global random state is left unchanged.
    """
    metadata, device = runtime.metadata, runtime.device
    scale = min(1.0, MAX_PIXELS_PER_IMAGE / (metadata.image_size[0] * metadata.image_size[1]))
    image_count = min(len(samples), max(1, int(scale * MAX_LOSS_IMAGE_COUNT)))
    subset = [samples[index * len(samples) // image_count] for index in range(image_count)]
    anchors, matching_rule = Anchors(**metadata.anchors), metadata.network["matching"]
    create_matcher = cache(lambda size: Matcher(anchors, size, matching_rule).to(device))
    batch_size, padding_multiple = max(1, int(scale * LOSS_BATCH_SIZE)), None
    if runtime.feature_cache:  # the same inputs as `Detector`, whose features are already cached
        batch_size, padding_multiple = 1, metadata.span

    loss_sum = 0.0
    with (
        torch.random.fork_rng([device] if device.type == "cuda" else []),
        torch.autocast(device.type, enabled=False),
    ):
        torch.default_generator.manual_seed(0)  # Faster R-CNN's loss samples proposals
        if device.type == "cuda":
            torch.cuda.manual_seed(0)
        for batch in batched(subset, batch_size, strict=False):
            images, ground_truth = _load_batch(batch, metadata, padding_multiple)
            matcher = create_matcher((images.shape[2], images.shape[1]))
            targets = matcher(GroundTruth(*(column.to(device) for column in ground_truth)))
            features = runtime.load_features(images)
            inputs = torch.from_numpy(images).to(device)
            losses = runtime.network.compute_losses(inputs, targets, features)
            loss_sum += len(batch) * float(sum(losses.values()))
    return loss_sum / image_count


def _load_batch(
    samples: Sequence[Sample], metadata: ModelMetadata, padding_multiple: int | None
) -> tuple[np.ndarray, GroundTruth]:
    """Return letterboxed images, uint8 [batch, height, width, 3], and their ground truth."""
    shape = (len(samples), max(1, *(len(sample.boxes) for sample in samples)))
    boxes = np.tile(np.array([0, 0, 1, 1], np.float32), (*shape, 1))  # padding needs an area
    labels = np.zeros((*shape, len(metadata.classes)), bool)
    is_valid, is_ignored = np.zeros(shape, bool), np.zeros(shape, bool)
    images = []
    for index, sample in enumerate(samples):
        image, source_size = to_rgb_array(sample.file, max(metadata.image_size))
        letterbox = Letterbox.from_sizes(source_size, metadata.image_size, padding_multiple)
        image = letterbox.transform_image(image, metadata.fill)
        sample = replace(sample, boxes=letterbox.map_boxes_to_input(sample.boxes))
        if metadata.tile:
            image, sample = _crop_tile(image, sample, metadata.tile)
        images.append(image)
        rows = (index, slice(len(sample.boxes)))
        boxes[rows], labels[rows] = sample.boxes, sample.labels
        is_valid[rows], is_ignored[rows] = ~sample.ignored, sample.ignored
    columns = (boxes, labels, is_valid, is_ignored)
    return np.stack(images), GroundTruth(*map(torch.from_numpy, columns))


def _crop_tile(image: np.ndarray, sample: Sample, tile_side: int) -> tuple[np.ndarray, Sample]:
    """Return the tile around the first box, as a tiled model never runs on a whole image."""
    image_size = np.array(image.shape[1::-1])
    tile_size = np.minimum(image_size, tile_side)
    center = sample.boxes[0].reshape(2, 2).mean(0) if len(sample.boxes) else image_size / 2
    left, top = (center - tile_size / 2).clip(0, image_size - tile_size).astype(int).tolist()
    width, height = tile_size.tolist()
    tile = image[top : top + height, left : left + width]
    return tile, crop_sample(sample, (left, top), (width, height), max(width, height))
