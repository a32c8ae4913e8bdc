"""The configuration file of a YOLO dataset: a YAML with any name, or Darknet's `.data`."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from yolight.datasets.formats.file_names import parse_split_name
from yolight.datasets.formats.parsing import MAX_YAML_BYTES, read_numbered_lines, read_yaml
from yolight.errors import require

YAML_SUFFIXES = (".yaml", ".yml")
MAX_CLASS_ID = 65_535
CONFIG_PATTERN = re.compile(rb"""\bnames["' ]*[:=]|(?m:^train: *["']?[\w.:-]*(/|\.txt))""")


@dataclass(frozen=True)
class YoloConfig:
    """The parsed content of a dataset configuration file."""

    file: Path
    class_names: dict[int, str]  # by class id
    split_entries: dict[str, list[str]]  # each split's directories and image lists, unresolved
    base_path: str = ""  # `path:`, which the entries are relative to
    task: str = ""  # such as `pose` or `segment`; empty if the file does not state it

    def resolve_entry(self, entry: str) -> Path | None:
        """Return the existing path that a split's `entry` refers to, or None."""
        entry, base_path = entry.replace("\\", "/"), self.base_path.replace("\\", "/")
        config_directory = self.file.parent
        candidates = [config_directory / base_path / entry] if base_path else []
        # Roboflow writes `../train/images` for a directory that is next to the YAML.
        candidates += [config_directory / entry.removeprefix("../"), config_directory / entry]
        if self.base_path.strip("./"):  # the last component of a stale `path:` may still exist
            candidates.insert(1, config_directory / Path(base_path).name / entry)
        # Unlike `resolve`, `normpath` keeps symlinks, as a directory listing does.
        return next((Path(os.path.normpath(path)) for path in candidates if path.exists()), None)


def find_configs(files: Iterable[Path]) -> list[YoloConfig]:
    """Read those of `files` that declare class names or splits."""
    configs = []
    for file in files:
        with file.open("rb") as stream:
            prefix = stream.read(MAX_YAML_BYTES).replace(b"\0", b"")
        if CONFIG_PATTERN.search(prefix):
            configs.append(read_config(file))
    return [config for config in configs if config.class_names or config.split_entries]


def read_config(file: Path) -> YoloConfig:
    """Read a dataset YAML or a Darknet `.data` file."""
    content = _read_darknet_data(file) if file.suffix.lower() == ".data" else read_yaml(file)
    content = content if isinstance(content, dict) else {}
    split_entries: dict[str, list[str]] = {}
    for key, value in content.items():
        split = parse_split_name(key, exact=True)
        if split and key != "eval" and isinstance(value, str | list):
            paths = _require_strings(value if isinstance(value, list) else [value], key, file)
            paths = [path for path in paths if path not in ("", "null", "~")]
            split_entries.setdefault(split, []).extend(paths)
    base_path, task = _require_strings(
        [content.get("path", ""), content.get("task", "")], "path", file
    )
    task = "pose" if "kpt_shape" in content or "nkpt" in content else task
    split_entries = {split: entries for split, entries in split_entries.items() if entries}
    class_names = _parse_class_names(content.get("names"), file)
    return YoloConfig(file, class_names, split_entries, base_path, task)


def _read_darknet_data(file: Path) -> dict[str, str]:
    assignments = (line.partition("=") for _, line in read_numbered_lines(file))
    return {key.strip(): value.strip() for key, _, value in assignments}


def _parse_class_names(names: Any, file: Path) -> dict[int, str]:
    if isinstance(names, list):
        return dict(enumerate(_require_strings(names, "names", file)))
    if not isinstance(names, dict):
        return {}
    require(
        all(key.isdecimal() and float(key) <= MAX_CLASS_ID for key in names),
        f"{file}: keys under `names:` must be class ids up to {MAX_CLASS_ID:,}, as in `0: cat`.",
    )
    class_names = _require_strings(list(names.values()), "names", file)
    return dict(zip(map(int, names), class_names, strict=True))


def _require_strings(values: list[Any], key: str, file: Path) -> list[str]:
    """Return `values`. Nested values are rejected untraversed, so an alias bomb costs nothing."""
    require(
        all(isinstance(value, str) for value in values),
        f"{file}: `{key}:` contains nested lists or aliases of them. Write its values as strings.",
    )
    return values
