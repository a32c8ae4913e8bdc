"""Dataset export: copies the images and writes the annotations in one of the writable formats."""

import logging
import shutil
from collections.abc import Iterable
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from yolight.datasets.formats.file_names import normalize_stem
from yolight.datasets.formats.format_detection import FORMATS, WRITABLE_FORMATS
from yolight.datasets.formats.provenance import (
    PROVENANCE_FILE,
    Provenance,
    compute_sample_checksum,
    round_model_labelled_boxes,
)
from yolight.datasets.ingest.validation import probe_image
from yolight.errors import UserError, require
from yolight.structures.samples import SPLITS, Dataset, Sample, complete_category_ids
from yolight.system.files import escape_invalid_characters, walk_files
from yolight.system.image_io import get_exif_orientation, open_image, read_image
from yolight.system.image_metadata import strip_metadata
from yolight.system.output_directory import OutputDirectory
from yolight.system.process import map_in_threads

log = logging.getLogger(__name__)

# The Pillow formats that every labelling tool opens, and their file suffixes.
JPEG_SUFFIXES = (".jpg", ".jpeg")
SUFFIXES_BY_IMAGE_FORMAT = {
    "JPEG": JPEG_SUFFIXES,
    "MPO": JPEG_SUFFIXES,
    "PNG": (".png",),
    "BMP": (".bmp",),
    "WEBP": (".webp",),
}
LOSSY_IMAGE_FORMATS = ("JPEG", "MPO", "HEIF", "AVIF")
JPEG_QUALITY = 95
FORMATS_WITHOUT_IGNORED_REGIONS = ("yolo", "label_studio")


class _ImageCopy(NamedTuple):
    """The plan for copying one sample's image."""

    sample: Sample
    relative_path: Path  # relative to the output directory
    is_exact: bool  # a byte copy; otherwise re-encoded in 8 bits, orientation-corrected


def require_writable_format(format: str | None) -> None:
    """Raise `UserError` unless `format` is one of `WRITABLE_FORMATS`."""
    require(
        format in WRITABLE_FORMATS,
        f"The output format is missing or not writable (got {format!r}). Set "
        f"format={', '.join(WRITABLE_FORMATS)}.",
    )


def require_dedicated_directory(output_directory: OutputDirectory) -> None:
    """Raise `UserError` if `output_directory` contains anything but unchanged previous results.

    Any other file would be read as part of the written dataset. A previous dataset is therefore
    replaced only if none of its files was edited or added.
    """
    for file in walk_files(output_directory.path) if output_directory.path.exists() else ():
        output_directory.require_writable([Path(file).relative_to(output_directory.path)])


