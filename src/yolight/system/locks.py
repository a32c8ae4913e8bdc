"""Non-blocking exclusive file locks that the operating system releases when a process dies.

`filelock` is not used here because the minimal installation for prediction does not include it.
"""

import errno
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

log = logging.getLogger(__name__)

UNSUPPORTED_ERRNOS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)  # some cluster file systems


class LockHeldError(Exception):
    """Another process or thread holds the lock."""


if sys.platform == "win32":
    import msvcrt

    def _lock_descriptor(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

    def _release_lock(descriptor: int, path: Path) -> None:
        os.close(descriptor)
        with suppress(OSError):  # Windows does not delete a file that the next holder has opened
            path.unlink()

else:
    import fcntl

    def _lock_descriptor(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _release_lock(descriptor: int, path: Path) -> None:
        with suppress(OSError):
            path.unlink()  # before closing, so that the file is never the next holder's
        os.close(descriptor)


def acquire_lock(path: Path) -> int:
    """Create and lock the file `path`.

    Returns:
        The file descriptor that holds the lock until it is closed.

    Raises:
        LockHeldError: The lock has another holder.
    """
    while True:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            _lock_descriptor(descriptor)
        except OSError as error:
            if error.errno not in UNSUPPORTED_ERRNOS:
                os.close(descriptor)
                raise LockHeldError(path) from error
            log.warning(f"{path.parent} does not support locks: run one command at a time in it.")
        # The previous holder may have deleted the file between `open` and the lock.
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                return descriptor
        os.close(descriptor)


@contextmanager
def hold_lock(path: Path) -> Iterator[None]:
    """Hold the lock file `path` for the duration of the block, then delete it."""
    descriptor = acquire_lock(path)
    try:
        yield
    finally:
        _release_lock(descriptor, path)
