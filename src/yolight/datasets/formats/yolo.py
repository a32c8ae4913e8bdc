"""YOLO text: one file per image, and one row per object: a class id, then normalised coordinates.

Four coordinates are a box as centre and size. More are a polygon, or a box followed by key points,
a confidence score or a track id. The files do not state which, so the row layout is taken from the
YAML's `task`, or inferred once from all rows.
"""

import re
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

import numpy as np
import yaml

from yolight.datasets.formats import shapes, text_files
from yolight.datasets.formats.class_names import CLASS_LIST_FILES, ClassListResolver
from yolight.datasets.formats.parsing import (
    AnnotationError,
    ErrorContext,
    parse_number,
    read_numbered_lines,
)
from yolight.datasets.formats.records import (
    AnnotationRecord,
    AnnotationSource,
    Box,
    DatasetDirectory,
)
from yolight.errors import UserError
from yolight.structures.samples import Dataset, Sample

IMAGE_DIRECTORY = "images/{split}"
MAX_NORMALISED_COORDINATE = 1.5
NORMALISED_ROW_PATTERN = re.compile(rb"\S+?[ \t,]+-?0?[.,]\d")
BOX_LENGTH, QUADRILATERAL_LENGTH = 4, 8  # values per row

# Layout inference.
MAX_SAMPLED_ROWS = 500  # whose geometry is tested, evenly spaced over the dataset
VISIBILITY_FLAGS = {0, 1, 2}
KEY_POINT_MARGIN = 0.25  # how far key points may be outside their box, as a fraction of its size
CENTRE_TOLERANCE, MIN_LONG_EDGE, MIN_SPIKE_DISTANCE = 0.15, 0.25, 1.5  # relative to polygon size
MAX_TESTED_EDGES = 100  # for self-intersection
HIGH_ROW_FRACTION, LOW_ROW_FRACTION = 0.8, 0.5

Row = Sequence[float]  # the values after the class id


class RowLayout(Enum):
    """The meaning of the values in rows that have more than four."""

    BOX_FIRST = auto()  # a box, then any other values
    TRACK_ID_FIRST = auto()  # a track id, then a box, as in JDE and FairMOT
    POLYGON = auto()
    POLYGON_WITH_SCORE_OR_ID = auto()  # followed by a confidence score or a track id
    POLYGON_WITH_SCORE_AND_ID = auto()
    AMBIGUOUS = auto()


# The number of values after the polygon, for each polygon layout.
POLYGON_TRAILING_COUNTS = {
    RowLayout.POLYGON: 0,
    RowLayout.POLYGON_WITH_SCORE_OR_ID: 1,
    RowLayout.POLYGON_WITH_SCORE_AND_ID: 2,
}
TASK_LAYOUTS = {"pose": RowLayout.BOX_FIRST, "segment": RowLayout.POLYGON, "obb": RowLayout.POLYGON}


class ParsedLine(NamedTuple):
    """One non-blank line of a label file."""

    line_number: int
    class_id: float
    values: list[float]


def find_files(directory: DatasetDirectory) -> list[Path]:
    """Return the YOLO label files."""
    return [
        file
        for file in text_files.find_label_files(directory, "yolo")
        if _starts_normalised(directory, file) or directory.matches_image_name(file)
    ]


def find_candidate_files(directory: DatasetDirectory) -> list[Path]:
    """Return label files that have no image, are empty, or have class names instead of ids."""
    empty_files = [
        file
        for file in directory.get_files_with_suffix(".txt")
        if file.name.lower() not in CLASS_LIST_FILES
        and not directory.read_prefix(file)
        and directory.matches_image_name(file)
    ]
    files_with_ids = text_files.find_by_first_row(directory, "yolo")
    files_with_names = text_files.find_by_first_row(directory, "yolo_with_class_name")
    return [
        *(file for file in files_with_ids if _starts_normalised(directory, file)),
        *empty_files,
        *filter(directory.matches_image_name, files_with_names),
    ]


def _starts_normalised(directory: DatasetDirectory, file: Path) -> bool:
    return bool(NORMALISED_ROW_PATTERN.match(directory.read_prefix(file)))


