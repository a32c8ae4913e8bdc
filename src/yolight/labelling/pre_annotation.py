"""Pre-annotates unlabelled images with a model, and ranks them for correction."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from yolight.datasets.ingest.duplicates import group_duplicates
from yolight.datasets.ingest.file_selection import UNLABELLED_IMAGES
from yolight.datasets.ingest.merge import UNCORRECTED_MODEL_LABELS, get_duplicate_keys
from yolight.datasets.ingest.validation import ImageInfo, probe_image
from yolight.detector import Detector
from yolight.errors import UserError
from yolight.labelling.active_learning import (
    MIN_SCORE,
    NormalisedBoxes,
    compute_uncertainty,
    rank_images,
    remove_near_duplicates,
)
from yolight.labelling.writer import SelectedImage
from yolight.structures.class_names import normalise_class_name
from yolight.structures.samples import Dataset, Sample, count_objects_by_class
from yolight.system.image_io import read_image
from yolight.system.image_metadata import UnsupportedFormatError, strip_metadata
from yolight.system.process import map_in_threads

HISTOGRAM_IMAGE_SIDE = 32  # pixels
BINS_PER_CHANNEL = 4
BIN_COUNT = BINS_PER_CHANNEL**3


class PreAnnotations(NamedTuple):
    """The result of `pre_annotate_images`."""

    images: list[SelectedImage]  # the most informative first
    skipped_counts: Counter[str]  # by reason
    read_errors: list[str]  # a message for each unreadable image


class _AnalysedImage(NamedTuple):
    path: Path
    info: ImageInfo
    descriptor: np.ndarray  # [BIN_COUNT], from the colour histogram


def pre_annotate_images(
    paths: Sequence[Path], detector: Detector, labelled_dataset: Dataset | None
) -> PreAnnotations:
    """Label images with a model's detections, and rank them for active learning.

    Args:
        paths: The candidate images.
        detector: The model. The labels are its detections at its thresholds.
        labelled_dataset: The existing labels. Its images and their near-duplicates are skipped.
    """
    results = _analyse_images(_list_labelled_paths(labelled_dataset)) if labelled_dataset else []
    labelled_images = [result for result in results if isinstance(result, _AnalysedImage)]
    labelled_digests = {image.info.digest for image in labelled_images}
    new_images, skipped_counts, read_errors = _select_unlabelled(paths, labelled_digests)

    low_thresholds = {name: min(value, MIN_SCORE) for name, value in detector.thresholds.items()}
    candidate_detector = detector.with_settings(threshold=low_thresholds)
    stream = candidate_detector.stream(image.path for image in new_images)
    progress = tqdm(stream, "Labelling", len(new_images), leave=False, delay=1, disable=None)
    candidates = list(progress)
    thresholds = np.array([detector.thresholds[name] for name in detector.classes])
    uncertainty = np.array([compute_uncertainty(item, thresholds) for item in candidates])
    box_counts = _count_labelled_boxes(labelled_dataset, detector.classes)
    ranked_indices = rank_images(
        uncertainty, _stack_descriptors(new_images), box_counts, _stack_descriptors(labelled_images)
    )

    all_images = new_images + labelled_images

    @cache
    def get_boxes(index: int) -> NormalisedBoxes:
        path, info, _ = all_images[index]
        detections = candidates[index] if index < len(new_images) else candidate_detector(path)
        scale = np.tile(info.size, 2)
        confident_boxes = detections.above(detector.thresholds).boxes
        return NormalisedBoxes(confident_boxes / scale, detections.boxes / scale)

    duplicate_keys = [get_duplicate_keys(image.path, image.info.digest) for image in all_images]
    group_ids = group_duplicates([image.info.thumbnail for image in all_images], duplicate_keys)
    labelled_indices = range(len(new_images), len(all_images))
    kept_indices = remove_near_duplicates(ranked_indices, labelled_indices, group_ids, get_boxes)
    skipped_counts["near-duplicates"] += len(ranked_indices) - len(kept_indices)

    selected_images = []
    for index in kept_indices:
        path, info, _ = new_images[index]
        detections = candidates[index].above(detector.thresholds)
        sample = Sample.from_detections(path, info.size, detections, info.digest)
        total_uncertainty = float(uncertainty[index].sum())
        reason = f"boxes: {len(sample.boxes)}; uncertain: about {total_uncertainty:.0f}"
        selected_images.append(SelectedImage(sample, total_uncertainty, reason))
    return PreAnnotations(selected_images, +skipped_counts, read_errors)


def _list_labelled_paths(dataset: Dataset) -> list[Path]:
    """Return the images that are labelled, or that await correction in a previous round."""
    # The YOLO format treats an image without a label file as background, but it is unreviewed.
    problems = dataset.problems
    unreviewed = {problem.file for problem in problems if problem.kind == UNLABELLED_IMAGES}
    uncorrected = [
        Path(problem.file) for problem in problems if problem.kind == UNCORRECTED_MODEL_LABELS
    ]
    labelled = [sample.path for sample in dataset.samples if sample.file not in unreviewed]
    return labelled + uncorrected


def _select_unlabelled(
    paths: Sequence[Path], labelled_digests: set[str]
) -> tuple[list[_AnalysedImage], Counter[str], list[str]]:
    """Return the distinct unlabelled images, the skipped counts by reason, and the read errors."""
    images_by_digest: dict[str, _AnalysedImage] = {}
    skipped_counts, read_errors = Counter[str](), []
    for image in _analyse_images(paths):
        if isinstance(image, UserError):
            read_errors.append(str(image))
        elif labelled_digests and labelled_digests & {
            image.info.digest,
            _compute_copy_digest(image),
        }:
            skipped_counts["already labelled"] += 1
        elif images_by_digest.setdefault(image.info.digest, image) is not image:
            skipped_counts["near-duplicates"] += 1
    return list(images_by_digest.values()), skipped_counts, read_errors


def _compute_copy_digest(image: _AnalysedImage) -> str:
    """Return the digest of the image's copy in a previous round, which has no metadata."""
    try:
        content = strip_metadata(image.path.read_bytes())
    except UnsupportedFormatError:  # its copy was re-encoded, and is found as a near-duplicate
        return image.info.digest
    return hashlib.sha256(content).hexdigest()[: len(image.info.digest)]


