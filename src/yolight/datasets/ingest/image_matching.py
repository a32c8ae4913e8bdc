"""Matches annotation records to image files, even if their paths are stale or from another host."""

import filecmp
import os
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from yolight.datasets.formats.file_names import (
    decode_url,
    normalize_path_parts,
    normalize_stem,
    parse_split_name,
    sanitize_upload_name,
    strip_upload_prefix,
)
from yolight.datasets.formats.records import AnnotationRecord, group_by
from yolight.errors import require
from yolight.system.image_io import IMAGE_SUFFIXES

# Words in a directory name that describe the type of its files, and do not identify them.
LABEL_WORDS = {"labels", "label", "annotations", "xml", "xmls", "ann", "labeltxt"}
GENERIC_WORDS = LABEL_WORDS | {"images", "image", "imgs", "img", "jpegimages"}

DirectoryKey = tuple[str, ...]


def get_directory_key(file: Path) -> DirectoryKey:
    """Return the words of the path of the parent of `file`, without `GENERIC_WORDS`.

    The key is equal for the files of `dataset/images/train` and `dataset/labels/train`.
    """
    return _compute_directory_key(_get_parent(file))


def infer_directory_split(file: Path, root: Path) -> str | None:
    """Return the split named by the innermost such directory between `root` and `file`."""
    return _find_innermost_split(_get_parent(file), root)


def _get_parent(file: Path) -> str:
    return str(file).rpartition(os.sep)[0]  # much faster than `Path.parent`


@cache
def _compute_directory_key(directory: str) -> DirectoryKey:
    words = (word for part in normalize_path_parts(directory) for word in re.split("[_ -]", part))
    return tuple(word for word in words if word not in GENERIC_WORDS)


@cache
def _find_innermost_split(directory: str, root: Path) -> str | None:
    names = Path(directory).relative_to(root).parts if Path(directory).is_relative_to(root) else ()
    return next(filter(None, map(parse_split_name, reversed(names))), None)


class ImageIndex:
    """Looks up an image by the path or file name that a label file gives for it."""

    def __init__(self, images: Sequence[Path]) -> None:
        # Also keyed by directory, so that a thousand `frame_001.jpg` need no linear search.
        self.stems = {image: normalize_stem(image.name) for image in images}
        self.by_stem = group_by(images, self.stems.__getitem__)
        self.by_directory_key = group_by(
            images, lambda image: (get_directory_key(image), self.stems[image])
        )
        self.image_counts = Counter(map(get_directory_key, images))

    def find_image(
        self, references: Sequence[str], label_file: Path, split: str | None = None
    ) -> Path | None:
        """Return the best match for the first reference that has one, or None.

        Args:
            references: Paths or names of one image, the most reliable first.
            label_file: The file that contains the references. Images near it are preferred.
            split: The split that the label file declares. Images in it are preferred.

        Raises:
            UserError: Two images with different content match equally well.
        """
        decoded_references = map(self.decode_reference, references)
        for parts in filter(None, map(normalize_path_parts, decoded_references)):
            if candidates := self._find_candidates(parts, label_file):
                if len(candidates) == 1:
                    return candidates[0]
                return _select_closest_image(candidates, references, label_file, split)
        return None

    def decode_reference(self, reference: str) -> str:
        """Return `reference` URL-decoded, if the decoded form matches an existing image better."""
        if not re.search("[%?+]", reference):
            return reference

        def score_match(text: str) -> tuple[bool, bool]:
            *_, directory_name, name = "", "", *normalize_path_parts(text)
            has_candidates = bool(self._find_candidates((name,), Path()))
            return (directory_name, normalize_stem(name)) in self._by_directory_name, has_candidates

        spellings = reference, decode_url(reference), decode_url(reference.replace("+", " "))
        return max(spellings, key=score_match)

    def _find_candidates(self, parts: tuple[str, ...], label_file: Path) -> list[Path]:
        stem = normalize_stem(parts[-1])
        if stem not in self.by_stem:
            original_stem = strip_upload_prefix(stem)
            if not original_stem:
                return []
            return self.by_stem.get(original_stem) or self._by_uploaded_stem.get(original_stem, [])
        if len(parts) == 1:
            return (
                self.by_directory_key.get((get_directory_key(label_file), stem))
                or self.by_stem[stem]
            )
        directory_name = parts[-2]
        if candidates := self._by_directory_name.get((directory_name, stem)):
            return candidates
        if (
            directory_name in self._directory_names
            and directory_name not in GENERIC_WORDS
            and not parse_split_name(directory_name)
        ):
            # The directory exists, so `camA/001.jpg` is missing and must not match `camB/001.jpg`.
            return [
                image
                for image in self.by_stem[stem]
                if directory_name in normalize_path_parts(str(image))
            ]
        return self.by_stem[stem]

    @cached_property
    def _by_directory_name(self) -> dict[tuple[str, str], list[Path]]:
        def get_key(image: Path) -> tuple[str, str]:
            return "".join(normalize_path_parts(_get_parent(image))[-1:]), self.stems[image]

        return group_by(self.stems, get_key)

    @cached_property
    def _directory_names(self) -> set[str]:
        return {directory_name for directory_name, _ in self._by_directory_name}

    @cached_property
    def _by_uploaded_stem(self) -> dict[str, list[Path]]:
        return group_by(self.stems, lambda image: sanitize_upload_name(self.stems[image]))


