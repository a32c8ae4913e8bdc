"""`UserError`, and helpers that raise it."""

from collections.abc import Iterator
from contextlib import contextmanager


class UserError(Exception):
    """Invalid input or settings. The message names the file or key, the cause and the fix."""


def require(condition: object, message: str) -> None:
    """Raise `UserError(message)` unless `condition` is true."""
    if not condition:
        raise UserError(message)


def describe_missing_extra(feature: str, extra: str) -> str:
    """Return the error message for a `feature` whose optional `extra` is not installed."""
    return f'{feature} requires the {extra} extra: pip install -e ".[{extra}]" in the checkout.'


@contextmanager
def translate_import_errors() -> Iterator[None]:
    """Raise `UserError` for a missing package, as in an installation for inference only."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(
            f"This command requires the package {error.name}, which is not installed. Install "
            "yolight with its dependencies: `pip install .` in its checkout. The README explains "
            "how to install the CPU-only build of torch."
        ) from error
