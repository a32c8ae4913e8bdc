"""COCO JSON: one file for many images."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from yolight.datasets.formats import shapes
from yolight.datasets.formats.file_names import parse_split_name
from yolight.datasets.formats.parsing import (
    AnnotationError,
    ErrorContext,
    flatten_numbers,
    get_items,
    is_confidence_score,
    normalize_id,
    parse_image_size,
    parse_number,
    read_json,
)
from yolight.datasets.formats.provenance import (
    CHECKSUM_FIELD,
    compute_sample_checksum,
    infer_annotation_source,
)
from yolight.datasets.formats.records import (
    AnnotationRecord,
    Box,
    DatasetDirectory,
    create_box,
    has_ignore_flag,
)
from yolight.errors import UserError, require
from yolight.structures.samples import Dataset, Sample, complete_category_ids

IMAGE_DIRECTORY = "images/{split}"
OTHER_TASK_PREFIXES = ("person_keypoints_", "stuff_")  # next to `instances_` in the COCO download
SECTIONS = {"images", "annotations", "categories"}
# Detectron2's `BoxMode`, by value and by name.
BBOX_MODES = {"0": "xyxy", "XYXY_ABS": "xyxy", "1": "xywh", "XYWH_ABS": "xywh"}


def find_files(directory: DatasetDirectory) -> list[Path]:
    """Return the COCO files. Key point and stuff files count only if there is no other."""
    files = [
        file
        for file in directory.get_files_with_suffix(".json")
        if directory.scan_json_keys(file) & {"file_name", "filename", "image_id"}
        and directory.scan_json_keys(file) & SECTIONS
        and not file.name.startswith(("captions_", "panoptic_"))
        and _is_coco_file(file, directory.scan_json_keys(file))
    ]
    return [file for file in files if not file.name.startswith(OTHER_TASK_PREFIXES)] or files


def _is_coco_file(file: Path, keys: set[str]) -> bool:
    """Return whether the top level is COCO's: other tools use the same keys at other depths."""
    try:
        content = read_json(file)
    except UserError:  # `read_file` reports the cause
        return True
    has_sections = isinstance(content, dict) and len(SECTIONS & content.keys()) > 1
    return has_sections and bool(keys & {"categories", "category_id", "bbox"})


def read_file(directory: DatasetDirectory, file: Path) -> Iterable[AnnotationRecord]:
    """Return one record per image, and add the file's classes and category ids to `directory`."""
    content = read_json(file)
    has_shapes = directory.scan_json_keys(file) & {"bbox", "segmentation"}
    if "annotations" not in content and not has_shapes:
        return []  # test images with withheld labels are not background images
    annotations = _get_section(content, "annotations")
    categories = _get_section(content, "categories")
    class_names = _parse_categories(categories, file)
    category_ids = sorted(class_names, key=lambda category_id: category_id.zfill(20))
    if "0" in class_names and _is_supercategory(class_names["0"], categories, annotations):
        category_ids.remove("0")
    directory.class_lists.append([class_names[category_id] for category_id in category_ids])
    for category_id in filter(str.isdecimal, category_ids):
        directory.category_ids.setdefault(class_names[category_id], int(category_id))
    images = {normalize_id(image["id"]): image for image in _get_section(content, "images")}
    require(
        len(images) == len(content["images"]),
        f"{file}: two images have the same id, so their boxes are ambiguous. Export it again.",
    )
    boxes: dict[str, list[Box]] = {image_id: [] for image_id in images}
    box_format = "xyxy" if 2 * sum(map(_has_xyxy_area, annotations)) > len(annotations) else "xywh"
    has_scores, skip_reason = False, ""
    for position, annotation in enumerate(annotations, 1):
        with ErrorContext(f"{file}, annotation {position}"):
            image_id = normalize_id(annotation["image_id"])
            box = _parse_annotation(annotation, class_names, box_format)
        has_scores = has_scores or is_confidence_score(annotation.get("score"))
        if image_id not in images:
            skip_reason = f"Annotation {position} has image_id {image_id}, which is not in `images`"
            directory.add_problem(file, "boxes with no image", f"{skip_reason}; skipped.")
        elif box is None:
            skip_reason = f"Annotation {position} has neither a bbox nor a segmentation"
            directory.add_problem(file, "boxes with no area", f"{skip_reason}; skipped.")
        else:
            boxes[image_id].append(box)
    require(
        not skip_reason or any(boxes.values()), f"{file} has no usable annotation. {skip_reason}."
    )
    split = parse_split_name(file.stem.removesuffix(".coco"))
    return [
        AnnotationRecord(
            file,
            [image["file_name"].strip()],
            boxes[image_id],
            parse_image_size(image.get("width"), image.get("height")),
            split=split,
            annotation_source=infer_annotation_source(
                boxes[image_id], image.get(CHECKSUM_FIELD), has_scores
            ),
        )
        for image_id, image in images.items()
    ]


def _get_section(content: dict[str, Any], key: str) -> list[dict[str, Any]]:
    items = get_items(content[key])
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise AnnotationError(f"`{key}` must be a list of objects")
    return items


