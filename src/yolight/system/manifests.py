"""The files that record what a command wrote into an output directory, and their readers.

| File | Content |
|---|---|
| `.yolight-COMMAND.json` | The manifest: the SHA-256 digest of each result, by relative path |
| `.yolight-COMMAND.sources` | A `SourceRecord`. Absent in format 2 |
| `yolight-COMMAND.incomplete` | The marker: it exists only while the results are incomplete |
"""

import hashlib
import json
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from yolight.errors import UserError, require
from yolight.system.files import compute_file_digest

log = logging.getLogger(__name__)

DATASET_COMMANDS = ("convert", "label")
IMAGE_WRITING_COMMANDS = ("predict", *DATASET_COMMANDS)
SOURCE_KEY_LENGTH = 16

SourceName = str | os.PathLike[str]  # a local path, or a string such as a URL


@dataclass
class SourceRecord:
    """The sources of the results in an output directory.

    Attributes:
        sources: For each source key, whether the source was processed to its end.
        is_recording: Whether a source was live, so that the results cannot be reproduced.
    """

    sources: dict[str, bool] = field(default_factory=dict)
    is_recording: bool = False

    def add_source(self, source: SourceName, is_complete: bool = True) -> None:
        """Record that `source` has results."""
        self.sources[compute_source_key(source)] = is_complete

    def to_json(self) -> str:
        """Return the content of the record's file."""
        return json.dumps(asdict(self))


def compute_source_key(source: SourceName) -> str:
    """Return a hash that identifies `source` without disclosing its path or URL."""
    name = source if isinstance(source, str) else os.path.realpath(source)
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:SOURCE_KEY_LENGTH]


def get_manifest_path(directory: Path, command: str) -> Path:
    """Return the path of the manifest of `command` in `directory`."""
    return directory / f".yolight-{command}.json"


def get_source_record_path(directory: Path, command: str) -> Path:
    """Return the path of the source record of `command` in `directory`."""
    return directory / f".yolight-{command}.sources"


def get_marker_path(directory: Path, command: str) -> Path:
    """Return the path of the file that marks the results of `command` as incomplete."""
    return directory / f"yolight-{command}.incomplete"


def write_marker(directory: Path, command: str) -> None:
    """Mark the results of `command` in `directory` as incomplete."""
    get_marker_path(directory, command).write_text(
        f"`yolight {command}` is running or was interrupted: its results here are incomplete.\n"
    )


def read_manifest(directory: Path, command: str) -> dict[str, str]:
    """Return the digest of each result by relative path; empty if there is no manifest."""
    return read_json_object(get_manifest_path(directory, command))


def read_source_record(directory: Path, command: str) -> SourceRecord | None:
    """Return the source record of `command` in `directory`, or None if there is none."""
    content = read_json_object(get_source_record_path(directory, command))
    return SourceRecord(content["sources"], content["is_recording"]) if content else None


def read_json_object(path: Path) -> dict:
    """Return the JSON object in the bookkeeping file `path`; empty if it does not exist."""
    if not path.exists():
        return {}
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is corrupt. Delete it, or choose another out=.") from error


def find_unchanged_results(directory: Path, digests: Mapping[str, str]) -> dict[str, str]:
    """Return the entries of `digests` that match a regular file inside `directory`."""
    root = directory.resolve()

    def is_unchanged(name: str) -> bool:
        path = root / name
        is_inside = path.is_relative_to(root) and path.resolve() == path  # no symlink or ".."
        return is_inside and path.is_file() and compute_file_digest(path) == digests[name]

    return {name: digest for name, digest in digests.items() if is_unchanged(name)}


def select_input_files(files: Sequence[Path], root: Path) -> list[Path]:
    """Filter the matches of a directory or glob down to distinct files that yolight did not write.

    Args:
        files: The matches, all under `root`.
        root: The directory, or the part of the glob before its first wildcard.

    Returns:
        `files` in order, without the results in output directories below `root`, and with one
        path for each file: a symlink is dropped in favour of its target. An output directory that
        is `root` itself was named deliberately and is read, unless it is the working directory.
    """
    real_root = Path(os.path.realpath(root))
    paths_by_target: dict[Path, Path] = {}
    for file in files:
        target = Path(os.path.realpath(file))
        if target not in paths_by_target or target == real_root / file.relative_to(root):
            paths_by_target[target] = file

    named_directories = {real_root, *real_root.parents}
    directories = {parent for target in paths_by_target for parent in target.parents}
    manifests = [
        (directory, command)
        for directory in directories - named_directories
        if directory.is_relative_to(real_root)
        for command in IMAGE_WRITING_COMMANDS
    ]
    if real_root == Path.cwd():
        manifests.append((real_root, "predict"))

    generated: set[Path] = set()
    for directory, command in manifests:
        digests = read_manifest(directory, command)
        matched = {name: digests[name] for name in digests if directory / name in paths_by_target}
        generated.update(directory / name for name in find_unchanged_results(directory, matched))
    if generated:
        log.info(f"Ignored {len(generated):,} files under {root} that are yolight outputs.")
    selected = {file for target, file in paths_by_target.items() if target not in generated}
    return [file for file in files if file in selected]


def require_complete(root: Path, files: Iterable[str | Path]) -> None:
    """Refuse a dataset that is, contains or is part of the output of an interrupted command.

    Args:
        root: A directory or file of the dataset.
        files: The files under `root`.
    """
    marker_names = tuple(get_marker_path(root, command).name for command in DATASET_COMMANDS)
    markers = [file for file in files if os.fspath(file).endswith(marker_names)]
    for directory in (root, *root.parents):
        for command in IMAGE_WRITING_COMMANDS:
            marker = get_marker_path(directory, command)
            names = read_manifest(directory, command) if marker.exists() else {}
            if any((directory / name).is_relative_to(root) for name in names):
                markers.append(marker)
    require(
        not markers,
        f"{root} has incomplete results of an interrupted command. Run that command again, "
        f"or delete {next(iter(markers), '')} to use them as they are.",
    )
