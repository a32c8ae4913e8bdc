"""Composition of a command's config from `conf/` and overrides, and listing of its keys."""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
from hydra.core.global_hydra import GlobalHydra
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from yolight.commands.hints import suggest_group_value, suggest_key
from yolight.errors import UserError, require

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
_PACKAGED_CONFIG = _PACKAGE_DIRECTORY / "conf"
_CHECKOUT_CONFIG = _PACKAGE_DIRECTORY.parents[1] / "conf"
# A wheel contains its own copy; an editable install reads the checkout's.
CONFIG_DIRECTORY = _PACKAGED_CONFIG if _PACKAGED_CONFIG.is_dir() else _CHECKOUT_CONFIG

# Valid keys that the default YAML files omit.
UNLISTED_KEYS = ("anchors.fit", "model.pixel_statistics")
# Config groups that map names to entries with a `_target_`. Several choices can be combined.
COMPONENT_GROUPS = ("logger", "callbacks")
# Keys whose children the user names, in addition to those that default to `{}`.
# `training.hardware` validates the children of `trainer`, as that requires importing Lightning.
OPEN_MAPPINGS = ("data.rename", "data.parents", "trainer", *COMPONENT_GROUPS)
# Mappings with fixed keys that are not config groups.
PLAIN_MAPPINGS = ("augment", "distillation")

_hydra_lock = threading.Lock()  # Hydra's state is global to the process


def compose_from_keys(command: str, keys: Mapping[str, Any]) -> DictConfig:
    """Return the config of `command` for the keyword arguments `keys` of a Python call.

    A group takes a name (`anchors="auto"`) or a dict of its keys, and `data` also takes a root.
    Dotted keys work as they do on the command line.
    """
    choices, values = _partition_keys(keys)
    command_groups = list_groups(command) if choices else []
    for group, name in choices.items():
        if group not in command_groups:
            raise UserError(describe_unknown_key(group, command))
        is_list = group in COMPONENT_GROUPS and name.startswith("[")
        for choice in filter(None, name[1:-1].split(",")) if is_list else [name]:
            require(choice in list_group_choices(group), describe_unknown_choice(group, choice))
    config = compose_from_overrides(command, [f"{group}={name}" for group, name in choices.items()])
    valid_keys, open_mappings = list_keys(config), list_open_mappings(config)
    for key, value in values.items():
        if key not in valid_keys and not is_inside(key, open_mappings):
            raise UserError(describe_unknown_key(key, command))
        try:
            OmegaConf.update(config, key, value, merge=False, force_add=True)
        except OmegaConfBaseException as error:
            raise UserError(f"{key}: {str(error).splitlines()[0]}") from error
    return config


def list_override_keys(keys: Mapping[str, Any]) -> list[str]:
    """Return the groups and dotted keys that `keys` sets."""
    choices, values = _partition_keys(keys)
    return [*choices, *values]


def compose_from_overrides(
    command: str, overrides: Sequence[str] = (), config_directory: Path = CONFIG_DIRECTORY
) -> DictConfig:
    """Return the config of `command` for `overrides` in Hydra's command line syntax."""
    with _isolate_hydra(config_directory):
        return hydra.compose(command, list(overrides))


def flatten_config(node: DictConfig, prefix: str = "") -> dict[str, Any]:
    """Return the values of `node` by dotted key, unresolved. Non-numeric values become strings."""
    values: dict[str, Any] = {}
    for key, value in node.items_ex(resolve=False):
        if isinstance(value, DictConfig):
            values |= flatten_config(value, f"{prefix}{key!s}.")
        else:
            values[f"{prefix}{key!s}"] = value if isinstance(value, int | float) else str(value)
    return values


def list_keys(config: DictConfig) -> list[str]:
    """Return the dotted keys of `config` that take a value."""
    unlisted_keys = [key for key in UNLISTED_KEYS if key.partition(".")[0] in config]
    return [*flatten_config(config), *_list_empty_mappings(config), *unlisted_keys]


def list_open_mappings(config: DictConfig) -> list[str]:
    """Return the dotted keys of `config` under which any child key may be added."""
    named_mappings = [key for key in OPEN_MAPPINGS if key.partition(".")[0] in config]
    return [*named_mappings, *_list_empty_mappings(config)]


def _list_empty_mappings(node: DictConfig, prefix: str = "") -> list[str]:
    keys = []
    for key, value in node.items_ex(resolve=False):
        if isinstance(value, DictConfig):
            dotted_key = f"{prefix}{key!s}"
            keys += _list_empty_mappings(value, f"{dotted_key}.") if value else [dotted_key]
    return keys


