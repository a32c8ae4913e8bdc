"""Hugging Face `imagefolder`: `metadata.jsonl` with one line per image, and COCO-style boxes."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from yolight.datasets.formats import coco
from yolight.datasets.formats.class_names import ClassListResolver, find_class_field
from yolight.datasets.formats.file_names import parse_split_name
from yolight.datasets.formats.parsing import (
    AnnotationError,
    ErrorContext,
    normalize_id,
    parse_image_size,
    parse_json,
    read_numbered_lines,
)
from yolight.datasets.formats.records import (
    DEFAULT_CLASS,
    AnnotationRecord,
    Box,
    DatasetDirectory,
    create_box,
)


def find_files(directory: DatasetDirectory) -> list[Path]:
    """Return the JSON Lines files that have `file_name` and `objects`."""
    return directory.find_json_files("file_name", "objects", suffix=".jsonl")


def read_records(directory: DatasetDirectory, files: list[Path]) -> list[AnnotationRecord]:
    """Return one record per labelled image."""
    return directory.read_files(files, partial(_read_file, ClassListResolver(directory)))


def _read_file(resolver: ClassListResolver, file: Path) -> Iterator[AnnotationRecord]:
    class_field, has_objects = None, False
    for line_number, line in read_numbered_lines(file):
        location = f"{file}, line {line_number}"
        with ErrorContext(location):
            image = parse_json(line, location)
            if image["objects"] is None:  # unlabelled
                continue
            boxes = []
            for fields in _parse_objects(image["objects"]):
                text_fields = [key for key, value in fields.items() if isinstance(value, str)]
                object_class_field = find_class_field(fields, text_fields)
                if has_objects and object_class_field != class_field:
                    field_name = object_class_field or class_field
                    raise AnnotationError(f"only some objects have the class field {field_name!r}")
                class_field, has_objects = object_class_field, True
                label = fields[class_field] if class_field else DEFAULT_CLASS
                boxes.append(_parse_box(fields, label, resolver, file))
            size = parse_image_size(image.get("width"), image.get("height"))
            split = parse_split_name(str(image.get("split") or file.stem))
            yield AnnotationRecord(file, [image["file_name"].strip()], boxes, size, split=split)


def _parse_objects(objects: Any) -> list[dict[str, Any]]:
    """Return one dict per object, from a list of dicts or from a dict with one list per field."""
    if isinstance(objects, list):
        return objects
    if len({len(values) for values in objects.values()}) > 1:
        raise AnnotationError("the lists under `objects` differ in length")
    rows = zip(*objects.values(), strict=True)
    return [dict(zip(objects, row, strict=True)) for row in rows]


def _parse_box(fields: dict[str, Any], label: Any, resolver: ClassListResolver, file: Path) -> Box:
    """Return the box in `fields`. `label` is a class name or a class id."""
    if isinstance(label, int | float):
        class_list = resolver.resolve_class_list(file)
        label = class_list.get_name(label) if class_list.names else normalize_id(label)
    corners, values = coco.parse_bbox(fields)
    return create_box("" if label is None else str(label), corners, fields, values)
