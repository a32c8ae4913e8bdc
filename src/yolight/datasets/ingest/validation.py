"""Validates each image and its boxes, repairs unambiguous errors, and refuses ambiguous ones."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolight.datasets.formats.records import AnnotationRecord, Box, DatasetDirectory
from yolight.datasets.formats.shapes import XYXY_CONVERTERS
from yolight.datasets.ingest.duplicates import MIN_DECODE_SIZE, create_thumbnail
from yolight.datasets.spec import BOX_FORMATS
from yolight.errors import UserError, require
from yolight.geometry.box_ops_numpy import compute_pairwise_iou
from yolight.system.image_io import (
    TRANSPOSED_ORIENTATIONS,
    get_exif_orientation,
    get_oriented_size,
    open_image,
    to_oriented_rgb,
)

MIN_INVALID_COUNT, MIN_INVALID_FRACTION = 3, 0.25
# The distance by which a box may exceed its image, as a fraction of the image size.
OVERFLOW_TOLERANCE, WIDE_OVERFLOW_TOLERANCE = 0.02, 0.1


MAX_BOXES_PER_IMAGE = 20_000
FIT_TOLERANCE_PIXELS = 2  # by which a box may exceed its image and still fit
MIN_REPORTED_CLIP_PIXELS = 0.01
MAX_NORMALISED_COORDINATE = 1.01
SAME_OBJECT_IOU_THRESHOLD = 0.5
ASPECT_RATIO_TOLERANCE = 0.02  # relative
ROTATED_IMAGES, SIZE_MISMATCHES = "rotated images", "size mismatches"

Size = tuple[float, float]
BoxWarning = tuple[str, str]  # the `kind` and `message` of a `Problem`


class ImageInfo(NamedTuple):
    """The properties of an image file that ingestion needs."""

    size: tuple[int, int]  # orientation-corrected (width, height)
    orientation: int
    digest: str
    thumbnail: np.ndarray  # greyscale, orientation-corrected


def probe_image(path: Path) -> ImageInfo | UserError:
    """Decode `path` at the smallest usable size, so that a corrupt file is found before training.

    Returns:
        The image's properties, or the error if it cannot be read.
    """
    try:
        data = path.read_bytes()
    except OSError as error:
        return UserError(f"{path} cannot be read ({error.strerror}). Replace or remove it.")
    try:
        with open_image(data, str(path)) as image:
            size, exif_orientation = get_oriented_size(image), get_exif_orientation(image)
            image.draft("L", (MIN_DECODE_SIZE, MIN_DECODE_SIZE))
            # `draft` decodes a JPEG as greyscale, so it needs conversion only if it is rotated.
            is_final = image.format == "JPEG" and exif_orientation == 1
            grey_thumbnail = create_thumbnail(image if is_final else to_oriented_rgb(image))
    except UserError as error:
        return error
    return ImageInfo(size, exif_orientation, hashlib.sha256(data).hexdigest()[:20], grey_thumbnail)


def validate_boxes(
    record: AnnotationRecord, image_info: ImageInfo, directory: DatasetDirectory
) -> tuple[np.ndarray, list[Box]]:
    """Convert the boxes of `record` to pixels of the orientation-corrected image, and clip them.

    Args:
        record: The annotations of one image.
        image_info: The properties of that image.
        directory: Receives a problem for each repair.

    Returns:
        The float32 corners [N, 4] of the boxes that have a positive area, and those N boxes.
    """
    if len(record.boxes) > MAX_BOXES_PER_IMAGE:
        raise UserError(
            f"{record.location} has over {MAX_BOXES_PER_IMAGE:,} boxes in one image. Split the "
            "image into tiles."
        )
    if not all(box.class_name.strip() for box in record.boxes):
        raise UserError(f"{record.location} has a box whose class has no name. Add the class name.")
    if not record.boxes:
        return np.empty((0, 4), np.float32), []
    boxes = np.array([box.corners for box in record.boxes], np.float64)
    warnings = []
    if (boxes[:, :2] > boxes[:, 2:]).any():
        boxes = _sort_corners(boxes)
        warnings.append(("swapped corners", "a box had its corners swapped; repaired."))
    limits = np.array(image_info.size * 2)  # width, height, width, height
    if record.normalised:
        boxes *= limits
        if image_info.orientation > 1:
            warnings.append(
                (ROTATED_IMAGES, "has an EXIF orientation; labels assumed to follow it.")
            )
    else:
        extent = max(boxes[:, :2].max(), (boxes[:, 2:] - boxes[:, :2]).max())
        if extent <= MAX_NORMALISED_COORDINATE and (boxes != boxes.round()).any():
            raise UserError(
                f"{record.location} holds normalised values (0 to 1), but its format uses pixels. "
                "Multiply them by the image width and height."
            )
        boxes, transform_warnings = _to_oriented_pixels(boxes, record.size, image_info)
        warnings += transform_warnings
    clipped = np.minimum(np.maximum(boxes, 0), limits).astype(np.float32)
    has_area = (clipped[:, :2] < clipped[:, 2:]).all(axis=1)
    for box in compress(record.boxes, ~has_area):
        message = f"the box {list(box.corners)} has no area inside the image; skipped."
        warnings.append(("boxes with no area", message))
    boxes, clipped = boxes[has_area], clipped[has_area]
    valid_boxes = list(compress(record.boxes, has_area))
    if (clip_distance := np.abs(clipped - boxes).max(initial=0)) > MIN_REPORTED_CLIP_PIXELS:
        message = f"a box exceeded the image by {clip_distance:.3g} px; clipped."
        warnings.append(("boxes clipped to the image", message))
    if len(annotators := {box.annotator for box in valid_boxes}) > 1:
        for annotator in sorted(annotators):
            is_by_annotator = np.array([box.annotator == annotator for box in valid_boxes])
            if has_repeated_object(clipped[is_by_annotator], clipped[~is_by_annotator]):
                raise UserError(
                    f"{record.location}: several annotators labelled the same object "
                    f"({', '.join(sorted(annotators))}). Keep one annotator's boxes for each image."
                )
    for kind, message in warnings:
        directory.add_problem(record.file, kind, f"{record.image_references[0]}: {message}")
    return clipped, valid_boxes


def has_repeated_object(corners: np.ndarray, other_corners: np.ndarray) -> bool:
    """Return whether a box of `corners` [N, 4] nearly equals one of `other_corners` [M, 4].

    That is, its best IoU is above `SAME_OBJECT_IOU_THRESHOLD` and below 1.
    """
    ious = compute_pairwise_iou(corners, other_corners).max(axis=1, initial=0)
    return bool(((ious > SAME_OBJECT_IOU_THRESHOLD) & (ious < 1)).any())


def apply_box_format(box: Box, box_format: str) -> Box:
    """Return `box` with its four values read as `box_format`. Other shapes are unchanged."""
    return box._replace(corners=XYXY_CONVERTERS[box_format](*box.values)) if box.values else box


def require_boxes_fit(pairs: Sequence[tuple[AnnotationRecord, ImageInfo]]) -> None:
    """Raise `UserError` if many boxes of a label file or directory lie outside their images.

    The message names the `data.box_format` under which they would fit, if there is one.
    """
    groups: dict[Path, list[tuple[Box, tuple[float, float]]]] = defaultdict(list)
    for record, image_info in pairs:
        width, height = map(max, zip(record.size, image_info.size, strict=True))
        size = (max(width, height),) * 2 if image_info.orientation > 1 else (width, height)
        for path in [record.file.parent] + [record.file] * (not record.has_per_image_file):
            groups[path] += [(box, (1, 1) if record.normalised else size) for box in record.boxes]
    for path in sorted(filter(groups.get, groups), reverse=True):
        boxes, sizes = zip(*groups[path], strict=True)
        scale = np.tile(sizes, 2)
        corners = np.array([box.corners for box in boxes]) / scale  # [N, 4], normalised
        invalid_count = _count_invalid_boxes(corners)
        if invalid_count < max(MIN_INVALID_COUNT, MIN_INVALID_FRACTION * len(boxes)):
            continue
        cause = f"{invalid_count:,} of the {len(boxes):,} boxes in {path} do not fit their image"
        for name, description in BOX_FORMATS.items():
            converted = np.array([apply_box_format(box, name).corners for box in boxes]) / scale
            require(
                _count_invalid_boxes(converted) > OVERFLOW_TOLERANCE * len(boxes),
                f"{cause}, but they do if each bbox is {name} ({description}). Set "
                f"data.box_format={name}, or the correct one of: {', '.join(BOX_FORMATS)}.",
            )
        require(
            (np.abs(corners - 0.5).max(axis=1) > 0.5 + WIDE_OVERFLOW_TOLERANCE).mean() <= 0.5,
            f"{cause}: each bbox may have another order or unit, or the images were resized. If "
            f"the boxes are correct, set data.box_format to clip them: {', '.join(BOX_FORMATS)}.",
        )


def _count_invalid_boxes(corners: np.ndarray) -> int:
    is_outside = np.abs(corners - 0.5).max(axis=1) > 0.5 + OVERFLOW_TOLERANCE
    return int((is_outside | (corners[:, 2:] < corners[:, :2]).any(axis=1)).sum())


def _sort_corners(boxes: np.ndarray) -> np.ndarray:
    first, second = boxes[:, :2], boxes[:, 2:]
    return np.hstack([np.minimum(first, second), np.maximum(first, second)])


def _to_oriented_pixels(
    boxes: np.ndarray, stated_size: Size, image_info: ImageInfo
) -> tuple[np.ndarray, list[BoxWarning]]:
    """Map `boxes` [N, 4] to the orientation-corrected image.

    `stated_size`, the image size in the label file, shows the orientation and scale at which the
    image was labelled.
    """

    def boxes_fit(size: Size) -> bool:
        return bool((boxes[:, 2:] <= np.add(size, FIT_TOLERANCE_PIXELS)).all())

    def matches_aspect(size: Size) -> bool:
        ratio = stated_size[0] * size[1] / (stated_size[1] * size[0])
        return abs(ratio - 1) < ASPECT_RATIO_TOLERANCE

    oriented_size, is_stated = image_info.size, min(stated_size) > 0
    is_transposed = image_info.orientation in TRANSPOSED_ORIENTATIONS
    stored_size = oriented_size[::-1] if is_transposed else oriented_size
    if stored_size != oriented_size:
        if is_stated:
            labelled_as_stored = matches_aspect(stored_size) and not matches_aspect(oriented_size)
        else:
            labelled_as_stored = boxes_fit(stored_size) and not boxes_fit(oriented_size)
        if labelled_as_stored:
            normalised = boxes / np.tile(stated_size if is_stated else stored_size, 2)
            rotated = _apply_orientation(normalised, image_info.orientation)
            message = "labelled without its EXIF orientation; boxes rotated."
            return rotated * np.tile(oriented_size, 2), [(ROTATED_IMAGES, message)]
    if is_stated and stated_size != oriented_size:
        description = "the labels state {:g}x{:g}, but the image is {}x{}".format(
            *stated_size, *oriented_size
        )
        could_be_resized = matches_aspect(oriented_size) or not boxes_fit(oriented_size)
        if boxes_fit(stated_size) and could_be_resized:
            scaled = boxes * np.tile(np.divide(oriented_size, stated_size), 2)
            return scaled, [(SIZE_MISMATCHES, f"{description}; boxes rescaled to the image.")]
        return boxes, [(SIZE_MISMATCHES, f"{description}; stated size ignored, boxes unchanged.")]
    if image_info.orientation > 1 and not (is_stated and stored_size != oriented_size):
        message = "has an EXIF orientation; labels assumed to follow it. Check the boxes."
        return boxes, [(ROTATED_IMAGES, message)]
    return boxes, []


def _apply_orientation(normalised_boxes: np.ndarray, orientation: int) -> np.ndarray:
    """Apply EXIF `orientation` (5 to 8) to boxes [N, 4] normalised to the stored image."""
    rotated = normalised_boxes[:, [1, 0, 3, 2]]
    if orientation in (6, 7):
        rotated[:, ::2] = 1 - rotated[:, ::2]
    if orientation in (7, 8):
        rotated[:, 1::2] = 1 - rotated[:, 1::2]
    return _sort_corners(rotated)
