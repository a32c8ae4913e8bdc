"""The size-limited cache of extracted archives, parsed labels, resized images and exports.

An entry is a directory under `data`. Its manifest, under `receipts`, records its file count and
size, so an entry that was partly deleted is rebuilt.

A process that uses an entry lists it in a per-process directory under `leases`, which it keeps
locked until it exits. A leased entry is never evicted.
"""

import hashlib
import json
import os
import shutil
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from platformdirs import user_cache_path

from yolight.errors import UserError
from yolight.system.files import WRITE_FAILURE_ERRNOS
from yolight.system.locks import LockHeldError, acquire_lock, hold_lock

IDLE_SECONDS = 24 * 3600  # an entry that was used more recently is not evicted
DEFAULT_GIGABYTES = 20
DISK_SPACE_FACTOR = 1.2  # the free disk space that an entry requires, relative to its size
NO_SPACE_ERRNOS = (*WRITE_FAILURE_ERRNOS, None)  # None: NumPy's short write
LEASE_LOCK_FILE = ".lock"

_lease_directories: dict[Path, Path] = {}  # of this process, by cache root


class _EntryUsage(NamedTuple):
    last_used: float
    size: int
    entry: Path


def get_cache_directory(name: str) -> Path:
    """Return the subdirectory `name` of the cache, creating it. It is always safe to delete."""
    directory = _get_cache_root() / name
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise _create_cache_error(error) from error
    return directory


def _create_cache_error(error: OSError) -> UserError:
    return UserError(
        f"The cache in {_get_cache_root()} cannot be written ({error.strerror or error}). Set "
        "YOLIGHT_CACHE to a writable directory on a disk with free space."
    )


def _get_cache_root() -> Path:
    configured_root = os.environ.get("YOLIGHT_CACHE")
    return (
        Path(configured_root).expanduser().absolute()
        if configured_root
        else user_cache_path("yolight")
    )


