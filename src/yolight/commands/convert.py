"""`yolight convert`: annotation format conversion."""

import logging
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from yolight.commands.config import compose_from_keys
from yolight.commands.inputs import list_data_paths, list_data_sources
from yolight.commands.parameters import Data, StrPath, mark_default, select_explicit_keys
from yolight.commands.settings import parse_dataclass
from yolight.datasets.spec import DataSpec
from yolight.errors import require
from yolight.system.output_directory import OutputDirectory

log = logging.getLogger(__name__)


def convert(
    *,
    data: Data | None = mark_default("demo"),
    format: str | None = mark_default(None),
    out: StrPath | None = mark_default(None),
    **overrides: Any,
) -> Path:
    """Write a dataset in another annotation format, and return the output directory.

    Args:
        data: A dataset root, a list of roots, a name in `conf/data/`, or a dict of `data.*` keys.
        format: The output format, which is required: `coco`, `yolo`, `voc`, `cvat` or
            `label_studio`.
        out: The output directory. None creates one under `outputs/`.
        **overrides: Dotted keys, as on the command line: `**{"data.format": "voc"}`.
    """
    return run_command(compose_from_keys("convert", select_explicit_keys(locals())))


def run_command(config: DictConfig) -> Path:
    """Run `convert` with a composed config."""
    data = parse_dataclass(DataSpec, config.data, "data.")
    from yolight.datasets.loading import load_dataset
    from yolight.datasets.splits import move_copies_to_training
    from yolight.datasets.writer import (
        require_dedicated_directory,
        require_writable_format,
        write_dataset,
    )

    require_writable_format(config.format)
    inputs, sources = list_data_paths(data), list_data_sources(data)
    with OutputDirectory(config.out, "convert", inputs, sources) as output_directory:
        require_dedicated_directory(output_directory)
        dataset = load_dataset(data)
        dataset.require_readable()
        require(dataset.samples, "The dataset has no labelled images. Check data.root.")
        log.info(dataset.format_summary())
        dataset = move_copies_to_training(dataset)
        write_dataset(dataset, config.format, output_directory, apply_orientation=True)
    log.info(f"Wrote the dataset in {config.format} format: {output_directory.path}")
    return output_directory.path
