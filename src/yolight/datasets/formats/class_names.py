"""Sources of class names: declared class lists, and the field of an annotation that has the class.

A class list comes from `data.names`, a dataset YAML, or a file such as `classes.txt`.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from yolight.datasets.formats.parsing import (
    AnnotationError,
    read_json,
    read_lines,
    read_numbered_lines,
    read_xml,
)
from yolight.datasets.formats.records import DatasetDirectory
from yolight.errors import UserError, require

CLASS_LIST_FILES = ("classes.txt", "labels.txt", "names.txt", "class_names.txt", "_darknet.labels")

# Normalised field names, in order of precedence.
CLASS_FIELD_NAMES = (
    "class classname label labelname category categoryname name type classid categoryid "
    "classes labels categories cls tag tags kind species object objects target labelid "
    "classindex classidx clsid labelindex labelidx"
)
CLASS_SUFFIX_PATTERN = re.compile(
    r"(class|label|category|type|tag|species|objectname)(s|es|name)?$"
)
NON_CLASS_PATTERN = re.compile(
    r"^(is|has|image|img|file)|(id|by|at|path|url)$|source|annotator|author|user|date|time|note"
    r"|comment|descr|licen|camera|folder|bbox|pose|quality|occlu|trunc|difficult|ignore|unnamed"
    r"|video|scene|sequence|location|^$|rater|labell?er|reader|worker|creator"
)


class ClassList(NamedTuple):
    """Class names by class id."""

    names: dict[int, str]
    source: str  # where the names are declared, for error messages
    first_blank_id: int | None = None  # the class id of the first blank line in the file

    def get_name(self, class_id: float) -> str:
        """Return the name of `class_id`. Raise `AnnotationError` if it is missing or ambiguous."""
        if self.first_blank_id is not None and class_id >= self.first_blank_id:
            raise AnnotationError(
                f"line {self.first_blank_id + 1} of {self.source} is blank, so class id "
                f"{class_id:g} is ambiguous; put a name on that line if it counts as an id, or "
                "delete the line"
            )
        if class_id not in self.names:
            raise AnnotationError(f"class id {class_id:g} has no name; add it to {self.source}")
        return self.names[int(class_id)]


class ClassListResolver:
    """Selects the class list for each label file that refers to classes by id."""

    def __init__(self, directory: DatasetDirectory) -> None:
        self._directory = directory
        self._list_files: dict[Path, list[Path]] = {}  # by parent directory
        for file in directory.get_files_with_suffix(".txt", ".labels", ".names"):
            if _is_class_list_file(file):
                self._list_files.setdefault(file.parent, []).append(file)
        self._cache: dict[Path, ClassList] = {}  # by label directory

    def resolve_class_list(self, label_file: Path) -> ClassList:
        """Return the class list for `label_file`, and add it to the directory's `class_lists`.

        `data.names` has precedence, then the nearest YAML above the file, then the nearest list.
        """
        label_directory = label_file.parent
        if label_directory not in self._cache:
            self._cache[label_directory] = self._select_class_list(label_directory)
            self._directory.class_lists.append(_fill_gaps(self._cache[label_directory].names))
        return self._cache[label_directory]

    def _select_class_list(self, label_directory: Path) -> ClassList:
        if self._directory.class_names:
            return ClassList(dict(enumerate(map(str, self._directory.class_names))), "data.names")
        yaml_lists = {
            yaml_directory: ClassList(names, f"the YAML in {yaml_directory}")
            for yaml_directory, names in self._directory.yaml_class_names.items()
        }
        nearest_files = None
        for ancestor in (label_directory, *label_directory.parents):
            if ancestor in yaml_lists:
                return _prefer_reordered_list(yaml_lists[ancestor], nearest_files)
            if ancestor in self._list_files and nearest_files is None:
                nearest_files = self._list_files[ancestor]
        if nearest_files is None and yaml_lists:  # such as configs/data.yaml
            return _select_longest_list(list(yaml_lists.values()), label_directory)
        files = nearest_files or [file for group in self._list_files.values() for file in group]
        if not files:
            return ClassList({}, "a classes.txt next to the labels, or set 'data.names=[a,b]'")
        return _select_longest_list([_read_class_list(file) for file in files], label_directory)


def find_class_lists(directory: DatasetDirectory) -> list[list[str]]:
    """Return the class lists that accompany annotations which name their classes themselves."""
    class_lists = [list(map(str, directory.class_names or []))]
    class_lists += map(_fill_gaps, directory.yaml_class_names.values())
    for file in directory.other_files:
        name = file.name.lower()
        with suppress(UserError, LookupError, TypeError):  # no box depends on these files
            if _is_class_list_file(file):
                class_lists.append(list(_read_class_list(file).names.values()))
            elif name == "labelmap.txt":
                # CVAT adds a comment, and the background colour of its masks.
                lines = (line for _, line in read_numbered_lines(file))
                lines = (line for line in lines if not line.startswith(("#", "background:0,0,0")))
                class_lists.append([line.split(":")[0] for line in lines])
            elif name == "dataset_meta.json":
                class_lists.append(list(map(str, read_json(file)["labels"])))
            elif name == "label_config.xml":
                class_lists.append(read_xml(file).xpath("//Label/@value", smart_strings=False))
    return class_lists


def _is_class_list_file(file: Path) -> bool:
    name = file.name.lower()
    return name in CLASS_LIST_FILES or name.endswith(".names")


def _fill_gaps(names: dict[int, str]) -> list[str]:
    return [names.get(class_id, "") for class_id in range(max(names, default=-1) + 1)]


def _prefer_reordered_list(yaml_list: ClassList, nearest_files: list[Path] | None) -> ClassList:
    """Return a labelling tool's list if it has the YAML's classes in another order.

    Otherwise return `yaml_list`: a list with other names predates a rename or removal of classes.
    """
    for class_list in map(_read_class_list, nearest_files or []):
        is_subset = set(class_list.names.values()) <= set(yaml_list.names.values())
        has_same_ids = class_list.names.items() <= yaml_list.names.items()
        if is_subset and class_list.first_blank_id is None and not has_same_ids:
            return class_list
    return yaml_list


def _select_longest_list(class_lists: list[ClassList], label_directory: Path) -> ClassList:
    """Return the longest of `class_lists`. All others must be consistent with it."""
    longest = max(class_lists, key=lambda class_list: len(class_list.names))
    for class_list in class_lists:
        require(
            class_list.names.items() <= longest.names.items(),
            f"{class_list.source} and {longest.source} name the classes differently. Put the list "
            f"that matches the labels in {label_directory} there, as its only classes.txt.",
        )
    return longest


def _read_class_list(file: Path) -> ClassList:
    lines = [line.strip() for line in read_lines(file)]
    while lines and not lines[-1]:
        lines.pop()
    id_matches = [
        re.fullmatch(rf"{class_id}(?:\s*[:,]\s*|\s+)(\S.*)", line)
        for class_id, line in enumerate(lines)
    ]
    if len(lines) > 1 and all(id_matches):  # "0 cat", "1 dog"
        lines = [match[1] for match in id_matches if match]
    return ClassList(dict(enumerate(lines)), str(file), lines.index("") if "" in lines else None)


def normalize_field_name(field_name: str) -> str:
    """Return `field_name` in lower case, without spaces and punctuation."""
    return re.sub(r"[\W_]", "", field_name.lower())


def find_class_field(field_names: Iterable[str], text_field_names: Iterable[str]) -> str | None:
    """Return the table column or region attribute that contains the class, or None.

    A field that is named like a class has precedence. Otherwise it is the only text field whose
    name does not denote something else.

    Args:
        field_names: The names of all fields.
        text_field_names: Those of `field_names` whose values are text.

    Raises:
        AnnotationError: Several fields are equally likely.
    """
    fields = {normalize_field_name(field): field for field in reversed(list(field_names))}
    for name in CLASS_FIELD_NAMES.split():
        if name in fields:
            return fields[name]
    eligible = {name: field for name, field in fields.items() if not NON_CLASS_PATTERN.search(name)}
    candidates = [field for name, field in eligible.items() if CLASS_SUFFIX_PATTERN.search(name)]
    candidates = candidates or [
        field for field in text_field_names if normalize_field_name(field) in eligible
    ]
    if len(candidates) > 1:
        raise AnnotationError(
            f"{' or '.join(sorted(candidates))} may contain the class; "
            "rename the class field to `class`"
        )
    return candidates[0] if candidates else None
