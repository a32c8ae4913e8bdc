"""Load `yolight serve` with concurrent clients on loopback, on the CPU.

It reports lost requests, memory over time, and throughput against `Detector.stream`.
The clients share the machine's cores with the server. With `--baseline`, Ultralytics is served by
the same framework, at the same input size: each export runs a short trial with one worker and with
one per core, and the fastest is then measured.
"""

import argparse
import asyncio
import io
import itertools
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil

from benchmarks.common.console import (
    add_baseline_argument,
    add_output_argument,
    create_parser,
    format_table,
)
from benchmarks.common.processes import (
    EXPORT_SUFFIXES,
    YOLIGHT_COMMAND,
    build_worker_command,
    build_worker_environment,
    run_ultralytics_task,
)
from yolight import Detector
from yolight.structures.letterbox import Letterbox
from yolight.system.image_io import IMAGE_SUFFIXES, read_image
from yolight.system.process import get_cpu_count, reuse_freed_memory

HOST = "127.0.0.1"
IMAGE_SIZE, IMAGE_COUNT, JPEG_QUALITY = (1280, 720), 30, 90
WARMUP_SECONDS, TRIAL_SECONDS = 2, 5
REQUEST_TIMEOUT_SECONDS, STARTUP_TIMEOUT_SECONDS = 30, 300
MEMORY_INTERVAL_COUNT = 6


@dataclass
class Measurement:
    """The results of one timed run."""

    image_count: int = 0
    lost_count: int = 0  # any outcome but a 200 response with detections
    detection_count: int = 0
    seconds: float = 0
    cpu_seconds: float = 0  # of the process that detects
    client_cpu_seconds: float = 0
    latencies: list[float] = field(default_factory=list)  # seconds
    resident_megabytes: list[float] = field(default_factory=list)  # at equal intervals

    @property
    def throughput(self) -> float:
        return self.image_count / self.seconds


def encode_images(directory: Path) -> list[bytes]:
    """Return the first `IMAGE_COUNT` images under `directory` as JPEGs of `IMAGE_SIZE`."""
    paths = sorted(path for path in directory.rglob("*") if path.suffix.lower() in IMAGE_SUFFIXES)
    if not paths:
        sys.exit(f"{directory} contains no images.")
    images = []
    for path in paths[:IMAGE_COUNT]:
        buffer = io.BytesIO()
        read_image(path)[0].resize(IMAGE_SIZE).save(buffer, "JPEG", quality=JPEG_QUALITY)
        images.append(buffer.getvalue())
    return images


def measure_detector(detector: Detector, images: Sequence[bytes], seconds: float) -> Measurement:
    """Measure `detector.stream`, which decodes and detects on every core."""
    detector(list(images))  # warmup
    result, start, cpu_start = Measurement(), time.perf_counter(), time.process_time()
    inputs = itertools.takewhile(
        lambda _: time.perf_counter() < start + seconds, itertools.cycle(images)
    )
    for detections in detector.stream(inputs):
        result.image_count += 1
        result.detection_count += len(detections)
    result.seconds = time.perf_counter() - start
    result.cpu_seconds = time.process_time() - cpu_start
    return result


async def read_detection_count(reader: asyncio.StreamReader) -> int:
    """Read one response. Raise `ValueError` unless its status is 200."""
    head = await reader.readuntil(b"\r\n\r\n")
    length = re.search(rb"content-length: (\d+)", head, re.IGNORECASE)
    if not (head.startswith(b"HTTP/1.1 200") and length):
        raise ValueError(head)
    return len(json.loads(await reader.readexactly(int(length[1])))["detections"])


