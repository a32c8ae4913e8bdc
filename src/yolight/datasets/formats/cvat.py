"""CVAT for images 1.1: one XML file for many images."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lxml import etree
from lxml.builder import E

from yolight.datasets.formats import shapes
from yolight.datasets.formats.file_names import parse_split_name
from yolight.datasets.formats.parsing import (
    ErrorContext,
    parse_image_size,
    parse_number,
    parse_number_fields,
    read_xml,
)
from yolight.datasets.formats.provenance import (
    CHECKSUM_FIELD,
    compute_sample_checksum,
    infer_annotation_source,
)
from yolight.datasets.formats.records import (
    AnnotationRecord,
    DatasetDirectory,
    create_box,
    merge_grouped_boxes,
)
from yolight.errors import require
from yolight.structures.samples import Dataset, Sample

IMAGE_DIRECTORY = "images/{split}"
CORNER_KEYS = ("xtl", "ytl", "xbr", "ybr")
ROOT_TAG_PATTERN = re.compile(rb"<annotations[\s>]")


def find_files(directory: DatasetDirectory) -> list[Path]:
    """Return the XML files that have an <annotations> element."""
    files = directory.get_files_with_suffix(".xml")
    return [file for file in files if ROOT_TAG_PATTERN.search(directory.read_prefix(file))]


def read_file(directory: DatasetDirectory, file: Path) -> Iterator[AnnotationRecord]:
    """Yield one record per <image>, and add the declared classes to `directory`."""
    root = read_xml(file)
    require(
        root.find("track") is None,
        f'{file} is in the format "CVAT for video". Export it as "CVAT for images".',
    )
    directory.class_lists.append(root.xpath("meta//label/name/text()", smart_strings=False))
    for image in root.iterfind("image"):
        image_name, grouped_boxes = image.attrib["name"], []
        for shape in image.iterfind("*"):
            with ErrorContext(f"{file}, line {shape.sourceline} ({image_name})"):
                if corners := _compute_corners(shape):
                    fields = {item.get("name"): item.text for item in shape.iterfind("attribute")}
                    is_part = shape.tag in ("polygon", "mask") and shape.get("group_id") != "0"
                    box = create_box(shape.attrib["label"], corners, fields)
                    grouped_boxes.append((box, shape.get("group_id") if is_part else None))
                else:
                    directory.add_skipped_shape(file, f"{image_name}: a <{shape.tag}>")
        boxes = merge_grouped_boxes(grouped_boxes)
        size = parse_image_size(image.get("width"), image.get("height"))
        split = parse_split_name(image.get("subset") or file.stem)
        source = infer_annotation_source(boxes, image.get(CHECKSUM_FIELD))
        yield AnnotationRecord(
            file, [image_name], boxes, size, split=split, annotation_source=source
        )


def _compute_corners(shape: Any) -> list[float] | None:
    """Return the bounding box of `shape`, or None if it is not a region."""
    fields, degrees = shape.attrib, parse_number(shape.get("rotation", 0))
    if shape.tag == "box":
        return shapes.compute_rotated_box_bounds(parse_number_fields(fields, *CORNER_KEYS), degrees)
    if shape.tag == "polygon":
        coordinates = [parse_number(value) for value in re.split("[,;]", fields["points"])]
        return shapes.compute_polygon_bounds(coordinates)
    if shape.tag == "mask":
        xywh = parse_number_fields(fields, "left", "top", "width", "height")
        return shapes.convert_xywh_to_xyxy(*xywh)
    if shape.tag == "ellipse":
        x, y, radius_x, radius_y = parse_number_fields(fields, "cx", "cy", "rx", "ry")
        return shapes.compute_ellipse_bounds(x, y, radius_x, radius_y, degrees)
    return None


def serialize_dataset(dataset: Dataset) -> Iterator[tuple[str, str]]:
    """Yield the relative path and text of one file per split: a CVAT task has one subset."""
    for split, samples in dataset.non_empty_splits.items():
        labels = E.labels(*map(_create_label_element, dataset.classes))
        task = E.task(E.size(str(len(samples))), E.mode("annotation"), E.subset(split), labels)
        root = E.annotations(E.version("1.1"), E.meta(task))
        for image_id, sample in enumerate(samples):
            root.append(_create_image_element(image_id, sample, split, dataset.classes))
        yield f"{split}.xml", etree.tostring(root, encoding="unicode", pretty_print=True)


def _create_label_element(class_name: str) -> Any:
    difficult_attribute = E.attribute(
        E.name("difficult"),
        E.mutable("False"),
        E.input_type("checkbox"),
        E.default_value("false"),
        E.values("false"),
    )
    return E.label(E.name(class_name), E.attributes(difficult_attribute))


def _create_image_element(image_id: int, sample: Sample, split: str, classes: Sequence[str]) -> Any:
    width, height = map(str, sample.size)
    image = E.image(
        id=str(image_id), name=sample.path.name, subset=split, width=width, height=height
    )
    if sample.is_model_labelled:
        image.set(CHECKSUM_FIELD, compute_sample_checksum(sample, classes))
    source = "auto" if sample.is_model_labelled else "manual"
    for class_index, corners, is_ignored in sample.iterate_objects():
        fields = {key: f"{value:.2f}" for key, value in zip(CORNER_KEYS, corners, strict=True)}
        box = E.box(label=classes[class_index], source=source, occluded="0", **fields, z_order="0")
        if is_ignored:
            box.append(E.attribute("true", name="difficult"))
        image.append(box)
    return image
