"""Pseudo-labelling (Lee, 2013): a teacher labels images and video frames for a student model."""

import logging
import statistics
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tqdm import tqdm

from yolight.datasets.ingest.duplicates import group_duplicates
from yolight.datasets.ingest.validation import ImageInfo, probe_image
from yolight.detector import Detector
from yolight.errors import UserError, require
from yolight.evaluation.average_precision import compute_ap_metrics
from yolight.inference.runtimes.hugging_face_runtime import HuggingFaceRuntime
from yolight.models.transfer import match_classes
from yolight.runs import Run, find_weights
from yolight.structures.detections import Detections
from yolight.structures.samples import Dataset, Sample, count_objects_by_class
from yolight.system.cache import compute_fingerprint, get_or_build_entry
from yolight.system.files import compute_file_digest
from yolight.system.image_io import to_rgb_array
from yolight.system.process import map_in_threads
from yolight.video.sources import find_sources

log = logging.getLogger(__name__)

# A detection that scores from this fraction of its class threshold up to it is an ignored region.
IGNORE_THRESHOLD_FRACTION = 0.5
LATENCY_CALL_COUNT = 5
FRAME_INTERVAL_SECONDS = 1.0  # closer frames are near-duplicates
FRAME_JPEG_QUALITY = 95
DETECTIONS_FILE_NAME = "detections.npz"  # in a cache entry


class Teacher:
    """A detector whose predictions are mapped to the classes of a dataset.

    Args:
        weights: Anything that `Detector.load` accepts.
        dataset: The labelled data. If it has no images, the teacher must have all its classes;
            if it has no classes either, it gets the teacher's.
    """

    def __init__(self, weights: str, dataset: Dataset) -> None:
        self.name, self.detector = weights, Detector.load(weights, threads=1)
        runtime = self.detector.runtime
        if isinstance(runtime, HuggingFaceRuntime):
            self.digest = runtime.compute_digest()
        else:
            self.digest = compute_file_digest(find_weights(weights))
        self.dataset = dataset = replace(dataset, classes=dataset.classes or self.detector.classes)
        # From an index of the dataset's classes to an index of the teacher's.
        self.class_map = match_classes(dataset.classes, self.detector.classes)
        self._require_known_classes()
        teacher_thresholds = list(self.detector.thresholds.values())
        self.thresholds = np.ones(len(dataset.classes))  # in the order of the dataset's classes
        for class_index, teacher_index in self.class_map.items():
            self.thresholds[class_index] = teacher_thresholds[teacher_index]

    def label_paths(self, paths: Sequence[str]) -> list[Sample]:
        """Return model-labelled samples for `paths`, the values of `data.unlabelled`."""
        return self.label_images(select_unlabelled_images(paths, self.dataset))

    def label_images(self, images: dict[Path, ImageInfo]) -> list[Sample]:
        """Return one model-labelled sample per image. Low-confidence boxes are ignored regions."""
        digests = [image.digest for image in images.values()]
        score_threshold = IGNORE_THRESHOLD_FRACTION * float(self.thresholds.min())
        detections_by_image = self._detect_files(list(images), digests, score_threshold)
        samples = []
        for (file, image), detections in zip(images.items(), detections_by_image, strict=True):
            relative_scores = detections.scores / self.thresholds[detections.class_ids]
            is_kept = relative_scores >= IGNORE_THRESHOLD_FRACTION
            kept, is_ignored = detections[is_kept], relative_scores[is_kept] < 1
            sample = Sample.from_detections(file, image.size, kept, image.digest, -1, is_ignored)
            samples.append(sample)
        ignored = np.concatenate([sample.ignored for sample in samples])
        log.info(
            f"Pseudo-labels: {(~ignored).sum():,} objects; "
            f"{ignored.sum():,} low-confidence detections are ignored regions."
        )
        return samples

    def compare_with_student(self, student: Run) -> dict[str, Any]:
        """Return the `teacher` entry of `metrics.json`: its mAP, and both models' latency."""
        samples = self.dataset.val
        metrics: dict[str, Any] = {"ap": None, "ap50": None}  # undefined on the teacher's labels
        if not is_model_labelled(self.dataset):
            files = [sample.path for sample in samples]
            digests = [sample.digest for sample in samples]
            metrics = compute_ap_metrics(samples, self._detect_files(files, digests, 0))
        image = to_rgb_array(samples[0].file)[0]
        return {
            "name": self.name,
            "ap": metrics["ap"],
            "ap50": metrics["ap50"],
            "milliseconds": _measure_latency_ms(Detector.load(self.name), image),
            "pupil_milliseconds": _measure_latency_ms(Detector.load(student), image),
        }

    def _require_known_classes(self) -> None:
        classes, samples = self.dataset.classes, self.dataset.train
        is_required = np.ones(len(classes), bool)
        fix = f"Choose classes= from: {', '.join(self.detector.classes)}."
        if samples:
            is_required = count_objects_by_class(samples).any(0)
            fix = (
                "It would label such objects as background. Train the teacher on this dataset, "
                "or omit those classes with data.drop."
            )
        missing_classes = ", ".join(
            classes[index] for index in np.flatnonzero(is_required) if index not in self.class_map
        )
        require(not missing_classes, f"teacher={self.name} has no class {missing_classes}. {fix}")

    def _detect_files(
        self, files: list[Path], digests: list[str], score_threshold: float
    ) -> list[Detections]:
        """Return each file's detections, with the dataset's classes. The result is cached."""

        def build_entry(entry: Path) -> None:
            stream = self.detector.with_settings(score_threshold).stream(files)
            by_image = list(tqdm(stream, "Teacher", len(files), leave=False, delay=2, disable=None))
            merged = Detections.concatenate_rows(by_image)
            counts = [len(detections) for detections in by_image]
            path = entry / DETECTIONS_FILE_NAME
            np.savez(path, boxes=merged.boxes, scores=merged.class_scores, counts=counts)

        fingerprint = compute_fingerprint(self.digest, digests, score_threshold)
        entry = get_or_build_entry(f"pseudo-labels-{fingerprint}", build_entry)
        with np.load(entry / DETECTIONS_FILE_NAME) as arrays:
            boxes, teacher_scores, counts = arrays["boxes"], arrays["scores"], arrays["counts"]
        scores = np.zeros((len(boxes), len(self.dataset.classes)), np.float32)
        scores[:, list(self.class_map)] = teacher_scores[:, list(self.class_map.values())]
        offsets = counts.cumsum()[:-1]
        rows_by_image = zip(np.split(boxes, offsets), np.split(scores, offsets), strict=True)
        return [
            Detections(image_boxes, image_scores, self.dataset.classes).sort_by_score()
            for image_boxes, image_scores in rows_by_image
        ]


