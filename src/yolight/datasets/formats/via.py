"""VGG Image Annotator (VIA) 1 and 2: a JSON export or a saved project, with regions in pixels."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from yolight.datasets.formats import shapes
from yolight.datasets.formats.class_names import find_class_field
from yolight.datasets.formats.file_names import parse_split_name
from yolight.datasets.formats.parsing import (
    AnnotationError,
    ErrorContext,
    get_items,
    parse_flag,
    parse_number,
    parse_number_fields,
    read_json,
)
from yolight.datasets.formats.records import (
    DEFAULT_CLASS,
    AnnotationRecord,
    DatasetDirectory,
    create_box,
)


def find_files(directory: DatasetDirectory) -> list[Path]:
    """Return the JSON files that have `filename` and `regions`."""
    return directory.find_json_files("filename", "regions")


def read_file(directory: DatasetDirectory, file: Path) -> Iterator[AnnotationRecord]:
    """Yield one record per image, and add the declared classes to `directory`."""
    content = read_json(file)
    is_project = "_via_img_metadata" in content
    images = get_items(content["_via_img_metadata"] if is_project else content)
    regions = [region for image in images for region in get_items(image["regions"])]
    class_key = _find_class_attribute(regions)
    definitions = content.get("_via_attributes", {}).get("region", {})
    directory.class_lists.append(list(definitions.get(class_key, {}).get("options", [])))
    for image in images:
        image_name, boxes = str(image["filename"]), []
        for position, region in enumerate(get_items(image["regions"]), 1):
            with ErrorContext(f"{file}, region {position} of {image_name}"):
                attributes = _get_attributes(region)
                if corners := _compute_corners(region["shape_attributes"]):
                    class_names = _get_class_names(attributes, class_key)
                    boxes += [create_box(name, corners, attributes) for name in class_names]
                else:
                    directory.add_skipped_shape(file, f"{image_name}: a point")
        yield AnnotationRecord(file, [image_name], boxes, split=parse_split_name(file.stem))


def _get_attributes(region: dict[str, Any]) -> dict[str, Any]:
    return region.get("region_attributes") or {}


def _find_class_attribute(regions: list[dict[str, Any]]) -> str | None:
    items = [item for region in regions for item in _get_attributes(region).items()]
    used_keys = list(dict.fromkeys(key for key, value in items if value))
    # An attribute that is named like a class is the class, even if it is empty in every region.
    class_key = find_class_field(used_keys, used_keys) or find_class_field(dict(items), [])
    return class_key or (used_keys[0] if len(used_keys) == 1 else None)


def _get_class_names(attributes: dict[str, Any], class_key: str | None) -> list[str]:
    if class_key is None:
        return [DEFAULT_CLASS]
    value = attributes.get(class_key) or ""
    options = value if isinstance(value, dict) else {str(value): True}  # checkboxes, or one value
    class_names = [name for name, is_checked in options.items() if parse_flag(is_checked)]
    if not any(name.strip() for name in class_names):
        raise AnnotationError(
            f"its class attribute {class_key!r} is empty; set it, or delete the region"
        )
    return class_names


def _compute_corners(shape: dict[str, Any]) -> list[float] | None:
    """Return the bounding box of `shape`, or None for a point."""
    shape_type = str(shape["name"]).strip().lower()
    if shape_type == "rect":
        return shapes.convert_xywh_to_xyxy(*parse_number_fields(shape, "x", "y", "width", "height"))
    if shape_type in ("polygon", "polyline"):  # both are used to outline objects
        points = zip(shape["all_points_x"], shape["all_points_y"], strict=True)
        coordinates = [parse_number(value) for point in points for value in point]
        return shapes.compute_polygon_bounds(coordinates)
    if shape_type in ("circle", "ellipse"):
        radius_keys = ("r", "r") if shape_type == "circle" else ("rx", "ry")
        x, y, radius_x, radius_y = parse_number_fields(shape, "cx", "cy", *radius_keys)
        degrees = math.degrees(parse_number(shape.get("theta", 0)))
        return shapes.compute_ellipse_bounds(x, y, radius_x, radius_y, degrees)
    if shape_type != "point":
        raise AnnotationError(f"{shape_type!r} is not a VIA shape")
    return None
