"""Console output: logging setup, and short messages for Hydra's errors."""

import io
import logging
import re
import sys
from pathlib import Path

from hydra.errors import OverrideParseException
from omegaconf.errors import OmegaConfBaseException

from yolight.commands.config import (
    compose_from_overrides,
    describe_unknown_choice,
    describe_unknown_key,
    is_inside,
    list_open_mappings,
)
from yolight.errors import describe_missing_extra

EXTRA_BY_PLUGIN = {
    "hydra/sweeper=optuna": "optuna",
    "hydra/launcher=joblib": "joblib",
    "hydra/launcher=submitit_local": "slurm",
    "hydra/launcher=submitit_slurm": "slurm",
}


def configure_logging() -> None:
    """Send the `yolight` logger's messages to stdout, from level INFO."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a Windows pipe cannot encode every name
        sys.stdout.reconfigure(errors="backslashreplace")
    logger = logging.getLogger("yolight")
    logger.handlers = [logging.StreamHandler(sys.stdout)]
    logger.setLevel(logging.INFO)
    logger.propagate = False


def describe_hydra_error(error: Exception, command: str, config_directory: Path) -> str:
    """Return the message for a Hydra or OmegaConf error, without the secrets of any URL in it."""
    from yolight.video.sources import redact_urls

    return redact_urls(_describe_error(error, command, config_directory))


def _describe_error(error: Exception, command: str, config_directory: Path) -> str:
    error_text = str(error)
    for override, extra in EXTRA_BY_PLUGIN.items():
        if f"Could not find '{override.replace('=', '/')}'" in error_text:
            return describe_missing_extra(override, extra)
    if choice_match := re.search(r"Could not find '(\w+)/(.+?)'", error_text):
        return describe_unknown_choice(choice_match[1], choice_match[2], config_directory)
    if isinstance(error, OverrideParseException):
        return (
            f"cannot parse {error.override!r}. "
            "Write key=value, and quote a list: 'anchors.spans=[8,16]'."
        )
    if key_match := re.match(r"Could not override '(.+?)'", error_text):
        return _explain_rejected_key(key_match[1], command, config_directory)
    if isinstance(error, OmegaConfBaseException):
        return f"{error.full_key}: {error_text.splitlines()[0]}"
    return error_text.strip()


def _explain_rejected_key(key: str, command: str, config_directory: Path) -> str:
    open_mappings = list_open_mappings(
        compose_from_overrides(command, config_directory=config_directory)
    )
    is_addition = key in open_mappings or is_inside(key, open_mappings)
    if not is_addition:
        return describe_unknown_key(key, command, config_directory)
    if key.startswith("trainer."):
        message = describe_unknown_key(key, command, config_directory)
        return f"{message} To pass a further Lightning argument, write +{key}=..."
    return f"{key} adds an entry, which requires a plus sign: write +{key}=..."
