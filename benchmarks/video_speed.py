"""Time and peak memory of `yolight predict` on video, as a whole process.

`compare` tracks, draws and saves 300 frames at 720p, with yolight and with Ultralytics. Without
--baseline-weights, the baseline is an untrained YOLO11n that is modified to report ten boxes per
frame, because its tracker does no work without boxes.

`memory` processes 1 and 60 minutes of small frames with a tiny model, so that any growth shows.
"""

import argparse
import math
import os
import shutil
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from benchmarks.common.console import (
    add_baseline_argument,
    add_output_argument,
    create_parser,
    format_table,
)
from benchmarks.common.datasets import write_video
from benchmarks.common.processes import (
    REPOSITORY_ROOT,
    YOLIGHT_COMMAND,
    ProcessResult,
    run_process,
    run_ultralytics_task,
)
from yolight.video.reader import read_frames

FRAME_SIZE, FRAME_COUNT, FRAME_RATE = (1280, 720), 300, 30
BASELINE_STRIDE = 32
UNTRAINED_BOX_COUNT = 10  # per frame
SMALL_FRAME_SIZE = (96, 64)
SQUARES_MODEL = REPOSITORY_ROOT / "tests" / "stored" / "format1.onnx"
COST_HEADER = ("Seconds", "CPU seconds", "Peak MB")


def format_cost(result: ProcessResult) -> list[str]:
    """Return the cells of `COST_HEADER`."""
    return [f"{result.seconds:.1f}", f"{result.cpu_seconds:.1f}", f"{result.peak_megabytes:.0f}"]


def measure_prediction(video: Path, results_directory: Path, *overrides: str) -> list[str]:
    """Run `yolight predict` into the emptied `results_directory`, and return its cost cells."""
    shutil.rmtree(results_directory, ignore_errors=True)
    command = [*YOLIGHT_COMMAND, "predict", f"source={video}", f"out={results_directory}"]
    return format_cost(run_process([*command, *overrides], results_directory.with_suffix(".log")))


def compare_with_baseline(options: argparse.Namespace) -> str:
    """Return the table of `compare`."""
    directory, image_size = options.output_directory, options.image_size
    video = directory / "720p.mp4"
    frames = islice(read_frames(options.video), FRAME_COUNT)
    resized_frames = (cv2.resize(pixels, FRAME_SIZE) for _, pixels in frames)
    write_video(video, resized_frames, FRAME_SIZE, FRAME_RATE)
    overrides = ["device=cpu", f"weights={options.weights}", f"image_size={image_size}"]
    rows = [["yolight", *measure_prediction(video, directory / "yolight", *overrides)]]

    run_task = partial(run_ultralytics_task, options.baseline, directory)
    height = image_size * FRAME_SIZE[1] / FRAME_SIZE[0]
    shape = [BASELINE_STRIDE * math.ceil(height / BASELINE_STRIDE), image_size]
    weights_name = Path(options.baseline_weights or "untrained").stem
    export, log_file = directory / f"{weights_name}_{image_size}.onnx", directory / "baseline.log"
    if not export.exists():
        weights = options.baseline_weights
        run_task("export_for_tracking", log_file, weights=weights, output_path=export, imgsz=shape)
    settings = {"weights": export, "source": video, "imgsz": shape}
    if not options.baseline_weights:
        settings["max_det"] = UNTRAINED_BOX_COUNT
    for tracker in options.trackers:
        result = run_task("track", log_file, tracker=tracker, **settings)
        rows.append([f"Ultralytics on ONNX Runtime, {tracker} tracker", *format_cost(result)])
    return format_table(["", *COST_HEADER], rows)


def generate_small_frames(frame_count: int, frame_rate: int) -> Iterator[np.ndarray]:
    """Yield frames in which a square crosses the view for 3 s of every 8 s."""
    width, height = SMALL_FRAME_SIZE
    for index in range(frame_count):
        pixels, phase = np.full((height, width, 3), 120, np.uint8), index % (8 * frame_rate)
        if phase < 3 * frame_rate:
            left = 2 + 22 * phase // frame_rate
            pixels[20:44, left : left + 24] = (230, 40, 30)
        yield pixels


def measure_memory(options: argparse.Namespace) -> str:
    """Return the table of `memory`."""
    rows = []
    for minutes in (1, 60):
        video = options.output_directory / f"{minutes}.mp4"
        frames = generate_small_frames(60 * minutes * options.frame_rate, options.frame_rate)
        write_video(video, frames, SMALL_FRAME_SIZE, options.frame_rate)
        cost = measure_prediction(video, video.with_suffix(""), f"weights={SQUARES_MODEL}")
        rows.append([minutes, *cost])
    return format_table(["Minutes", *COST_HEADER], rows)


def main() -> None:
    parser = create_parser(__doc__)
    subparsers = parser.add_subparsers(required=True)
    compare_parser = subparsers.add_parser("compare")
    compare_parser.set_defaults(run_benchmark=compare_with_baseline)
    compare_parser.add_argument("video", help="its first 300 frames are resized to 720p")
    compare_parser.add_argument("--weights", default="packaged")
    compare_parser.add_argument("--image-size", type=int, default=640)
    add_baseline_argument(compare_parser, "Ultralytics", required=True)
    compare_parser.add_argument("--baseline-weights", type=os.path.abspath, help="a .pt file")
    compare_parser.add_argument("--trackers", nargs="+", default=["default", "bytetrack"])
    memory_parser = subparsers.add_parser("memory")
    memory_parser.set_defaults(run_benchmark=measure_memory)
    memory_parser.add_argument("--frame-rate", type=int, default=10)
    for subparser in (compare_parser, memory_parser):
        add_output_argument(subparser, "video_speed")
    options = parser.parse_args()

    options.output_directory.mkdir(parents=True, exist_ok=True)
    print(options.run_benchmark(options))


if __name__ == "__main__":
    main()
