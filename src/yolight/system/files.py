"""File system helpers: atomic replacement, digests, directory traversal and name escaping."""

import errno
import hashlib
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

WRITE_FAILURE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
# Matches the suffix that `replace_atomically` appends to a file name.
TEMPORARY_SUFFIX_GLOB = f".{'[0-9a-f]' * 8}.part"


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, which replaces it once it is complete and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        yield temporary_path
        sync_file(temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def sync_file(path: Path) -> None:
    """Flush the content of `path` to the disk."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def write_text_atomically(path: Path, text: str) -> None:
    """Replace `path` atomically with `text` as valid UTF-8.

    A non-UTF-8 byte of a file name is written as an escape such as `\\udce9`, which Python reads
    back from JSON as the same name.
    """
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", errors="backslashreplace")


def compute_file_digest(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of the content of `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def walk_files(
    directory: Path | str, ancestors: set[str] | None = None, *, is_sorted: bool = True
) -> Iterator[os.DirEntry[str]]:
    """Yield the files under `directory` recursively, without hidden files and `__MACOSX`.

    Args:
        directory: The root of the traversal. Symlinks are followed, except for cycles.
        ancestors: The real paths of the enclosing directories, for cycle detection.
        is_sorted: Yield in name order. False avoids holding a directory listing in memory.
    """
    ancestors = ancestors or set()
    real_path = os.path.realpath(directory)
    if real_path in ancestors:
        return
    with os.scandir(directory) as entries:
        for entry in sorted(entries, key=lambda entry: entry.name) if is_sorted else entries:
            if entry.name.startswith(".") or entry.name == "__MACOSX":
                continue
            if entry.is_dir():
                yield from walk_files(entry.path, ancestors | {real_path}, is_sorted=is_sorted)
            elif entry.is_file():
                yield entry


def find_linked_directories(roots: Iterable[Path]) -> list[Path]:
    """Return the directories outside `roots` that `walk_files` reaches through symlinks.

    Both `roots` and the results are resolved paths. A symlink to an ancestor of its location is
    ignored, because the whole project would then count as data.
    """
    known = set(roots)
    pending, linked = sorted(known), []
    while pending:
        directory = pending.pop()
        with suppress(OSError), os.scandir(directory) as entries:  # the reader reports errors
            for entry in entries:
                if entry.name.startswith(".") or not entry.is_dir():
                    continue
                target = Path(entry).resolve()
                if entry.is_symlink():
                    is_known = not known.isdisjoint((target, *target.parents))
                    if is_known or directory.is_relative_to(target):
                        continue
                    known.add(target)
                    linked.append(target)
                pending.append(target)
    return linked


def escape_invalid_characters(name: str) -> str:
    """Percent-encode the characters of `name` that XML or UTF-8 cannot represent.

    A file name may contain arbitrary bytes: for example, 0xE9 becomes `%E9`.
    """
    invalid_pattern = r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]"
    return re.sub(invalid_pattern, lambda match: f"%{ord(match[0]) % 256:02X}", name)
