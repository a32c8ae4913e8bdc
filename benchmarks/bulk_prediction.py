"""Bulk prediction: equal rows after kills and on Ray, peak memory, and images per second.

It prints JSON, and exits with status 1 if any run's rows differ from the first run's.
"""

import hashlib
import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet as pq
from PIL import Image

from benchmarks.common.console import create_parser
from benchmarks.common.processes import REPOSITORY_ROOT, YOLIGHT_COMMAND
from yolight.prediction.checkpoint import CHECKPOINT_FILE

WEIGHTS = REPOSITORY_ROOT / "tests" / "stored" / "format2.onnx"
IMAGE_SIDE, SQUARE_SIDE = 64, 24
COLOURS = ((30, 60, 230), (230, 40, 30))
SUBSET_COUNT = 10
POLL_SECONDS = 0.02


@dataclass
class Measurement:
    """One run of `yolight predict`."""

    seconds: float
    peak_megabytes: float  # resident memory of the command's own process
    was_killed: bool


def generate_images(directory: Path, image_count: int) -> None:
    """Write distinct JPEG images of one square each into `SUBSET_COUNT` subdirectories."""
    generator = np.random.default_rng(0)
    for index in range(image_count):
        pixels = generator.integers(90, 150, (IMAGE_SIDE, IMAGE_SIDE, 3), np.uint8)
        left, top = generator.integers(0, IMAGE_SIDE - SQUARE_SIDE, 2)
        pixels[top : top + SQUARE_SIDE, left : left + SQUARE_SIDE] = generator.choice(COLOURS)
        path = directory / str(index % SUBSET_COUNT) / f"{index:08}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)


def count_checkpointed_images(output_directory: Path) -> int:
    """Return the number of results that a running job has committed; 0 if it cannot be read."""
    uri = f"{(output_directory / CHECKPOINT_FILE).as_uri()}?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as database:
        return database.execute("SELECT max(rowid) FROM results").fetchone()[0] or 0
    return 0


def kill_ray_worker(driver: psutil.Process) -> None:
    """Kill one Ray Data actor among the descendants of `driver`."""
    for process in driver.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if "".join(process.cmdline()).startswith("ray::MapWorker"):
                process.kill()
                return
    raise RuntimeError("The job has no Ray worker to kill. Use a larger --image-count.")


def run_job(
    source: Path,
    output_directory: Path,
    *overrides: str,
    kill_after: int | None = None,
    kill: Callable[[psutil.Process], None] = psutil.Process.kill,
) -> Measurement:
    """Run `yolight predict`, and call `kill` on it once `kill_after` images are checkpointed."""
    command = [*YOLIGHT_COMMAND, "predict", f"source={source}", f"weights={WEIGHTS}"]
    command += [f"out={output_directory}", f"image_size={IMAGE_SIDE}", "device=cpu", "draw=none"]
    command += ["formats=[parquet]", *overrides]
    start_time, peak_bytes, was_killed = time.perf_counter(), 0, False
    environment = os.environ | {"RAY_ADDRESS": "local"}
    with psutil.Popen(command, stdout=subprocess.DEVNULL, env=environment) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak_bytes = max(peak_bytes, process.memory_info().rss)
            is_armed = kill_after is not None and not was_killed
            if is_armed and count_checkpointed_images(output_directory) >= (kill_after or 0):
                kill(process)
                was_killed = True
            time.sleep(POLL_SECONDS)
    expects_failure = was_killed and kill is psutil.Process.kill
    if bool(process.returncode) != expects_failure or was_killed != (kill_after is not None):
        raise RuntimeError(f"{command}: exit status {process.returncode}, {was_killed=}.")
    return Measurement(time.perf_counter() - start_time, peak_bytes / 1e6, was_killed)


def summarize_rows(output_directory: Path) -> tuple[int, int, str]:
    """Return the row count, detection count and digest of the Parquet rows."""
    digest, row_count, detection_count = hashlib.sha256(), 0, 0
    for batch in pq.ParquetFile(output_directory / "detections.parquet").iter_batches(1000):
        for row in batch.to_pylist():
            digest.update(json.dumps(row).encode())
            row_count += 1
            detection_count += len(row["detections"])
    return row_count, detection_count, digest.hexdigest()


def run_benchmark(directory: Path, image_count: int) -> dict[str, object]:
    """Run every job in `directory`, and return the results."""
    images = directory / "images"
    generate_images(images, image_count)
    subset = run_job(images / "0", directory / "subset", "workers=1")
    runs = {
        f"{engine}_{count}": run_job(
            images, directory / f"{engine}_{count}", f"engine={engine}", f"workers={count}"
        )
        for engine in ("local", "ray")
        for count in (1, 2)
    }
    resumed = directory / "resumed"
    run_job(images, resumed, kill_after=image_count // 4)
    run_job(images, resumed, "resume=true", kill_after=image_count // 2)
    run_job(images, resumed, "resume=true")
    run_job(
        images,
        directory / "ray_killed",
        "engine=ray",
        "workers=2",
        kill_after=image_count // 10,
        kill=kill_ray_worker,
    )
    row_count, detection_count, _ = expected = summarize_rows(directory / "local_1")
    names = [*runs, "resumed", "ray_killed"]
    has_equal_rows = {name: summarize_rows(directory / name) == expected for name in names}
    return {
        "passed": row_count == image_count and all(has_equal_rows.values()),
        "row_count": row_count,
        "detection_count": detection_count,
        "has_equal_rows": has_equal_rows,
        "resumed_count": json.loads((resumed / "summary.json").read_text())["resumed_count"],
        "peak_megabytes": {
            image_count // SUBSET_COUNT: round(subset.peak_megabytes),
            image_count: round(runs["local_1"].peak_megabytes),
        },
        "images_per_second": {name: round(image_count / run.seconds) for name, run in runs.items()},
    }


def main() -> None:
    """Parse the arguments, run the benchmark and print its results."""
    parser = create_parser(__doc__)
    parser.add_argument("--image-count", type=int, default=100_000)
    with tempfile.TemporaryDirectory() as directory:
        results = run_benchmark(Path(directory), parser.parse_args().image_count)
    print(json.dumps(results, indent=2))
    sys.exit(not results["passed"])


if __name__ == "__main__":
    main()
