"""WIDER FACE: for each image, a line with its path, a face count, and one row per face."""

import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from yolight.datasets.formats import shapes
from yolight.datasets.formats.parsing import (
    AnnotationError,
    ErrorContext,
    parse_number,
    read_numbered_lines,
)
from yolight.datasets.formats.records import AnnotationRecord, Box, DatasetDirectory
from yolight.errors import require

PREFIX_PATTERN = re.compile(rb"[^\r\n]+\.(jpe?g|png)\s*[\r\n]\s*\d+\s*[\r\n]", re.IGNORECASE)
INVALID_FLAG_COLUMN = 7  # after x, y, width, height, blur, expression and illumination


def find_files(directory: DatasetDirectory) -> list[Path]:
    """Return the text files that start with an image path and a face count."""
    files = directory.get_files_with_suffix(".txt")
    return [file for file in files if PREFIX_PATTERN.match(directory.read_prefix(file))]


def read_file(directory: DatasetDirectory, file: Path) -> Iterator[AnnotationRecord]:
    """Yield one record per image. Faces that are flagged as invalid are ignored regions."""
    lines = deque(read_numbered_lines(file))
    while lines:
        _, image_name = lines.popleft()
        require(lines, f"{file} ends before the face count of {image_name}. Download it again.")
        line_number, count_text = lines.popleft()
        require(
            count_text.isdecimal(),
            f"{file}, line {line_number}: {count_text!r} is not a face count, so the previous "
            "count is wrong. Correct the file.",
        )
        face_count = int(count_text)
        require(
            len(lines) >= face_count,
            f"{file} ends before the {face_count} faces of {image_name}. Download it again.",
        )
        boxes = [_parse_box(file, *lines.popleft()) for _ in range(face_count)]
        yield AnnotationRecord(file, [image_name], boxes)
        if face_count == 0 and lines and set(lines[0][1].split()) == {"0"}:
            lines.popleft()  # a placeholder row follows a count of 0


def _parse_box(file: Path, line_number: int, line: str) -> Box:
    with ErrorContext(f"{file}, line {line_number}"):
        values = [parse_number(cell) for cell in line.split()]
        if len(values) < 4:
            raise AnnotationError("a face row must begin with x, y, width and height")
    is_invalid = values[INVALID_FLAG_COLUMN : INVALID_FLAG_COLUMN + 1] == [1]
    return Box("face", shapes.convert_xywh_to_xyxy(*values[:4]), is_invalid, values=values[:4])
