"""The `logger` and `callbacks` config groups: validation, and instantiation from `_target_`."""

import copy
import os
import sys
from collections.abc import Iterable
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf

from yolight.commands.config import (
    COMPONENT_GROUPS,
    CONFIG_DIRECTORY,
    list_group_choices,
    to_config_value,
)
from yolight.errors import UserError, describe_missing_extra, require
from yolight.runs import Run

# The extra and the module that a logger class requires have the same name.
EXTRA_BY_CLASS_NAME = {"MLFlowLogger": "mlflow", "WandbLogger": "wandb"}
TELEMETRY_OPT_OUTS = {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false"}


def get_group(key: str) -> str:
    """Return the first segment of a dotted `key`."""
    return key.partition(".")[0]


def validate_components(config: DictConfig) -> None:
    """Raise `UserError` for an entry without a `_target_`, or whose extra is not installed."""
    for group in COMPONENT_GROUPS:
        for key, entry in _list_entries(config, group).items():
            target = entry.get("_target_") if isinstance(entry, DictConfig) else None
            require(
                isinstance(target, str),
                f"{key} has no _target_. Write +{group}.NAME._target_=package.Class, "
                f"and each argument as +{group}.NAME.ARGUMENT=VALUE.",
            )
            if extra := EXTRA_BY_CLASS_NAME.get(str(target).rpartition(".")[2]):
                require(find_spec(extra), describe_missing_extra(key, extra))


def select_resumed_components(
    run: Run, stored_config: DictConfig, requested_config: DictConfig, override_keys: Iterable[str]
) -> None:
    """Set both groups in `stored_config` to entries that are safe to instantiate.

    A run directory may be downloaded, so its config is data and must not select code to run.

    Args:
        run: The run to resume.
        stored_config: Its config, which is modified in place.
        requested_config: The config composed from the user's current overrides.
        override_keys: The dotted keys of those overrides. A group that they touch is replaced.

    Raises:
        UserError: Another group has a stored entry that differs from the built-in config files.
    """
    overridden_groups = set(map(get_group, override_keys))
    stored_values = cast(dict[str, Any], OmegaConf.to_container(stored_config))
    for group in COMPONENT_GROUPS:
        if group in overridden_groups:
            stored_config[group] = requested_config.get(group)
        else:
            require(
                _is_builtin(group, stored_values[group]),
                f"{run.config_file} has custom `{group}` entries, which resume= does not "
                f"instantiate from a stored config. Repeat the run's {group} overrides after "
                f"resume=, or select one of {group}={'|'.join(list_group_choices(group))}.",
            )


def instantiate_components(config: DictConfig, run: Run) -> tuple[list[Any], list[Any]]:
    """Return the loggers and the callbacks of `config`, with `${out}` set to the run directory."""
    from pytorch_lightning import Callback
    from pytorch_lightning.loggers import Logger

    for name, value in TELEMETRY_OPT_OUTS.items():
        os.environ.setdefault(name, value)
    config = copy.deepcopy(config)
    config.out = to_config_value(run.path)
    loggers = _instantiate_group(config, "logger", Logger)
    return loggers, _instantiate_group(config, "callbacks", Callback)


def _instantiate_group(config: DictConfig, group: str, base_class: type) -> list[Any]:
    entries = _list_entries(config, group)
    return [_instantiate_entry(key, entry, base_class) for key, entry in entries.items()]


def _list_entries(config: DictConfig, group: str) -> dict[str, Any]:
    """Return the entries of `group` by dotted key. A null entry is disabled."""
    entries = config.get(group) or {}
    require(
        isinstance(entries, DictConfig | dict),
        f"{group}={entries} must map names to entries with a _target_.",
    )
    return {f"{group}.{name!s}": entry for name, entry in entries.items() if entry is not None}


def _is_builtin(group: str, entries: object) -> bool:
    """Return whether each unresolved entry, arguments included, equals one in `conf/group`."""
    files = (CONFIG_DIRECTORY / group / f"{choice}.yaml" for choice in list_group_choices(group))
    choices = [cast(dict[str, Any], OmegaConf.to_container(OmegaConf.load(file))) for file in files]
    builtin_entries = [None, *(entry for choice in choices for entry in choice.values())]
    return isinstance(entries, dict) and all(entry in builtin_entries for entry in entries.values())


def _instantiate_entry(key: str, entry: DictConfig, base_class: type) -> Any:
    package, working_directory = get_group(entry._target_), str(Path.cwd())
    # Unlike `python -m`, a console script does not search the working directory.
    if PathFinder.find_spec(package, [working_directory]) and not find_spec(package):
        sys.path.append(working_directory)
    try:
        component = instantiate(entry, _convert_="all")
    except InstantiationException as error:
        cause = error.__cause__ or error
        raise UserError(f"{key}._target_={entry._target_} failed: {cause}") from error
    require(
        isinstance(component, base_class),
        f"{key}._target_={entry._target_} returned a {type(component).__name__}, "
        f"which is not a pytorch_lightning {base_class.__name__}.",
    )
    return component
