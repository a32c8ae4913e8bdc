"""Checks that the packages of an optional extra are installed."""

from importlib.util import find_spec

from yolight.errors import require


def require_extra(extra: str, feature: str, *modules: str) -> None:
    """Raise a `UserError` that names `extra` if one of the `modules` of `feature` is missing."""
    for module in modules:
        require(
            find_spec(module),
            f"{feature} needs the package {module}. Install the extra `{extra}`: "
            f"`pip install '.[{extra}]'` in yolight's checkout.",
        )
