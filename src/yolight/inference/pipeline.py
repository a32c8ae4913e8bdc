"""The steps from an image to its detections: letterboxing, tiling, batching and thresholds."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from yolight.geometry.nms_thresholds import MIN_SCORE_THRESHOLD
from yolight.inference.runtimes import Runtime
from yolight.inference.runtimes.hugging_face_runtime import HuggingFaceRuntime
from yolight.inference.settings import Threshold, override_thresholds, parse_image_size
from yolight.inference.tiling import Tile, generate_tiles, merge_tile_detections, shrink_to_fit
from yolight.structures.detections import Detections
from yolight.structures.letterbox import Letterbox, Size, resize_image
from yolight.system.image_inputs import (
    ChannelOrder,
    ImageInput,
    load_rgb_image,
    validate_channel_order,
)
from yolight.system.process import map_in_threads

BATCHES_PER_CHUNK = 8  # grouped by size together, so that mixed sizes still fill batches
# A runtime keeps scores above its threshold, while a detector also keeps scores equal to it.
INCLUSIVE_THRESHOLD_FACTOR = 0.9999


class LetterboxedImage(NamedTuple):
    letterbox: Letterbox
    network_input: np.ndarray  # uint8 [height, width, 3]


class InferencePipeline:
    """Preprocessing and postprocessing around a `Runtime`. `Detector` adds the public interface.

    Args:
        runtime: Runs the network.
        threshold: The minimum score, or minimum scores by class name. None is the stored ones.
        image_size: The side or (width, height) that images are fitted into. None is the stored one.
        tile: Whether to use tiled inference at full resolution.
        channel_order: The channel order of input arrays and tensors.
    """

    def __init__(
        self,
        runtime: Runtime,
        threshold: Threshold = None,
        image_size: int | Size | None = None,
        tile: bool = False,
        channel_order: ChannelOrder = "rgb",
    ) -> None:
        validate_channel_order(channel_order)
        self.metadata, self.tile, self.channel_order = runtime.metadata, tile, channel_order
        self.classes = self.metadata.classes
        self.thresholds = override_thresholds(self.metadata.get_class_thresholds(), threshold)
        size = self.metadata.image_size if image_size is None else image_size
        self.image_size = parse_image_size(size)
        if isinstance(runtime, HuggingFaceRuntime):
            runtime = runtime.with_image_size(self.image_size)
        self.runtime: Runtime = runtime

    @property
    def decode_long_side(self) -> int | None:
        """The long side to which an image may be downscaled while decoding; None is full size."""
        return None if self.tile else max(self.image_size)

    def detect_pixels(self, pixels: np.ndarray, size: Size) -> Detections:
        """Detect objects in a decoded image.

        Args:
            pixels: uint8 RGB [height, width, 3], regardless of `channel_order`. It may be
                downscaled.
            size: The (width, height) of the original image, to which the boxes refer.
        """
        if self._is_tiled:
            return self._detect_in_tiles(pixels, size)
        return self._run_chunk([self._letterbox_image(pixels, size)])[0].above(self.thresholds)

    def detect_batch(self, images: Sequence[tuple[np.ndarray, Size]]) -> list[Detections]:
        """Return `detect_pixels` of each (pixels, size), running the network in batches."""
        if self._is_tiled or len(images) == 1:
            return [self.detect_pixels(*image) for image in images]
        results = self._run_chunk([self._letterbox_image(*image) for image in images])
        return [detections.above(self.thresholds) for detections in results]

    def _detect_images(self, images: Iterable[ImageInput]) -> Iterator[Detections]:
        if self.runtime.batch_size == 1:
            yield from map_in_threads(
                lambda image: self.detect_pixels(*self._load_image(image)), images
            )
        elif self._is_tiled:
            for pixels, size in map_in_threads(self._load_image, images):
                yield self._detect_in_tiles(pixels, size)
        else:
            letterboxed_images = map_in_threads(
                lambda image: self._letterbox_image(*self._load_image(image)), images
            )
            for detections in self._run_in_chunks(letterboxed_images):
                yield detections.above(self.thresholds)

    def iterate_network_inputs(self, image: ImageInput) -> Iterator[np.ndarray]:
        """Yield the letterboxed network input of `image`, or of each of its tiles."""
        pixels, size = self._load_image(image)
        if not self._is_tiled:
            return iter([self._letterbox_image(pixels, size).network_input])
        _, tile_images = self._split_into_tiles(pixels, self._get_tiled_size(size))
        return (tile_image.network_input for tile_image in tile_images)

    @property
    def _is_tiled(self) -> bool:
        return self.tile or self.metadata.tile is not None

    @property
    def _input_size(self) -> Size:
        """The size that an image or a tile is letterboxed to."""
        tile_side = self.metadata.tile
        return self.image_size if tile_side is None else (tile_side, tile_side)

    def _load_image(self, image: ImageInput) -> tuple[np.ndarray, Size]:
        return load_rgb_image(image, self.decode_long_side, self.channel_order)

    def _letterbox_image(self, pixels: np.ndarray, size: Size) -> LetterboxedImage:
        if isinstance(self.runtime, HuggingFaceRuntime):  # its image processor resizes and pads
            decoded_size = (pixels.shape[1], pixels.shape[0])
            return LetterboxedImage(Letterbox(size, decoded_size, decoded_size), pixels)
        letterbox = Letterbox.from_sizes(size, self._input_size, self.metadata.span)
        return LetterboxedImage(letterbox, letterbox.transform_image(pixels, self.metadata.fill))

    def _get_tiled_size(self, size: Size) -> Size:
        return size if self.tile else shrink_to_fit(size, self.image_size)

    def _split_into_tiles(
        self, pixels: np.ndarray, size: Size
    ) -> tuple[list[Tile], Iterator[LetterboxedImage]]:
        pixels = resize_image(pixels, size)
        tiles = generate_tiles(size, self._input_size)
        return tiles, (self._letterbox_image(tile.crop_image(pixels), tile.size) for tile in tiles)

    def _detect_in_tiles(self, pixels: np.ndarray, size: Size) -> Detections:
        tiled_size = self._get_tiled_size(size)
        tiles, tile_images = self._split_into_tiles(pixels, tiled_size)
        detections = merge_tile_detections(tiles, self._run_in_chunks(tile_images))
        # Per-class thresholds apply after NMS, as they do without tiling and in an export.
        detections = detections.above(self.thresholds)
        letterbox = Letterbox(size, tiled_size, tiled_size)
        return detections.with_boxes(letterbox.map_boxes_to_source(detections.boxes))

    def _run_in_chunks(self, images: Iterator[LetterboxedImage]) -> Iterator[Detections]:
        while chunk := list(islice(images, BATCHES_PER_CHUNK * self.runtime.batch_size)):
            yield from self._run_chunk(chunk)

    def _run_chunk(self, images: Sequence[LetterboxedImage]) -> list[Detections]:
        """Batch only inputs of equal size, so that no result depends on another image."""
        indices_by_size = defaultdict(list)
        for index, (letterbox, _) in enumerate(images):
            indices_by_size[letterbox.input_size].append(index)
        results: dict[int, Detections] = {}
        for indices in indices_by_size.values():
            for start in range(0, len(indices), self.runtime.batch_size):
                batch_indices = indices[start : start + self.runtime.batch_size]
                batch_detections = self._run_batch([images[index] for index in batch_indices])
                results.update(zip(batch_indices, batch_detections, strict=True))
        return [results[index] for index in range(len(images))]

    def _run_batch(self, batch: Sequence[LetterboxedImage]) -> list[Detections]:
        letterboxes, network_inputs = zip(*batch, strict=True)
        min_threshold = min(self.thresholds.values())
        score_threshold = max(MIN_SCORE_THRESHOLD, INCLUSIVE_THRESHOLD_FACTOR * min_threshold)
        outputs = self.runtime(np.stack(network_inputs), score_threshold)
        return list(split_by_image(outputs, letterboxes, self.classes, min_threshold))


def split_by_image(
    outputs: Sequence[np.ndarray],
    letterboxes: Sequence[Letterbox],
    classes: tuple[str, ...],
    score_threshold: float = 0,
) -> Iterator[Detections]:
    """Yield each image's detections in original image coordinates, in descending score order.

    Args:
        outputs: The result of a `Runtime` for one batch.
        letterboxes: The letterbox of each image of the batch.
        classes: The class names.
        score_threshold: The minimum score.
    """
    boxes, class_scores, image_indices = outputs
    scores = class_scores.max(1)
    order = np.flatnonzero(scores >= np.float32(score_threshold))
    order = order[np.argsort(-scores[order], kind="stable")]
    for image_index, letterbox in enumerate(letterboxes):
        indices = order[image_indices[order] == image_index]
        source_boxes = letterbox.map_boxes_to_source(boxes[indices])
        # A box that lies in the padding has no area after clipping.
        has_area = (source_boxes[:, 2:] > source_boxes[:, :2]).all(1)
        yield Detections(source_boxes[has_area], class_scores[indices[has_area]], classes)
