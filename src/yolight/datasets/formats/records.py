"""The input and output types of every format reader.

A reader takes a `DatasetDirectory` and returns `AnnotationRecord`s: the annotations as the files
state them, not yet validated against the images.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

from yolight.datasets.formats import shapes
from yolight.datasets.formats.file_names import (
    normalize_stem,
    sanitize_upload_name,
    strip_upload_prefix,
)
from yolight.datasets.formats.parsing import ErrorContext, parse_flag
from yolight.errors import UserError
from yolight.structures.samples import UNREADABLE_FILES, Problem

IGNORED_CLASS = "__ignore__"  # LabelMe's name for a region that is ignored for every class
DEFAULT_CLASS = "object"  # for files without class names
UNLISTED_SPLIT = "unlisted"  # the split of an image that the dataset's split definitions omit
IGNORE_FLAGS = ("difficult", "iscrowd", "is_crowd", "ignore")
ANNOTATOR_KEY_PATTERN = re.compile(
    r"(?i)(annotator|labell?er|rater|reader|rad|radiologist|worker|user|author|creator"
    r"|observer|expert|(created|labell?ed|annotated).?by).?(id|name|email)?"
)

PREFIX_BYTES = 4096  # read to detect a text or XML format
JSON_SCAN_BYTES = 2**18  # read at each end of a JSON file, whose keys identify its format


class AnnotationSource(Enum):
    """What produced the annotations of an image, according to the label file."""

    UNKNOWN = auto()
    HUMAN = auto()
    SCORED = auto()  # the boxes have confidence scores
    MODEL = auto()


class Box(NamedTuple):
    """One annotated object or ignored region."""

    class_name: str
    corners: Sequence[float]  # x1, y1, x2, y2
    ignored: bool = False
    values: Sequence[float] = ()  # the four numbers in the file, if `data.box_format` applies
    annotator: str = ""  # as `field=value`


@dataclass(slots=True)
class AnnotationRecord:
    """The annotations of one image in one label file."""

    file: Path  # the label file
    image_references: list[str]  # names or paths of the image, the most reliable first
    boxes: list[Box]
    size: tuple[float, float] = (0, 0)  # width and height in the label file; 0 if absent
    normalised: bool = False  # corners are fractions of the image's width and height
    split: str | None = None
    annotation_source: AnnotationSource = AnnotationSource.UNKNOWN

    @property
    def has_per_image_file(self) -> bool:
        """Whether the format has one label file per image."""
        return self.image_references[0] == self.file.name

    @property
    def location(self) -> str:
        """The label file, and the image name if the file covers several images. For messages."""
        if self.has_per_image_file:
            return str(self.file)
        return f"{self.file} ({self.image_references[0]})"


@dataclass
class DatasetDirectory:
    """The files that a reader may open, and the metadata and problems that readers collect.

    Attributes:
        images: The image files.
        other_files: All other files, including the label files.
        class_names: The value of `data.names`.
        problems: Readers append what they skipped or could not read.
        yaml_class_names: Class names by class id, keyed by the directory of the declaring YAML.
        yolo_task: The `task` of that YAML.
        class_lists: Declared class lists, each indexed by class id. An unused id is "".
        category_ids: The id of each class, as COCO files declare it.
        text_files_by_format: Cache of the `.txt` files, keyed by the format of their first row.
    """

    images: list[Path]
    other_files: list[Path]
    class_names: list[str] | None = None
    problems: list[Problem] = field(default_factory=list)
    yaml_class_names: dict[Path, dict[int, str]] = field(default_factory=dict)
    yolo_task: str = ""
    class_lists: list[list[str]] = field(default_factory=list)
    category_ids: dict[str, int] = field(default_factory=dict)
    text_files_by_format: dict[str | None, list[Path]] = field(default_factory=dict)
    _prefix_cache: dict[Path, bytes] = field(default_factory=dict)
    _json_key_cache: dict[Path, set[str]] = field(default_factory=dict)

    def get_files_with_suffix(self, *suffixes: str) -> list[Path]:
        """Return the non-image files that have one of the lower-case `suffixes`, in any case."""
        return [path for suffix in suffixes for path in self._files_by_suffix.get(suffix, [])]

    def matches_image_name(self, file: Path) -> bool:
        """Return whether `file` has the stem of an image, also after a Label Studio upload."""
        stem = normalize_stem(file.name)
        return stem in self._image_stems or strip_upload_prefix(stem) in self._uploaded_stems

    def read_prefix(self, file: Path) -> bytes:
        """Return the first bytes of `file`, without a byte order mark or leading whitespace.

        Null bytes are removed, so that the format of a UTF-16 file is detected too.
        """
        if file not in self._prefix_cache:
            with file.open("rb", buffering=0) as stream:
                prefix = stream.read(PREFIX_BYTES).replace(b"\0", b"")
            self._prefix_cache[file] = prefix.lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n")
        return self._prefix_cache[file]

    def find_json_files(self, *keys: str, suffix: str = ".json") -> list[Path]:
        """Return the JSON files that contain all of `keys`, at any depth."""
        files = self.get_files_with_suffix(suffix)
        return [file for file in files if self.scan_json_keys(file) >= set(keys)]

    def scan_json_keys(self, file: Path) -> set[str]:
        """Return the keys, at any depth, in the first and last `JSON_SCAN_BYTES` of `file`."""
        if file not in self._json_key_cache:
            with file.open("rb") as stream:
                content = stream.read(JSON_SCAN_BYTES)
                stream.seek(max(len(content), file.stat().st_size - JSON_SCAN_BYTES))
                content += stream.read()
            keys = re.findall(rb'"([A-Za-z_]+)"\s*:', content.replace(b"\0", b""))
            self._json_key_cache[file] = {key.decode() for key in set(keys)}
        return self._json_key_cache[file]

    def extend_by_image_name(self, detected_files: list[Path], suffix: str) -> list[Path]:
        """Return `detected_files` plus the empty or malformed label files named after an image.

        A non-empty file that has the stem of a detected file but is in another directory is not a
        label file: it is a caption, for example, or a KITTI calibration file.

        Args:
            detected_files: The files whose content matches the format.
            suffix: The format's file suffix.
        """
        files, selected_files = self.get_files_with_suffix(suffix), set(detected_files)
        if len(detected_files) in (0, len(files)):
            return detected_files
        candidates = [
            file for file in files if file not in selected_files and self.matches_image_name(file)
        ]
        label_directories = {file.parent for file in detected_files}
        label_stems = {file.stem for file in detected_files}
        for file in candidates:
            if (
                file.parent in label_directories
                or file.stem not in label_stems
                or not self.read_prefix(file)
            ):
                selected_files.add(file)
        return [file for file in files if file in selected_files]

    def add_problem(self, file: Path, kind: str, message: str) -> None:
        """Record a problem with `file`. `kind` is the plural phrase that it is counted under."""
        self.problems.append(Problem(str(file), kind, message))

    def add_skipped_shape(self, file: Path, shape_description: str) -> None:
        """Record that a point or line was skipped."""
        self.add_problem(file, "points and lines", f"{shape_description} is not a region; skipped.")

    def read_files(
        self, files: Iterable[Path], read_file: Callable[[Path], Iterable[Any]]
    ) -> list[Any]:
        """Return the concatenated results of `read_file` for each of `files`.

        An unreadable file is recorded as a problem and not raised, so that `inspect` lists all.
        """
        results = []
        for file in files:
            try:
                with ErrorContext(file):
                    results += list(read_file(file))
            except UserError as error:
                self.add_problem(file, UNREADABLE_FILES, str(error))
        return results

    @cached_property
    def _files_by_suffix(self) -> dict[str, list[Path]]:
        return group_by(self.other_files, lambda path: path.suffix.lower())

    @cached_property
    def _image_stems(self) -> set[str]:
        return {normalize_stem(image.name) for image in self.images}

    @cached_property
    def _uploaded_stems(self) -> set[str]:
        return self._image_stems | set(map(sanitize_upload_name, self._image_stems))


def group_by[Item, Key](items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Return `items` grouped by `key`, in their original order."""
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def has_ignore_flag(fields: Mapping[Any, Any]) -> bool:
    """Return whether a shape's fields or attributes mark it as an ignored region."""
    return any(key in fields and parse_flag(fields[key]) for key in IGNORE_FLAGS)


