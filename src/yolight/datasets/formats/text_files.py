"""The `.txt` files that several formats share.

YOLO, KITTI, DOTA and VisDrone have one label file per image, with one row per object. Pascal VOC
and KITTI define their splits with the image lists in `ImageSets`.
"""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from yolight.datasets.formats.file_names import (
    normalize_path_parts,
    normalize_stem,
    parse_split_name,
)
from yolight.datasets.formats.parsing import ErrorContext, read_numbered_lines
from yolight.datasets.formats.records import (
    UNLISTED_SPLIT,
    AnnotationRecord,
    AnnotationSource,
    Box,
    DatasetDirectory,
)
from yolight.structures.samples import SPLITS

# Returns the box in a row and whether it has a confidence score, or None for a row without a box.
RowParser = Callable[[str], tuple[Box, bool] | None]

NUMBER = rb"[-+]?[\d.][\d.,eE+-]*"
ROW_END = rb"[ \t,]*(?:[\r\n]|$)"
DELIMITER = rb'"?[,;\t] ?"?'  # with any quotes that a spreadsheet adds
# The first row of each format. The first match wins: a VisDrone row also matches YOLO's pattern.
FIRST_ROW_PATTERNS = {
    "dota": rb"imagesource:|gsd:|(?:-?[\d.]+[ \t,]+){8}[A-Za-z\x80-\xff]",
    "kitti": rb"[A-Za-z\x80-\xff][^\r\n:]*?(?:[ \t]+%b){14}%b" % (NUMBER, ROW_END),
    "visdrone": rb'"?(?:-?[\d.]+%b){4}[\d.]+(?:%b-?\d+(?:\.0*)?){3}[,;"]*%b'
    % (DELIMITER, DELIMITER, ROW_END),
    "yolo": rb"-?\d+(?:\.0*)?(?:e\+00)?(?:[ \t,]+[-+]?[\d.][\d.eE+-]*){4}",
    "yolo_with_class_name": rb"[A-Za-z\x80-\xff][^\r\n:]*?(?:[ \t,]+-?[\d.]+){4}%b" % ROW_END,
}
FIRST_ROW_PATTERN = re.compile(
    b"|".join(
        b"(?P<%b>%b)" % (name.encode(), pattern) for name, pattern in FIRST_ROW_PATTERNS.items()
    )
)
COMBINED_LIST_NAMES = ("trainval", "default")  # training images, unless another list has them


def find_by_first_row(directory: DatasetDirectory, format_name: str) -> list[Path]:
    """Return the text files whose first row matches `FIRST_ROW_PATTERNS[format_name]`."""
    if not directory.text_files_by_format:
        for file in directory.get_files_with_suffix(".txt"):
            match = FIRST_ROW_PATTERN.match(directory.read_prefix(file))
            directory.text_files_by_format.setdefault(match and match.lastgroup, []).append(file)
    return directory.text_files_by_format.get(format_name, [])


def find_label_files(directory: DatasetDirectory, format_name: str) -> list[Path]:
    """Return the label files of a format, from the directories where one is named after an image.

    Other directories are excluded because files such as anchor lists have similar rows.
    """
    files = find_by_first_row(directory, format_name)
    label_directories = {file.parent for file in files if directory.matches_image_name(file)}
    files = [file for file in files if file.parent in label_directories]
    return directory.extend_by_image_name(files, ".txt")


def read_label_files(
    directory: DatasetDirectory, files: list[Path], parse_row: RowParser
) -> list[AnnotationRecord]:
    """Return one record per readable file, with the boxes that `parse_row` returns for its rows."""

    def read_file(file: Path) -> list[AnnotationRecord]:
        record = AnnotationRecord(file, [file.name], [])
        for line_number, line in read_numbered_lines(file):
            with ErrorContext(f"{file}, line {line_number}"):
                if row := parse_row(line):
                    box, has_score = row
                    record.boxes.append(box)
                    if has_score:
                        record.annotation_source = AnnotationSource.SCORED
        return [record]

    return directory.read_files(files, read_file)


def has_image_sets(directory: DatasetDirectory) -> bool:
    """Return whether an `ImageSets` directory defines any split."""
    return any(_iterate_image_sets(directory))


def assign_splits(
    directory: DatasetDirectory, records: list[AnnotationRecord]
) -> list[AnnotationRecord]:
    """Set each record's split from the `ImageSets` nearest above its file, and return `records`."""
    # For each dataset root, the split of each (stem,) and each (parent directory name, stem).
    splits_by_root: dict[Path, dict[tuple[str, ...], str]] = {}
    for _, split, root, file in sorted(_iterate_image_sets(directory)):
        splits = splits_by_root.setdefault(root, {})
        for _, line in read_numbered_lines(file):
            *parent_names, name = normalize_path_parts(line) or [""]
            splits[normalize_stem(name),] = split
            splits[(*parent_names[-1:], normalize_stem(name))] = split
    for record in records if splits_by_root else ():
        roots = (parent for parent in record.file.parents if parent in splits_by_root)
        splits = next((splits_by_root[root] for root in roots), {})
        if splits:
            parent_name, stem = record.file.parent.name.casefold(), normalize_stem(record.file.name)
            record.split = splits.get((parent_name, stem)) or splits.get((stem,), UNLISTED_SPLIT)
    return records


def _iterate_image_sets(directory: DatasetDirectory) -> Iterator[tuple[int, str, Path, Path]]:
    """Yield (priority, split, dataset root, list file). A higher priority overrides a lower one."""
    for file in directory.get_files_with_suffix(".txt"):
        name = file.stem.lower()
        if "imagesets" not in str(file).lower():
            continue
        list_directory = file.parent.parent if file.parent.name.lower() == "main" else file.parent
        # Exact names only: `cat_val.txt` lists the images that contain a cat.
        split = "train" if name in COMBINED_LIST_NAMES else parse_split_name(name, exact=True)
        if split and list_directory.name.lower() == "imagesets":
            priority = -1 if name in COMBINED_LIST_NAMES else SPLITS.index(split)
            yield priority, split, list_directory.parent, file
