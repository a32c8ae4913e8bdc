"""Pascal VOC: one XML file per image, and optional split lists in `ImageSets`.

Corners are read and written unchanged, with (0, 0) at the top left corner of the image, as
labelling tools write them. The original challenge used 1-based coordinates; no offset is applied.
"""

import json
import math
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from lxml import etree
from lxml.builder import E

from yolight.datasets.formats import shapes
from yolight.datasets.formats.parsing import (
    AnnotationError,
    ErrorContext,
    is_confidence_score,
    parse_image_size,
    parse_number,
    read_xml,
)
from yolight.datasets.formats.provenance import (
    CHECKSUM_FIELD,
    compute_sample_checksum,
    infer_annotation_source,
    round_boxes,
)
from yolight.datasets.formats.records import AnnotationRecord, Box, DatasetDirectory, create_box
from yolight.datasets.formats.text_files import assign_splits
from yolight.structures.samples import Dataset, Sample
from yolight.system.files import escape_invalid_characters

IMAGE_DIRECTORY = "JPEGImages"
CORNER_TAGS = ("xmin", "ymin", "xmax", "ymax")
ROTATED_BOX_TAGS = ("cx", "cy", "w", "h", "angle")
ROOT_TAG_PATTERN = re.compile(rb"<annotation[\s>/]")


def find_files(directory: DatasetDirectory) -> list[Path]:
    """Return the VOC label files, including empty and malformed ones."""
    xml_files = directory.get_files_with_suffix(".xml")
    files = [file for file in xml_files if ROOT_TAG_PATTERN.search(directory.read_prefix(file))]
    return directory.extend_by_image_name(files, ".xml")


def read_records(directory: DatasetDirectory, files: list[Path]) -> list[AnnotationRecord]:
    """Return one record per readable file, with its split from `ImageSets`."""
    return assign_splits(directory, directory.read_files(files, partial(_read_file, directory)))


def _read_file(directory: DatasetDirectory, file: Path) -> list[AnnotationRecord]:
    if not directory.read_prefix(file):
        return [AnnotationRecord(file, [file.name], [])]
    root = read_xml(file)
    if root.tag != "annotation" and root.find("object") is None:
        raise AnnotationError(f"its root element is <{root.tag}>, not Pascal VOC's <annotation>")
    boxes, has_scores = list[Box](), False
    for element in root.iter("object"):
        fields = _get_fields(element)
        with ErrorContext(f"{file}, line {element.sourceline}"):
            boxes += _parse_object(element, fields)
        score = fields.get("score") or fields.get("confidence")
        has_scores = has_scores or is_confidence_score(score)
    # <filename> is stale after both files are renamed, so the label file's name has precedence.
    image_references = [file.name, root.findtext("filename", ""), root.findtext("path", "")]
    size = parse_image_size(root.findtext("size/width"), root.findtext("size/height"))
    source = infer_annotation_source(boxes, root.findtext(CHECKSUM_FIELD), has_scores)
    return [AnnotationRecord(file, image_references, boxes, size, annotation_source=source)]


def _get_fields(element: Any) -> dict[str, Any]:
    """Return the text of each child by tag. CVAT's attributes are added with lower precedence."""
    fields = {child.tag: child.text for child in reversed(element)}
    if "attributes" in fields:
        for attribute in element.iterfind("attributes/attribute"):
            fields.setdefault(attribute.findtext("name"), attribute.findtext("value"))
    return fields


def _parse_object(element: Any, fields: dict[str, Any]) -> Iterator[Box]:
    """Yield a box for each direct <bndbox> of an <object>. The box of a <part> is not an object."""
    box_elements = element.findall("bndbox") or element.findall("robndbox")  # from roLabelImg
    names = [name_element.text or "" for name_element in element.findall("name")]
    names = names if len(names) == len(box_elements) else names[:1] * len(box_elements)
    if not box_elements or not names or not all(map(str.strip, names)):
        raise AnnotationError(f"an object has no {'<name>' if box_elements else '<bndbox>'}")
    for name, box_element in zip(names, box_elements, strict=True):
        box_fields, degrees = _get_fields(box_element), parse_number(fields.get("rotation") or 0)
        if len(box_element.findall("xmin")) > 1:
            raise AnnotationError("a <bndbox> has several <xmin>; use one <bndbox> per box")
        if box_element.tag == "bndbox":
            values = [parse_number(box_fields.get(tag)) for tag in CORNER_TAGS]
            corners = shapes.compute_rotated_box_bounds(values, degrees)
            yield create_box(name, corners, fields, () if degrees else values)
        else:
            *cxcywh, radians = (parse_number(box_fields.get(tag)) for tag in ROTATED_BOX_TAGS)
            corners = shapes.convert_cxcywh_to_xyxy(*cxcywh)
            corners = shapes.compute_rotated_box_bounds(corners, math.degrees(radians))
            yield create_box(name, corners, fields)


def serialize_dataset(dataset: Dataset) -> Iterator[tuple[str, str]]:
    """Yield the relative path and text of each split list, each label file and the class list."""
    for split, samples in dataset.non_empty_splits.items():
        yield f"ImageSets/Main/{split}.txt", "".join(f"{sample.path.stem}\n" for sample in samples)
        for sample in samples:
            yield f"Annotations/{sample.path.stem}.xml", serialize_sample(sample, dataset.classes)
    # CVAT and Datumaro read either file. In the second, ":" separates fields and "#" is a comment.
    if any(":" in name or name.startswith("#") for name in dataset.classes):
        yield "dataset_meta.json", json.dumps({"labels": dataset.classes})
    else:
        yield "labelmap.txt", "".join(f"{name}:::\n" for name in dataset.classes)


def serialize_sample(sample: Sample, classes: Sequence[str]) -> str:
    """Return the label file of `sample`, whose label columns are named by `classes`.

    Other VOC readers require integer corners, <pose> and <truncated>.
    """
    sample, classes = round_boxes(sample), [escape_invalid_characters(name) for name in classes]
    width, height = sample.size
    size = E.size(E.width(str(width)), E.height(str(height)), E.depth("3"))
    root = E.annotation(E.filename(escape_invalid_characters(sample.path.name)), size)
    if sample.is_model_labelled:
        root.append(E(CHECKSUM_FIELD, compute_sample_checksum(sample, classes)))
    for class_index, corners, is_ignored in sample.iterate_objects():
        box = E.bndbox(
            *(E(tag, f"{value:.0f}") for tag, value in zip(CORNER_TAGS, corners, strict=True))
        )
        flags = E.pose("Unspecified"), E.truncated("0"), E.difficult(str(int(is_ignored)))
        root.append(E.object(E.name(classes[class_index]), *flags, box))
    return etree.tostring(root, encoding="unicode", pretty_print=True)