def compute_fingerprint(*parts: object) -> str:
    """Return a short hash of the `repr` of `parts`, for use in an entry name."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def get_cache_limit() -> float:
    """Return the size limit in bytes, which `YOLIGHT_CACHE_GB` sets."""
    gigabytes = os.environ.get("YOLIGHT_CACHE_GB") or DEFAULT_GIGABYTES
    try:
        return float(gigabytes) * 1e9
    except ValueError as error:
        raise UserError(f"YOLIGHT_CACHE_GB={gigabytes} must be a number, such as 20.") from error


def get_or_build_entry(name: str, build: Callable[[Path], None], size: int = 0) -> Path:
    """Return the directory of the entry `name`, building it atomically if it is missing.

    Concurrent processes build it only once. An existing entry needs no write access, so a read-only
    cache is usable.

    Args:
        name: The entry name, which includes a fingerprint of its inputs.
        build: Writes the content into the empty directory that it receives.
        size: The expected size in bytes, for which idle entries are evicted.

    Raises:
        UserError: The cache cannot be written.
    """
    entry = get_cache_directory("data") / name
    _lease_entry(name)
    if not _is_complete(entry):
        try:
            with FileLock(get_cache_directory("locks") / name):
                if not _is_complete(entry):  # another process may have built it meanwhile
                    ensure_cache_space(name, size)
                    _build_entry(entry, build)
        except OSError as error:
            is_in_cache = Path(str(error.filename)).is_relative_to(entry.parents[1])
            if is_in_cache or error.errno in NO_SPACE_ERRNOS:
                raise _create_cache_error(error) from error
            raise  # an I/O error of `build` outside the cache
    mark_used(entry)
    return entry


def _lease_entry(name: str) -> None:
    """Protect the entry `name` from eviction until this process and its forks exit."""
    # Nothing is evicted from a read-only cache, and `get_or_build_entry` reports a full one.
    with suppress(OSError, UserError):
        root = _get_cache_root()
        directory = _lease_directories.get(root)
        if directory and (directory / name).exists():
            return
        with FileLock(get_cache_directory("locks") / "room"):  # not during an eviction
            if not (directory and directory.exists()):
                _collect_leases()  # or those of exited processes would accumulate
                directory = get_cache_directory("leases") / uuid.uuid4().hex
                directory.mkdir()
                acquire_lock(directory / LEASE_LOCK_FILE)
                _lease_directories[root] = directory
            (directory / name).touch()


def _collect_leases() -> set[str]:
    """Return the entry names that live processes lease, and delete the leases of the others."""
    names: set[str] = set()
    for directory in get_cache_directory("leases").glob("*/"):
        try:
            with hold_lock(directory / LEASE_LOCK_FILE):
                pass
        except LockHeldError, PermissionError:  # another user's lease cannot be tested
            names.update(lease.name for lease in directory.iterdir())
        else:
            shutil.rmtree(directory, ignore_errors=True)
    return names


def mark_used(entry: Path) -> None:
    """Update the modification time of `entry`, so that it is not evicted as idle."""
    with suppress(OSError):  # a read-only cache evicts nothing either
        os.utime(entry)


def ensure_cache_space(name: str, size: int) -> bool:
    """Return whether the entry `name` exists, or `size` more bytes can be written.

    Evicts idle, unleased entries in least recently used order, if that frees enough space.
    """
    max_bytes = get_cache_limit()
    try:
        directory = get_cache_directory("data")
        if _is_complete(directory / name):
            return True
        with FileLock(get_cache_directory("locks") / "room"):
            return os.access(directory, os.W_OK) and _evict_entries(
                directory, name, size, max_bytes
            )
    except OSError, UserError:
        return False


def _evict_entries(directory: Path, name: str, size: int, max_bytes: float) -> bool:
    other_entries = [
        entry for entry in directory.iterdir() if entry.name not in (name, f"{name}.part")
    ]
    usages = sorted(map(_measure_usage, other_entries))
    over_limit = sum(usage.size for usage in usages) + size - max_bytes
    over_disk = DISK_SPACE_FACTOR * size - shutil.disk_usage(directory).free
    excess = max(over_limit, over_disk)
    leased = _collect_leases()
    unused = [usage for usage in usages if usage.entry.name.removesuffix(".part") not in leased]
    idle = [usage for usage in unused if time.time() - usage.last_used > IDLE_SECONDS]
    if excess > sum(usage.size for usage in idle):
        return False
    for usage in idle:
        if excess > 0:
            _delete_entry(usage.entry)
            excess -= usage.size
    return True


def _build_entry(entry: Path, build: Callable[[Path], None]) -> None:
    temporary_directory = entry.with_name(f"{entry.name}.part")
    _delete_entry(entry)
    _delete_entry(temporary_directory)  # left by a killed process
    temporary_directory.mkdir()
    try:
        build(temporary_directory)
        get_cache_directory("receipts")
        _get_manifest_path(entry).write_text(json.dumps(_measure_directory(temporary_directory)))
        temporary_directory.rename(entry)
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


def _delete_entry(entry: Path) -> None:
    _get_manifest_path(entry).unlink(missing_ok=True)
    shutil.rmtree(entry, ignore_errors=True)


def _get_manifest_path(entry: Path) -> Path:
    return entry.parents[1] / "receipts" / entry.name


def _is_complete(entry: Path) -> bool:
    try:
        expected_file_count, expected_size = json.loads(_get_manifest_path(entry).read_bytes())
        file_count, size = _measure_directory(entry)
    except OSError, ValueError:
        return False
    # A file manager may add files, such as thumbnails.
    return file_count >= expected_file_count and size >= expected_size


def _measure_directory(directory: Path | str) -> tuple[int, int]:
    """Return the number of files under `directory`, and their total size in bytes."""
    file_count = size = 0
    with os.scandir(directory) as items:
        for item in items:
            is_directory = item.is_dir(follow_symlinks=False)
            item_totals = (
                _measure_directory(item.path) if is_directory else (1, item.stat().st_size)
            )
            file_count, size = file_count + item_totals[0], size + item_totals[1]
    return file_count, size


def _measure_usage(entry: Path) -> _EntryUsage:
    try:
        return _EntryUsage(entry.stat().st_mtime, _measure_directory(entry)[1], entry)
    except FileNotFoundError, NotADirectoryError:  # a just-renamed `.part`, or a stray file
        return _EntryUsage(time.time(), 0, entry)
