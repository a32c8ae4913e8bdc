"""The work done on each image, in this process or in a Ray worker."""

import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolight.detector import Detector
from yolight.errors import UserError, require
from yolight.prediction.checkpoint import ImageResult
from yolight.prediction.image_index import ImageReference
from yolight.prediction.rendering import render_image, save_image
from yolight.prediction.settings import PredictionSettings
from yolight.structures.detections import Detections
from yolight.structures.letterbox import Size
from yolight.system.object_storage import is_storage_url, read_object
from yolight.video.redaction_detector import RedactionDetector
from yolight.video.sources import Source, escape_unprintable, inspect_image

DOWNLOAD_THREAD_COUNT = 16


class DecodedImage(NamedTuple):
    """An image that is ready for the detector."""

    pixels: np.ndarray  # uint8 [height, width, 3], possibly downscaled
    size: Size  # of the original


class ImageOutcome(NamedTuple):
    """The result of one image, or the reason why it has none."""

    result: ImageResult
    copy_name: str = ""
    copy: bytes = b""  # the encoded annotated copy
    error: str = ""


class _LoadedImage(NamedTuple):
    reference: ImageReference
    decoded: DecodedImage
    page_count: int


def describe_failure(source_name: str, error: Exception) -> str:
    """Return the message for a source that raised `error`."""
    if isinstance(error, UserError):
        return str(error)
    return f"{source_name} failed ({type(error).__name__}: {error})."


class ImageProcessor:
    """Decodes images, detects objects in them and draws their copies. It can be pickled."""

    def __init__(self, detector: Detector, settings: PredictionSettings) -> None:
        self.detector, self.settings = detector, settings
        self.classes = settings.select_classes(detector.classes)
        self.redaction_detector = (
            RedactionDetector(detector, self.classes) if settings.draw == "blur" else None
        )

    def decode_image(self, source: Source) -> DecodedImage:
        """Read `source`, at full size if a copy is drawn."""
        long_side = self.detector.decode_long_side if self.settings.draw == "none" else None
        image, size = source.read_image(long_side)
        self.settings.require_regions_in_frame(size, source.display_name)
        return DecodedImage(np.asarray(image), size)

    def detect_objects(self, images: Sequence[DecodedImage]) -> list[Detections]:
        """Return each image's detections of all classes; for blurring, with low scores too."""
        if self.redaction_detector:
            return [self.redaction_detector.detector.detect_pixels(*image) for image in images]
        return self.detector.detect_batch(images)

    def finalize_image(
        self, image: DecodedImage, candidates: Detections, copy_path: Path | None
    ) -> Detections:
        """Return the reported detections among `candidates`, and save the annotated copy."""
        detections = candidates.above(self.detector.thresholds).of_classes(self.classes)
        if copy_path:
            if self.redaction_detector:
                candidates = self.redaction_detector.find_candidates(image.pixels, candidates)
            pixels = render_image(image.pixels.copy(), detections, candidates.boxes, self.settings)
            try:
                save_image(pixels, copy_path)
            except Exception:
                copy_path.unlink(missing_ok=True)  # truncated
                raise
        return detections

    def process_images(
        self, references: Iterable[ImageReference], thread_count: int
    ) -> Iterator[ImageOutcome]:
        """Yield one outcome for each of `references`, holding a bounded number of images."""
        downloads = _map_in_threads(_download_image, references, DOWNLOAD_THREAD_COUNT)
        batch_size = self.detector.runtime.batch_size
        if batch_size == 1:  # a CPU runtime, which is called from all threads at once
            batches = _map_in_threads(
                lambda download: self._process_batch([self._load_image(download)]),
                downloads,
                thread_count,
            )
        else:
            loaded = _map_in_threads(self._load_image, downloads, thread_count)
            batches = map(self._process_batch, itertools.batched(loaded, batch_size, strict=False))
        return itertools.chain.from_iterable(batches)

    def _load_image(
        self, download: tuple[ImageReference, bytes | Exception | None]
    ) -> _LoadedImage | ImageOutcome:
        reference, content = download
        if isinstance(content, Exception):
            return _build_failure(reference, content)
        try:
            source = inspect_image(reference.to_source(content))
            require(source.is_image, f"{source.display_name} is animated. Predict it as a video.")
            return _LoadedImage(reference, self.decode_image(source), source.page_count)
        except Exception as error:  # decoders raise many types, and none may end the job
            return _build_failure(reference, error)

    def _process_batch(self, batch: Sequence[_LoadedImage | ImageOutcome]) -> list[ImageOutcome]:
        outcomes = [item for item in batch if isinstance(item, ImageOutcome)]
        images = [item for item in batch if isinstance(item, _LoadedImage)]
        all_candidates = self.detect_objects([image.decoded for image in images])
        for image, candidates in zip(images, all_candidates, strict=True):
            try:
                outcomes.append(self._build_outcome(image, candidates))
            except Exception as error:
                outcomes.append(_build_failure(image.reference, error))
        return outcomes

    def _build_outcome(self, image: _LoadedImage, candidates: Detections) -> ImageOutcome:
        reference, decoded, page_count = image
        if self.settings.draw == "none":
            detections, copy = self.finalize_image(decoded, candidates, None), b""
        else:
            with tempfile.TemporaryDirectory() as directory:  # a worker may not see `out`
                copy_path = Path(directory, f"copy{Path(reference.copy_name).suffix}")
                detections = self.finalize_image(decoded, candidates, copy_path)
                copy = copy_path.read_bytes()
        result = ImageResult.from_detections(reference.key, decoded.size, page_count, detections)
        return ImageOutcome(result, reference.copy_name, copy)


def _download_image(reference: ImageReference) -> tuple[ImageReference, bytes | Exception | None]:
    """Return `reference` with its content, its download error, or None for a local file."""
    if not reference.is_remote:
        return reference, None
    try:
        if is_storage_url(reference.location):
            content: bytes | None = read_object(reference.location)
        else:
            from yolight.video.http_client import probe_url

            _, content = probe_url(reference.location, reference.public_name)
        require(content, f"{reference.public_name} is empty or is not an image.")
        return reference, content
    except Exception as error:
        return reference, error


def _build_failure(reference: ImageReference, error: Exception) -> ImageOutcome:
    message = escape_unprintable(describe_failure(reference.public_name, error))
    return ImageOutcome(ImageResult(reference.key), error=message)


def _map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int
) -> Iterator[Result]:
    with ThreadPoolExecutor(thread_count) as pool:
        yield from pool.map(function, items, buffersize=2 * thread_count)
