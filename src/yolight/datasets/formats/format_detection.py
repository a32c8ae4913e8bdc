"""The registry of annotation formats, and detection of the format that a directory uses."""

from functools import partial
from pathlib import Path

from yolight.datasets.formats import (
    coco,
    createml,
    csv_table,
    cvat,
    dota,
    hugging_face,
    kitti,
    label_studio,
    labelme,
    open_images,
    via,
    visdrone,
    voc,
    wider,
    yolo,
)
from yolight.datasets.formats.records import AnnotationRecord, AnnotationSource, DatasetDirectory
from yolight.errors import UserError, require
from yolight.system.image_io import LFS_ERROR, LFS_SIGNATURE

FORMATS = {
    "voc": voc,
    "coco": coco,
    "yolo": yolo,
    "cvat": cvat,
    "labelme": labelme,
    "label_studio": label_studio,
    "createml": createml,
    "via": via,
    "csv": csv_table,
    "open_images": open_images,
    "hugging_face": hugging_face,
    "kitti": kitti,
    "dota": dota,
    "visdrone": visdrone,
    "wider": wider,
}
WRITABLE_FORMATS = tuple(
    name for name, module in FORMATS.items() if hasattr(module, "serialize_dataset")
)
LABEL_SUFFIXES = ".json .jsonl .ndjson .xml .csv .tsv .txt .mat .parquet .xlsx .tfrecord .zip"
LFS_CHECKED_SUFFIXES = (".json", ".jsonl", ".xml", ".csv", ".txt", ".yaml", ".names")
MAX_LISTED_FILES = 5  # in an error message


def detect_format(
    directory: DatasetDirectory, labels_path: Path, requested_format: str | None
) -> tuple[str, list[Path]]:
    """Detect the annotation format of `directory`.

    Args:
        directory: The files to examine.
        labels_path: The label file or directory that error messages name.
        requested_format: The value of `data.format`, or None to try every format.

    Returns:
        The name of the format, and its label files.

    Raises:
        UserError: No format matches, or several do. A format whose files contain only model
            predictions does not count while another format matches.
    """
    require(
        requested_format in (None, *FORMATS),
        f"data.format={requested_format} is unknown. Choose from: {', '.join(FORMATS)}.",
    )
    for file in directory.get_files_with_suffix(*LFS_CHECKED_SUFFIXES):
        require(not directory.read_prefix(file).startswith(LFS_SIGNATURE), f"{file} {LFS_ERROR}")
    modules = {requested_format: FORMATS[requested_format]} if requested_format else FORMATS
    files_by_format = {
        name: files for name, module in modules.items() if (files := module.find_files(directory))
    }
    # Candidates count only if nothing else matches: reading them reports why they are invalid.
    files_by_format = files_by_format or {
        name: files
        for name, module in modules.items()
        if hasattr(module, "find_candidate_files")
        and (files := module.find_candidate_files(directory))
    }
    if not files_by_format:
        raise UserError(_describe_missing_labels(directory, labels_path, requested_format))
    if len(files_by_format) > 1:
        files_by_format = {
            name: files
            for name, files in files_by_format.items()
            if not _has_only_predictions(directory, name, files)
        } or files_by_format
    examples = ", ".join(f"{name} ({files[0].name})" for name, files in files_by_format.items())
    require(
        len(files_by_format) == 1,
        f"{labels_path} contains labels in several formats: {examples}. "
        "Select one with data.format=NAME.",
    )
    return files_by_format.popitem()


def read_records(
    directory: DatasetDirectory, format_name: str, files: list[Path]
) -> list[AnnotationRecord]:
    """Return the records in `files`. Unreadable files are added to `directory.problems`."""
    module = FORMATS[format_name]
    if hasattr(module, "read_records"):
        return module.read_records(directory, files)
    return directory.read_files(files, partial(module.read_file, directory))


def _has_only_predictions(directory: DatasetDirectory, format_name: str, files: list[Path]) -> bool:
    # A copy, so that problems and class lists of an unused format are discarded.
    scratch_directory = DatasetDirectory(
        directory.images,
        directory.other_files,
        directory.class_names,
        yaml_class_names=directory.yaml_class_names,
    )
    sources = {
        record.annotation_source
        for record in read_records(scratch_directory, format_name, files)
        if record.boxes or record.annotation_source is AnnotationSource.MODEL
    }
    return bool(sources) and sources <= {AnnotationSource.SCORED, AnnotationSource.MODEL}


def _describe_missing_labels(
    directory: DatasetDirectory, labels_path: Path, requested_format: str | None
) -> str:
    expected_format = requested_format or f"a supported format ({', '.join(FORMATS)})"
    message = f"{labels_path} contains no labels in {expected_format}."
    # Files that are named after an image are the most likely label files, so they come first.
    skipped_files = sorted(
        directory.get_files_with_suffix(*LABEL_SUFFIXES.split()),
        key=lambda file: not directory.matches_image_name(file),
    )
    if not skipped_files:
        return f"{message} If they are in another directory, set data.labels=PATH."
    examples = ", ".join(map(str, skipped_files[:MAX_LISTED_FILES]))
    if len(skipped_files) > MAX_LISTED_FILES:
        examples += f" and {len(skipped_files) - MAX_LISTED_FILES:,} more"
    return (
        f"{message} Unrecognised files: {examples}. "
        "If these are the labels, export them again in a supported format, such as COCO."
    )
