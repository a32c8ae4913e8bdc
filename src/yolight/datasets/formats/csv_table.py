"""CSV and TSV tables with one box per row. The header determines the box format."""

import csv
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from yolight.datasets.formats import shapes
from yolight.datasets.formats.class_names import find_class_field, normalize_field_name
from yolight.datasets.formats.file_names import parse_split_name
from yolight.datasets.formats.parsing import (
    AnnotationError,
    ErrorContext,
    is_confidence_score,
    parse_image_size,
    parse_number,
    read_lines,
)
from yolight.datasets.formats.records import (
    DEFAULT_CLASS,
    UNLISTED_SPLIT,
    AnnotationRecord,
    AnnotationSource,
    Box,
    DatasetDirectory,
    create_box,
)
from yolight.errors import UserError

TABLE_SUFFIXES = (".csv", ".tsv")
# The normalised header names of each column, in order of precedence.
COLUMN_ALIASES = {
    "image": "filename file imagepath filepath imagename imagefile image path img imageid frame "
    "imgname imgpath imagefilename name",
    "x1": "xmin x1 left xtl minx",
    "y1": "ymin y1 top ytl miny",
    "x2": "xmax x2 right xbr maxx",
    "y2": "ymax y2 bottom ybr maxy",
    "x": "x bboxx",
    "y": "y bboxy",
    "cx": "xcenter xcentre cx centerx centrex",
    "cy": "ycenter ycentre cy centery centrey",
    "w": "bboxwidth boxwidth w width",
    "h": "bboxheight boxheight h height",
    "width": "imagewidth imgwidth width",
    "height": "imageheight imgheight height",
    "ignored": "difficult iscrowd ignore isgroupof",
    "split": "split subset set partition",
    "score": "score confidence conf",
}
QUADRILATERAL_COLUMNS = ("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4")
COLUMN_ALIASES |= {key: key for key in QUADRILATERAL_COLUMNS[4:]}
# The conversion to corners for each combination of box columns, in order of precedence.
BOX_CONVERTERS: dict[tuple[str, ...], Callable[..., list[float]]] = {
    QUADRILATERAL_COLUMNS: lambda *coordinates: shapes.compute_polygon_bounds(coordinates),
    ("x1", "y1", "x2", "y2"): shapes.XYXY_CONVERTERS["xyxy"],
    ("x1", "y1", "w", "h"): shapes.convert_xywh_to_xyxy,
    ("x", "y", "w", "h"): shapes.convert_xywh_to_xyxy,
    ("cx", "cy", "w", "h"): shapes.convert_cxcywh_to_xyxy,
}
OPTIONAL_COLUMNS = ("width", "height", "ignored", "split", "score")
OPEN_IMAGES_COLUMNS = {"imageid", "labelname", "xmin", "xmax", "ymin", "ymax"}
HEADER_SEARCH_LINES = 20  # title lines may precede the header
TEXT_SEARCH_ROWS = 1000  # examined to decide whether a column contains text
BOX_COLUMN_PATTERN = re.compile(r"(?i)\b(b?box(?:es)?|bounding.?box(?:es)?|coordinates)\b")
TEXT_CELL_PATTERN = re.compile(r"(?i)^(?!true$|false$|nan$)[^\W\d]")
DECIMAL_POINT_PATTERN = re.compile(r";\d+\.(\d\d?|\d{4,})(;|$)")  # not a thousands separator


class Header(NamedTuple):
    """The header row of a table that has an image column and box columns."""

    line_index: int  # starts at 0
    delimiter: str
    cells: list[str]
    column_indices: dict[str, int]  # by key of `COLUMN_ALIASES`
    box_columns: tuple[str, ...]  # a key of `BOX_CONVERTERS`


def find_files(directory: DatasetDirectory) -> list[Path]:
    """Return the tables of boxes, except those in the Open Images format."""
    headers = find_headers(directory)
    files = [file for file, header in headers.items() if not is_open_images_header(header)]
    # A headerless table next to valid ones must be reported, not skipped.
    label_directories = {file.parent for file in files}
    return files + [
        file
        for file in directory.get_files_with_suffix(*TABLE_SUFFIXES)
        if file not in headers
        and file.parent in label_directories
        and _starts_with_box_row(_read_first_lines(directory, file))
    ]


