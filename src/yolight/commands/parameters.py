"""Parameter types and default markers for the signatures of the Python commands."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

type StrPath = str | os.PathLike[str]
# The name of a file in the group's directory under `conf/`, or overrides of the group's keys.
type ConfigGroup = str | Mapping[str, Any]
# A dataset root, several roots to merge, a name in `conf/data/`, or overrides of `data.*` keys.
type Data = StrPath | Sequence[StrPath] | Mapping[str, Any]
# One side, or (width, height), in pixels.
type ImageSize = int | Sequence[int]
# x1, y1, x2, y2, ... or a sequence of (x, y) points, in pixels.
type Coordinates = Sequence[float] | Sequence[Sequence[float]]


@dataclass(frozen=True)
class DefaultValue:
    """Marks an omitted argument. `value` documents the default in `conf/`, and is never applied."""

    value: object

    def __repr__(self) -> str:
        return repr(self.value)


def mark_default[T](value: T) -> T:
    """Return a parameter default that is distinguishable from an explicit, equal argument.

    An explicit argument overrides `experiment=` and the settings stored in `weights=`, even if it
    is None or equals the default. An omitted argument overrides neither.
    """
    return cast(T, DefaultValue(value))


def select_explicit_keys(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the config keys that the caller of a command passed.

    Args:
        arguments: The command's `locals()` on entry, with its `**overrides` under that name.
    """
    keys = {name: value for name, value in arguments.items() if name != "overrides"}
    keys |= arguments["overrides"]
    return {key: value for key, value in keys.items() if not isinstance(value, DefaultValue)}
