"""The staging area of an output directory, and its journalled commit.

Results are written to `.yolight-staging/results/`. Writing the journal is the commit point: before
it, a failure leaves the output directory untouched; after it, only renames and deletions remain,
and `recover_commit` completes them if the process dies. The caller holds the directory's lock.
"""

import json
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from yolight.system.files import compute_file_digest, sync_file, write_text_atomically
from yolight.system.manifests import (
    SourceRecord,
    find_unchanged_results,
    get_manifest_path,
    get_marker_path,
    get_source_record_path,
    read_json_object,
    write_marker,
)
from yolight.system.protection import require_replaceable

STAGING_DIRECTORY = ".yolight-staging"
LEGACY_STAGING_GLOB = f".draft-{'[0-9a-f]' * 8}"  # left by a killed command of an older release


class StagingArea:
    """The staged results of the command that is writing to `directory`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.path = directory / STAGING_DIRECTORY
        self.results_directory = self.path / "results"
        self._journal_path = self.path / "journal.json"

    def commit_results(
        self,
        command: str,
        names: list[str],
        previous: Mapping[str, str],
        record: SourceRecord,
        is_complete: bool,
    ) -> None:
        """Replace the previous results of `command` with the staged files.

        Args:
            command: The name of the running command.
            names: The staged files, relative to `results_directory`.
            previous: The digest of each previous result that may be replaced or deleted.
            record: The sources of the staged results.
            is_complete: False leaves the directory marked as incomplete.
        """
        digests = {name: compute_file_digest(self.results_directory / name) for name in names}
        for name in names if previous else ():  # so that a power failure cannot lose both
            sync_file(self.results_directory / name)
        write_text_atomically(get_manifest_path(self.path, command), json.dumps(digests))
        write_text_atomically(get_source_record_path(self.path, command), record.to_json())
        write_marker(self.path, command)
        unchanged = self._find_replaceable(command, names, previous)
        for parent in {(self.directory / name).parent for name in names}:
            parent.mkdir(parents=True, exist_ok=True)

        journal = {
            "command": command,
            "names": names,
            "previous": unchanged,
            "is_complete": is_complete,
        }
        write_text_atomically(self._journal_path, json.dumps(journal))
        self._apply_journal(command, names, unchanged, is_complete)

    def recover_commit(self, keep_staged: bool = False) -> None:
        """Complete an interrupted commit, or delete staged files that were never committed.

        `keep_staged` leaves the latter for a job that resumes.
        """
        if journal := read_json_object(self._journal_path):
            command, names = journal["command"], journal["names"]
            pending = self.find_staged(names)
            moved = set(names) - set(pending)
            previous = {
                name: digest for name, digest in journal["previous"].items() if name not in moved
            }
            unchanged = self._find_replaceable(command, pending, previous)
            self._apply_journal(command, pending, unchanged, journal["is_complete"])
        if keep_staged:
            return
        for path in (self.path, *self.directory.glob(LEGACY_STAGING_GLOB)):
            shutil.rmtree(path, ignore_errors=True)

    def find_staged(self, names: list[str]) -> list[str]:
        """Return those of `names` that are files in the staging area."""
        inside = (name for name in names if not (Path(name).anchor or ".." in Path(name).parts))
        return [name for name in inside if (self.results_directory / name).is_file()]

    def _find_replaceable(
        self, command: str, names: list[str], previous: Mapping[str, str]
    ) -> dict[str, str]:
        """Check again, as the user may have edited or added a file since the command started."""
        unchanged = find_unchanged_results(self.directory, previous)
        for name in names:
            require_replaceable(self.directory / name, name in unchanged, command)
        return unchanged

    def _apply_journal(
        self, command: str, names: list[str], previous: Mapping[str, str], is_complete: bool
    ) -> None:
        for get_path in (get_marker_path, get_manifest_path, get_source_record_path):
            with suppress(FileNotFoundError):  # moved before the interruption
                get_path(self.path, command).replace(get_path(self.directory, command))
        obsolete = previous.keys() - set(names)
        for name in obsolete:
            (self.directory / name).unlink()
        for name in names:
            (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
            (self.results_directory / name).replace(self.directory / name)
        parents = {parent for name in obsolete for parent in Path(name).parents[:-1]}
        for parent in sorted(parents, reverse=True):
            with suppress(OSError):  # not empty
                (self.directory / parent).rmdir()
        if is_complete:
            get_marker_path(self.directory, command).unlink(missing_ok=True)
        self._journal_path.unlink()
        shutil.rmtree(self.path, ignore_errors=True)
