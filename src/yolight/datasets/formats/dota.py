"""DOTA. A row is the four pixel corners of a rotated box, a class name and a difficulty flag."""

from functools import partial
from pathlib import Path

from yolight.datasets.formats import shapes, text_files
from yolight.datasets.formats.parsing import AnnotationError, parse_number
from yolight.datasets.formats.records import AnnotationRecord, Box, DatasetDirectory

COORDINATE_COUNT = 8
HEADER_PREFIXES = ("imagesource:", "gsd:", "acquisition")

find_files = partial(text_files.find_label_files, format_name="dota")
find_candidate_files = partial(text_files.find_by_first_row, format_name="dota")


def read_records(directory: DatasetDirectory, files: list[Path]) -> list[AnnotationRecord]:
    """Return one record per readable file, with axis-aligned boxes."""
    return text_files.read_label_files(directory, files, _parse_row)


def _parse_row(line: str) -> tuple[Box, bool] | None:
    if line.startswith(HEADER_PREFIXES):
        return None
    cells = [cell.rstrip(",") for cell in line.split()]
    cells = cells if len(cells) > COORDINATE_COUNT else line.split(",")
    words = cells[COORDINATE_COUNT:]
    if not words:
        raise AnnotationError("a DOTA row must have eight coordinates followed by a class name")
    # DOTA's tiling tool sets the flag of a truncated object to 2.
    difficulty = int(words.pop()) if len(words) > 1 and words[-1].isdecimal() else 0
    coordinates = [parse_number(cell) for cell in cells[:COORDINATE_COUNT]]
    return Box(" ".join(words), shapes.compute_polygon_bounds(coordinates), difficulty > 0), False
