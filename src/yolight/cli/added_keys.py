"""Validation of `+key=value` overrides, which Hydra adds to the config without checking the key."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser

from yolight.commands.config import (
    compose_from_overrides,
    describe_unknown_key,
    is_inside,
    list_group_choices,
    list_groups,
    list_keys,
    list_open_mappings,
)
from yolight.errors import UserError


def validate_added_keys(arguments: Sequence[str], command: str, config_directory: Path) -> None:
    """Raise `UserError` for a `+key` or `++key` override that `command` would ignore.

    Args:
        arguments: The command line after the command's name, quoted for Hydra.
        command: The command's name.
        config_directory: The config directory.
    """
    additions = [argument for argument in arguments if argument.startswith("+")]
    additions = [argument for argument in additions if not _is_hydra_override(argument)]
    if not additions:
        return
    groups = list_groups(command, config_directory)
    choices = {
        f"{group}={name}"
        for group in groups
        for name in list_group_choices(group, config_directory)
    }
    config = compose_from_overrides(
        command, [argument for argument in arguments if argument in choices], config_directory
    )
    open_mappings = list_open_mappings(config)
    valid_keys = [*list_keys(config), *groups]
    for override in OverridesParser.create().parse_overrides(additions):
        for key in _expand_keys(override.key_or_group, override.value()):
            if key not in valid_keys and not is_inside(key, open_mappings):
                raise UserError(describe_unknown_key(key, command, config_directory))


def _is_hydra_override(argument: str) -> bool:
    return argument.lstrip("+").startswith(("hydra.", "hydra/"))


def _expand_keys(key: str, value: object) -> Iterator[str]:
    """Yield the dotted keys that an override sets: `+a={b:1}` sets `a.b`."""
    if isinstance(value, dict) and value:
        for child_key, child_value in value.items():
            yield from _expand_keys(f"{key}.{child_key}", child_value)
    else:
        yield key
