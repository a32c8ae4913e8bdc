"""Label Studio JSON and JSON-MIN: a list of tasks, with coordinates in percent of the image."""

import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from lxml import etree
from lxml.builder import E

from yolight.datasets.formats import shapes
from yolight.datasets.formats.file_names import decode_url, parse_split_name
from yolight.datasets.formats.parsing import (
    AnnotationError,
    ErrorContext,
    parse_image_size,
    parse_number,
    parse_number_fields,
    read_json,
)
from yolight.datasets.formats.records import (
    DEFAULT_CLASS,
    AnnotationRecord,
    AnnotationSource,
    Box,
    DatasetDirectory,
)
from yolight.structures.samples import Dataset, Sample
from yolight.system.image_io import IMAGE_SUFFIXES

IMAGE_DIRECTORY = "images/{split}"
LOCAL_FILES_URL = "/data/local-files/?d="  # where Label Studio serves its document root
LABEL_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "labels")
CLASS_KEYS = (*LABEL_KEYS, "choices", "taxonomy")  # in order of precedence
GEOMETRY_KEYS = ("x", "y", "width", "height", "radiusX", "radiusY", "rotation", "points")

Fields = dict[str, Any]


def find_files(directory: DatasetDirectory) -> list[Path]:
    """Return the JSON files that have the keys of a JSON or JSON-MIN export."""

    def has_task_keys(keys: set[str]) -> bool:
        has_results = keys & {"annotations", "predictions", "completions"}
        is_json_min = "original_width" in keys and keys & {*LABEL_KEYS, "annotation_id"}
        return bool(is_json_min or (has_results and {"data", "result"} <= keys))

    files = directory.get_files_with_suffix(".json")
    return [file for file in files if has_task_keys(directory.scan_json_keys(file))]


def read_file(directory: DatasetDirectory, file: Path) -> Iterator[AnnotationRecord]:
    """Yield one record per task: its preferred annotation, or else its last prediction."""
    content, keys = read_json(file), directory.scan_json_keys(file)
    # The annotations and predictions of each (image name, task id).
    tasks: dict[tuple[str, str], tuple[list[Fields], list[Fields]]] = {}
    for position, task in enumerate(content if isinstance(content, list) else [content], 1):
        with ErrorContext(f"{file}, task {position}"):
            task_key = _get_image_name(task.get("data", task)), str(task.get("id", f"#{position}"))
            annotations, predictions = tasks.setdefault(task_key, ([], []))
            annotations += _get_annotations(task, "annotation_id" in keys)
            # By default, an export lists only the ids of predictions.
            predictions += [
                item for item in task.get("predictions") or [] if isinstance(item, dict)
            ]
    has_classes = not keys.isdisjoint(LABEL_KEYS)
    for (image_name, task_id), (annotations, predictions) in tasks.items():
        with ErrorContext(f"{file}, task {task_id} ({image_name})"):
            completed = [
                annotation
                for annotation in annotations
                if not (annotation.get("was_cancelled") or annotation.get("skipped"))
            ]
            if not completed and (annotations or not predictions):
                continue  # a skipped or unopened task is not a background image
            selected = max(reversed(completed), key=_get_priority) if completed else predictions[-1]
            regions, boxes = _merge_results(selected["result"]), []
            target_images = {
                (region.get("to_name"), region.get("item_index"))
                for region in regions
                if _compute_corners(region)
            }
            if len(target_images) > 1:
                raise AnnotationError(
                    "its regions belong to several images (`to_name`); use one image per task"
                )
            for region in regions:
                if corners := _compute_corners(region):
                    boxes += [Box(name, corners) for name in _get_class_names(region, has_classes)]
                elif "x" in region:
                    directory.add_skipped_shape(file, f"{image_name}: a key point")
        yield AnnotationRecord(
            file,
            [image_name],
            boxes,
            normalised=True,
            split=parse_split_name(file.stem),
            annotation_source=AnnotationSource.HUMAN if completed else AnnotationSource.MODEL,
        )


def _get_image_name(data: Fields) -> str:
    """Return the first image path in a task's `data`. Each project names that field itself."""
    for value in (data.get("image"), *data.values()):
        if (
            isinstance(value, str)
            and Path(name := decode_url(value)).suffix.lower() in IMAGE_SUFFIXES
        ):
            return name
    raise AnnotationError("its `data` contains no image path")


def _get_annotations(task: Fields, has_annotation_ids: bool) -> list[Fields]:
    """Return the annotations of `task`.

    A JSON-MIN record is one annotation of its task, with a list of regions for each control.
    """
    if "data" in task:
        return task.get("annotations") or task.get("completions") or []
    controls = (value for value in task.values() if isinstance(value, list))
    results = [{"value": item} for items in controls for item in items if isinstance(item, dict)]
    is_annotated = results or not has_annotation_ids or task.get("annotation_id") not in (None, "")
    return [task | {"result": results}] if is_annotated else []


def _get_priority(annotation: Fields) -> tuple[bool, str]:
    """Return a key that is highest for a ground truth annotation, and then for the latest."""
    timestamp = annotation.get("updated_at") or annotation.get("created_at")
    return bool(annotation.get("ground_truth")), str(timestamp or "")