def _count_shared_directories(image: Path, references: Sequence[str]) -> int:
    """Return how many parents of `image`, from the innermost, match those of a reference."""
    image_parts = normalize_path_parts(str(image))
    return max(
        count
        for parts in filter(None, map(normalize_path_parts, references))
        for count in range(len(parts))
        if parts[-1 - count : -1] == image_parts[-1 - count : -1]
    )


def _select_closest_image(
    images: list[Path], references: Sequence[str], label_file: Path, split: str | None
) -> Path:
    def score_image(image: Path) -> tuple[int, ...]:
        image_parts = normalize_path_parts(str(image))
        is_in_split = split is not None and any(
            parse_split_name(part) == split for part in image_parts[-4:-1]
        )
        image_words, label_words = set(get_directory_key(image)), set(get_directory_key(label_file))
        has_same_name = any(
            normalize_path_parts(reference)[-1:] == image_parts[-1:] for reference in references
        )
        has_full_name = normalize_path_parts(label_file.stem) == image_parts[-1:]  # as in a.jpg.txt
        has_same_case = any(reference.endswith(image.name) for reference in references)
        is_mask = any(
            word.startswith(("segmentation", "mask")) for word in image_words - label_words
        )
        shared_directory_count = _count_shared_directories(image, references)
        return (
            shared_directory_count,
            is_in_split,
            len(image_words & label_words),
            has_full_name,
            has_same_name,
            has_same_case,
            not is_mask,
        )

    best, second = sorted(images, key=score_image, reverse=True)[:2]
    require(
        score_image(best) > score_image(second) or filecmp.cmp(best, second, shallow=False),
        f"{label_file} matches both {best} and {second}. Remove or rename one, or set "
        "data.images=DIRECTORY to the correct directory.",
    )
    return best


class ImageMatches(NamedTuple):
    """The result of `match_records_to_images`."""

    records_by_image: dict[Path, list[AnnotationRecord]]
    unmatched: list[AnnotationRecord]  # no image has the referenced name
    # The image with that name belongs to another record.
    rejected: list[tuple[AnnotationRecord, Path]]


