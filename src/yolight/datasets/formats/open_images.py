"""Open Images: a CSV of normalised boxes, and a CSV that maps label ids to class names."""

import csv
from pathlib import Path

from yolight.datasets.formats import csv_table
from yolight.datasets.formats.parsing import read_lines
from yolight.datasets.formats.records import AnnotationRecord, DatasetDirectory

MAX_NORMALISED_COORDINATE = 1.5  # some tools write pixel coordinates under the same header


def find_files(directory: DatasetDirectory) -> list[Path]:
    """Return the tables that have the columns of Open Images."""
    headers = csv_table.find_headers(directory)
    return [file for file, header in headers.items() if csv_table.is_open_images_header(header)]


def read_records(directory: DatasetDirectory, files: list[Path]) -> list[AnnotationRecord]:
    """Return one record per image and file, with label ids replaced by class names."""
    description_files = [
        file
        for file in directory.get_files_with_suffix(".csv")
        if "class" in file.name.lower() and file not in files
    ]
    class_names = dict(directory.read_files(description_files, _read_class_descriptions))
    records = directory.read_files(files, lambda file: csv_table.read_file(directory, file))
    files_in_pixels = {
        record.file
        for record in records
        if any(min(box.corners[2:]) > MAX_NORMALISED_COORDINATE for box in record.boxes)
    }
    for record in records:
        record.normalised = record.file not in files_in_pixels
        record.boxes = [
            box._replace(class_name=class_names.get(box.class_name, box.class_name))
            for box in record.boxes
        ]
    return records


def _read_class_descriptions(file: Path) -> list[tuple[str, str]]:
    """Return (label id, class name) pairs, such as ("/m/01yrx", "Cat")."""
    return [(row[0].strip(), row[1]) for row in csv.reader(read_lines(file)) if len(row) == 2]
