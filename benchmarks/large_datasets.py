"""Seconds from the start of `yolight train` to its first step, and peak memory, on large datasets.

Each generated dataset is measured with an empty cache, and again with the filled one.
"""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil

from benchmarks.common.console import add_output_argument, create_parser, format_table
from benchmarks.common.datasets import generate_dataset
from benchmarks.common.processes import YOLIGHT_COMMAND

PROGRESS_BAR_TEXT = ", ? left"  # first drawn when the first step starts
MEMORY_SAMPLING_SECONDS = 3  # after the first step has started
POLL_SECONDS = 0.05


def measure_startup(root: Path, image_size: int, output_directory: Path) -> tuple[str, str]:
    """Return the seconds to the first step and the peak megabytes, as table cells."""
    run_directory, log_file = output_directory / "run", output_directory / "train.log"
    shutil.rmtree(run_directory, ignore_errors=True)
    command = [*YOLIGHT_COMMAND, "train", f"data.root={root}", f"image_size={image_size}"]
    command.append(f"out={run_directory}")
    environment = os.environ | {"YOLIGHT_CACHE": str(output_directory / "cache")}
    start_time, seconds, peak_bytes = time.perf_counter(), None, 0
    with log_file.open("w") as file:
        process = psutil.Popen(command, stdout=file, stderr=subprocess.STDOUT, env=environment)
    while seconds is None or time.perf_counter() < start_time + seconds + MEMORY_SAMPLING_SECONDS:
        if process.poll() is not None:
            sys.exit(f"Training exited with status {process.returncode}. See {log_file}.")
        peak_bytes = max(peak_bytes, process.memory_info().rss)
        if seconds is None and PROGRESS_BAR_TEXT in log_file.read_text(errors="replace"):
            seconds = time.perf_counter() - start_time
        time.sleep(POLL_SECONDS)
    process.kill()
    process.wait()
    return f"{seconds:.1f}", f"{peak_bytes / 1e6:.0f}"


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--image-counts", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--image-size", type=int, default=416)
    add_output_argument(parser, "large_datasets")
    options = parser.parse_args()

    rows = []
    for image_count in options.image_counts:
        root = generate_dataset(options.output_directory / str(image_count), image_count)
        shutil.rmtree(options.output_directory / "cache", ignore_errors=True)
        cold = measure_startup(root, options.image_size, options.output_directory)
        warm = measure_startup(root, options.image_size, options.output_directory)
        rows.append([f"{image_count:,}", *cold, *warm])
    print(format_table(["Images", "Cold cache, s", "Peak MB", "Warm cache, s", "Peak MB"], rows))


if __name__ == "__main__":
    main()
