"""Command-line arguments and Markdown tables."""

import argparse
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import yaml


def create_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser whose help keeps the line breaks of `description`."""
    return argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )


def add_output_argument(parser: argparse.ArgumentParser, benchmark_name: str) -> None:
    """Add `--out`, which is stored as the absolute path `output_directory`."""
    parser.add_argument(
        "--out",
        dest="output_directory",
        type=lambda text: Path(text).resolve(),
        default=f"outputs/{benchmark_name}",
        help="default: %(default)s",
    )


def add_overrides_argument(parser: argparse.ArgumentParser, default: Sequence[str] = ()) -> None:
    """Add `--overrides`, a list of `key=value` strings for `yolight train`."""
    parser.add_argument(
        "--overrides",
        nargs="*",
        default=list(default),
        metavar="KEY=VALUE",
        help="additional keys of `yolight train`, such as steps=400",
    )


def add_baseline_argument(
    parser: argparse.ArgumentParser, packages: str, required: bool = False
) -> None:
    """Add `--baseline`, the interpreter of an environment that has `packages`."""
    parser.add_argument(
        "--baseline",
        type=os.path.abspath,  # resolving the symlink would leave the virtual environment
        required=required,
        metavar="PYTHON",
        help=f"the interpreter of an environment with {packages}",
    )


def parse_overrides(overrides: Iterable[str]) -> dict[str, Any]:
    """Convert `key=value` strings to keyword arguments of `yolight.train`."""
    pairs = (override.split("=", 1) for override in overrides)
    return {key: yaml.safe_load(value) for key, value in pairs}


def format_row(cells: Iterable[object]) -> str:
    """Return one row of a Markdown table."""
    return f"| {' | '.join(map(str, cells))} |"


def format_table(header: Sequence[object], rows: Iterable[Iterable[object]] = ()) -> str:
    """Return a Markdown table."""
    return "\n".join([format_row(header), "|" + "---|" * len(header), *map(format_row, rows)])
