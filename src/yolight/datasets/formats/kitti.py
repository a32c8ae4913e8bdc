"""KITTI. A row is a class name, truncation, occlusion, angle, pixel corners and seven 3D values."""

from functools import partial
from pathlib import Path

from yolight.datasets.formats import text_files
from yolight.datasets.formats.parsing import AnnotationError, is_confidence_score, parse_number
from yolight.datasets.formats.records import IGNORED_CLASS, AnnotationRecord, Box, DatasetDirectory

VALUE_COUNT = 14  # after the class name; predictions add a score
CORNER_COLUMNS = slice(3, 7)

find_files = partial(text_files.find_label_files, format_name="kitti")
find_candidate_files = partial(text_files.find_by_first_row, format_name="kitti")


def read_records(directory: DatasetDirectory, files: list[Path]) -> list[AnnotationRecord]:
    """Return one record per readable file, with its split from `ImageSets`."""
    records = text_files.read_label_files(directory, files, _parse_row)
    return text_files.assign_splits(directory, records)


def _parse_row(line: str) -> tuple[Box, bool]:
    cells = line.split()
    word_count = 1  # a class name may contain spaces
    while word_count < len(cells) and cells[word_count][0].isalpha():
        word_count += 1
    class_name = " ".join(cells[:word_count])
    values = [parse_number(cell) for cell in cells[word_count:]]
    if len(values) not in (VALUE_COUNT, VALUE_COUNT + 1):
        raise AnnotationError(
            f"it has {len(values)} numbers after the class name, but KITTI requires {VALUE_COUNT}"
        )
    is_ignored = class_name.lower() == "dontcare"
    has_score = len(values) > VALUE_COUNT and is_confidence_score(values[-1])
    box = Box(IGNORED_CLASS if is_ignored else class_name, values[CORNER_COLUMNS], is_ignored)
    return box, has_score
