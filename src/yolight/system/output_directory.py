"""Command outputs: locked, staged, and committed only when the command succeeds."""

import glob
import itertools
import json
import shutil
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from datetime import datetime
from pathlib import Path
from typing import Self

from yolight.errors import UserError, require
from yolight.system.files import (
    TEMPORARY_SUFFIX_GLOB,
    compute_file_digest,
    replace_atomically,
    write_text_atomically,
)
from yolight.system.manifests import (
    SourceName,
    SourceRecord,
    compute_source_key,
    find_unchanged_results,
    get_manifest_path,
    get_marker_path,
    read_manifest,
    read_source_record,
)
from yolight.system.protection import (
    Location,
    find_data_directories,
    lock_output,
    require_outside,
    require_replaceable,
)
from yolight.system.staging import STAGING_DIRECTORY, StagingArea

DEFAULT_OUTPUT_ROOT = Path("outputs")
TIMESTAMP_GLOB = "????-??-??_??-??-??*"


def create_timestamped_directory(prefix: str = "") -> Path:
    """Create a timestamped directory under `outputs/` that no other process uses."""
    name = f"{prefix}{datetime.now():%Y-%m-%d_%H-%M-%S}"
    attempts = itertools.count(2)
    directory = DEFAULT_OUTPUT_ROOT / name
    while True:
        with suppress(FileExistsError):
            directory.mkdir(parents=True)
            return directory
        directory = DEFAULT_OUTPUT_ROOT / f"{name}_{next(attempts)}"