def write_dataset(
    dataset: Dataset,
    format: str,
    output_directory: OutputDirectory,
    *,
    apply_orientation: bool,
    keep_metadata: bool = True,
    reserved_names: Iterable[str] = (),
) -> Dataset:
    """Write the images and annotations of `dataset` to `output_directory`.

    Args:
        dataset: The dataset to write.
        format: One of `WRITABLE_FORMATS`.
        output_directory: An entered output directory.
        apply_orientation: Re-encode images that have an EXIF orientation, for viewers that ignore
            it.
        keep_metadata: False strips EXIF and XMP data, such as GPS coordinates, from the copies.
        reserved_names: File names whose stems no copy may use. The copies also have distinct stems.

    Returns:
        The written dataset, with image paths relative to `output_directory`.
    """
    format_module, used_stems = FORMATS[format], set(map(normalize_stem, reserved_names))
    classes = tuple(map(escape_invalid_characters, dataset.classes))
    copies_by_split = {
        split: [
            _plan_image_copy(
                sample,
                format_module.IMAGE_DIRECTORY.format(split=split),
                apply_orientation,
                used_stems,
            )
            for sample in samples
        ]
        for split, samples in dataset.splits.items()
    }
    copies = [copy for split_copies in copies_by_split.values() for copy in split_copies]
    train, val, test = (
        [
            replace(round_model_labelled_boxes(copy.sample), file=str(copy.relative_path))
            for copy in copies_by_split[split]
        ]
        for split in SPLITS
    )
    category_ids = complete_category_ids(dataset.category_ids, dataset.classes)
    category_ids = {
        escape_invalid_characters(name): category_id for name, category_id in category_ids.items()
    }
    written_dataset = Dataset(format, classes, train, val, test, category_ids=category_ids)
    reindexed_dataset = written_dataset.reindex_classes(list(category_ids))
    annotation_texts = dict(format_module.serialize_dataset(reindexed_dataset))

    provenance = Provenance()
    jobs = (
        (copy, output_directory.prepare_file(copy.relative_path), keep_metadata) for copy in copies
    )
    digests = map_in_threads(lambda job: _write_image(*job), jobs)
    progress = tqdm(digests, "Copying images", len(copies), leave=False, delay=2, disable=None)
    for sample, digest in zip(written_dataset.samples, progress, strict=True):
        if digest != sample.digest:
            provenance.original_digests[digest] = sample.digest
        if sample.is_model_labelled:
            provenance.checksums.add((digest, compute_sample_checksum(sample, classes)))
    # Written first, so that an interruption leaves no model labels without their checksums.
    if provenance.checksums or provenance.original_digests:
        annotation_texts = {PROVENANCE_FILE: provenance.to_json(), **annotation_texts}
    for name, text in annotation_texts.items():
        output_directory.prepare_file(name).write_text(text, encoding="utf-8", newline="\n")
    ignored_count = sum(int(sample.ignored.sum()) for sample in written_dataset.samples)
    if ignored_count and format in FORMATS_WITHOUT_IGNORED_REGIONS:
        log.warning(
            f"format={format} does not support ignored regions, so {ignored_count:,} are omitted "
            "and become background. coco, voc and cvat preserve them."
        )
    return written_dataset


def _plan_image_copy(
    sample: Sample, directory: str, apply_orientation: bool, used_stems: set[str]
) -> _ImageCopy:
    """Choose the path and encoding of the copy, and add its stem to `used_stems`."""
    with open_image(sample.path) as image:
        image_format = str(image.format)
        is_high_bit_depth = image.mode.startswith(("I", "F"))
        needs_rotation = apply_orientation and get_exif_orientation(image) > 1
    is_exact = (
        image_format in SUFFIXES_BY_IMAGE_FORMAT and not is_high_bit_depth and not needs_rotation
    )
    if is_exact:
        suffixes = SUFFIXES_BY_IMAGE_FORMAT[image_format]
    else:
        suffixes = SUFFIXES_BY_IMAGE_FORMAT[
            "JPEG" if image_format in LOSSY_IMAGE_FORMATS else "PNG"
        ]
    suffix = sample.path.suffix if sample.path.suffix.lower() in suffixes else suffixes[0]
    # Image lists have one name per line, and Windows reads a backslash as a path separator.
    escaped_stem = escape_invalid_characters(sample.path.stem).replace("\\", "_")
    stem = " ".join(escaped_stem.split()) or "image"
    candidate_stems = (stem if number == 1 else f"{stem}_{number}" for number in count(1))
    stem = next(
        candidate for candidate in candidate_stems if normalize_stem(candidate) not in used_stems
    )
    used_stems.add(normalize_stem(stem))
    return _ImageCopy(sample, Path(directory, stem + suffix), is_exact)


def _write_image(copy: _ImageCopy, target_path: Path, keep_metadata: bool) -> str:
    """Write the copy to `target_path` and return the digest of the written file."""
    if copy.is_exact:
        shutil.copyfile(copy.sample.path, target_path)
    else:
        image, _ = read_image(copy.sample.path)
        image.save(target_path, quality=JPEG_QUALITY, subsampling=0, exif=b"")
    if copy.is_exact and keep_metadata:
        return copy.sample.digest
    if not keep_metadata:
        target_path.write_bytes(strip_metadata(target_path.read_bytes()))
    image_info = probe_image(target_path)
    if isinstance(image_info, UserError):
        raise image_info
    return image_info.digest
