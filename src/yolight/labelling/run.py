"""The two modes of `yolight label`: pre-annotation, and the review of existing labels."""

import logging
from dataclasses import replace
from pathlib import Path

from yolight.datasets.ingest.file_selection import find_prediction_outputs
from yolight.datasets.loading import load_dataset
from yolight.datasets.spec import DataSpec
from yolight.detector import Detector
from yolight.errors import require
from yolight.labelling.label_errors import rank_label_errors
from yolight.labelling.pre_annotation import pre_annotate_images
from yolight.labelling.writer import LabelResults, SelectedImage, write_selection
from yolight.structures.samples import Dataset
from yolight.system.files import walk_files
from yolight.system.output_directory import OutputDirectory
from yolight.video.sources import find_sources

log = logging.getLogger(__name__)


def find_images(source: str) -> list[Path]:
    """Return the images of a directory, glob or file, without the outputs of `predict`."""
    root = Path(source).expanduser()
    require("://" not in source, "source= is a URL. Name a local directory, glob or image file.")
    sources = find_sources(str(root))
    image_paths = [Path(str(item.location)) for item in sources if item.is_image]
    require(image_paths, f"source={source} has no images. Extract a video's frames as images.")
    if video_count := len(sources) - len(image_paths):
        log.warning(f"Only images are labelled. Videos skipped: {video_count:,}.")
    files = [Path(file) for file in walk_files(root)] if root.is_dir() else image_paths
    prediction_outputs = find_prediction_outputs(files, root)
    require(
        not prediction_outputs.issuperset(image_paths),
        f"The images in source={source} were written by `yolight predict`, so they have boxes "
        "drawn into them. Set source= to the original images.",
    )
    return [path for path in image_paths if path not in prediction_outputs]


def run_pre_annotation(
    image_paths: list[Path],
    detector: Detector,
    data: DataSpec,
    max_count: int | None,
    format_name: str,
    output_directory: OutputDirectory,
    model_name: str,
) -> LabelResults:
    """Pre-annotate the most informative unlabelled images, and write them as a dataset.

    Args:
        image_paths: The candidate images.
        detector: The model.
        data: The existing labels, whose images are skipped. The demo dataset means none.
        max_count: The number of images to write; None is all.
        format_name: The annotation format to write.
        output_directory: Receives the files.
        model_name: The model's name in the report.
    """
    # The labelled images may be in the same directory as the unlabelled ones.
    roots = [Path(root).expanduser().resolve() for root in data.input_paths]
    roots = [root.parent if root.is_file() and root.suffix != ".zip" else root for root in roots]
    is_inside_dataset = any(image_paths[0].resolve().is_relative_to(root) for root in roots)
    spec = replace(data, partial=data.partial or is_inside_dataset)
    dataset = None if data.is_demo else _load_dataset(spec, detector)
    images, skipped_counts, read_errors = pre_annotate_images(image_paths, detector, dataset)
    for message in read_errors:
        log.warning(message)
    skipped_counts["unreadable"] = len(read_errors)
    reasons = [f"{reason}: {count:,}" for reason, count in (+skipped_counts).items()]
    skipped_note = f"Skipped: {'; '.join(reasons) or 'none'}."
    require(images, f"source= has no image left to label. {skipped_note}")
    images = images[:max_count]
    box_count = sum(len(image.sample.boxes) for image in images)
    headline = (
        f"Pre-annotated {len(images):,} of {len(image_paths):,} images with {box_count:,} boxes, "
        f"the most informative first. {skipped_note}"
    )
    category_ids = detector.metadata.category_ids
    if dataset and dataset.category_ids.keys() >= set(detector.classes):
        category_ids = dataset.category_ids
    empty_dataset = Dataset(format_name, detector.classes, [], [], [], category_ids=category_ids)
    reserved_names = []
    if dataset and not is_inside_dataset:
        reserved_names = [sample.path.name for sample in dataset.samples]
    notes = [headline, f"Model: {model_name}"]
    write_selection(images, empty_dataset, format_name, output_directory, notes, reserved_names)
    return _build_results(images, headline, spec, output_directory.path)


def run_label_review(
    detector: Detector,
    data: DataSpec,
    max_count: int | None,
    format_name: str,
    output_directory: OutputDirectory,
    model_name: str,
) -> LabelResults:
    """Write the images of `data` with the most severe suspected label errors as a dataset.

    The arguments are those of `run_pre_annotation`. The images keep their labels and splits.
    """
    dataset = _load_dataset(data, detector)
    images = rank_label_errors(dataset, detector, data)
    headline = f"{len(images):,} of {len(dataset.samples):,} images have suspected label errors."
    notes = [
        headline,
        "Labels have the colour of their class, and a white box marks the most severe suspected "
        "error. A model may have memorised label errors in its own training images.",
        f"Model: {model_name}",
    ]
    images = images[:max_count]
    write_selection(images, dataset, format_name, output_directory, notes)
    return _build_results(images, headline, data, output_directory.path)


def _load_dataset(data: DataSpec, detector: Detector) -> Dataset:
    dataset = load_dataset(data, detector.classes)
    dataset.require_readable()
    log.info(dataset.format_summary())
    return dataset


def _build_results(
    images: list[SelectedImage], headline: str, data: DataSpec, output_path: Path
) -> LabelResults:
    lines = [headline, f"Report: {output_path / 'report.html'}"]
    if images:
        roots = ",".join([*data.roots, str(output_path)])
        overrides = f"'data.root=[{roots}]'" + " data.partial=true" * data.partial
        lines.append(f"Correct {output_path}, and then train with {overrides}")
    return LabelResults(output_path, [image.sample.path for image in images], "\n".join(lines))
