"""A disk cache for the features of a frozen extractor, so that each image is processed once."""

import hashlib
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from yolight.datasets.image_cache import ImageCache
from yolight.errors import require
from yolight.models.backbones.dinov2 import FEATURE_SPAN, Dinov2FeatureExtractor
from yolight.models.devices import has_fast_bf16
from yolight.models.distillation import ReducedFeatures
from yolight.structures.letterbox import Size
from yolight.structures.samples import Sample
from yolight.system.cache import (
    compute_fingerprint,
    ensure_cache_space,
    get_cache_limit,
    get_or_build_entry,
    mark_used,
)
from yolight.system.files import replace_atomically

FeatureExtractor = Dinov2FeatureExtractor | ReducedFeatures


@torch.no_grad()
def extract_features(extractor: FeatureExtractor, images: torch.Tensor) -> torch.Tensor:
    """Return float32 features [batch, rows, columns, channels] of uint8 [batch, H, W, 3]."""
    device_type = images.device.type
    uses_bf16 = has_fast_bf16(device_type)
    with torch.autocast(device_type, torch.bfloat16, uses_bf16, cache_enabled=False):
        return extractor(images).float()


class FeatureCache:
    """One file per image, named by a hash of its pixels, so it survives changes to the dataset.

    Args:
        extractor: The frozen model.
        samples: The directory of the first one is part of the cache entry's name.
        image_size: The model's image size, which is part of the name too.
    """

    def __init__(
        self, extractor: FeatureExtractor, samples: Sequence[Sample], image_size: Size
    ) -> None:
        self.extractor = extractor
        image_directory = samples[0].path.parent
        fingerprint = compute_fingerprint(extractor.compute_digest(), image_directory, image_size)
        self.entry_name = f"features-{fingerprint}"
        self.entry = get_or_build_entry(self.entry_name, lambda _: None)

    def get_path(self, image: np.ndarray) -> Path:
        """Return the cache file of uint8 `image` [height, width, 3]. It may not exist yet."""
        digest = hashlib.sha256(image.tobytes()).hexdigest()[:24]
        return self.entry / f"{digest}-{image.shape[1]}.npy"

    def load_features(self, image: np.ndarray) -> np.ndarray:
        """Return float16 [rows, columns, channels] for `image`, and compute it on a cache miss."""
        path = self.get_path(image)
        if path.exists():
            return np.load(path)
        images = torch.from_numpy(image[None].copy()).to(self.extractor.mean.device)
        features = extract_features(self.extractor, images)[0].half().cpu().numpy()
        with replace_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.save(file, features)
        return features


class FeatureMaps:
    """The features of each image of an `ImageCache`, with the same reading interface.

    Cells that cover only letterbox padding are 0.
    """

    def __init__(self, images: ImageCache, cache: FeatureCache) -> None:
        self.images, self.cache = images, cache
        column_count, row_count = (math.ceil(side / FEATURE_SPAN) for side in images.size)
        self.shape = (row_count, column_count, cache.extractor.channels)
        self.image_bytes = math.prod(self.shape) * np.dtype(np.float16).itemsize
        self.total_bytes = len(images) * self.image_bytes
        self.paths: dict[int, Path] = {}  # by image index

    def fits_cache(self, image_count: int) -> bool:
        """Return whether the cache has space for the features of `image_count` images."""
        cached_bytes = sum(path.stat().st_size for path in self.cache.entry.glob("*.npy"))
        missing_bytes = max(0, image_count * self.image_bytes - cached_bytes)
        return ensure_cache_space(f"{self.cache.entry_name}-growth", missing_bytes)

    def fill_cache(self, indices: Sequence[int] | None = None) -> None:
        """Compute the missing features of the images `indices`.

        The default is all images in an unseeded random order, so that ranks divide the work.
        """
        if indices is None:
            indices = np.random.default_rng().permutation(len(self.images)).tolist()
        require(
            self.fits_cache(len(indices)),
            f"The frozen features of these images take {self.total_bytes / 1e9:.1f} GB, and do not "
            f"fit the cache. Raise YOLIGHT_CACHE_GB (now {get_cache_limit() / 1e9:g}), or set "
            "YOLIGHT_CACHE to a directory on a larger disk.",
        )
        for index in tqdm(indices, "Computing features", leave=False, delay=2, disable=None):
            content = self.images.read_images([index])[0][self._get_content_region(index, stride=1)]
            self.paths[index] = self.cache.get_path(content)
            if not self.paths[index].exists():
                self.cache.load_features(content)

    def read_images(self, indices: Sequence[int]) -> np.ndarray:
        """Return float16 [len(indices), rows, columns, channels]. Call `fill_cache` first."""
        mark_used(self.cache.entry)
        feature_maps = np.zeros((len(indices), *self.shape), np.float16)
        for feature_map, index in zip(feature_maps, indices, strict=True):
            feature_map[self._get_content_region(index, FEATURE_SPAN)] = np.load(self.paths[index])
        return feature_maps

    def read_all_images(self) -> np.ndarray:
        """Return float16 [images, rows, columns, channels]."""
        return self.read_images(range(len(self.images)))

    def _get_content_region(self, index: int, stride: int) -> tuple[slice, slice]:
        """Return the rows and columns of the cells with image content, in units of `stride` px."""
        letterbox, scale = self.images.get_letterbox(index), FEATURE_SPAN // stride
        columns, rows = (
            slice(start // FEATURE_SPAN * scale, math.ceil((start + side) / FEATURE_SPAN) * scale)
            for start, side in zip(letterbox.offset, letterbox.content_size, strict=True)
        )
        return rows, columns