class OutputDirectory:
    """The output directory of one command, as a context manager.

    Entering locks the directory and cleans up after a killed command. Files are staged, and replace
    the command's previous results if the block ends without an exception. Only results that are
    unchanged and that can be reproduced from this command's sources are replaced or deleted.

    Attributes:
        path: The output directory.
        source_record: The sources that have results. It starts with all of `sources`.
        was_incomplete: Whether the previous results were marked as incomplete.
        has_results: Whether this command's files are in `path`, and not only staged.
    """

    def __init__(
        self,
        out: Location | None,
        command: str,
        inputs: Iterable[Location | None] = (),
        sources: Iterable[SourceName] = (),
        *,
        keep_partial: bool = False,
        read_legacy_sources: Callable[[Path], SourceRecord] | None = None,
        list_members: Callable[[], Iterable[SourceName]] | None = None,
        resume: bool = False,
        keep_staged: bool = False,
    ) -> None:
        """Check `out` against `inputs`. Nothing is written before the block is entered.

        Args:
            out: The directory; None creates one under `outputs/`.
            command: The name of the running command.
            inputs: Files and directories that the command reads, and must never write to.
            sources: The sources that the results are computed from.
            keep_partial: After an exception, commit the staged files, marked as incomplete, unless
                there are previous results.
            read_legacy_sources: Reads the sources of previous results that have no source record.
            list_members: Lists the files of a collection that `sources` names as a whole. Previous
                results of those files count as results of the collection.
            resume: Keep the files that a killed command staged, for `reuse_result`.
            keep_staged: After an exception, leave the staged files for a command that resumes.
        """
        self.command, self._is_named = command, bool(out)
        self.path = Path(out or DEFAULT_OUTPUT_ROOT).expanduser()
        self._inputs = [Path(path).expanduser() for path in inputs if path]
        self._data_directories = find_data_directories(self._inputs)
        require_outside(self.path, self._data_directories)
        require(not self.path.is_file(), f"out={self.path} is a file. Set out= to a directory.")
        self.source_record = SourceRecord(dict.fromkeys(map(compute_source_key, sources), True))
        self.was_incomplete = self.has_results = False
        self._keep_partial, self._read_legacy_sources = keep_partial, read_legacy_sources
        self._list_members, self._resume, self._keep_staged = list_members, resume, keep_staged
        self._is_committed = False
        self._previous: dict[str, str] = {}  # the digests of the replaceable results
        self._previous_record = SourceRecord()
        self._written: set[str] = set()
        self._checked_parents: set[Path] = set()

    def __enter__(self) -> Self:
        is_created = not (self._is_named and self.path.exists())
        if not self._is_named:
            _clean_up_killed_commands(self.command)
            self.path = create_timestamped_directory(f"{self.command}_")
        self._staging = StagingArea(self.path)
        with ExitStack() as stack:
            if is_created:
                stack.callback(_remove_if_empty, self.path)
            stack.enter_context(lock_output(self.path))
            self.was_incomplete = get_marker_path(self.path, self.command).exists()
            self._staging.recover_commit(keep_staged=self._resume)
            stack.callback(self._clean_up_staging)
            self._read_previous_results()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        with self._cleanup:
            if self._is_committed:
                return
            if self.has_results:
                # A signal is the normal end of a recording.
                self._end_recording(is_complete=error_type in (None, KeyboardInterrupt, SystemExit))
            elif error_type is None:
                self._commit_staged_files(is_complete=True)
            elif self._keep_partial and not self._previous:
                with suppress(OSError, UserError):  # the original exception is the one to report
                    self._commit_staged_files(is_complete=False)

    def require_writable(self, names: Iterable[Location]) -> None:
        """Raise `UserError` if one of the relative paths `names` may not be written."""
        for name in map(_to_posix, names):
            self._require_safe_parent(Path(name).parent)
            is_unchanged_result = name in self._previous or name in self._written
            require_replaceable(self.path / name, is_unchanged_result, self.command)

    def prepare_file(self, name: Location) -> Path:
        """Register the result `name`, a relative path, and return the path to write it to.

        The parent directory is created.
        """
        self.require_writable([name])
        self._written.add(_to_posix(name))
        path = (self.path if self.has_results else self._staging.results_directory) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def commit_results(self) -> None:
        """Commit early, for a caller that still needs the lock. No result may be written later."""
        self._commit_staged_files(is_complete=True)
        self._is_committed = True

    def has_previous_result(self, name: str) -> bool:
        """Return whether `name` is an unchanged result of the previous command."""
        return name in self._previous

    def reuse_result(self, name: str, digest: str) -> bool:
        """Adopt the staged or previous result `name` if it has `digest`; return whether it did."""
        staged_path = self._staging.results_directory / name
        if staged_path.is_file() and compute_file_digest(staged_path) == digest:
            self.prepare_file(name)
        elif self._previous.get(name) == digest:
            shutil.copyfile(self.path / name, self.prepare_file(name))
        else:
            return False
        return True

    def preserve_files(self, paths: Iterable[Path]) -> None:
        """Exclude `paths`, which are under `self.path`, from replacement and deletion."""
        for path in paths:
            self._previous.pop(path.relative_to(self.path).as_posix(), None)

    def start_recording(self) -> None:
        """Stop staging, for a live source: later files are written in place and never replaced."""
        if not self.has_results:
            self.source_record.is_recording = True
            self._commit_staged_files(is_complete=False)

    def _clean_up_staging(self) -> None:
        self._staging.recover_commit(keep_staged=self._keep_staged and not self._is_committed)

    def _merge_members(self, record: SourceRecord) -> SourceRecord:
        """Return `record` with the collection's key in place of the keys of its members."""
        other_keys = record.sources.keys() - self.source_record.sources.keys()
        if not other_keys or not self._list_members:
            return record
        for member in self._list_members():
            other_keys.discard(compute_source_key(member))
        if other_keys:
            return record
        is_complete = not self.was_incomplete and all(record.sources.values())
        sources = dict.fromkeys(self.source_record.sources, is_complete)
        return SourceRecord(sources, record.is_recording)

    def _read_previous_results(self) -> None:
        previous = find_unchanged_results(self.path, read_manifest(self.path, self.command))
        if not previous:
            return
        record = read_source_record(self.path, self.command)
        if record is None and self._read_legacy_sources:
            record = self._read_legacy_sources(self.path)
        record = self._merge_members(record or SourceRecord())
        fix = "Choose another out=, or delete those results first."
        require(
            not record.is_recording,
            f"out={self.path} contains the recording of a live source. {fix}",
        )
        require(
            record.sources.keys() <= self.source_record.sources.keys(),
            f"out={self.path} contains results of another source, which this `yolight "
            f"{self.command}` would delete. {fix}",
        )
        root, inputs = self.path.resolve(), {path.resolve() for path in self._inputs}
        self._previous = {name: previous[name] for name in previous if root / name not in inputs}
        self._previous_record = record

    def _require_safe_parent(self, parent: Path) -> None:
        if parent in self._checked_parents:
            return
        require_outside(self.path / parent, self._data_directories)
        require(
            (self.path / parent).resolve() == self.path.resolve() / parent,
            f"{self.path / parent} leads through a symlink, and results are written only inside "
            f"out={self.path}. Remove the symlink, or choose another out=.",
        )
        self._checked_parents.add(parent)

    def _commit_staged_files(self, is_complete: bool) -> None:
        record = self.source_record
        failed_count = sum(
            was_complete and not record.sources.get(key)
            for key, was_complete in self._previous_record.sources.items()
        )
        require(
            not failed_count,
            f"out={self.path} is unchanged, because it has results for {failed_count:,} source(s) "
            "that could not be processed this time. Repair them, or choose another out=.",
        )
        names = self._staging.find_staged(sorted(self._written))
        if names or record.is_recording:
            self._staging.commit_results(self.command, names, self._previous, record, is_complete)
            self._previous, self.has_results = {}, True

    def _end_recording(self, is_complete: bool) -> None:
        paths = {name: self.path / name for name in sorted(self._written)}
        digests = {
            name: compute_file_digest(path) for name, path in paths.items() if path.is_file()
        }
        write_text_atomically(get_manifest_path(self.path, self.command), json.dumps(digests))
        if is_complete:
            get_marker_path(self.path, self.command).unlink(missing_ok=True)


