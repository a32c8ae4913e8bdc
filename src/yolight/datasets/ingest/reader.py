"""Reads one entry of `data.root`: parses its label files, matches images and validates boxes."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace
from pathlib import Path

from tqdm import tqdm

from yolight.datasets.formats.class_names import find_class_lists
from yolight.datasets.formats.format_detection import detect_format, read_records
from yolight.datasets.formats.provenance import compute_checksum
from yolight.datasets.formats.records import (
    UNLISTED_SPLIT,
    AnnotationRecord,
    AnnotationSource,
    DatasetDirectory,
)
from yolight.datasets.formats.text_files import has_image_sets
from yolight.datasets.ingest.conflicts import AnnotatedImage, resolve_conflicts_within_source
from yolight.datasets.ingest.file_selection import (
    exclude_generated_files,
    find_prediction_outputs,
    require_matched_images,
    select_background_images,
)
from yolight.datasets.ingest.image_matching import (
    ImageIndex,
    get_directory_key,
    infer_directory_split,
    match_records_to_images,
)
from yolight.datasets.ingest.split_definitions import SplitDefinitions, find_split_definitions
from yolight.datasets.ingest.validation import (
    ImageInfo,
    apply_box_format,
    probe_image,
    require_boxes_fit,
    validate_boxes,
)
from yolight.datasets.sources import DataSource
from yolight.datasets.spec import DataSpec
from yolight.errors import UserError, require
from yolight.structures.samples import UNREADABLE_FILES, Problem, require_readable
from yolight.system.image_io import IMAGE_SUFFIXES
from yolight.system.process import map_in_threads

PER_IMAGE_FORMATS = ("voc", "labelme", "kitti", "dota", "visdrone")
PROBE_CHUNK_SIZE = 16  # images per thread task, to amortise the scheduling overhead


@dataclass
class SourceReader:
    """Reads the entries of `data.root`, and accumulates their class lists and problems."""

    files: Mapping[Path, list[Path]]  # the files under each root path of all entries
    spec: DataSpec
    model_checksums: Set[tuple[str, str]]  # (image digest, checksum of its model labels)
    problems: list[Problem]
    class_lists: list[list[str]] = field(default_factory=list)  # of all entries read so far
    category_ids: dict[str, int] = field(default_factory=dict)  # of all entries read so far

    def read_source(
        self, source: DataSource, other_sources: list[DataSource]
    ) -> tuple[str, list[AnnotatedImage]]:
        """Read one entry of `data.root`.

        Args:
            source: The entry to read.
            other_sources: The other entries. Their images are used if `source` has only labels.

        Returns:
            The name of the annotation format, and one item per image.
        """
        try:
            return self._read_annotated_images(source, other_sources)
        except UserError:
            require_readable(self.problems)  # an unreadable file is the more likely cause
            raise

    def _read_annotated_images(
        self, source: DataSource, other_sources: list[DataSource]
    ) -> tuple[str, list[AnnotatedImage]]:
        directory, uses_other_images = self._list_source_files(source, other_sources)
        format_name, files = detect_format(directory, source.labels, self.spec.format)
        index = ImageIndex(directory.images)
        # Formats with one file for many images declare their splits, as does VOC's `ImageSets`.
        uses_split_definitions = format_name == "yolo" or (
            format_name in PER_IMAGE_FORMATS and not has_image_sets(directory)
        )
        definitions = (
            find_split_definitions(directory, index, source)
            if uses_split_definitions or source.config
            else SplitDefinitions()
        )
        configs = definitions.configs
        directory.yaml_class_names = {
            config.file.parent: config.class_names for config in configs if config.class_names
        }
        directory.yolo_task = next((config.task for config in configs if config.task), "")
        records = read_records(directory, format_name, _filter_label_files(files, definitions))
        if box_format := self.spec.box_format:
            for record in records:
                record.boxes = [apply_box_format(box, box_format) for box in record.boxes]
        self.class_lists += directory.class_lists + find_class_lists(directory)
        for class_name, category_id in directory.category_ids.items():
            self.category_ids.setdefault(class_name, category_id)
        matches = match_records_to_images(records, index, source.images, source.labels)

        def get_split(image: Path) -> str | None:
            image_records = matches.records_by_image.get(image, [])
            declared_splits = (record.split for record in image_records if record.split)
            split = definitions.splits.get(image) or next(declared_splits, None)
            return split or infer_directory_split(image, source.images)

        # An unreadable label file explains missing labels, and is reported as an error later.
        has_unreadable_files = any(problem.kind == UNREADABLE_FILES for problem in self.problems)
        is_lenient = self.spec.partial or has_unreadable_files
        require_matched_images(matches, directory, source, is_lenient)
        records_by_image = dict(matches.records_by_image)
        if not uses_other_images:
            is_one_of_several = bool(other_sources) and source.labels.is_file()
            background_images = select_background_images(
                list(records_by_image),
                directory,
                source,
                definitions.splits,
                get_split,
                missing_is_background=format_name == "yolo",
                is_lenient=is_lenient or is_one_of_several,
            )
            records_by_image |= {
                image: [AnnotationRecord(image, [image.name], [])] for image in background_images
            }
        items = self._validate_records(records_by_image, definitions, directory, source)
        if format_name == "yolo" and items and not is_lenient:
            require(
                any(item.boxes or item.is_model_labelled for item in items)
                or any(record.boxes for record in records),
                f"Every label file in {source.labels} is empty, such as {files[0]}. The exporting "
                "tool may have dropped the shapes: export them again as COCO. If all images are "
                "background, set data.partial=true.",
            )
        return format_name, resolve_conflicts_within_source(items, self.problems)

    def _list_source_files(
        self, source: DataSource, other_sources: list[DataSource]
    ) -> tuple[DatasetDirectory, bool]:
        """Return the files of `source`, and whether the images are those of `other_sources`.

        A labelling tool's export may contain only labels.
        """
        source_files = self.files[source.images]
        other_files = [file for file in self.files[source.labels] if not _is_image(file)]
        images = [file for file in source_files if _is_image(file)]
        directory = exclude_generated_files(
            DatasetDirectory(images, other_files, self.spec.names, self.problems),
            source,
            source_files,
        )
        if not other_sources or (
            directory.images and not self._refers_to_other_images(directory, source)
        ):
            return directory, False
        other_images = (
            file for other in other_sources for file in self.files[other.images] if _is_image(file)
        )
        images = list(dict.fromkeys(other_images))
        class_names, problems = directory.class_names, directory.problems
        return DatasetDirectory(images, directory.other_files, class_names, problems), True

    def _refers_to_other_images(self, directory: DatasetDirectory, source: DataSource) -> bool:
        """Return whether `source` is a single label file that matches no image in `directory`."""
        if not source.labels.is_file():
            return False
        scratch_directory = replace(directory, problems=[], class_lists=[], category_ids={})
        format_name, files = detect_format(scratch_directory, source.labels, self.spec.format)
        records = read_records(scratch_directory, format_name, files)
        index = ImageIndex(directory.images)
        matches = match_records_to_images(records, index, source.images, source.labels)
        return not matches.records_by_image

    def _validate_records(
        self,
        records_by_image: dict[Path, list[AnnotationRecord]],
        definitions: SplitDefinitions,
        directory: DatasetDirectory,
        source: DataSource,
    ) -> list[AnnotatedImage]:
        paths = []
        for path in sorted(records_by_image, key=str):
            splits = [
                definitions.splits.get(path) or record.split for record in records_by_image[path]
            ]
            if all(split == UNLISTED_SPLIT for split in splits):
                message = "No image list, YAML or split column assigns it to a split; skipped."
                directory.add_problem(path, "images in no split", message)
            else:
                paths.append(path)
        prediction_outputs = find_prediction_outputs(self.files[source.labels], source.labels)
        items, pairs = [], []
        for path, image_info in zip(paths, probe_images(paths), strict=True):
            if isinstance(image_info, UserError):
                directory.add_problem(path, UNREADABLE_FILES, str(image_info))
                continue
            for record in records_by_image[path]:
                split = definitions.splits.get(path) or record.split
                split = split or infer_directory_split(path, source.images)
                split = split or infer_directory_split(record.file, source.labels) or "train"
                if split != UNLISTED_SPLIT:
                    corners, boxes = validate_boxes(record, image_info, directory)
                    item = AnnotatedImage(
                        path,
                        image_info,
                        split,
                        corners,
                        boxes,
                        source,
                        record.file,
                        record.has_per_image_file,
                        record.annotation_source,
                    )
                    is_prediction = prediction_outputs and record.file in prediction_outputs
                    if is_prediction or self._is_uncorrected(item):
                        item.annotation_source = AnnotationSource.MODEL
                    items.append(item)
                    pairs.append((record, image_info))
        if not self.spec.box_format:
            require_boxes_fit(pairs)
        return items

    def _is_uncorrected(self, item: AnnotatedImage) -> bool:
        """Return whether the boxes of `item` still match a recorded checksum of model labels."""
        if not self.model_checksums or item.annotation_source is AnnotationSource.HUMAN:
            return False
        rows = zip(item.boxes, item.corners.tolist(), strict=True)
        box_checksum = compute_checksum(box._replace(corners=corners) for box, corners in rows)
        return (item.image_info.digest, box_checksum) in self.model_checksums


def probe_images(paths: list[Path]) -> list[ImageInfo | UserError]:
    """Return the result of `probe_image` for each of `paths`, computed in parallel."""
    chunks = (
        paths[start : start + PROBE_CHUNK_SIZE] for start in range(0, len(paths), PROBE_CHUNK_SIZE)
    )
    results = map_in_threads(lambda chunk: [probe_image(path) for path in chunk], chunks)
    image_infos = (result for chunk in results for result in chunk)
    return list(
        tqdm(image_infos, "Checking images", len(paths), leave=False, delay=2, disable=None)
    )


def _is_image(file: Path) -> bool:
    return file.suffix.lower() in IMAGE_SUFFIXES


def _filter_label_files(files: list[Path], definitions: SplitDefinitions) -> list[Path]:
    """Drop the label files of directories whose images are all outside the declared splits."""
    excluded_keys = {
        get_directory_key(image)
        for image, split in definitions.splits.items()
        if split == UNLISTED_SPLIT
    }
    if not excluded_keys:
        return files
    excluded_keys -= {
        get_directory_key(image)
        for image, split in definitions.splits.items()
        if split != UNLISTED_SPLIT
    }
    return [file for file in files if get_directory_key(file) not in excluded_keys] or files
