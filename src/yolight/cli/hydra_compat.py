"""Runs Hydra 1.3 on Python 3.14. With Hydra 1.4, a plain `hydra.main` call replaces this module.

Hydra gives argparse a lazy object as the help text of `--shell-completion`, and since Python 3.14
`add_argument` rejects it with "badly formed help string".
"""

from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import hydra
from hydra._internal.utils import get_args_parser
from omegaconf import DictConfig


def run_hydra(
    task: Callable[[DictConfig], object], config_directory: Path, config_name: str
) -> None:
    """Call `task` with the config composed from the file `config_name` and `sys.argv`."""
    main_module = import_module("hydra.main")  # the attribute of that name is the decorator
    with _replace_attribute(main_module, "get_args_parser", _create_argument_parser):
        hydra.main(str(config_directory), config_name, version_base="1.3")(task)()


def _create_argument_parser() -> ArgumentParser:
    """Return Hydra's parser. Help validation is disabled only while it is built."""
    with _replace_attribute(ArgumentParser, "_check_help", lambda *_: None):
        return get_args_parser()


@contextmanager
def _replace_attribute(owner: object, name: str, value: object) -> Iterator[None]:
    """Like `unittest.mock.patch.object`, whose import would slow down every command."""
    original_value = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original_value)