class OutputFile:
    """The single output file of one command, as a context manager.

    Entering locks the file, deletes the temporary files of a killed command, and refuses a file
    that is not an unchanged result.
    """

    def __init__(
        self,
        out: Path | None,
        default_name: str,
        command: str,
        inputs: Iterable[Location | None],
        is_unchanged_result: Callable[[bytes], bool],
    ) -> None:
        """Check `out` against `inputs`.

        Args:
            out: The file; None writes `default_name` in a new directory under `outputs/`.
            default_name: The file name if `out` is None.
            command: The name of the running command.
            inputs: Directories that the command reads, and must never write to.
            is_unchanged_result: Whether a file's content has a valid embedded digest.
        """
        require_outside(out or DEFAULT_OUTPUT_ROOT, find_data_directories(inputs))
        self._out, self._default_name = out, default_name
        self._command, self._is_unchanged_result = command, is_unchanged_result

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            if path := self._out:
                if not path.parent.exists():
                    stack.callback(_remove_if_empty, path.parent)
                stack.enter_context(lock_output(path, path.with_name(f".{path.name}.lock")))
                pattern = f".{glob.escape(path.name)}{TEMPORARY_SUFFIX_GLOB}"
                for temporary_path in path.parent.glob(pattern):
                    temporary_path.unlink()
                self._require_writable(path)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *details: object) -> None:
        self._cleanup.close()

    def write_bytes(self, content: bytes) -> Path:
        """Replace the file atomically, and return its path."""
        path = self._out or create_timestamped_directory(f"{self._command}_") / self._default_name
        with replace_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)
            self._require_writable(path)
        return path

    def _require_writable(self, path: Path) -> None:
        is_regular_file = path.is_file() and not path.is_symlink()
        is_unchanged_result = is_regular_file and self._is_unchanged_result(path.read_bytes())
        require_replaceable(path, is_unchanged_result, self._command)


def _clean_up_killed_commands(command: str) -> None:
    """Recover the timestamped directories of killed commands, which no later `out=` names."""
    for staging_path in DEFAULT_OUTPUT_ROOT.glob(f"{command}_{TIMESTAMP_GLOB}/{STAGING_DIRECTORY}"):
        directory = staging_path.parent
        with suppress(UserError, OSError):  # still running, or another user's
            with lock_output(directory):
                StagingArea(directory).recover_commit()
            _remove_if_empty(directory)


def _remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()


def _to_posix(name: Location) -> str:
    return Path(name).as_posix()
