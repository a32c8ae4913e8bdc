"""A stratified validation split that has no leakage and is stable as the dataset changes.

Near-duplicates form a group, which is never divided between splits. Groups are ordered by a hash of
their content and the seed, and the first ones go to validation. The hash is independent of the
other images, so a new image is only inserted into that order, whereas a shuffle would reassign
every image.
"""

import hashlib
import logging
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from yolight.errors import require
from yolight.structures.samples import Dataset, Sample, count_objects_by_class

log = logging.getLogger(__name__)

Group = list[Sample]

# Sizes relative to the target number of validation images.
SMALL_GROUP_RATIO = 0.5  # larger groups are selected last: one scene would dominate the metrics
MAX_VALIDATION_RATIO = 1.5  # the limit for one group, and for additions of rare classes
# The minimum fraction of its proportional image count that a class gets in each split.
MIN_CLASS_VALIDATION_RATIO, MIN_CLASS_TRAINING_RATIO = 0.5, 0.75


def with_validation(
    dataset: Dataset, share: float, seed: int, inherited_splits: Mapping[str, str] | None = None
) -> Dataset:
    """Return `dataset` with a validation split, held out from training if it declares none.

    Model-labelled images are never used for validation.

    Args:
        dataset: The dataset with its declared splits.
        share: The fraction of the training images to hold out.
        seed: The seed of the split.
        inherited_splits: The split of each image, by digest, in the run of the initial model. Its
            training images are excluded from validation, and its validation images stay there.
    """
    require(
        dataset.train,
        "The dataset has no training images, only validation or test images. Add a train split.",
    )
    inherited_splits = inherited_splits or {}
    dataset = _move_leaked_samples_to_training(move_copies_to_training(dataset), inherited_splits)
    if dataset.val:
        return dataset
    require(
        len(dataset.train) > 1,
        "The dataset has 1 image, but training and validation require at least 2. Add images.",
    )
    val_samples = _select_validation_samples(dataset.train, share, seed, inherited_splits)
    if not val_samples and inherited_splits:
        inherited_val = {key: split for key, split in inherited_splits.items() if split == "val"}
        if val_samples := _select_validation_samples(dataset.train, share, seed, inherited_val):
            _warn_of_validation_leakage()
    require(
        val_samples,
        "All images are model-labelled or duplicates of model-labelled images, so none can be "
        "used for validation. Correct the labels of some, or add human-labelled images.",
    )
    train = [sample for sample in dataset.train if sample not in val_samples]
    val = [sample for sample in dataset.train if sample in val_samples]
    return replace(dataset, train=train, val=val)


def move_copies_to_training(dataset: Dataset) -> Dataset:
    """Return `dataset` with no validation image that is an exact copy of a training image."""
    digests = {sample.digest for sample in dataset.train if sample.digest}
    copies = [sample for sample in dataset.val if sample.digest in digests]
    if not copies:
        return dataset
    log.info(f"{len(copies):,} validation images are copies of training images: moved to training.")
    val = [sample for sample in dataset.val if sample.digest not in digests]
    return replace(dataset, train=dataset.train + copies, val=val)


def _warn_of_validation_leakage() -> None:
    log.warning(
        "The initial model was trained on all validation images, or on near-duplicates of them, "
        "so the metrics are optimistic. Add new images for an unbiased estimate."
    )


def _move_leaked_samples_to_training(
    dataset: Dataset, inherited_splits: Mapping[str, str]
) -> Dataset:
    """Move declared validation images to training if model-labelled or already trained on."""
    if not dataset.val:
        return dataset
    trained_groups = {
        sample.group for sample in dataset.samples if inherited_splits.get(sample.digest) == "train"
    }

    def was_trained_on(sample: Sample) -> bool:
        # An inherited validation image stays despite any near-duplicates: the user assigned it.
        return sample.group in trained_groups and inherited_splits.get(sample.digest) != "val"

    human_labelled = [sample for sample in dataset.val if not sample.is_model_labelled]
    val = [sample for sample in human_labelled if not was_trained_on(sample)]
    if human_labelled and not val:
        _warn_of_validation_leakage()
        val = human_labelled
    if len(val) == len(dataset.val):
        return dataset
    retained = set(val)
    moved = [sample for sample in dataset.val if sample not in retained]
    log.info(
        f"Moved {len(moved):,} validation images to training: they are model-labelled, or the "
        "initial model was trained on them."
    )
    return replace(dataset, train=dataset.train + moved, val=val)