def _merge_results(results: list[Fields]) -> list[Fields]:
    """Return one dict per region. It has one result per control, with its id and any geometry."""
    regions: dict[str, Fields] = {}
    geometries: dict[object, list[Any]] = {}
    for result in sorted(results, key=lambda result: not _get_geometry(result)):
        geometry = _get_geometry(result) or geometries.get(result.get("id") or "", [])
        geometries[result.get("id")] = geometry
        region = regions.setdefault(str([result.get("id"), geometry]), {})
        for key, value in (result | (result.get("value") or {})).items():
            region[key] = region.get(key, []) + (value or []) if key in CLASS_KEYS else value
    return list(regions.values())


def _get_geometry(result: Fields) -> list[Any]:
    value = result.get("value") or {}
    return [value[key] for key in GEOMETRY_KEYS if value.get(key)]


def _get_class_names(region: Fields, has_classes: bool) -> list[str]:
    labels = next((region[key] for key in CLASS_KEYS if region.get(key)), None)
    if labels is None and has_classes:
        raise AnnotationError("a region has no label")
    # A taxonomy label is a path whose last item is the class.
    return [
        str((label[-1] if isinstance(label, list) else label) or "")
        for label in labels or [DEFAULT_CLASS]
    ]


def _compute_corners(region: Fields) -> list[float] | None:
    """Return the normalised bounding box of `region`, or None if it has no area.

    Rotation applies in pixel space, so it depends on the aspect ratio of the image.
    """
    if "rle" in region or "imageDataURL" in region:
        raise AnnotationError(
            "it contains a brush mask, but only rectangles, polygons and ellipses are supported"
        )
    if "points" in region:
        coordinates = [parse_number(value) / 100 for point in region["points"] for value in point]
        return shapes.compute_polygon_bounds(coordinates)
    if "height" not in region and "radiusX" not in region:
        return None
    degrees = parse_number(region.get("rotation") or 0)
    image_size = parse_image_size(region.get("original_width"), region.get("original_height"))
    if degrees and not min(image_size):
        raise AnnotationError("a rotated region lacks `original_width` and `original_height`")
    scale_x, scale_y = image_size if degrees else (1, 1)
    width_key, height_key = ("radiusX", "radiusY") if "radiusX" in region else ("width", "height")
    x, width = (value / 100 * scale_x for value in parse_number_fields(region, "x", width_key))
    y, height = (value / 100 * scale_y for value in parse_number_fields(region, "y", height_key))
    if "radiusX" in region:
        x1, y1, x2, y2 = shapes.compute_ellipse_bounds(x, y, width, height, degrees)
    else:  # a rectangle rotates clockwise about its top left corner
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        centre = x + (width * cos - height * sin) / 2, y + (width * sin + height * cos) / 2
        corners = shapes.convert_cxcywh_to_xyxy(*centre, width, height)
        x1, y1, x2, y2 = shapes.compute_rotated_box_bounds(corners, degrees)
    return [x1 / scale_x, y1 / scale_y, x2 / scale_x, y2 / scale_y]


def serialize_dataset(dataset: Dataset) -> Iterator[tuple[str, str]]:
    """Yield the relative path and text of one task file per split, and of the labelling config."""
    for split, samples in dataset.non_empty_splits.items():
        tasks = [
            {"id": task_id, **_create_task(sample, dataset.classes)}
            for task_id, sample in enumerate(samples, 1)
        ]
        yield f"{split}.json", json.dumps(tasks, indent=1)
    labels = (E.Label(value=name) for name in dataset.classes)
    view = E.View(
        E.Image(name="image", value="$image"),
        E.RectangleLabels(*labels, name="label", toName="image"),
    )
    yield "label_config.xml", etree.tostring(view, encoding="unicode", pretty_print=True)


def _create_task(sample: Sample, classes: Sequence[str]) -> Fields:
    """Return the task of `sample`, without ignored regions, which the format cannot store."""
    width, height = sample.size
    control = {"type": "rectanglelabels", "from_name": "label", "to_name": "image"}
    size = {"original_width": width, "original_height": height, "image_rotation": 0}
    results = []
    for box_index, (class_index, (x1, y1, x2, y2), is_ignored) in enumerate(
        sample.iterate_objects()
    ):
        fractions = {"x": x1 / width, "y": y1 / height}
        fractions |= {"width": (x2 - x1) / width, "height": (y2 - y1) / height}
        value: Fields = {key: round(100 * fraction, 5) for key, fraction in fractions.items()}
        value |= {"rotation": 0, "rectanglelabels": [classes[class_index]]}
        if not is_ignored:
            results.append({"id": f"box{box_index}", **control, **size, "value": value})
    data = {"image": LOCAL_FILES_URL + quote(sample.path.as_posix())}
    if sample.is_model_labelled:
        return {"data": data, "predictions": [{"model_version": "yolight", "result": results}]}
    return {"data": data, "annotations": [{"result": results}]}
