"""Annotated images and datasets, independent of the annotation format."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolight.errors import UserError
from yolight.structures.detections import Detections

SPLITS = ("train", "val", "test")
UNREADABLE_FILES = "unreadable files"
MAX_SUMMARY_CLASSES = 12


@dataclass(frozen=True, eq=False, slots=True)
class Sample:
    """One image and its boxes."""

    file: str
    size: tuple[int, int]  # orientation-corrected (width, height)
    boxes: np.ndarray  # [N, 4] float32 (x1, y1, x2, y2), inside the image, with positive area
    labels: np.ndarray  # [N, classes] bool, multi-hot
    ignored: np.ndarray  # [N] bool: crowd, difficult and invalid regions, excluded from scoring
    digest: str = ""  # of the file content, so it identifies the image after a move
    group: int = 0  # equal for near-duplicates
    is_model_labelled: bool = False  # a model produced the labels, and they are uncorrected

    @classmethod
    def from_detections(
        cls,
        file: str | Path,
        size: tuple[int, int],
        detections: Detections,
        digest: str = "",
        group: int = 0,
        ignored: np.ndarray | None = None,
    ) -> Sample:
        """Return a model-labelled sample in which each box has its highest-scoring class.

        Args:
            file: The image path.
            size: The orientation-corrected (width, height).
            detections: N detections. Boxes are clipped to `size`, and dropped if no area remains.
            digest: The digest of the image file.
            group: The near-duplicate group.
            ignored: bool [N], true for detections too uncertain to be an object or background.
        """
        boxes = detections.boxes.clip(0, (*size, *size)).astype(np.float32)
        has_area = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        labels = np.eye(len(detections.classes), dtype=bool)[detections.class_ids]
        ignored = np.zeros(len(detections), bool) if ignored is None else ignored
        arrays = (boxes[has_area], labels[has_area], ignored[has_area])
        return cls(str(file), size, *arrays, digest, group, is_model_labelled=True)

    def iterate_objects(self) -> Iterator[tuple[int, list[float], bool]]:
        """Yield (class index, corners, is ignored) once for each class of each box."""
        for box_index, class_index in np.argwhere(self.labels).tolist():
            yield class_index, self.boxes[box_index].tolist(), bool(self.ignored[box_index])

    def reindex_classes(self, classes: Sequence[str], new_classes: Sequence[str]) -> Sample:
        """Return the sample with `labels` [N, len(new_classes)].

        Args:
            classes: The name of each column of `labels`.
            new_classes: All of `classes` in any order, and any others, whose columns are False.
        """
        indices = {name: index for index, name in enumerate(new_classes)}
        labels = np.zeros((len(self.labels), len(new_classes)), bool)
        labels[:, [indices[name] for name in classes]] = self.labels
        return replace(self, labels=labels)

    @property
    def path(self) -> Path:
        """`file` as a `Path`."""
        return Path(self.file)


class Problem(NamedTuple):
    """A repair, a skipped file or a warning. The field names are keys of `inspect.json`."""

    file: str
    kind: str  # the category, as a plural noun phrase
    message: str


@dataclass(frozen=True, eq=False)
class Dataset:
    """The samples of each split. A dataset that declares no splits has all of them in `train`."""

    format: str
    classes: tuple[str, ...]
    train: list[Sample]
    val: list[Sample]
    test: list[Sample]
    problems: list[Problem] = field(default_factory=list)
    # The COCO id of each declared class, also of those without boxes, which `classes` omits.
    # The order is significant: the index of a key is its YOLO class id.
    category_ids: dict[str, int] = field(default_factory=dict)

    @property
    def splits(self) -> dict[str, list[Sample]]:
        """The samples by split name, in the order of `SPLITS`."""
        return {name: getattr(self, name) for name in SPLITS}

    @property
    def non_empty_splits(self) -> dict[str, list[Sample]]:
        """The entries of `splits` that have samples."""
        return {name: samples for name, samples in self.splits.items() if samples}

    @property
    def samples(self) -> list[Sample]:
        """The samples of all splits."""
        return self.train + self.val + self.test

    def with_class_order(self, classes: Sequence[str]) -> Dataset:
        """Return the dataset with its classes and label columns in the order of `classes`.

        Args:
            classes: Class names. Unless they are a permutation of `self.classes`, the dataset is
                returned unchanged.
        """
        if tuple(classes) == self.classes or sorted(classes) != sorted(self.classes):
            return self
        return self.reindex_classes(classes)

    def reindex_classes(self, classes: Sequence[str]) -> Dataset:
        """Return the dataset with a label column per name in `classes`, a superset of its own."""
        train, val, test = (
            [sample.reindex_classes(self.classes, classes) for sample in samples]
            for samples in self.splits.values()
        )
        return replace(self, classes=tuple(classes), train=train, val=val, test=test)

    def format_summary(self) -> str:
        """Return the split sizes, class names and problem counts as text for the console."""
        sizes = ", ".join(
            f"{len(samples):,} {name}" for name, samples in self.non_empty_splits.items()
        )
        names = ", ".join(self.classes[:MAX_SUMMARY_CLASSES]) + ", ..." * (
            len(self.classes) > MAX_SUMMARY_CLASSES
        )
        text = f"Data ({self.format}): {sizes} images; {len(self.classes)} classes: {names}."
        if model_labelled_count := sum(sample.is_model_labelled for sample in self.train):
            text += f" {model_labelled_count:,} of the training images are model-labelled."
        if self.problems:
            counts = Counter(problem.kind for problem in self.problems).most_common()
            kinds = "; ".join(f"{kind}: {count:,}" for kind, count in counts)
            text += f"\nWarnings: {kinds}. `yolight inspect` lists the files."
        return text

    def __repr__(self) -> str:
        return self.format_summary()

    def require_readable(self) -> None:
        """Raise `UserError` if a file of the dataset was unreadable."""
        require_readable(self.problems)


def complete_category_ids(
    category_ids: Mapping[str, int], classes: Iterable[str]
) -> dict[str, int]:
    """Return `category_ids`, followed by the `classes` that it lacks, each with an unused id."""
    completed = dict(category_ids)
    missing = (name for name in dict.fromkeys(classes) if name not in category_ids)
    for category_id, name in enumerate(missing, max(completed.values(), default=0) + 1):
        completed[name] = category_id
    return completed


def require_readable(problems: list[Problem]) -> None:
    """Raise `UserError` with the first of `problems` that is an unreadable file, if any."""
    messages = [problem.message for problem in problems if problem.kind == UNREADABLE_FILES]
    if len(messages) > 1:
        remainder = (
            f"{len(messages) - 1:,} more files are unreadable; `yolight inspect` lists them."
        )
        raise UserError(f"{messages[0]} ({remainder})")
    if messages:
        raise UserError(messages[0])


def count_objects_by_class(samples: list[Sample]) -> np.ndarray:
    """Return the object counts as int32 [len(samples), classes], without ignored regions."""
    labels = np.concatenate([sample.labels for sample in samples])
    ignored = np.concatenate([sample.ignored for sample in samples])
    image_indices = np.repeat(np.arange(len(samples)), [len(sample.boxes) for sample in samples])
    box_indices, class_indices = np.nonzero(labels & ~ignored[:, None])
    counts = np.zeros((len(samples), labels.shape[1]), np.int32)
    np.add.at(counts, (image_indices[box_indices], class_indices), 1)
    return counts


def compute_input_box_sizes(samples: list[Sample], size: tuple[int, int]) -> np.ndarray:
    """Return the (width, height) [N, 2] of each object after letterboxing to the input `size`.

    Ignored regions are excluded.
    """
    boxes = np.concatenate([sample.boxes for sample in samples])
    ignored = np.concatenate([sample.ignored for sample in samples])
    image_scales = np.divide(size, [sample.size for sample in samples]).min(1)
    box_scales = np.repeat(image_scales, [len(sample.boxes) for sample in samples])
    sizes = (boxes[:, 2:] - boxes[:, :2]) * box_scales[:, None]
    return sizes[~ignored]