def _select_validation_samples(
    samples: Sequence[Sample], val_fraction: float, seed: int, inherited_splits: Mapping[str, str]
) -> set[Sample]:
    """Return the validation samples: never all `samples`, and empty only if none is eligible."""
    ineligible = {
        sample
        for sample in samples
        if sample.is_model_labelled or inherited_splits.get(sample.digest) == "train"
    }
    inherited_val = {sample for sample in samples if inherited_splits.get(sample.digest) == "val"}
    inherited_val -= ineligible
    # Model-labelled images are not counted, or a few corrected ones would all be held out.
    target_count = max(1.0, val_fraction * sum(not sample.is_model_labelled for sample in samples))

    groups = _group_samples(samples)
    groups.sort(key=lambda group: _hash_to_unit_interval(_get_group_key(group), seed))
    max_group_size = min(max(MAX_VALIDATION_RATIO * target_count, 2), len(samples) - 1)
    oversized = [group for group in groups if len(group) > max_group_size]
    groups = [group for group in groups if len(group) <= max_group_size]
    preselected = []  # held out regardless of the hash order
    if sum(map(len, groups)) < target_count:  # whole groups cannot reach `val_fraction`
        for group in oversized:
            previous_val = [sample for sample in group if sample in inherited_val]
            if eligible := [sample for sample in group if sample not in ineligible]:
                preselected.append(
                    previous_val or _select_contiguous_frames(eligible, val_fraction, seed)
                )
    if preselected:
        log.warning(
            "Most images are near-duplicates, so validation uses contiguous ranges in file name "
            "order. The metrics may be optimistic."
        )

    groups = [group for group in groups if ineligible.isdisjoint(group)]
    preselected += [group for group in groups if not inherited_val.isdisjoint(group)]
    queue = [group for group in groups if inherited_val.isdisjoint(group)]
    small_group_size = max(2, SMALL_GROUP_RATIO * target_count)
    queue.sort(key=lambda group: len(group) > small_group_size)  # stable: keeps the hash order

    # Training keeps at least half of all images, and half of those new to the initial model.
    max_val_fraction = max(val_fraction, 0.5)
    split = _ValidationSplit(samples)
    for group in preselected:
        new_count = len(split.val_samples) + len(group)
        if not split.val_samples or new_count <= max_val_fraction * len(samples):
            split.add_group(group)
    if any(sample.digest in inherited_splits for sample in samples):
        max_count = len(split.val_samples) + max_val_fraction * sum(map(len, queue))
        target_count = min(target_count, max(1.0, max_count))
    split.fill_from_queue(queue, target_count)
    return split.val_samples


