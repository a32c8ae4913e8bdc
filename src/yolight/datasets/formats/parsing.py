"""Parsers for text, JSON, XML, YAML and numbers, whose errors name the file and the record."""

import json
import math
import re
from pathlib import Path
from typing import Any

import yaml
from lxml import etree

from yolight.errors import UserError, require

MAX_LABEL_FILE_BYTES = 2**30
MAX_YAML_BYTES = 2**20
NESTING_ERROR = "is nested too deeply for a label file. Remove it."
ENCODING_ERROR = "is not UTF-8 text. Save it as UTF-8."


class AnnotationError(Exception):
    """An invalid annotation. The message is `cause` or `cause; suggested fix`.

    `ErrorContext` adds the location.
    """


class ErrorContext:
    """Context manager that converts parsing errors to a `UserError` that names `location`.

    Args:
        location: A label file, or a record in it, such as `labels/a.txt, line 3`.
    """

    def __init__(self, location: object) -> None:
        self.location = location

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, AnnotationError):
            cause = str(error)
        elif isinstance(error, KeyError):
            cause = f"it lacks the field {error}"
        elif isinstance(error, OSError):
            cause = str(error.strerror).lower()
        elif isinstance(error, ValueError | LookupError | TypeError | AttributeError):
            cause = "its structure does not match the format"
        else:
            return
        default_fix = "" if "; " in cause else " Correct the file."
        raise UserError(f"{self.location} cannot be read: {cause}.{default_fix}") from error


def read_bytes(path: Path) -> bytes:
    """Return the content of a label file of at most `MAX_LABEL_FILE_BYTES`."""
    require(
        path.stat().st_size <= MAX_LABEL_FILE_BYTES,
        f"{path} exceeds the limit of 1 GiB for a label file. Split it into smaller files.",
    )
    return path.read_bytes()


def read_lines(path: Path) -> list[str]:
    """Return the lines of a UTF-8 file, with or without a byte order mark."""
    try:
        text = read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} {ENCODING_ERROR}") from error
    return re.split(r"\r*\n|\r", text)


def read_numbered_lines(path: Path) -> list[tuple[int, str]]:
    """Return the line number, starting at 1, and the stripped text of each non-blank line."""
    lines = enumerate(read_lines(path), 1)
    return [(line_number, line.strip()) for line_number, line in lines if line.strip()]


def parse_json(text: str | bytes, location: object) -> Any:
    """Parse `text` as JSON. Errors name `location`."""
    try:
        return json.loads(text)
    except RecursionError as error:
        raise UserError(f"{location} {NESTING_ERROR}") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{location} {ENCODING_ERROR}") from error
    except json.JSONDecodeError as error:
        raise UserError(
            f"{location} cannot be read: its JSON is malformed or truncated at line "
            f"{error.lineno}, column {error.colno}. Export it again."
        ) from error


def read_json(path: Path) -> Any:
    """Return the parsed content of a JSON file."""
    return parse_json(read_bytes(path), path)


def read_xml(path: Path) -> Any:
    """Return the root element of an XML file. Entity declarations are rejected."""
    parser = etree.XMLParser(resolve_entities=False, no_network=True)
    try:
        root = etree.fromstring(read_bytes(path).lstrip(), parser)
    except etree.XMLSyntaxError as error:
        require("Excessive depth" not in error.msg, f"{path} {NESTING_ERROR}")
        raise UserError(
            f"{path} cannot be read: its XML is malformed or truncated ({error.msg}). "
            "Correct it, or export it again."
        ) from error
    declarations = root.getroottree().docinfo.internalDTD
    require(
        declarations is None or not declarations.entities(),
        f"{path} declares XML entities, which are not supported. Replace them with their values.",
    )
    return root


def read_yaml(path: Path) -> Any:
    """Return the parsed content of a YAML file. Aliases are shared, not copied.

    Every scalar stays a string, so that a class named `no` does not become False.
    """
    require(
        path.stat().st_size <= MAX_YAML_BYTES,
        f"{path} exceeds the limit of 1 MiB for a dataset YAML. Remove it.",
    )
    try:
        return yaml.load("\n".join(read_lines(path)), yaml.BaseLoader)
    except RecursionError as error:
        raise UserError(f"{path} {NESTING_ERROR}") from error
    except yaml.YAMLError as error:
        cause = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        raise UserError(f"{path} is not valid YAML: {cause}. Correct the file.") from error


def parse_number(raw_value: Any) -> float:
    """Parse a finite number that has a decimal point or a decimal comma."""
    text = raw_value
    if isinstance(text, str) and "," in text:
        if re.fullmatch(r"[1-9]\d?,\d{3}", text.strip()):
            raise AnnotationError(
                f"{raw_value!r} may contain a decimal comma or a thousands separator; "
                "write it with a decimal point"
            )
        text = text.replace(",", ".")
    try:
        value = float(text)
    except (TypeError, ValueError, OverflowError) as error:
        is_missing = text is None or not str(text).strip()
        cause = "a coordinate is missing" if is_missing else f"{raw_value!r:.40} is not a number"
        raise AnnotationError(cause) from error
    if not math.isfinite(value):
        raise AnnotationError(f"{raw_value!r} is not a finite number")
    return value


def parse_number_fields(fields: Any, *keys: str) -> list[float]:
    """Parse the values under `keys` of a dict, or of an XML element's attributes."""
    return [parse_number(fields[key]) for key in keys]


def flatten_numbers(values: Any) -> list[float]:
    """Return the numbers in a list of any depth."""
    if not isinstance(values, list):
        return [parse_number(values)]
    return [value for item in values for value in flatten_numbers(item)]


def get_items(collection: Any) -> list[Any]:
    """Return the items of a JSON array, or the values of an object that is keyed by id."""
    return list(collection.values()) if isinstance(collection, dict) else collection


def normalize_id(value: Any) -> str:
    """Return the canonical form of an id: `1`, `1.0` and `"0001"` are all `"1"`."""
    return re.sub(r"^0*(\d+?)(\.0*)?$", r"\1", str(value).strip())


def parse_image_size(width: Any, height: Any) -> tuple[float, float]:
    """Parse the image size in a label file. Return (0, 0) if it is missing or invalid."""
    try:
        return parse_number(width), parse_number(height)
    except AnnotationError:  # the size of the image file is used instead
        return 0, 0


def parse_flag(value: Any) -> bool:
    """Return whether `value` is 1, `true` or `yes`, as a string or otherwise."""
    return str(value).strip().lower() in ("1", "1.0", "true", "yes")


def is_confidence_score(value: Any) -> bool:
    """Return whether `value` is a model's score. Tools give manual boxes no score, or 1."""
    try:
        return value is not None and 0 < parse_number(value) < 1
    except AnnotationError:
        return False
