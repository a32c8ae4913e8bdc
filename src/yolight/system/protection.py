"""Checks before every write, which protect the user's data, unrelated files and other processes."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from yolight.errors import UserError, require
from yolight.system.files import find_linked_directories
from yolight.system.locks import LockHeldError, hold_lock

LOCK_FILE = ".yolight.lock"

Location = str | os.PathLike[str]


def require_replaceable(
    path: Path, is_unchanged_result: bool, command: str, key: str = "out"
) -> None:
    """Refuse to overwrite anything but an unchanged result of the same command.

    Args:
        path: The file to be written.
        is_unchanged_result: Whether a stored digest shows that `command` wrote the file at `path`.
        command: The name of the running command.
        key: The configuration key that sets the output path.
    """
    require(
        is_unchanged_result or not os.path.lexists(path),
        f"This would overwrite {path}, which is an input, has changed, or was not written by "
        f"`yolight {command}`. Move it, or choose another {key}=.",
    )


def find_data_directories(inputs: Iterable[Location | None]) -> list[Path]:
    """Return the resolved directories among `inputs`, and those that their symlinks lead to."""
    paths = (Path(path).expanduser() for path in inputs if path)
    directories = dict.fromkeys(path.resolve() for path in paths if path.is_dir())
    return [*directories, *find_linked_directories(directories)]


def require_outside(out: Path, data_directories: Iterable[Path], key: str = "out") -> None:
    """Refuse an output path inside one of the results of `find_data_directories`."""
    # The last component is also tested unresolved: a symlink in the data is replaced, not followed.
    locations = (out.resolve(), Path(os.path.normpath(out.parent.resolve() / out.name)))
    for directory in data_directories:
        require(
            not any(location.is_relative_to(directory) for location in locations),
            f"Results would go to {out}, inside the data directory {directory}. "
            f"Set {key}= to a path outside it.",
        )


@contextmanager
def lock_output(path: Path, lock_path: Path | None = None) -> Iterator[None]:
    """Exclude other commands from the output `path`, or refuse if one is writing to it.

    Args:
        path: An output directory, or an output file if `lock_path` is given.
        lock_path: The lock file; by default, one in `path`. Its directory is created.
    """
    lock_path = lock_path or path / LOCK_FILE
    lock_path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(hold_lock(lock_path))
        except LockHeldError as error:
            raise UserError(
                f"{path} is being written by another process. Wait for it, or choose another out=."
            ) from error
        yield
