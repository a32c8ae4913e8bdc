"""A dataset without human labels: the teacher labels the training and the validation split."""

import logging
import math
from dataclasses import replace
from pathlib import Path

from yolight.datasets.ingest.duplicates import group_duplicates
from yolight.datasets.splits import with_validation
from yolight.errors import require
from yolight.structures.samples import Dataset, Sample
from yolight.training.pseudo_labels import (
    FRAME_INTERVAL_SECONDS,
    Teacher,
    extract_frames,
    list_files,
    probe_new_images,
)
from yolight.training.settings import RunSettings

log = logging.getLogger(__name__)

TARGET_IMAGE_COUNT = 300  # short videos are sampled more densely to reach it
MIN_FRAME_INTERVAL = 0.1  # seconds
SPLIT_GAP_SECONDS = 1.0  # of each video, unused between its training and validation frames


def create_teacher_dataset(settings: RunSettings) -> Dataset:
    """Label `data.unlabelled` with `teacher`, for the `classes` of `settings`, and split it.

    The last `data.val_share` of each video is the validation split. Without a video, the images are
    split by near-duplicate group, like those of a labelled dataset.
    """
    image_files, videos = list_files(settings.unlabelled_paths)
    empty_dataset = Dataset("model-labelled", tuple(settings.classes or ()), [], [], [])
    teacher = Teacher(str(settings.teacher), empty_dataset)

    train_files, val_files = list(image_files), []
    interval = _choose_frame_interval(len(image_files), videos)
    for video in videos:
        frames = extract_frames(video, interval)
        val_start = len(frames) - math.ceil(settings.data.val_share * len(frames))
        train_files += frames[: max(0, val_start - math.ceil(SPLIT_GAP_SECONDS / interval))]
        val_files += frames[val_start:]
    images = probe_new_images(train_files + val_files, known_digests=set())
    is_val = set(val_files).__contains__
    val_count = sum(map(is_val, images))
    require(
        0 < val_count < len(images) if val_files else len(images) > 1,
        f"data.unlabelled={settings.data.unlabelled} yields {len(images)} distinct images or "
        "frames, too few for a training and a validation split. Add images, or a longer "
        "video with motion.",
    )

    groups = group_duplicates([image.thumbnail for image in images.values()], [()] * len(images))
    samples = [
        replace(sample, group=int(group))
        for sample, group in zip(teacher.label_images(images), groups, strict=True)
    ]
    train = [sample for sample in samples if not is_val(sample.path)]
    val = [sample for sample in samples if is_val(sample.path)]
    dataset = replace(teacher.dataset, train=train, val=val)
    if not val:
        dataset = _split_images(dataset, settings)
    require(
        any(not sample.ignored.all() for sample in dataset.train),
        f"teacher={settings.teacher} detects none of the classes in the training part of "
        f"data.unlabelled={settings.data.unlabelled}. Check with `yolight predict`, or change "
        "classes=.",
    )
    log.info(
        "There is no data.root, so the teacher labels the validation images too: "
        "every score of this run is agreement with the teacher, not accuracy."
    )
    return dataset


def _choose_frame_interval(image_count: int, videos: list[Path]) -> float:
    """Return the seconds between sampled frames."""
    frame_count = sum(len(extract_frames(video, FRAME_INTERVAL_SECONDS)) for video in videos)
    missing_count = max(1, TARGET_IMAGE_COUNT - image_count)
    return max(MIN_FRAME_INTERVAL, FRAME_INTERVAL_SECONDS * min(1, frame_count / missing_count))


def _split_images(dataset: Dataset, settings: RunSettings) -> Dataset:
    """`with_validation` never validates on model-labelled images, so it gets unmarked copies."""

    def set_flag(samples: list[Sample], is_model_labelled: bool) -> list[Sample]:
        return [replace(sample, is_model_labelled=is_model_labelled) for sample in samples]

    unmarked = replace(dataset, train=set_flag(dataset.train, False))
    split = with_validation(unmarked, settings.data.val_share, settings.data.split_seed)
    return replace(split, train=set_flag(split.train, True), val=set_flag(split.val, True))
