"""Latency of the Python APIs, and `predict` as a whole process, for yolight and the baseline.

Both use the models of the training part. If that has not run, yolight's model is `--weights`, and
the baseline's are untrained: their networks take as long, but they detect nothing, so skip NMS.
"""

import argparse
import itertools
import shutil
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from benchmarks.common.console import format_table
from benchmarks.common.datasets import write_video
from benchmarks.common.processes import EXPORT_SUFFIXES, YOLIGHT_COMMAND, run_process
from benchmarks.compare.baseline import get_dataset_file, prepare_dataset, run_baseline_task
from benchmarks.compare.training import get_yolight_run
from yolight.runs import find_weights
from yolight.structures.letterbox import Letterbox
from yolight.system.files import compute_file_digest

FRAME_SIZE, SQUARE_SIZE = (1280, 720), (640, 640)
STRIDE = 32
SOURCE_IMAGE_COUNT = 30  # validation images that the inputs are made from
IMAGE_COUNT, FRAME_COUNT, FRAME_RATE = 1000, 300, 30
CALIBRATION_FRACTION = 0.1  # of the validation images; it does not affect latency
# By device and name: the batch size, and whether the model is int8.
LATENCY_CASES = {
    "cpu": {"fp32": (1, False), "int8": (1, True)},
    "cuda": {"fp16": (1, False), "batch of 32, fp16": (32, False)},
}


class InputShape(NamedTuple):
    """An image's (width, height), and the side of the square that it is fitted into."""

    source_size: tuple[int, int]
    image_size: int

    @property
    def input_size(self) -> tuple[int, int]:
        """The (width, height) of both networks' input."""
        square = (self.image_size, self.image_size)
        return Letterbox.from_sizes(self.source_size, square, STRIDE).input_size


def load_validation_images(options: argparse.Namespace, size: tuple[int, int]) -> list[Image.Image]:
    """Return the first validation images, resized to `size`."""
    if not get_dataset_file(options).exists():
        prepare_dataset(options)
    files = sorted((get_dataset_file(options).parent / "images" / "val").iterdir())
    return [Image.open(file).convert("RGB").resize(size) for file in files[:SOURCE_IMAGE_COUNT]]


