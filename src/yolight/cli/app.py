"""Runs a command under Hydra, and converts invalid input to a message and an exit code."""

import os
import signal
import sys
from contextlib import chdir, nullcontext
from importlib import import_module
from pathlib import Path

from hydra.errors import HydraException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from yolight.cli.added_keys import validate_added_keys
from yolight.cli.arguments import quote_arguments
from yolight.cli.console import configure_logging, describe_hydra_error
from yolight.cli.hydra_compat import run_hydra
from yolight.errors import UserError, translate_import_errors

SIGNAL_EXIT_CODE_BASE = 128  # plus the signal number, as shells report it


def launch_command(name: str, arguments: list[str], config_directory: Path) -> None:
    """Call `run_command(config)` in the command's module, inside its `open_cli_session` if any.

    Args:
        name: The command's name. `train` uses `cli.train`, which adds sweeps and launchers.
        arguments: The command line after that name.
        config_directory: The directory of the command's config file.
    """
    configure_logging()
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises, instead of printing a traceback
    # SystemExit unwinds the stack, which closes open files.
    signal.signal(
        signal.SIGTERM, lambda signal_number, _: sys.exit(SIGNAL_EXIT_CODE_BASE + signal_number)
    )
    module_name = f"yolight.cli.{name}" if name == "train" else f"yolight.commands.{name}"
    working_directory = Path.cwd()

    def run_task(config: DictConfig) -> object:
        try:
            # Paths stay relative to the shell's directory, even with hydra.job.chdir=true.
            with chdir(working_directory), translate_import_errors():
                result = import_module(module_name).run_command(config)
                return result if name == "train" else None  # the objective of a sweeper
        except (UserError, OSError) as error:  # before Hydra prints its own error line
            sys.exit(f"Error: {error}")

    try:
        validate_added_keys(quote_arguments(arguments), name, config_directory)
        with translate_import_errors():
            open_session = getattr(import_module(module_name), "open_cli_session", nullcontext)
        with open_session(arguments) as final_arguments:
            sys.argv[1:] = quote_arguments(final_arguments)
            run_hydra(run_task, config_directory, name)
    except (HydraException, OmegaConfBaseException) as error:
        sys.exit(f"Error: {describe_hydra_error(error, name, config_directory)}")
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(SIGNAL_EXIT_CODE_BASE + signal.SIGINT)
