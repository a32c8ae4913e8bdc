"""Images letterboxed to the network input size, cached in one file or decoded on demand."""

import logging
import math
from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from pathlib import Path

import numpy as np
from tqdm import tqdm

from yolight.structures.letterbox import Letterbox, Size
from yolight.structures.samples import Sample
from yolight.system.cache import (
    compute_fingerprint,
    ensure_cache_space,
    get_cache_directory,
    get_cache_limit,
    get_or_build_entry,
    mark_used,
)
from yolight.system.image_io import read_image
from yolight.system.process import map_in_threads

log = logging.getLogger(__name__)

CACHE_VERSION = 2  # increment when decoding or resizing changes

CropOffset = tuple[int, int]


class ImageCache:
    """The letterboxed image of each sample, as uint8 [height, width, 3].

    Holds no open file, so it can be pickled for other ranks.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        size: Size,
        fill: int,
        crop_offsets: list[CropOffset] | None = None,
    ) -> None:
        """Compute the cache key. No image is decoded yet.

        Args:
            samples: The samples, in index order.
            size: The (width, height) of the network input.
            fill: The grey level of the padding.
            crop_offsets: For each sample, the (x, y) at which a crop of the sample's size starts in
                its image file. None uses whole images.
        """
        self.samples, self.size, self.fill, self.crop_offsets = samples, size, fill, crop_offsets
        self.shape = (size[1], size[0], 3)
        self.image_bytes = math.prod(self.shape)
        self.total_bytes = self.image_bytes * len(samples)
        contents = [(sample.digest, sample.size) for sample in samples]
        key = compute_fingerprint(contents, crop_offsets, size, fill, CACHE_VERSION)
        self.entry_name = f"pixels-{key}"
        self.entry: Path | None = None

    def __len__(self) -> int:
        return len(self.samples)

    def get_letterbox(self, index: int) -> Letterbox:
        """Return the transform from sample `index` to the network input."""
        return Letterbox.from_sizes(self.samples[index].size, self.size)

    def cache_on_disk(self) -> None:
        """Write all images to the cache if they fit; otherwise they are decoded on demand."""
        description = f"{len(self):,} resized images ({self.total_bytes / 1e9:.2f} GB)"
        if not ensure_cache_space(self.entry_name, self.total_bytes):
            log.info(
                f"{description} do not fit the cache "
                f"(YOLIGHT_CACHE_GB={get_cache_limit() / 1e9:g}), so they are decoded on demand."
            )
            return

        def build_entry(entry: Path) -> None:
            log.info(
                f"Caching {description} in {get_cache_directory('data')}, which is safe to delete."
            )
            with (entry / "pixels").open("wb") as file:
                # Preallocate, so that concurrent runs count the entry at its full size.
                file.truncate(self.total_bytes)
                for image in self._decode_all_files():
                    file.write(image.data)

        self.entry = get_or_build_entry(self.entry_name, build_entry, self.total_bytes)

    def read_all_images(self) -> np.ndarray:
        """Return all images as uint8 [sample_count, height, width, 3]."""
        if self.entry:
            return np.fromfile(self.entry / "pixels", np.uint8).reshape(-1, *self.shape)
        return np.fromiter(self._decode_all_files(), np.dtype((np.uint8, self.shape)), len(self))

    def read_images(self, indices: Sequence[int]) -> np.ndarray:
        """Return the images at `indices` as uint8 [len(indices), height, width, 3]."""
        if self.entry is None:
            return np.stack([self._decode_file([index])[0] for index in indices])
        images = np.empty((len(indices), *self.shape), np.uint8)
        mark_used(self.entry)
        # Not memory-mapped: mapped pages would count towards this process's resident memory.
        with (self.entry / "pixels").open("rb") as file:
            for image, index in zip(images, indices, strict=True):
                file.seek(index * self.image_bytes)
                file.readinto(image.data)
        return images

    def _decode_file(self, indices: Sequence[int]) -> list[np.ndarray]:
        """Return the images at `indices`, which share one file, decoding that file once."""
        path = self.samples[indices[0]].path
        image, _ = read_image(path, None if self.crop_offsets else max(self.size))
        full_image, resized_images = np.asarray(image), []
        for index in indices:
            pixels = full_image
            if self.crop_offsets:
                (x, y), (width, height) = self.crop_offsets[index], self.samples[index].size
                pixels = full_image[y : y + height, x : x + width]
            resized_images.append(self.get_letterbox(index).transform_image(pixels, self.fill))
        return resized_images

    def _decode_all_files(self) -> Iterator[np.ndarray]:
        indices_by_file = groupby(range(len(self)), lambda index: self.samples[index].file)
        index_groups = (list(indices) for _, indices in indices_by_file)
        images = chain.from_iterable(map_in_threads(self._decode_file, index_groups))
        return iter(tqdm(images, "Resizing images", len(self), leave=False, delay=2, disable=None))