def find_candidate_files(directory: DatasetDirectory) -> list[Path]:
    """Return the tables that appear to contain boxes, with or without a supported header."""

    def may_contain_boxes(lines: list[str]) -> bool:
        first_line = "".join(lines[:1])
        has_box_column = "region_shape" in first_line or bool(BOX_COLUMN_PATTERN.search(first_line))
        return _starts_with_box_row(lines) or has_box_column

    files = directory.get_files_with_suffix(*TABLE_SUFFIXES)
    return [file for file in files if may_contain_boxes(_read_first_lines(directory, file))]


def find_headers(directory: DatasetDirectory) -> dict[Path, Header]:
    """Return the header of each table that has an image column and box columns."""
    return {
        file: header
        for file in directory.get_files_with_suffix(*TABLE_SUFFIXES)
        if (header := _parse_header(_read_first_lines(directory, file)))
    }


def is_open_images_header(header: Header) -> bool:
    """Return whether `header` has the columns of Open Images."""
    return set(map(normalize_field_name, header.cells)) >= OPEN_IMAGES_COLUMNS


def _read_first_lines(directory: DatasetDirectory, file: Path) -> list[str]:
    return directory.read_prefix(file).decode(errors="replace").splitlines()


def _starts_with_box_row(lines: list[str]) -> bool:
    """Return whether one of the first two lines has an image file name and four numbers."""
    return any(
        re.search(r"(?i)\.(jpe?g|png|bmp|tiff?|webp)\b", line)
        and len(re.findall(r"(?<![\w.])\d+(?:\.\d+)?(?![\w.])", line)) >= 4
        for line in lines[:2]
    )


def _parse_header(lines: list[str]) -> Header | None:
    for line_index, line in enumerate(lines[:HEADER_SEARCH_LINES]):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = [normalize_field_name(cell) for cell in cells]
            candidate_indices = {
                key: [names.index(alias) for alias in aliases.split() if alias in names]
                for key, aliases in COLUMN_ALIASES.items()
            }
            box_columns = next(
                (keys for keys in BOX_CONVERTERS if all(candidate_indices[key] for key in keys)),
                None,
            )
            if box_columns and candidate_indices["image"]:
                # Each column is used once: `width` is either the box width or the image width.
                indices = {key: candidate_indices[key][0] for key in ("image", *box_columns)}
                for key in OPTIONAL_COLUMNS:
                    used = indices.values()
                    if unused := [index for index in candidate_indices[key] if index not in used]:
                        indices[key] = unused[0]
                return Header(line_index, delimiter, cells, indices, box_columns)
    return None


def _describe_missing_header(file: Path, first_line: str) -> str:
    if "region_shape" in first_line:
        return f"{file} is VIA's CSV, which is not supported. Export the annotations as JSON."
    if match := BOX_COLUMN_PATTERN.search(first_line):
        return (
            f"{file} has each box in one cell, under `{match[1]}`, which is ambiguous. Split it "
            "into xmin,ymin,xmax,ymax for two corners, or x,y,w,h for a corner and a size."
        )
    return (
        f"{file} has no header that names its columns; it begins {first_line[:80]!r}. Add a header "
        "in the order of the columns, with the names filename and class, and xmin, ymin, xmax, "
        "ymax for two corners or x, y, w, h for the top left corner and a size."
    )