class _ValidationSplit:
    """A validation split under construction, with its image count per class."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self.has_class = count_objects_by_class(list(samples)) > 0  # [images, classes]
        self.sample_indices = {sample: index for index, sample in enumerate(samples)}
        self.val_samples: set[Sample] = set()
        self.val_class_counts = np.zeros(self.has_class.shape[1], int)  # images per class

    def count_images_by_class(self, group: Group) -> np.ndarray:
        """Return the number of images of `group` that contain each class, as [classes]."""
        if len(group) == 1:  # fast path for the common case
            return self.has_class[self.sample_indices[group[0]]]
        return self.has_class[[self.sample_indices[sample] for sample in group]].sum(0)

    def add_group(self, group: Group) -> None:
        """Add `group`, unless it is already included or would leave no training image."""
        leaves_training_image = len(self.val_samples) + len(group) < len(self.sample_indices)
        if group[0] not in self.val_samples and leaves_training_image:
            self.val_samples.update(group)
            self.val_class_counts += self.count_images_by_class(group)

    def fill_from_queue(self, queue: Sequence[Group], target_count: float) -> None:
        """Add groups from the front of `queue` until there are about `target_count` images."""
        class_totals, val_fraction = self.has_class.sum(0), target_count / len(self.sample_indices)
        min_val_counts = MIN_CLASS_VALIDATION_RATIO * val_fraction * class_totals
        min_train_counts = MIN_CLASS_TRAINING_RATIO * (1 - val_fraction) * class_totals
        min_counts = np.maximum(1, min_val_counts).astype(int)
        max_counts = class_totals - np.ceil(min_train_counts).astype(int)

        def leaves_enough_for_training(group: Group) -> bool:
            """Check `max_counts`. The first group of a class only has to leave one image."""
            group_counts = self.count_images_by_class(group)
            exceeded_classes = (self.val_class_counts + group_counts > max_counts).nonzero()[0]
            return all(
                not group_counts[index]
                or (not self.val_class_counts[index] and group_counts[index] < class_totals[index])
                for index in exceeded_classes
            )

        def approaches_target(group: Group) -> bool:
            return len(self.val_samples) + len(group) / 2 <= target_count

        # Stratify: rare classes first, each from the front of the queue.
        sample_indices = np.array(
            [self.sample_indices[sample] for group in queue for sample in group], int
        )
        queue_indices = np.arange(len(queue)).repeat([len(group) for group in queue])
        for class_index in np.argsort(class_totals, kind="stable"):
            for queue_index in queue_indices[self.has_class[sample_indices, class_index]]:
                if self.val_class_counts[class_index] >= min_counts[class_index]:
                    break
                group = queue[queue_index]
                fits = len(self.val_samples) + len(group) <= MAX_VALIDATION_RATIO * target_count + 1
                if fits and leaves_enough_for_training(group):
                    self.add_group(group)

        for group in queue:
            if approaches_target(group) and leaves_enough_for_training(group):
                self.add_group(group)

        # If nearly every image has a unique class, some classes have to be absent from training.
        for group in queue:
            if not self.val_samples or (
                len(self.val_samples) < target_count / 2 and approaches_target(group)
            ):
                self.add_group(group)


def _group_samples(samples: Iterable[Sample]) -> list[Group]:
    samples_by_group = defaultdict(list)
    for sample in samples:
        samples_by_group[sample.group].append(sample)
    return list(samples_by_group.values())


def _get_group_key(group: Group) -> str:
    """Return a content-based key, which is unchanged by renaming or moving the files."""
    return min(sample.digest or sample.file for sample in group)


def _hash_to_unit_interval(key: str, seed: int) -> float:
    """Return a deterministic, uniformly distributed value in [0, 1)."""
    digest = hashlib.sha256(f"{seed} {key!r}".encode()).digest()
    return int.from_bytes(digest[:6]) / 2**48


def _select_contiguous_frames(group: Group, val_fraction: float, seed: int) -> Group:
    """Return `val_fraction` of `group` as one segment in file name order.

    For the frames of one camera, only the ends of the segment are then adjacent to training frames.
    """

    def get_natural_sort_key(sample: Sample) -> list[str]:
        return [
            part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", sample.file)
        ]

    frames = sorted(group, key=get_natural_sort_key)
    length = max(1, min(round(val_fraction * len(frames)), len(frames) - 1))
    start = math.floor(_hash_to_unit_interval("run", seed) * (len(frames) - length + 1))
    segment = frames[start : start + length]
    # Exact copies stay in one split, unless the group consists mostly of them.
    keys = {_get_group_key([sample]) for sample in segment}
    with_copies = [sample for sample in frames if _get_group_key([sample]) in keys]
    return with_copies if len(with_copies) <= MAX_VALIDATION_RATIO * length else segment