def read_records(directory: DatasetDirectory, files: list[Path]) -> list[AnnotationRecord]:
    """Return one record per readable file, with normalised corners."""
    lines_by_file = dict(directory.read_files(files, lambda file: [(file, _parse_lines(file))]))
    layout = _select_layout(lines_by_file, directory.yolo_task)
    resolver = ClassListResolver(directory)

    def create_record(file: Path) -> list[AnnotationRecord]:
        record = AnnotationRecord(file, [file.name], [], normalised=True)
        class_list = resolver.resolve_class_list(file)
        for line_number, class_id, row in lines_by_file[file]:
            with ErrorContext(f"{file}, line {line_number}"):
                record.boxes.append(_create_box(class_list.get_name(class_id), row, layout))
            if len(row) > BOX_LENGTH and _has_score(row, layout):
                record.annotation_source = AnnotationSource.SCORED
        return [record]

    return directory.read_files(lines_by_file, create_record)


def _parse_lines(file: Path) -> list[ParsedLine]:
    lines = []
    for line_number, line in read_numbered_lines(file):
        # Commas are delimiters only if the line has no whitespace. Otherwise they are decimal.
        cells = line.split() if len(line.split()) > 1 else line.rstrip(",").split(",")
        with ErrorContext(f"{file}, line {line_number}"):
            if line[0].isalpha():
                raise AnnotationError(
                    f"it begins with {cells[0]!r}, where a class id is required; replace each "
                    "class name with its index in classes.txt, and remove any header"
                )
            values = [parse_number(cell.rstrip(",")) for cell in cells]
        lines.append(ParsedLine(line_number, values[0], values[1:]))
    return lines


def _create_box(class_name: str, row: list[float], layout: RowLayout) -> Box:
    coordinates = get_coordinates(row, layout)
    if len(coordinates) < BOX_LENGTH or len(coordinates) % 2:
        raise AnnotationError(
            f"it has {len(row) + 1} numbers, but a row is a class id followed by x, y, width and "
            "height, or by the x, y pairs of a polygon"
        )
    if max(coordinates) > MAX_NORMALISED_COORDINATE:
        raise AnnotationError(
            "it contains pixel values, but YOLO requires the box centre and size normalised by "
            "the image width and height"
        )
    values = coordinates if len(coordinates) == BOX_LENGTH else ()
    return Box(class_name, compute_corners(coordinates), values=values)


def get_coordinates(row: Row, layout: RowLayout) -> Row:
    """Return the values of `row` that locate its object: a box's four, or a polygon's."""
    if layout is RowLayout.TRACK_ID_FIRST and len(row) > BOX_LENGTH:
        return row[1:]
    if layout in POLYGON_TRAILING_COUNTS and len(row) > BOX_LENGTH + 1:
        return row[: len(row) - POLYGON_TRAILING_COUNTS[layout]]
    return row[:BOX_LENGTH]


def compute_corners(coordinates: Row) -> list[float]:
    """Return (x1, y1, x2, y2) of a box as centre and size, or of a polygon."""
    if len(coordinates) == BOX_LENGTH:
        coordinates = shapes.convert_cxcywh_to_xyxy(*coordinates)
    return shapes.compute_polygon_bounds(coordinates)


def _has_score(row: Row, layout: RowLayout) -> bool:
    trailing = row[len(get_coordinates(row, layout)) :]
    may_be_score = len(trailing) == 1 or (len(trailing) == 2 and trailing[1].is_integer())
    return may_be_score and layout is not RowLayout.TRACK_ID_FIRST and 0 < trailing[0] < 1


