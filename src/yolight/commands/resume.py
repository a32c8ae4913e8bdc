"""Saving a run's config, and loading it to resume the run."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from omegaconf import Container, DictConfig, OmegaConf

from yolight.commands.config import compose_from_overrides, to_config_value
from yolight.errors import require
from yolight.runs import Run, RunMetadata
from yolight.structures.model_names import is_hugging_face_model
from yolight.system.files import write_text_atomically
from yolight.training.migration import migrate_run

PATH_KEYS = ("data.root", "data.images", "data.labels", "data.unlabelled", "weights", "teacher")


def save_config(run: Run, config: DictConfig, override_keys: Sequence[str]) -> None:
    """Write the config of `run`, and its metadata with the keys that the user set."""
    write_text_atomically(run.config_file, OmegaConf.to_yaml(config))
    run.write_metadata(override_keys)


def load_run_config(run: Run, changes: Mapping[str, Any]) -> tuple[DictConfig, tuple[str, ...]]:
    """Return the stored config of `run` with absolute paths, and the keys that its user set.

    Args:
        run: The run directory.
        changes: Overrides by dotted key. Only `resume` and `trainer.*` are allowed.
    """
    require(
        run.config_file.is_file(),
        f"resume={run} is not a run directory: it has no .hydra/config.yaml.",
    )
    stored_values = _convert_to_dict(OmegaConf.load(run.config_file))
    values, metadata = migrate_run(
        run, stored_values, lambda: _convert_to_dict(compose_from_overrides("train"))
    )
    config = OmegaConf.create(values)
    for key, value in changes.items():
        require(
            key == "resume" or key.startswith("trainer."),
            f"A resumed run keeps its settings, so {key} cannot be set. "
            f"To train its model with other settings, use weights={run}.",
        )
        OmegaConf.update(config, key, value, force_add=True)
    for key in PATH_KEYS:
        value = OmegaConf.select(config, key)
        if OmegaConf.is_list(value):
            paths = [_relocate_path(item, run, metadata) for item in value]
            OmegaConf.update(config, key, paths, merge=False)
        elif value and not _is_model_name(key, str(value)):
            OmegaConf.update(config, key, _relocate_path(value, run, metadata))
    return config, metadata.override_keys


def _is_model_name(key: str, value: str) -> bool:
    return key in ("weights", "teacher") and (value == "packaged" or is_hugging_face_model(value))


def _relocate_path(stored_path: object, run: Run, metadata: RunMetadata) -> str:
    """Return the absolute form of `stored_path`, which may have moved together with the run."""
    original_path = (metadata.working_directory / Path(str(stored_path)).expanduser()).resolve()
    if original_path.drive != metadata.run_directory.drive:
        return to_config_value(original_path)
    relative_path = os.path.relpath(original_path, metadata.run_directory)
    moved_path = (run.path.resolve() / relative_path).resolve()
    return to_config_value(moved_path if moved_path.exists() else original_path)


def _convert_to_dict(config: Container) -> dict[str, Any]:
    """Return `config` as plain data, with interpolations unresolved."""
    return cast(dict[str, Any], OmegaConf.to_container(config))
