"""Running and measuring subprocesses: yolight's commands, and workers in other environments."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
YOLIGHT_COMMAND = (sys.executable, "-m", "yolight")
EXPORT_SUFFIXES = {"onnx": ".onnx", "openvino": "_openvino_model"}  # by Ultralytics export format
SHORT_PROCESS_SECONDS = 10  # a process is polled every 10 ms until then, and every 100 ms after
ERROR_OUTPUT_LENGTH = 1500


class ProcessResult(NamedTuple):
    """The measurements and the output of a finished process."""

    seconds: float
    cpu_seconds: float  # including its children
    peak_megabytes: float  # resident memory of the main process, without data loader workers
    output: str  # stdout and stderr

    def parse_last_line(self) -> Any:
        """Return the JSON value on the last line of the output."""
        return json.loads(self.output.splitlines()[-1])


def _get_children_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def run_process(
    command: Sequence[object],
    log_file: Path,
    environment: Mapping[str, str] | None = None,
    working_directory: Path | None = None,
) -> ProcessResult:
    """Run `command` to its end, and measure it.

    Args:
        command: The program and its arguments, which are converted to strings.
        log_file: Receives stdout and stderr.
        environment: Variables to add to this process's environment.
        working_directory: The default is this process's.

    Raises:
        RuntimeError: The exit status is not 0.
    """
    log_file.parent.mkdir(parents=True, exist_ok=True)
    initial_cpu_seconds = _get_children_cpu_seconds()
    with log_file.open("w") as file:
        start_time, peak_bytes = time.perf_counter(), 0
        process = psutil.Popen(
            list(map(str, command)),
            stdout=file,
            stderr=subprocess.STDOUT,
            env={**os.environ, **(environment or {})},
            cwd=working_directory,
        )
        while process.poll() is None:
            with suppress(psutil.Error):
                peak_bytes = max(peak_bytes, process.memory_info().rss)
            time.sleep(0.01 if time.perf_counter() - start_time < SHORT_PROCESS_SECONDS else 0.1)
        seconds = time.perf_counter() - start_time
    output = log_file.read_text(errors="replace")
    if process.returncode:
        raise RuntimeError(
            f"Exit status {process.returncode}. {log_file} ends:\n{output[-ERROR_OUTPUT_LENGTH:]}"
        )
    cpu_seconds = _get_children_cpu_seconds() - initial_cpu_seconds
    return ProcessResult(seconds, cpu_seconds, peak_bytes / 1e6, output)


def build_worker_command(python: str, worker_name: str, *arguments: object) -> list[str]:
    """Return the command that runs `benchmarks.workers.WORKER_NAME` with interpreter `python`."""
    return [python, "-m", f"benchmarks.workers.{worker_name}", *map(str, arguments)]


def build_worker_environment(output_directory: Path) -> dict[str, str]:
    """Return the environment variables to add for a worker.

    They make `benchmarks` importable, disable ONNX Runtime's telemetry, and keep Ultralytics'
    settings in `output_directory`.
    """
    return {
        "PYTHONPATH": str(REPOSITORY_ROOT),
        "ORT_DISABLE_TELEMETRY": "1",
        "YOLO_CONFIG_DIR": str(output_directory / "settings"),
    }


def run_ultralytics_task(
    python: str, output_directory: Path, task_name: str, log_file: Path, /, **arguments: object
) -> ProcessResult:
    """Run a task of `workers/ultralytics_tasks.py`, in the absolute path `output_directory`."""
    encoded_arguments = json.dumps(arguments, default=str)
    command = build_worker_command(python, "ultralytics_tasks", task_name, encoded_arguments)
    environment = build_worker_environment(output_directory)
    return run_process(command, log_file, environment, output_directory)