def create_box(
    class_name: str,
    corners: Sequence[float],
    fields: Mapping[Any, Any],
    values: Sequence[float] = (),
) -> Box:
    """Return a `Box` with the ignore flag and the annotator that the shape's `fields` state."""
    key = _find_annotator_key(tuple(fields))
    annotator = f"{key}={fields[key]}" if key and fields[key] not in (None, "") else ""
    is_ignored = class_name == IGNORED_CLASS or has_ignore_flag(fields)
    return Box(class_name, corners, is_ignored, values, annotator)


@cache
def _find_annotator_key(keys: tuple[Any, ...]) -> str | None:
    return next((key for key in keys if ANNOTATOR_KEY_PATTERN.fullmatch(str(key))), None)


def merge_grouped_boxes(grouped_boxes: Iterable[tuple[Box, object]]) -> list[Box]:
    """Merge the visible parts of each object: boxes with the same class and group id.

    Args:
        grouped_boxes: Pairs of a box and its group id, which is None for an ungrouped box.
    """
    merged_boxes: dict[object, Box] = {}
    for index, (box, group_id) in enumerate(grouped_boxes):
        key = index if group_id is None else (box.class_name, box.ignored, str(group_id))
        if key in merged_boxes:
            corners = shapes.compute_polygon_bounds([*merged_boxes[key].corners, *box.corners])
            box = box._replace(corners=corners)
        merged_boxes[key] = box
    return list(merged_boxes.values())