def _parse_categories(categories: list[dict[str, Any]], file: Path) -> dict[str, str]:
    """Return the class names by normalised category id."""
    class_names: dict[str, str] = {}
    for category in categories:
        category_id = normalize_id(category["id"])
        name = "" if category["name"] is None else str(category["name"])
        require(
            class_names.setdefault(category_id, name) == name,
            f"{file}: {class_names[category_id]} and {name} have the same category id "
            f"{category_id}. Export it again.",
        )
    return class_names


def _is_supercategory(name: str, categories: list[dict], annotations: list[dict]) -> bool:
    """Return whether category 0, `name`, is only the parent of the others, as Roboflow writes."""
    other_categories = [item for item in categories if normalize_id(item["id"]) != "0"]
    is_parent = any(name in (item["name"], item.get("supercategory")) for item in other_categories)
    return is_parent and all(normalize_id(item.get("category_id")) != "0" for item in annotations)


def _has_xyxy_area(annotation: dict[str, Any]) -> bool:
    """Return whether `area` matches `bbox` read as xyxy, and not read as xywh."""
    match annotation:
        case {"bbox": [x1, y1, x2, y2], "area": area}:
            if all(type(value) in (int, float) for value in (x1, y1, x2, y2, area)):
                return x2 > x1 and abs((x2 - x1) * (y2 - y1) - area) < min(1, abs(x2 * y2 - area))
    return False


def parse_bbox(fields: dict[str, Any], box_format: str = "xywh") -> tuple[list[float], list[float]]:
    """Return the corners and the four values of `bbox`. A `bbox_mode` overrides `box_format`."""
    if not isinstance(fields["bbox"], list):
        raise AnnotationError(f"its bbox is {fields['bbox']!r:.60}, not a list of four numbers")
    values = flatten_numbers(fields["bbox"])
    if len(values) != 4:
        raise AnnotationError(f"its bbox has {len(values)} numbers, not x, y, width and height")
    if (mode := fields.get("bbox_mode")) is not None:
        box_format = BBOX_MODES.get(normalize_id(mode).removeprefix("BoxMode.").upper(), "")
    if not box_format:
        raise AnnotationError(
            f"bbox_mode={mode} is not supported; use 0 (XYXY_ABS) or 1 (XYWH_ABS)"
        )
    return shapes.XYXY_CONVERTERS[box_format](*values), values


def _parse_annotation(
    annotation: dict[str, Any], class_names: dict[str, str], box_format: str
) -> Box | None:
    """Return the box of `annotation`, or None if it has neither a bbox nor a segmentation."""
    category_id = normalize_id(annotation["category_id"])
    if category_id not in class_names:
        raise AnnotationError(
            f"class id {category_id} has no name under `categories` (category_id)"
        )
    attributes = annotation.get("attributes")
    attributes = attributes if isinstance(attributes, dict) else {}
    segmentation = annotation.get("segmentation")
    corners: list[float] | None
    corners, values = parse_bbox(annotation, box_format) if annotation.get("bbox") else ([], [])
    if not any(values):
        corners, values = _compute_segmentation_bounds(segmentation), []
    # CVAT exports the bbox of a rotated rectangle before the rotation, but a segmentation after it.
    elif not segmentation and (degrees := parse_number(attributes.get("rotation") or 0)):
        corners, values = shapes.compute_rotated_box_bounds(corners, degrees), []
    if not corners:
        return None
    box = create_box(class_names[category_id], corners, attributes | annotation, values)
    return box._replace(ignored=box.ignored or has_ignore_flag(attributes))


def _compute_segmentation_bounds(segmentation: Any) -> list[float] | None:
    if isinstance(segmentation, dict):
        return shapes.compute_rle_bounds(segmentation["counts"], segmentation["size"][0])
    coordinates = flatten_numbers(segmentation or [])
    return shapes.compute_polygon_bounds(coordinates) if coordinates else None


def serialize_dataset(dataset: Dataset) -> Iterator[tuple[str, str]]:
    """Yield the relative path and text of one COCO file per split."""
    ids = complete_category_ids(dataset.category_ids, dataset.classes)
    categories = [{"id": ids[name], "name": name, "supercategory": ""} for name in dataset.classes]
    ids_by_index = [ids[name] for name in dataset.classes]
    for split, samples in dataset.non_empty_splits.items():
        images, annotations = [], list[dict[str, Any]]()
        for image_id, sample in enumerate(samples, 1):
            width, height = sample.size
            image = {
                "id": image_id,
                "file_name": sample.path.name,
                "width": width,
                "height": height,
            }
            if sample.is_model_labelled:
                image[CHECKSUM_FIELD] = compute_sample_checksum(sample, dataset.classes)
            images.append(image)
            for fields in _create_annotations(sample, ids_by_index):
                annotations.append({"id": len(annotations) + 1, "image_id": image_id, **fields})
        content = {"info": {}, "licenses": [], "categories": categories, "images": images}
        text = json.dumps(content | {"annotations": annotations})
        yield f"annotations/instances_{split}.json", text


def _create_annotations(sample: Sample, category_ids: list[int]) -> Iterator[dict[str, Any]]:
    for class_index, corners, is_ignored in sample.iterate_objects():
        x1, y1, x2, y2 = (round(value, 2) for value in corners)
        width, height = round(x2 - x1, 2), round(y2 - y1, 2)
        yield {
            "category_id": category_ids[class_index],
            "bbox": [x1, y1, width, height],
            "area": round(width * height, 2),
            "iscrowd": int(is_ignored),
        }
