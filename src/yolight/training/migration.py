"""Upgrades checkpoints and run directories of earlier formats when they are loaded.

No other training code knows a format version. The stored files are not modified. This module does
not import torch.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from yolight.runs import Run, RunMetadata

type Config = dict[str, Any]

FORMAT_1_DEFAULT_EPOCHS = 60
FORMAT_1_DATASET_KEYS = ("root", "kaggle", "images", "labels")  # with none set, the demo dataset
FORMAT_1_CALLBACK_KEYS = ("Schedule", "Monitor", "Keeper")
KEYS_ADDED_AFTER_FORMAT_2 = ("classes", "distillation", "logger", "callbacks")


def migrate_checkpoint(checkpoint: dict[str, Any]) -> None:
    """Upgrade a Lightning checkpoint in place.

    Format 1 stored the training state in three callbacks, whose entries move to `progress`. It had
    no automatic configuration, so its `plan` is None and follows from the run's settings.
    """
    if not checkpoint.get("callbacks", {}).keys() >= set(FORMAT_1_CALLBACK_KEYS):
        return
    schedule, monitor, saver = (checkpoint["callbacks"].pop(key) for key in FORMAT_1_CALLBACK_KEYS)
    checkpoint["plan"] = None
    checkpoint["progress"] = {
        "share": schedule["progress"],
        "validated_at": schedule["validated_at"],
        "seconds": schedule["seconds"],
        "best": saver["best"],
        "best_epoch": saver["best_epoch"] or None,
        **monitor,
    }


def migrate_run(
    run: Run, config: Config, load_default_config: Callable[[], Config]
) -> tuple[Config, RunMetadata]:
    """Return the config of `run` with every current key, and the metadata of `run`.

    Args:
        run: A run directory of any format.
        config: The content of its `config_file`, with interpolations unresolved.
        load_default_config: Returns the default `train` config. Called only if keys are missing.
    """
    if not run.metadata_file.exists():
        config = _migrate_format_1_config(config, load_default_config())
        return config, _read_format_1_metadata(run)
    if missing_keys := [key for key in KEYS_ADDED_AFTER_FORMAT_2 if key not in config]:
        defaults = load_default_config()
        config = config | {key: defaults[key] for key in missing_keys}
    return config, run.read_metadata()


def _migrate_format_1_config(config: Config, defaults: Config) -> Config:
    """Add the missing keys, with values that leave the behaviour of the run unchanged."""
    format_1_defaults = {"model": {"optimizer": {"backbone": None}}}
    migrated = _merge_configs(_merge_configs(defaults, format_1_defaults), config)
    migrated["anchors"] = config["anchors"]
    is_demo = not any(migrated["data"][key] for key in FORMAT_1_DATASET_KEYS)
    if not (migrated["epochs"] or is_demo):
        migrated["epochs"] = FORMAT_1_DEFAULT_EPOCHS
    return migrated


def _merge_configs(base: Config, overrides: Config) -> Config:
    merged = base | overrides
    for key, value in overrides.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = _merge_configs(base[key], value)
    return merged


def _read_format_1_metadata(run: Run) -> RunMetadata:
    """Format 1 has no `run.json`, but Hydra recorded both directories."""
    runtime = yaml.safe_load(run.hydra_file.read_bytes())["hydra"]["runtime"]
    return RunMetadata(Path(runtime["cwd"]), Path(runtime["output_dir"]), ())