def is_inside(key: str, parent_keys: Sequence[str]) -> bool:
    """Return whether the dotted `key` is a descendant of any of `parent_keys`."""
    return any(key.startswith(f"{parent_key}.") for parent_key in parent_keys)


def list_groups(command: str, config_directory: Path = CONFIG_DIRECTORY) -> list[str]:
    """Return the config groups of `command`, such as `data` and `experiment`."""
    with _isolate_hydra(config_directory):
        choices = hydra.compose(command, return_hydra_config=True).hydra.runtime.choices
    return [group for group in choices if not group.startswith("hydra/")]


def list_group_choices(group: str, config_directory: Path = CONFIG_DIRECTORY) -> list[str]:
    """Return the names of the config files of `group`."""
    return sorted(file.stem for file in (config_directory / group).glob("*.yaml"))


def describe_unknown_choice(
    group: str, name: str, config_directory: Path = CONFIG_DIRECTORY
) -> str:
    """Return the error message for `group=name`, which names no config file."""
    message = f"there is no {group}={name}."
    if choices := list_group_choices(group, config_directory):
        message += f" Choose from: {', '.join(choices)}."
    return f"{message} {suggest_group_value(group, name)}".rstrip()


def describe_unknown_key(key: str, command: str, config_directory: Path = CONFIG_DIRECTORY) -> str:
    """Return the error message for a dotted `key` that `command` does not have."""
    valid_keys = list_keys(compose_from_overrides(command, config_directory=config_directory))
    if key in valid_keys:
        group = key.partition(".")[0]
        return f"there is no key {key} in the selected {group}=. Select another, or omit {key}."
    valid_keys += [group for group in list_groups(command, config_directory) if group != key]
    return f"there is no key {key}. {suggest_key(key, command, valid_keys)}"


def _partition_keys(keys: Mapping[str, Any]) -> tuple[dict[str, str], dict[str, Any]]:
    """Return the choice of each config group, and all other values by dotted key."""
    choices: dict[str, str] = {}
    values: dict[str, Any] = {}
    for key, value in keys.items():
        is_group = (CONFIG_DIRECTORY / key).is_dir()
        if isinstance(value, Mapping) and (is_group or key in PLAIN_MAPPINGS):
            children = _flatten_group(value)
            values |= {f"{key}.{child_key}": child for child_key, child in children.items()}
        elif key == "data" and not _is_data_choice(value):
            values["data.root"] = to_config_value(value)
        elif key in COMPONENT_GROUPS and isinstance(value, list | tuple):
            require(
                all(isinstance(choice, str) for choice in value),
                f"{key}={value} must list config names. For a custom class, pass "
                f'{key}={{"NAME": {{"_target_": "package.Class"}}}}.',
            )
            choices[key] = f"[{','.join(value)}]"
        elif is_group and value is not None:
            choices[key] = str(value)
        elif not is_group:
            values[key] = to_config_value(value)
    return choices, values


def _flatten_group(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Expand `optimizer` to dotted keys. Any other dict, such as `data.rename`, is one value."""
    values = {key: to_config_value(value) for key, value in keys.items()}
    optimizer_keys = values.pop("optimizer", {})
    return values | {f"optimizer.{key}": value for key, value in optimizer_keys.items()}


def _is_data_choice(value: Any) -> bool:
    return (
        isinstance(value, str) and value in list_group_choices("data") and not Path(value).exists()
    )


def to_config_value(value: Any) -> Any:
    """Convert `value` to OmegaConf's types, and escape interpolations in its strings."""
    if isinstance(value, os.PathLike):  # a Path or a Run
        value = os.fspath(value)
    if isinstance(value, str):
        return value.replace("${", r"\${")
    if isinstance(value, Mapping):
        return {key: to_config_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_config_value(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value  # NumPy scalars and arrays


@contextmanager
def _isolate_hydra(config_directory: Path) -> Iterator[None]:
    """Initialize Hydra for the block, then restore the state of a caller that also uses Hydra."""
    with _hydra_lock:
        previous_hydra = GlobalHydra.instance().hydra
        GlobalHydra.instance().clear()
        try:
            with hydra.initialize_config_dir(str(config_directory), version_base="1.3"):
                yield
        finally:
            GlobalHydra.instance().hydra = previous_hydra