def write_sources(options: argparse.Namespace) -> dict[str, Path]:
    """Write 1280x720 sources for `predict`, and return them by name."""
    directory = options.output_directory / "sources"
    image_directory, video = directory / "images", directory / "video.mp4"
    image_directory.mkdir(parents=True, exist_ok=True)
    images = load_validation_images(options, FRAME_SIZE)
    for index in range(IMAGE_COUNT):
        images[index % len(images)].save(image_directory / f"{index}.jpg", quality=90)
    frames = (  # a slow pan over each image, for one second
        np.roll(np.asarray(images[second % len(images)]), 2 * frame_index, axis=1)
        for second in range(FRAME_COUNT // FRAME_RATE)
        for frame_index in range(FRAME_RATE)
    )
    write_video(video, frames, FRAME_SIZE, FRAME_RATE)
    return {
        "1 image": image_directory / "0.jpg",
        f"{IMAGE_COUNT:,} images": image_directory,
        f"{FRAME_COUNT} frames": video,
    }


def prepare_baseline_models(
    options: argparse.Namespace, shape: InputShape, int8: bool = False
) -> dict[str, dict[str, Any]]:
    """Return, by name, the task arguments of each baseline model on each runtime."""
    settings_by_name: dict[str, dict[str, Any]] = {}
    for model in options.baseline_models:
        name = Path(model).stem
        directory = options.output_directory / name
        best_weights = directory / "run" / "weights" / "best.pt"
        is_trained = best_weights.exists()
        weights = best_weights if is_trained else model
        if options.device == "cuda":
            settings = {"weights": weights, "imgsz": shape.image_size, "device": 0, "quantize": 16}
            settings_by_name[f"{name}, torch fp16"] = settings
            continue
        width, height = shape.input_size
        stem = f"{name}{'' if is_trained else '_untrained'}_{width}x{height}{'_int8' * int8}"
        for export_format, suffix in EXPORT_SUFFIXES.items():
            export = directory / f"{stem}{suffix}"
            if not export.exists():
                run_baseline_task(
                    options,
                    "export",
                    directory / "export.log",
                    weights=weights,
                    output_path=export,
                    data=get_dataset_file(options),
                    format=export_format,
                    imgsz=[height, width],
                    **({"quantize": 8, "fraction": CALIBRATION_FRACTION} if int8 else {}),
                )
            settings = {"weights": export, "imgsz": [height, width], "device": "cpu"}
            settings_by_name[f"{name}, {export_format}"] = settings
    return settings_by_name


def prepare_yolight_model(options: argparse.Namespace, int8: bool = False) -> Path:
    """Return yolight's weights for a GPU, or their ONNX export for a CPU."""
    weights = find_weights(options.weights or get_yolight_run(options, max(options.epochs)).path)
    if options.device == "cuda":
        return weights
    name = f"{compute_file_digest(weights)[:8]}{'_int8' * int8}.onnx"
    export = options.output_directory / "exports" / name
    if not export.exists():
        command = [*YOLIGHT_COMMAND, "export", f"weights={weights}", f"int8={int8}"]
        command += [f"data.root={options.dataset}", f"out={export}"]
        run_process(command, export.with_suffix(".log"))
    return export


def compare_latency(options: argparse.Namespace) -> str:
    """Return the table of latencies from arrays to boxes, each measured in a new process."""
    image_path = options.output_directory / "image.png"
    log_file = options.output_directory / "latency.log"
    shapes = {
        "720p": InputShape(FRAME_SIZE, options.image_size),
        "640 px square": InputShape(SQUARE_SIZE, SQUARE_SIZE[0]),
    }
    rows = []
    cases = itertools.product(shapes.items(), LATENCY_CASES[options.device].items())
    for (shape_name, shape), (case_name, (batch_size, int8)) in cases:
        load_validation_images(options, shape.source_size)[0].save(image_path)
        weights = prepare_yolight_model(options, int8)
        models = prepare_baseline_models(options, shape, int8)
        command = [sys.executable, "-m", "benchmarks.latency", weights, image_path]
        command += ["--device", options.device, "--batch-size", batch_size]
        command += ["--image-size", shape.image_size]
        result = run_process(command, log_file).parse_last_line()
        baseline_latencies = run_baseline_task(
            options,
            "latency",
            log_file,
            models=models,
            image_path=image_path,
            batch_size=batch_size,
        ).parse_last_line()
        rows.append(
            [
                f"{shape_name}, {case_name}",
                f"{result['milliseconds']:.2f}",
                result["box_count"],
                "; ".join(f"{value:.1f} ({name})" for name, value in baseline_latencies.items()),
                f"{min(baseline_latencies.values()) / result['milliseconds']:.1f}x",
            ]
        )
    header = ["From arrays to boxes", "yolight, ms", "Boxes", "Ultralytics, ms", "Speedup"]
    return format_table(header, rows)


def compare_prediction(options: argparse.Namespace) -> str:
    """Return the table of whole `predict` processes, which draw and save every image."""
    log_file = options.output_directory / "predict.log"
    directory = options.output_directory / "predictions"
    sources, weights = write_sources(options), prepare_yolight_model(options)
    models = prepare_baseline_models(options, InputShape(FRAME_SIZE, options.image_size))
    rows = []
    for source_name, source in sources.items():
        overrides = [f"weights={weights}", f"source={source}", f"out={directory}"]
        result = run_process([*YOLIGHT_COMMAND, "predict", *overrides], log_file)
        shutil.rmtree(directory)
        baseline_results = {}
        for name, settings in models.items():
            baseline_results[name] = run_baseline_task(
                options, "predict", log_file, source=source, output_directory=directory, **settings
            )
            shutil.rmtree(directory)
        name, fastest = min(baseline_results.items(), key=lambda item: item[1].seconds)
        cells = [source_name, f"{result.seconds:.2f}", f"{result.peak_megabytes:.0f}"]
        cells += [f"{fastest.seconds:.2f} ({name})", f"{fastest.peak_megabytes:.0f}"]
        rows.append([*cells, f"{fastest.seconds / result.seconds:.1f}x"])
    header = ["`predict`", "yolight, s", "Peak MB", "Ultralytics' fastest, s", "Peak MB", "Speedup"]
    return format_table(header, rows)