async def run_client(
    port: int, requests: Iterator[bytes], deadline: float, result: Measurement
) -> None:
    """Send requests one after another until `deadline`, reconnecting after a lost one."""
    writer = None
    while (start := time.perf_counter()) < deadline:
        try:
            async with asyncio.timeout(REQUEST_TIMEOUT_SECONDS):
                if writer is None:
                    reader, writer = await asyncio.open_connection(HOST, port)
                writer.write(next(requests))
                detection_count = await read_detection_count(reader)
        except OSError, EOFError, ValueError, KeyError:
            result.lost_count += 1
            if writer is not None:
                writer.close()
            writer = None
        else:
            result.image_count += 1
            result.detection_count += detection_count
            result.latencies.append(time.perf_counter() - start)
    if writer is not None:
        writer.close()


async def generate_load(
    server: psutil.Process, port: int, images: Sequence[bytes], client_count: int, seconds: float
) -> Measurement:
    """Run `client_count` clients for `seconds`, and sample the server's memory."""
    head = f"POST /predict HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: %d\r\n\r\n".encode()
    requests = itertools.cycle([head % len(image) + image for image in images])
    result, start = Measurement(), time.perf_counter()
    server_cpu_start, client_cpu_start = sum(server.cpu_times()[:2]), time.process_time()
    async with asyncio.TaskGroup() as clients:
        for _ in range(client_count):
            clients.create_task(run_client(port, requests, start + seconds, result))
        for index in range(MEMORY_INTERVAL_COUNT + 1):
            sample_time = start + seconds * index / MEMORY_INTERVAL_COUNT
            await asyncio.sleep(sample_time - time.perf_counter())
            result.resident_megabytes.append(server.memory_info().rss / 1e6)
    result.seconds = time.perf_counter() - start
    result.cpu_seconds = sum(server.cpu_times()[:2]) - server_cpu_start
    result.client_cpu_seconds = time.process_time() - client_cpu_start
    return result


@contextmanager
def start_server(command: Sequence[object], log: Path) -> Generator[tuple[psutil.Process, int]]:
    """Yield a server's process and the port that it printed, and kill it afterwards."""
    with log.open("w") as file:
        process = psutil.Popen(list(map(str, command)), stdout=file, stderr=subprocess.STDOUT)
    try:
        deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
        while not (address := re.search(rf"http://{HOST}:(\d+)".encode(), log.read_bytes())):
            if process.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"The server did not start. See {log}.")
            time.sleep(0.1)
        yield process, int(address[1])
    finally:
        if process.poll() is None:
            process.kill()
            process.wait()


def measure_server(
    command: Sequence[object], images: Sequence[bytes], seconds: float, options: argparse.Namespace
) -> Measurement:
    """Start a server, warm it up, and measure it. Requests lost in the warmup count too."""
    with start_server(command, options.output_directory / "server.log") as (server, port):
        warmup, result = (
            asyncio.run(generate_load(server, port, images, options.clients, duration))
            for duration in (WARMUP_SECONDS, seconds)
        )
    result.lost_count += warmup.lost_count
    return result


def export_baseline(
    options: argparse.Namespace, classes: Sequence[str], width: int, height: int
) -> list[Path]:
    """Export `--baseline-weights` in each format, unless `--out` already has the export."""
    dataset_file = options.output_directory / "data.yaml"
    dataset_file.write_text(json.dumps({"names": list(classes)}))
    stem = f"{Path(options.baseline_weights).name}_{len(classes)}_{width}x{height}"
    paths = []
    for export_format, suffix in EXPORT_SUFFIXES.items():
        paths.append(path := options.output_directory / f"{stem.replace('.', '_')}{suffix}")
        if not path.exists():
            run_ultralytics_task(
                options.baseline,
                options.output_directory,
                "export",
                options.output_directory / "export.log",
                weights=options.baseline_weights,
                output_path=path,
                data=dataset_file,
                format=export_format,
                imgsz=[height, width],
            )
    return paths


