"""Annotation checksums, which identify model-labelled images until their boxes are corrected.

A checksum covers the boxes of one image, rounded to integer pixels. It is stored in the label file
if the format allows extra fields, and in the dataset's provenance file. Annotations that still
match their checksum are uncorrected.
"""

import json
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from yolight.datasets.formats.parsing import ErrorContext, read_json
from yolight.datasets.formats.records import AnnotationSource, Box
from yolight.structures.samples import Sample

CHECKSUM_FIELD = "model_labelled"  # the field name in a label file
PROVENANCE_FILE = "yolight_provenance.json"


def compute_checksum(boxes: Iterable[Box]) -> str:
    """Return the CRC-32 of `boxes` in hex. Order, duplicates and ignored regions have no effect."""
    rows = {
        (" ".join(box.class_name.split()), *map(round, box.corners))
        for box in boxes
        if not box.ignored
    }
    return f"{zlib.crc32(json.dumps(sorted(rows)).encode()):08x}"


def compute_sample_checksum(sample: Sample, classes: Sequence[str]) -> str:
    """Return the annotation checksum of `sample`, whose label columns are named by `classes`."""
    return compute_checksum(
        Box(classes[class_index], corners, is_ignored)
        for class_index, corners, is_ignored in sample.iterate_objects()
    )


def infer_annotation_source(
    boxes: Iterable[Box], stored_checksum: str | None, has_scores: bool = False
) -> AnnotationSource:
    """Return MODEL if `boxes` match `stored_checksum`, else SCORED or UNKNOWN by `has_scores`."""
    if stored_checksum and stored_checksum == compute_checksum(boxes):
        return AnnotationSource.MODEL
    return AnnotationSource.SCORED if has_scores else AnnotationSource.UNKNOWN


def round_model_labelled_boxes(sample: Sample) -> Sample:
    """Round the boxes if `sample` is model-labelled, so that a tool's rounding is no correction."""
    return round_boxes(sample) if sample.is_model_labelled else sample


def round_boxes(sample: Sample) -> Sample:
    """Return `sample` with integer corners, and every box at least one pixel wide and high."""
    top_left = np.minimum(sample.boxes[:, :2].round(), np.subtract(sample.size, 1))
    bottom_right = np.maximum(sample.boxes[:, 2:].round(), top_left + 1)
    return replace(sample, boxes=np.hstack([top_left, bottom_right]).astype(np.float32))


@dataclass
class Provenance:
    """The content of one or more provenance files.

    Attributes:
        checksums: The (image digest, annotation checksum) of each model-labelled image.
        original_digests: The digest of each re-encoded image's original, by the copy's digest.
    """

    checksums: set[tuple[str, str]] = field(default_factory=set)
    original_digests: dict[str, str] = field(default_factory=dict)

    def to_json(self) -> str:
        """Return the text of the provenance file."""
        content = {
            "about": "yolight reads this file to identify model-labelled and converted images.",
            "marks": sorted(self.checksums),
            "originals": self.original_digests,
        }
        return json.dumps(content, indent=1)

    def load_file(self, file: Path) -> None:
        """Add the entries of the provenance file `file`."""
        with ErrorContext(file):
            content = read_json(file)
            self.checksums.update((digest, checksum) for digest, checksum in content["marks"])
            self.original_digests.update(content["originals"])
