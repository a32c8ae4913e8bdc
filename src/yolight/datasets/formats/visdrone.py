"""VisDrone-DET. A row is left, top, width, height, score, class id, truncation and occlusion."""

import re
from functools import partial
from pathlib import Path

from yolight.datasets.formats import shapes, text_files
from yolight.datasets.formats.parsing import AnnotationError, is_confidence_score, parse_number
from yolight.datasets.formats.records import IGNORED_CLASS, AnnotationRecord, Box, DatasetDirectory

COLUMN_COUNT = 8
OBJECT_CLASSES = "pedestrian people bicycle car van truck tricycle awning-tricycle bus motor"
# The benchmark evaluates neither the first class, "ignored regions", nor the last, "others".
CLASSES_BY_ID = (IGNORED_CLASS, *OBJECT_CLASSES.split(), IGNORED_CLASS)

find_files = partial(text_files.find_label_files, format_name="visdrone")
find_candidate_files = partial(text_files.find_by_first_row, format_name="visdrone")


def read_records(directory: DatasetDirectory, files: list[Path]) -> list[AnnotationRecord]:
    """Return one record per readable file. `data.names` overrides the benchmark's classes."""
    class_names = dict(enumerate(directory.class_names or CLASSES_BY_ID))
    directory.class_lists.append(list(map(str, directory.class_names or OBJECT_CLASSES.split())))
    return text_files.read_label_files(directory, files, partial(_parse_row, class_names))


def _parse_row(class_names: dict[int, str], line: str) -> tuple[Box, bool] | None:
    line = line.replace('"', "").rstrip(",;\t")  # spreadsheets quote and pad rows
    if not line:
        return None
    values = [parse_number(cell) for cell in re.split(r"[,;\t]", line)]
    if len(values) != COLUMN_COUNT:
        raise AnnotationError(f"it has {len(values)} numbers, but VisDrone requires {COLUMN_COUNT}")
    xywh, (score, class_id) = values[:4], values[4:6]
    if class_id not in class_names:
        raise AnnotationError(
            f"VisDrone has no class id {class_id:g}; set 'data.names=[...]', starting at id 0"
        )
    class_name = class_names[int(class_id)]
    is_ignored = score == 0 or class_name == IGNORED_CLASS
    box = Box(class_name, shapes.convert_xywh_to_xyxy(*xywh), is_ignored, values=xywh)
    return box, is_confidence_score(score)
