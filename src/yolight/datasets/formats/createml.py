"""Apple Create ML JSON: a list of images, with each box as centre and size in pixels."""

from collections.abc import Iterator
from pathlib import Path

from yolight.datasets.formats import shapes
from yolight.datasets.formats.file_names import parse_split_name
from yolight.datasets.formats.parsing import ErrorContext, parse_number_fields, read_json
from yolight.datasets.formats.records import AnnotationRecord, DatasetDirectory, create_box

# Apple documents the first key of each pair; labelImg and Roboflow write the second.
IMAGE_KEYS = ("imagefilename", "image")
BOX_KEYS = ("annotation", "annotations")


def find_files(directory: DatasetDirectory) -> list[Path]:
    """Return the Create ML label files."""
    files = [
        file
        for file in directory.get_files_with_suffix(".json")
        if all(directory.scan_json_keys(file) & set(keys) for keys in (IMAGE_KEYS, BOX_KEYS))
        and not directory.scan_json_keys(file) & {"data", "file_name"}
    ]
    # labelImg writes one file per image, and that of a background image has no coordinates.
    return files if any("coordinates" in directory.scan_json_keys(file) for file in files) else []


def read_file(directory: DatasetDirectory, file: Path) -> Iterator[AnnotationRecord]:
    """Yield one record per image."""
    split = parse_split_name(file.stem.removesuffix(".createml"))
    for position, image in enumerate(read_json(file), 1):
        with ErrorContext(f"{file}, image {position}"):
            image_name = image.get(IMAGE_KEYS[0]) or image[IMAGE_KEYS[1]]
            boxes = []
            for annotation in image[BOX_KEYS[0] if BOX_KEYS[0] in image else BOX_KEYS[1]]:
                values = parse_number_fields(annotation["coordinates"], "x", "y", "width", "height")
                class_name = str(annotation["label"] or "")
                corners = shapes.convert_cxcywh_to_xyxy(*values)
                boxes.append(create_box(class_name, corners, annotation, values))
            yield AnnotationRecord(file, [image_name.strip()], boxes, split=split)
