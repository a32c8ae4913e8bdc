"""Resolves annotation conflicts: one image with several versions of its annotations."""

import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from yolight.datasets.formats.records import AnnotationSource, Box, group_by
from yolight.datasets.ingest.validation import ImageInfo, has_repeated_object
from yolight.datasets.sources import DataSource
from yolight.structures.class_names import normalise_class_name
from yolight.structures.samples import UNREADABLE_FILES, Problem

DUPLICATE_ANNOTATIONS = "images labelled twice"
CORNER_TOLERANCE_PIXELS = 1.0  # two tools may round a corner differently
SPLIT_PRIORITY = ("test", "val", "train")


@dataclass(slots=True, eq=False)
class AnnotatedImage:
    """An image with validated boxes, whose class names are not yet mapped."""

    path: Path
    image_info: ImageInfo
    split: str
    corners: np.ndarray  # [N, 4]
    boxes: list[Box]
    data_source: DataSource
    label_file: Path
    has_per_image_file: bool
    annotation_source: AnnotationSource

    @property
    def is_model_labelled(self) -> bool:
        """Whether a model produced the boxes."""
        return self.annotation_source in (AnnotationSource.MODEL, AnnotationSource.SCORED)

    @property
    def collection(self) -> Path:
        """The label file, or the label directory if the format has one file per image."""
        return self.label_file.parent if self.has_per_image_file else self.label_file


def resolve_conflicts_within_source(
    items: list[AnnotatedImage], problems: list[Problem]
) -> list[AnnotatedImage]:
    """Return one item per image file, and append each conflict to `problems`.

    A symlink and its target count as one file.
    """
    groups = list(group_by(items, lambda item: os.path.realpath(item.path)).values())
    if len(groups) == len(items):
        return items
    # A file of detections beside ground truth is excluded entirely.
    detection_files = {
        item.label_file
        for versions in groups
        for item in versions
        if item.annotation_source is AnnotationSource.SCORED
        and not all(version.is_model_labelled for version in versions)
    }
    for file in sorted(detection_files):
        message = "Its boxes have scores, and other labels cover the same images; skipped."
        problems.append(Problem(str(file), "files of detections", message))
    groups = [
        [item for item in group if item.label_file not in detection_files] for group in groups
    ]
    resolver = _ConflictResolver([item for group in groups for item in group], problems)
    resolved = [resolver.resolve_conflict(group) for group in groups if group]
    if all(item.split != "train" for item in resolved):  # `val` is a symlink to `train`
        train_paths = {
            item.path
            for group in groups
            if any(version.split == "train" for version in group)
            for item in group
        }
        resolved = [
            replace(item, split="train") if item.path in train_paths else item for item in resolved
        ]
    return resolved


def resolve_conflicts_across_sources(
    items: list[AnnotatedImage], original_digests: Mapping[str, str], problems: list[Problem]
) -> list[AnnotatedImage]:
    """Return one item for each image that occurs in several entries of `data.root`.

    Args:
        items: The images of all entries, in the order of `data.root`.
        original_digests: Maps the digest of a converted image to that of its original.
        problems: Receives each conflict.
    """
    resolver = _ConflictResolver(items, problems)
    resolved = []
    groups = group_by(
        items, lambda item: original_digests.get(item.image_info.digest, item.image_info.digest)
    )
    for copies in groups.values():
        is_shared = len({item.data_source for item in copies}) > 1
        resolved += [resolver.resolve_conflict(copies)] if is_shared else copies
    return resolved


class _ConflictResolver:
    """Selects or merges the annotation versions of an image."""

    def __init__(self, items: list[AnnotatedImage], problems: list[Problem]) -> None:
        self.problems = problems
        self.is_single_source = len({item.data_source for item in items}) == 1
        self.classes_by_collection: dict[object, set[str]] = defaultdict(set)
        for item in items:
            self.classes_by_collection[self._get_collection_key(item)].update(
                normalise_class_name(box.class_name) for box in item.boxes
            )

    def resolve_conflict(self, versions: list[AnnotatedImage]) -> AnnotatedImage:
        """Return one item for the `versions` of an image.

        Human labels take precedence over model labels, and a later source over a preceding one.
        Collections with disjoint classes are merged. Among the human-labelled versions,
        `SPLIT_PRIORITY` selects the split.
        """
        if len(versions) == 1:
            return versions[0]
        human_splits = [item.split for item in versions if not item.is_model_labelled]
        split = min(human_splits or [versions[0].split], key=SPLIT_PRIORITY.index)
        # A YOLO background image, inferred from a missing label file, yields to any annotation.
        versions = [item for item in versions if item.label_file != item.path] or versions
        versions = [item for item in versions if not item.is_model_labelled] or versions
        if self.is_single_source:  # prefer a symlink's target as the image path
            versions.sort(key=lambda item: item.path == item.path.resolve())
        *others, best = versions
        covered_classes = set(self.classes_by_collection[self._get_collection_key(best)])
        for other in reversed(others):
            other_classes = self.classes_by_collection[self._get_collection_key(other)]
            if other_classes and covered_classes.isdisjoint(other_classes):
                best = _concatenate_boxes(best, other)  # for example, one file per class
                covered_classes |= other_classes
            else:
                best = self._resolve_versions(best, other)
        return replace(best, split=split)

    def _get_collection_key(self, item: AnnotatedImage) -> object:
        return item.collection if self.is_single_source else item.data_source

    def _resolve_versions(self, best: AnnotatedImage, other: AnnotatedImage) -> AnnotatedImage:
        """Choose between two versions. Entries of `data.root` are ranked; files in one are not."""
        name, is_same_file = best.path.name, best.label_file == other.label_file
        kind, message = DUPLICATE_ANNOTATIONS, f"{best.label_file} also labels {name}; skipped."
        if self.is_single_source and not best.is_model_labelled:
            if _contains_all_boxes(other, best) and not _contains_all_boxes(best, other):
                best, other = other, best
            if is_same_file and not _contains_all_boxes(best, other):
                if not has_repeated_object(best.corners, other.corners):
                    return _concatenate_boxes(best, other)
                kind = UNREADABLE_FILES
                message = (
                    f"{best.label_file} lists {name} several times with overlapping boxes, as for "
                    "several annotators. Keep one entry for each image."
                )
            elif (
                not is_same_file
                and other.boxes
                and not (_contains_all_boxes(best, other) and _contains_all_boxes(other, best))
            ):
                kind = UNREADABLE_FILES
                message = (
                    f"{best.label_file} and {other.label_file} label {name} differently. Remove "
                    "one, or set data.labels=PATH to the correct one."
                )
        self.problems.append(Problem(str(other.label_file), kind, message))
        return best


def _concatenate_boxes(first: AnnotatedImage, second: AnnotatedImage) -> AnnotatedImage:
    corners = np.concatenate([first.corners, second.corners])
    return replace(first, corners=corners, boxes=first.boxes + second.boxes)


def _contains_all_boxes(item: AnnotatedImage, other: AnnotatedImage) -> bool:
    """Return whether `item` has every box of `other`, within `CORNER_TOLERANCE_PIXELS`."""
    names = np.array([normalise_class_name(box.class_name) for box in item.boxes], str)
    for box, corners in zip(other.boxes, other.corners, strict=True):
        is_close = np.abs(item.corners - corners).max(axis=1) <= CORNER_TOLERANCE_PIXELS
        if not is_close[names == normalise_class_name(box.class_name)].any():
            return False
    return True