def measure_baseline(
    options: argparse.Namespace, detector: Detector, images: Sequence[bytes]
) -> tuple[str, Measurement]:
    """Return the name and the measurement of the baseline's fastest configuration."""
    os.environ.update(build_worker_environment(options.output_directory))
    size = Letterbox.from_sizes(IMAGE_SIZE, detector.image_size, detector.metadata.span).input_size
    exports = options.baseline_exports or export_baseline(options, detector.classes, *size)
    commands = {
        f"Ultralytics {path.name}, workers={count}": build_worker_command(
            options.baseline, "ultralytics_server", path, *size, count
        )
        for path, count in itertools.product(exports, sorted({1, get_cpu_count()}))
    }
    throughputs = {}
    for name, command in commands.items():
        trial = measure_server(command, images, min(TRIAL_SECONDS, options.seconds), options)
        throughputs[name] = trial.throughput
        print(
            f"Trial: {name}: {trial.throughput:.1f} images/s, {trial.lost_count} lost", flush=True
        )
    fastest = max(throughputs, key=throughputs.__getitem__)
    return fastest, measure_server(commands[fastest], images, options.seconds, options)


def summarize_measurement(name: str, result: Measurement) -> dict[str, object]:
    """Return one row of the report, by column."""
    if not result.image_count:
        sys.exit(f"{name} lost all {result.lost_count} requests.")
    percentiles = np.percentile(result.latencies, [50, 99]).tolist() if result.latencies else []
    return {
        "": name,
        "Images/s": f"{result.throughput:.1f}",
        "Images": result.image_count,
        "Lost": result.lost_count,
        "Boxes per image": f"{result.detection_count / result.image_count:.1f}",
        "CPU ms per image": f"{1000 * result.cpu_seconds / result.image_count:.2f}",
        "Clients' CPU ms": f"{1000 * result.client_cpu_seconds / result.image_count:.2f}",
        "Latency p50, p99, ms": ", ".join(f"{1000 * value:.0f}" for value in percentiles),
        "Resident MB over time": ", ".join(f"{value:.0f}" for value in result.resident_megabytes),
    }


def parse_options() -> argparse.Namespace:
    parser = create_parser(__doc__)
    parser.add_argument("images", type=Path, help="a directory of images")
    parser.add_argument("--weights", default="packaged")
    parser.add_argument("--image-size", type=int, help="by default, the model's own")
    parser.add_argument("--seconds", type=float, default=60, help="for each measurement")
    parser.add_argument("--clients", type=int, default=32)
    add_output_argument(parser, "server_throughput")
    add_baseline_argument(parser, "Ultralytics, FastAPI and uvicorn")
    parser.add_argument(
        "--baseline-weights",
        type=lambda text: str(Path(text).resolve()) if Path(text).exists() else text,
        default="yolo11n.yaml",
        help="a .pt file, or a .yaml name for untrained weights, which detect nothing",
    )
    parser.add_argument(
        "--baseline-exports", type=Path, nargs="+", help="existing exports, such as int8 ones"
    )
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    options.output_directory.mkdir(parents=True, exist_ok=True)
    reuse_freed_memory()  # as the server does
    images = encode_images(options.images)
    detector = Detector.load(
        options.weights, image_size=options.image_size, device="cpu", threads=1
    )
    in_process = measure_detector(detector, images, options.seconds)
    command = [*YOLIGHT_COMMAND, "serve", f"weights={options.weights}", "device=cpu", "port=0"]
    command.append(f"image_size={options.image_size or 'null'}")
    served = measure_server(command, images, options.seconds, options)

    rows = [
        summarize_measurement("`Detector.stream`", in_process),
        summarize_measurement("`yolight serve`", served),
    ]
    ratios = [f"{served.throughput / in_process.throughput:.0%} of in-process throughput"]
    if options.baseline:
        name, baseline = measure_baseline(options, detector, images)
        rows.append(summarize_measurement(name, baseline))
        ratios.append(f"{served.throughput / baseline.throughput:.2f}x the baseline's")
    print(f"\n{options.clients} clients for {options.seconds:g} s on {get_cpu_count()} cores\n")
    print(format_table(list(rows[0]), (row.values() for row in rows)))
    print(f"\n`yolight serve` reaches {', and '.join(ratios)}.")
    if served.lost_count:
        sys.exit(f"`yolight serve` lost {served.lost_count} requests.")


if __name__ == "__main__":
    main()