def read_file(directory: DatasetDirectory, file: Path) -> Iterable[AnnotationRecord]:
    """Return one record per image that the table names."""
    lines = read_lines(file)
    header = _parse_header(lines)
    if header is None:
        raise UserError(_describe_missing_header(file, next(filter(str.strip, lines), "")))
    rows = _parse_rows(lines, header)
    class_column = _find_class_column(directory, file, header, list(rows.values()))
    indices = header.column_indices | class_column
    # Spreadsheets use semicolons in locales with a decimal comma. A point may then be a thousands
    # separator, unless some number in the file can only have a decimal point.
    point_is_ambiguous = header.delimiter == ";" and not any(
        map(DECIMAL_POINT_PATTERN.search, lines)
    )
    records: dict[str, AnnotationRecord] = {}
    has_scores = False
    for line_number, cells in rows.items():
        with ErrorContext(f"{file}, line {line_number}"):
            if "".join(cells[len(header.cells) :]):
                raise AnnotationError("it has more cells than the header")
            row = {
                key: cells[index] if index < len(cells) else "" for key, index in indices.items()
            }
            if row["image"] not in records:
                records[row["image"]] = _create_record(file, row)
            if any(row[key] for key in header.box_columns):  # otherwise a background image
                box = _parse_box(row, cells, header, point_is_ambiguous)
                records[row["image"]].boxes.append(box)
            has_scores = has_scores or is_confidence_score(row.get("score"))
    has_split_names = any(record.split not in (None, UNLISTED_SPLIT) for record in records.values())
    source = AnnotationSource.SCORED if has_scores else AnnotationSource.UNKNOWN
    for record in records.values():
        record.annotation_source = source
        if not has_split_names:  # a column such as `set` then has another meaning
            record.split = parse_split_name(file.stem)
    return records.values()


def _parse_rows(lines: list[str], header: Header) -> dict[int, list[str]]:
    """Return the cells of each non-empty row after the header, by line number."""
    terminated_lines = (line + "\n" for line in lines[header.line_index :])
    reader = csv.reader(terminated_lines, delimiter=header.delimiter, skipinitialspace=True)
    rows = {}
    try:
        for cells in reader:
            if "".join(cells).strip() and cells != header.cells:
                rows[header.line_index + reader.line_num] = [cell.strip() for cell in cells]
    except csv.Error as error:
        line_number = header.line_index + reader.line_num
        raise AnnotationError(f"a quote before line {line_number} is not closed") from error
    return rows


def _find_class_column(
    directory: DatasetDirectory, file: Path, header: Header, rows: list[list[str]]
) -> dict[str, int]:
    """Return `{"class": column index}`, or an empty dict if the table has no class column."""
    used_indices = set(header.column_indices.values())
    unused_columns = {
        name: index for index, name in enumerate(header.cells) if index not in used_indices
    }

    def contains_text(index: int) -> bool:
        cells = (row[index] for row in rows[:TEXT_SEARCH_ROWS] if index < len(row))
        return any(map(TEXT_CELL_PATTERN.search, cells))

    text_columns = [name for name, index in unused_columns.items() if contains_text(index)]
    name = find_class_field(unused_columns, text_columns)
    if name is None:
        return {}
    if not re.search("class|label|categor|name|type", normalize_field_name(name)):
        message = f"`{name}` is used as the class column."
        directory.add_problem(file, "class columns inferred", message)
    return {"class": unused_columns[name]}


def _create_record(file: Path, row: dict[str, str]) -> AnnotationRecord:
    if not row["image"]:
        raise AnnotationError("its image cell is empty")
    size = parse_image_size(row.get("width"), row.get("height"))
    split = (parse_split_name(row["split"]) or UNLISTED_SPLIT) if row.get("split") else None
    if row.get("split", "").lower() == "trainval":
        split = "train"
    return AnnotationRecord(file, [row["image"]], [], size, split=split)


def _parse_box(
    row: dict[str, str], cells: list[str], header: Header, point_is_ambiguous: bool
) -> Box:
    if row.get("class") == "":
        raise AnnotationError("it has a box with no class")
    box_cells = [row[key] for key in header.box_columns]
    for cell in box_cells if point_is_ambiguous else ():
        if re.fullmatch(r"[1-9]\.\d{3}", cell):
            raise AnnotationError(
                f"{cell!r} may contain a thousands separator; save the numbers without one"
            )
    if header.delimiter == ";":
        box_cells = [cell.replace(",", ".") for cell in box_cells]
    values = list(map(parse_number, box_cells))
    fields = dict(zip(header.cells, cells, strict=False)) | {"ignore": row.get("ignored")}
    # pandas writes the class id 3 as `3.0`.
    class_name = re.sub(r"^(\d+)\.0$", r"\1", row.get("class", DEFAULT_CLASS))
    corners = BOX_CONVERTERS[header.box_columns](*values)
    return create_box(class_name, corners, fields, values if len(values) == 4 else ())