def _analyse_images(paths: Sequence[Path]) -> list[_AnalysedImage | UserError]:
    results = map_in_threads(_analyse_image, paths)
    return list(tqdm(results, "Checking images", len(paths), leave=False, delay=2, disable=None))


def _analyse_image(path: Path) -> _AnalysedImage | UserError:
    info = probe_image(path)
    if isinstance(info, UserError):
        return info
    side = HISTOGRAM_IMAGE_SIDE
    pixels = np.asarray(read_image(path, side)[0].resize((side, side)))
    channel_bins = pixels.reshape(-1, 3) // (256 // BINS_PER_CHANNEL)
    bins = channel_bins @ [BINS_PER_CHANNEL**2, BINS_PER_CHANNEL, 1]
    # With the square root, the Euclidean distance between descriptors is the Hellinger distance.
    return _AnalysedImage(path, info, np.sqrt(np.bincount(bins, minlength=BIN_COUNT) / side**2))


def _stack_descriptors(images: list[_AnalysedImage]) -> np.ndarray:
    return np.array([image.descriptor for image in images], np.float32).reshape(-1, BIN_COUNT)


def _count_labelled_boxes(dataset: Dataset | None, classes: Sequence[str]) -> np.ndarray:
    """Return the number of boxes in `dataset` for each of the model's `classes`."""
    if not (dataset and dataset.samples):
        return np.zeros(len(classes), int)
    counts = count_objects_by_class(dataset.samples).sum(axis=0).tolist()
    by_name = dict(zip(dataset.classes, counts, strict=True))
    by_key = {normalise_class_name(name): count for name, count in by_name.items()}
    return np.array(
        [by_name.get(name, by_key.get(normalise_class_name(name), 0)) for name in classes]
    )
