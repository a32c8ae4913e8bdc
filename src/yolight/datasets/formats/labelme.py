"""LabelMe and X-AnyLabeling: one JSON file per image."""

import math
from pathlib import Path
from typing import Any

from yolight.datasets.formats import shapes
from yolight.datasets.formats.parsing import (
    ErrorContext,
    flatten_numbers,
    is_confidence_score,
    parse_image_size,
    read_json,
)
from yolight.datasets.formats.records import (
    AnnotationRecord,
    AnnotationSource,
    DatasetDirectory,
    create_box,
    merge_grouped_boxes,
)

NON_REGION_TYPES = ("point", "points", "line", "linestrip")


def find_files(directory: DatasetDirectory) -> list[Path]:
    """Return the LabelMe label files, including empty and malformed ones."""
    return directory.extend_by_image_name(directory.find_json_files("shapes"), ".json")


def read_file(directory: DatasetDirectory, file: Path) -> list[AnnotationRecord]:
    """Return the single record in `file`. An empty file is a background image."""
    content = read_json(file) if directory.read_prefix(file) else {"shapes": []}
    grouped_boxes = []
    for position, shape in enumerate(content["shapes"], 1):
        with ErrorContext(f"{file}, shape {position}"):
            shape_type, class_name = shape.get("shape_type") or "polygon", str(shape["label"] or "")
            if shape_type in NON_REGION_TYPES or not shape["points"]:
                directory.add_skipped_shape(file, f"The {shape_type} {class_name!r}")
                continue
            fields = {
                key: value
                for mapping in (shape, shape.get("flags"), shape.get("attributes"))
                if isinstance(mapping, dict)
                for key, value in mapping.items()
                if value
            }
            box = create_box(class_name, _compute_corners(shape_type, shape["points"]), fields)
            group_id = shape.get("group_id") if shape_type in ("polygon", "mask") else None
            grouped_boxes.append((box, group_id))
    boxes = merge_grouped_boxes(grouped_boxes)
    image_references = [file.name, str(content.get("imagePath") or "")]
    size = parse_image_size(content.get("imageWidth"), content.get("imageHeight"))
    # A manually drawn shape has no score, so one such shape shows that the file was corrected.
    has_scores = boxes and all(
        is_confidence_score(shape.get("score")) for shape in content["shapes"]
    )
    source = AnnotationSource.SCORED if has_scores else AnnotationSource.UNKNOWN
    return [AnnotationRecord(file, image_references, boxes, size, annotation_source=source)]


def _compute_corners(shape_type: str, points: list[list[Any]]) -> list[float]:
    coordinates = flatten_numbers(points)
    if shape_type == "circle":  # the centre, and a point on the circumference
        radius = math.dist(coordinates[:2], coordinates[2:])
        return shapes.compute_ellipse_bounds(coordinates[0], coordinates[1], radius, radius)
    return shapes.compute_polygon_bounds(coordinates)
