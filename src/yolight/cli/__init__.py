"""The `yolight` command. Each subcommand is a module in `commands/` and a file in `conf/`."""

import gc
import sys
from pathlib import Path

from yolight.cli.help import COMMANDS, describe_unknown_command, format_command_help, format_usage

HELP_FLAGS = {"-h", "--help"}


def main(arguments: list[str] | None = None, conf: Path | None = None) -> None:
    """Run a command, or print its help or the version.

    Args:
        arguments: The command's name, then its overrides. Defaults to `sys.argv[1:]`.
        conf: The config directory. Defaults to the packaged `conf/`.
    """
    name, *overrides = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if "--version" in (name, *overrides):
        from yolight import __version__

        print(f"yolight {__version__}")
    elif name in HELP_FLAGS:
        print(format_usage())
    elif name not in COMMANDS:
        sys.exit(f"Error: {describe_unknown_command(name)}\n\n{format_usage()}")
    elif HELP_FLAGS.intersection(overrides):
        print(format_command_help(name))
    else:
        gc.set_threshold(200_000)  # avoids repeated collections during imports
        from yolight.cli.app import launch_command
        from yolight.commands.config import CONFIG_DIRECTORY

        launch_command(name, overrides, conf or CONFIG_DIRECTORY)