def _select_layout(lines_by_file: dict[Path, list[ParsedLine]], task: str) -> RowLayout:
    """Return the layout of the YAML's `task`, or the inferred one. Raise if it is ambiguous."""
    long_lines = [
        (file, line)
        for file, lines in lines_by_file.items()
        for line in lines
        if len(line.values) > BOX_LENGTH
    ]
    layout = infer_layout([line.values for _, line in long_lines])
    # For a polygon task, an inferred polygon layout is more specific: it counts trailing values.
    if task in TASK_LAYOUTS and not (task != "pose" and layout in POLYGON_TRAILING_COUNTS):
        return TASK_LAYOUTS[task]
    if layout is not RowLayout.AMBIGUOUS:
        return layout
    file, line = long_lines[0]
    cause = f"{file}, line {line.line_number} has {len(line.values) + 1} numbers, as other rows do"
    if len(line.values) == BOX_LENGTH + 1:
        raise UserError(
            f"{cause}, but they are not a class id, a box and a confidence or track id. If the "
            "last is an angle, export the four corners; if the second is a confidence, put it last."
        )
    raise UserError(
        f"{cause}, and they match neither a polygon nor a box with key points. Set "
        "`task: segment` or `task: pose` in the dataset's data.yaml."
    )


def infer_layout(rows: Sequence[Row]) -> RowLayout:
    """Infer the layout from `rows`, all rows of the dataset that have more than four values."""
    if not rows:
        return RowLayout.BOX_FIRST
    if all(len(row) == BOX_LENGTH + 1 for row in rows):
        return _infer_five_value_layout(np.array(rows))
    long_rows = [row for row in rows if len(row) > BOX_LENGTH + 1]
    ends_with_id = all(row[-1].is_integer() and row[-1] != 0 for row in long_rows)
    if ends_with_id and all(len(row) == BOX_LENGTH + 2 for row in long_rows):
        return RowLayout.BOX_FIRST
    if all(map(_has_visibility_flags, long_rows)):
        return RowLayout.BOX_FIRST
    sampled_rows = [np.array(row) for row in long_rows[:: 1 + len(long_rows) // MAX_SAMPLED_ROWS]]
    key_point_fraction = np.mean(
        [_box_contains_points(row, 2) or _box_contains_points(row, 3) for row in sampled_rows]
    )
    implausible_fraction = np.mean([_is_implausible_polygon(row) for row in sampled_rows])
    if key_point_fraction >= HIGH_ROW_FRACTION and implausible_fraction >= LOW_ROW_FRACTION:
        return RowLayout.BOX_FIRST
    lengths = {len(row) for row in long_rows}
    has_fixed_length = len(lengths) == 1 and lengths != {QUADRILATERAL_LENGTH}
    if implausible_fraction >= HIGH_ROW_FRACTION and has_fixed_length:
        return RowLayout.AMBIGUOUS
    if all(len(row) % 2 for row in long_rows):
        return RowLayout.POLYGON_WITH_SCORE_OR_ID
    has_track_ids = ends_with_id and any(row[-1] > 1 for row in long_rows)
    return RowLayout.POLYGON_WITH_SCORE_AND_ID if has_track_ids else RowLayout.POLYGON


def _infer_five_value_layout(rows: np.ndarray) -> RowLayout:
    """Infer the layout of `rows` [N, 5]."""
    first, last = rows[:, 0], rows[:, -1]
    if (first == first.round()).all() and (rows[:, 1:] <= 1).all():
        return RowLayout.TRACK_ID_FIRST
    ends_with_angle = not ((last == last.round()).all() or ((last >= 0) & (last <= 1)).all())
    # If the score is first, the first four values mostly form boxes that exceed the image.
    starts_with_score = (
        _is_inside_image(rows[:, :BOX_LENGTH]).mean() < LOW_ROW_FRACTION
        and _is_inside_image(rows[:, 1:]).mean() >= HIGH_ROW_FRACTION
    )
    is_in_pixels = rows[:, :BOX_LENGTH].max() > 2  # `_create_box` has a specific error for that
    is_ambiguous = (ends_with_angle or starts_with_score) and not is_in_pixels
    return RowLayout.AMBIGUOUS if is_ambiguous else RowLayout.BOX_FIRST


def _is_inside_image(boxes: np.ndarray) -> np.ndarray:
    """Return [N]: whether each of `boxes` [N, 4], as centre and size, is within 5% of the image."""
    return (np.abs(boxes[:, :2] - 0.5) + boxes[:, 2:] / 2 <= 0.55).all(axis=1)


def _has_visibility_flags(row: Row) -> bool:
    flags = row[BOX_LENGTH + 2 :: 3]
    has_only_triplets = (len(row) - BOX_LENGTH) % 3 == 0  # otherwise a score or track id follows
    return VISIBILITY_FLAGS.issuperset(flags) and (has_only_triplets or 2 in flags)


def _box_contains_points(row: np.ndarray, stride: int) -> bool:
    """Return whether `row` is a box that contains its key points, of `stride` values each."""
    centre, size, remainder = row[:2], row[2:BOX_LENGTH], row[BOX_LENGTH:]
    points = remainder[: len(remainder) // stride * stride].reshape(-1, stride)[:, :2]
    visible_points = points[(points > 0).any(axis=1)]  # a missing point is (0, 0) or (-1, -1)
    is_inside = np.abs(visible_points - centre) <= size * (0.5 + KEY_POINT_MARGIN)
    return len(points) > 0 and bool(is_inside.all())


def _is_implausible_polygon(row: np.ndarray) -> bool:
    """Return whether `row` is implausible as a polygon, as a box with key points usually is."""
    points = row[: len(row) // 2 * 2].reshape(-1, 2)
    first, second, others = points[0], points[1], points[2:]
    has_missing_points = (others == -1).all(axis=1).any() or (others == 0).all(axis=1).sum() > 1
    has_triplets = (
        len(row) % 3 == 1 and _box_contains_points(row, 3) and not _box_contains_points(row, 2)
    )
    # Read as vertices, a box's centre is in the middle of the polygon and its size is a spike.
    low, high = others.min(axis=0), others.max(axis=0)
    starts_in_centre = (np.abs(first - (low + high) / 2) < CENTRE_TOLERANCE * (high - low)).all()
    extent = np.ptp([low, high, first], axis=0).max()
    has_spike = np.maximum(low - second, second - high).max() > MIN_SPIKE_DISTANCE * extent
    if has_missing_points or has_triplets or starts_in_centre or has_spike:
        return True
    # Polygons that were merged from parts also self-intersect, but their first edge is short.
    starts_with_long_edge = np.abs(second - first).max() > MIN_LONG_EDGE * extent
    return bool(starts_with_long_edge and _is_self_intersecting(points[:MAX_TESTED_EDGES]))


def _is_self_intersecting(points: np.ndarray) -> bool:
    """Test the polygon `points` [N, 2]. Two edges cross if each separates the other's endpoints."""
    edges = np.roll(points, -1, axis=0) - points  # [N, 2]
    offsets = points[None] - points[:, None]  # [edge, point, 2]
    cross_products = edges[:, None, 0] * offsets[..., 1] - edges[:, None, 1] * offsets[..., 0]
    separates = cross_products * np.roll(cross_products, -1, axis=1) < -1e-14  # [edge, other edge]
    return bool((separates & separates.T).any())


def serialize_dataset(dataset: Dataset) -> Iterator[tuple[str, str]]:
    """Yield the relative path and text of `data.yaml`, `classes.txt` and each label file."""
    config = {
        **{split: IMAGE_DIRECTORY.format(split=split) for split in dataset.non_empty_splits},
        "nc": len(dataset.classes),
        "names": dict(enumerate(dataset.classes)),
    }
    yield "data.yaml", yaml.safe_dump(config, allow_unicode=True, sort_keys=False)
    yield "classes.txt", "".join(f"{name}\n" for name in dataset.classes)
    for split, samples in dataset.non_empty_splits.items():
        for sample in samples:
            text = serialize_sample(sample, dataset.classes)
            yield f"labels/{split}/{sample.path.stem}.txt", text


def serialize_sample(sample: Sample, classes: Sequence[str]) -> str:
    """Return the label file of `sample`, without ignored regions, which the format cannot store.

    `classes` is unused: it gives this function the signature of `voc.serialize_sample`.
    """
    width, height = sample.size
    rows = []
    for class_index, (x1, y1, x2, y2), is_ignored in sample.iterate_objects():
        if not is_ignored:
            centre = f"{(x1 + x2) / 2 / width:.6f} {(y1 + y2) / 2 / height:.6f}"
            size = f"{(x2 - x1) / width:.6f} {(y2 - y1) / height:.6f}"
            rows.append(f"{class_index} {centre} {size}\n")
    return "".join(rows)