def is_model_labelled(dataset: Dataset) -> bool:
    """Return whether a model labelled the validation split, so that scores are only agreement."""
    return all(sample.is_model_labelled for sample in dataset.val)


def _measure_latency_ms(detector: Detector, image: np.ndarray) -> float:
    durations = []
    for _ in range(LATENCY_CALL_COUNT):
        start_time = time.perf_counter()
        detector(image)
        durations.append(time.perf_counter() - start_time)
    return 1000 * statistics.median(durations)


def select_unlabelled_images(paths: Sequence[str], dataset: Dataset) -> dict[Path, ImageInfo]:
    """Return the images and sampled video frames at `paths` that can be pseudo-labelled.

    Images of `dataset`, and near-duplicates of its validation and test images, are excluded.
    """
    files, videos = list_files(paths)
    files += [frame for video in videos for frame in extract_frames(video, FRAME_INTERVAL_SECONDS)]
    new_images = probe_new_images(files, {sample.digest for sample in dataset.samples})

    held_out = map_in_threads(probe_image, [sample.path for sample in dataset.val + dataset.test])
    images = [*new_images.values(), *(image for image in held_out if isinstance(image, ImageInfo))]
    groups = group_duplicates([image.thumbnail for image in images], [()] * len(images))
    would_leak = np.isin(groups[: len(new_images)], groups[len(new_images) :])
    usable = dict(compress(new_images.items(), ~would_leak))
    exclusions = (
        f"{len(files) - len(new_images):,} are labelled, duplicated or unreadable, and "
        f"{would_leak.sum():,} are near-duplicates of validation or test images"
    )
    require(usable, f"data.unlabelled has no usable image: {exclusions}. Add other scenes.")
    log.info(f"Unlabelled: {len(usable):,} of {len(files):,} images and frames; {exclusions}.")
    return usable


def list_files(paths: Sequence[str]) -> tuple[list[Path], list[Path]]:
    """Return the image files and the video files at `paths`, the values of `data.unlabelled`."""
    images: list[Path] = []
    videos: list[Path] = []
    for path in paths:
        require(Path(path).expanduser().exists(), f"data.unlabelled={path} does not exist.")
        for source in find_sources(path):
            (images if source.is_image else videos).append(Path(str(source.location)).resolve())
    return images, videos


def probe_new_images(files: Sequence[Path], known_digests: set[str]) -> dict[Path, ImageInfo]:
    """Return the readable `files`, in order, without duplicates and those in `known_digests`."""
    seen_digests, images = set(known_digests), {}
    for file, image in zip(files, map_in_threads(probe_image, files), strict=True):
        if isinstance(image, UserError):
            log.warning(f"Skipped: {image}")
        elif image.digest not in seen_digests:
            seen_digests.add(image.digest)
            images[file] = image
    return images


def extract_frames(video: Path, interval: float) -> list[Path]:
    """Return cached JPEG files of the frames of `video`, in order, `interval` seconds apart."""

    def build_entry(entry: Path) -> None:
        from yolight.video.reader import read_frames  # PyAV is slow to import

        next_timestamp = -np.inf
        try:
            for index, (timestamp, frame) in enumerate(read_frames(video)):
                if timestamp >= next_timestamp:
                    next_timestamp = timestamp + interval
                    path = entry / f"{index:08}.jpg"
                    Image.fromarray(frame).save(path, quality=FRAME_JPEG_QUALITY)
        except UserError as error:
            log.warning(f"Skipped: {error}")

    stat = video.stat()
    fingerprint = compute_fingerprint(video, stat.st_size, stat.st_mtime_ns, interval)
    return sorted(get_or_build_entry(f"frames-{fingerprint}", build_entry).glob("*.jpg"))