def match_records_to_images(
    records: list[AnnotationRecord], index: ImageIndex, image_root: Path, label_root: Path
) -> ImageMatches:
    """Assign each record to its image. URL-encoded references are decoded in place.

    Args:
        records: The parsed annotations.
        index: The available images.
        image_root: The directory below which image paths may name a split.
        label_root: The directory below which label file paths may name a split.
    """
    for record in (record for record in records if not record.has_per_image_file):
        record.image_references = list(map(index.decode_reference, record.image_references))
    lookups = [
        (record, index.find_image(record.image_references, record.file, record.split))
        for record in records
    ]
    candidates = [(record, image) for record, image in lookups if image]
    matches = ImageMatches({}, [record for record, image in lookups if not image], [])
    matched_keys = {
        key
        for candidate, image in candidates
        if (key := get_directory_key(image)) == get_directory_key(candidate.file)
    }
    label_counts = Counter(get_directory_key(record.file) for record in records)

    def is_rejected(record: AnnotationRecord, image: Path) -> bool:
        label_key, image_key = get_directory_key(record.file), get_directory_key(image)
        if label_key == image_key or len(normalize_path_parts(record.image_references[0])) > 1:
            return _has_split_mismatch(record, image, image_root, label_root)
        # A label directory with corresponding images does not match those of another directory.
        has_images = (
            label_key in matched_keys or index.image_counts[label_key] >= label_counts[label_key]
        )
        if has_images and image_key[: len(label_key)] != label_key:
            return True
        # An image directory with corresponding label files does not accept others.
        if (
            record.has_per_image_file
            and image_key in matched_keys
            and not _is_additional_label_directory(record, image_key)
        ):
            return True
        return _has_split_mismatch(record, image, image_root, label_root)

    for record, image in candidates:
        if is_rejected(record, image):
            matches.rejected.append((record, image))
        else:
            matches.records_by_image.setdefault(image, []).append(record)
    for image, image_records in matches.records_by_image.items():
        if len(image_records) > 1:
            matches.records_by_image[image] = _select_best_records(image_records, image)
            kept_ids = set(map(id, matches.records_by_image[image]))
            matches.rejected.extend(
                (record, image) for record in image_records if id(record) not in kept_ids
            )
    return matches


def _has_split_mismatch(
    record: AnnotationRecord, image: Path, image_root: Path, label_root: Path
) -> bool:
    """Return whether the paths name different splits, as `val/001.xml` and `train/001.jpg` do."""
    label_split = infer_directory_split(record.file, label_root)
    if label_split is None:
        return False
    return infer_directory_split(image, image_root) not in (None, label_split)


def _is_additional_label_directory(record: AnnotationRecord, image_key: DirectoryKey) -> bool:
    """Return whether `record` is in a directory like `labels_toad` beside `images` and `labels`."""
    directory = record.file.parent
    is_for_labels = LABEL_WORDS.intersection(re.split("[_ -]", directory.name.lower()))
    parent_key = get_directory_key(directory)
    return (
        bool(is_for_labels)
        and image_key[: len(parent_key)] == parent_key
        and get_directory_key(record.file) != parent_key
    )


def _select_best_records(records: list[AnnotationRecord], image: Path) -> list[AnnotationRecord]:
    """Return the `records` whose references match `image` best.

    The others matched it only because their image is missing.
    """
    stem, name = normalize_stem(image.name), normalize_path_parts(image.name)

    def has_same_stem(record: AnnotationRecord) -> bool:
        record_stem = normalize_stem(normalize_path_parts(record.image_references[0])[-1])
        return stem in (record_stem, strip_upload_prefix(record_stem))

    def score_record(record: AnnotationRecord) -> tuple[int, bool]:
        is_exact = normalize_path_parts(record.image_references[0])[-1:] == name
        return _count_shared_directories(image, record.image_references[:1]), is_exact

    records = [record for record in records if has_same_stem(record)] or records
    # For a.jpg, prefer a.jpg.txt to a.png.txt.
    if any(normalize_path_parts(record.file.stem) == name for record in records):
        records = [
            candidate
            for candidate in records
            if normalize_path_parts(candidate.file.stem) == name
            or Path(candidate.file.stem).suffix.lower() not in IMAGE_SUFFIXES
        ]
    # Two files may write one path differently, but within a file, two paths are two images.
    best_scores: dict[Path, tuple[int, bool]] = {}
    for record in records:
        previous_score = best_scores.get(record.file, (0, False))
        best_scores[record.file] = max(score_record(record), previous_score)
    return [record for record in records if score_record(record) == best_scores[record.file]]
