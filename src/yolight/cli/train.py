"""`yolight train` under Hydra, which adds sweeps and launchers."""

import gc
import logging
import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from yolight.cli.arguments import is_sweep, parse_paths
from yolight.cli.console import configure_logging
from yolight.cli.sweeps import finalize_sweep
from yolight.commands import train
from yolight.commands.inputs import list_data_paths
from yolight.commands.settings import parse_run_settings
from yolight.datasets.spec import DataSpec
from yolight.errors import UserError, require
from yolight.runs import Run
from yolight.system.files import write_text_atomically
from yolight.system.process import is_first_rank
from yolight.system.protection import Location

log = logging.getLogger(__name__)

# With one of these flags, Hydra prints information and runs no job.
INFORMATION_FLAGS = {"--help", "-h", "--hydra-help", "--cfg", "-c", "--info", "-i", "--version"}
DATA_KEYS = ("data.root", "data.images", "data.labels", "data.unlabelled")


@contextmanager
def open_cli_session(arguments: list[str]) -> Iterator[list[str]]:
    """Yield `arguments` plus the run directory, which is locked before Hydra writes to it."""
    pairs = (argument.partition("=") for argument in arguments)
    overrides = {key: value.strip("'\"") for key, _, value in pairs if value != "null"}
    is_multirun = is_sweep(arguments)
    hydra_directory_key = "hydra.sweep.dir" if is_multirun else "hydra.run.dir"
    require(
        not (is_multirun and "resume" in overrides),
        "resume= cannot be combined with -m. Resume one job of the sweep: resume=SWEEP/JOB.",
    )
    if INFORMATION_FLAGS & overrides.keys():
        yield arguments
        return
    output_key = "out" if "out" in overrides else hydra_directory_key
    data_paths = _list_data_locations(overrides, is_multirun)
    with tempfile.TemporaryDirectory() as temporary_directory:  # for discarded Hydra files
        if "resume" in overrides:
            yield [*arguments, f"{hydra_directory_key}={temporary_directory}"]
            return
        output_path, invocation = overrides.get(output_key), " ".join(arguments)
        with train.open_run_directory(output_path, data_paths, invocation, output_key) as run:
            if is_multirun:
                try:
                    yield [*arguments, f"{hydra_directory_key}={run}"]
                except ValueError:  # Optuna's error if every trial failed; the table explains it
                    jobs = run.list_jobs()
                    if not jobs or not all(job.error_file.exists() for job in jobs):
                        raise
                finalize_sweep(run)
            else:
                yield [
                    *arguments,
                    f"out={run}",
                    f"{hydra_directory_key}={run if is_first_rank() else temporary_directory}",
                ]


def _list_data_locations(overrides: dict[str, str], is_multirun: bool) -> list[Location]:
    """Return the data paths in `overrides`, and the directories that a label file implies."""
    locations: list[Location] = []
    for data_key in DATA_KEYS:
        if data_key in overrides:
            locations += parse_paths(data_key, overrides[data_key], is_multirun)
    if "data.root" in overrides and "data.images" not in overrides:
        for root in parse_paths("data.root", overrides["data.root"], is_multirun):
            locations += list_data_paths(DataSpec(root=root))
    return locations


def run_command(config: DictConfig) -> float | None:
    """Train or resume. A sweep's job returns its validation mAP50-95, the sweeper's objective."""
    configure_logging()  # a launcher may call this in a new process
    if not is_first_rank():
        logging.getLogger("yolight").setLevel(logging.WARNING)
    hydra_config = HydraConfig.get()
    override_keys = tuple(
        override.partition("=")[0].lstrip("+~") for override in hydra_config.overrides.task
    )
    start_time = psutil.Process().create_time()
    if hydra_config.mode == RunMode.MULTIRUN:
        log.info(f"\nJob {hydra_config.job.num}: {' '.join(hydra_config.overrides.task)}")
        return _run_sweep_job(config, Path(hydra_config.runtime.output_dir), override_keys)
    if config.resume:
        changes = {key: OmegaConf.select(config, key) for key in override_keys}
        train.resume_run(Run(config.resume), changes, config, start_time)
    else:
        settings = parse_run_settings(config, override_keys)
        train.start_run(Run(config.out), config, settings, start_time)
    return None


def _run_sweep_job(
    config: DictConfig, directory: Path, override_keys: tuple[str, ...]
) -> float | None:
    """Return the job's validation mAP50-95, or None if it failed. The sweep continues."""
    if directory.is_relative_to(Path.cwd()):
        directory = directory.relative_to(Path.cwd())
    job = Run(directory)
    try:
        settings = parse_run_settings(config, override_keys, is_sweep_job=True)
        with train.lock_on_first_rank(job):
            train.start_run(job, config, settings, time.time())
    except Exception as error:
        message = str(error) if isinstance(error, UserError | OSError) else traceback.format_exc()
        log.error(f"Error: {message}")
        write_text_atomically(job.error_file, message)
    gc.collect()  # Lightning's objects have reference cycles, and hold the decoded images
    return (job.metrics["ap"] or 0.0) if job.metrics_file.exists() else None
