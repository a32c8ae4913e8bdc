"""mAP against wall time, for yolight and the baseline, with the same split and evaluator."""

import argparse
import json
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common.console import format_table
from benchmarks.common.processes import YOLIGHT_COMMAND, run_process
from benchmarks.compare.baseline import get_dataset_file, prepare_dataset, run_baseline_task
from yolight import Detections, Run
from yolight.evaluation.average_precision import compute_ap_metrics
from yolight.structures.samples import Dataset

CURVE_POINT_COUNT = 4  # evaluated epochs of a baseline run, beside its best one
HEADER = (
    "Run",
    "Epochs",
    "Best mAP50-95",
    "mAP50",
    "Seconds to reach it",
    "Peak MB",
    "yolight reaches it in",
    "Speedup",
)


class CurvePoint(NamedTuple):
    """The validation scores of some weights, and the time that it took to train them."""

    seconds: float  # since process start
    ap: float
    ap50: float
    epoch_count: int  # of the whole run
    peak_megabytes: float  # of the whole run

    def format_cells(self) -> list[str]:
        scores = [f"{self.ap:.3f}", f"{self.ap50:.3f}"]
        return [str(self.epoch_count), *scores, f"{self.seconds:.0f}", f"{self.peak_megabytes:.0f}"]


def get_yolight_run(options: argparse.Namespace, epoch_count: int) -> Run:
    """Return yolight's run of `epoch_count` epochs, which need not exist yet."""
    return Run(options.output_directory / f"yolight{epoch_count}" / "run")


def measure_yolight_run(options: argparse.Namespace, epoch_count: int) -> CurvePoint:
    """Measure a whole process with its own schedule, from an empty cache to the finished report."""
    run = get_yolight_run(options, epoch_count)
    directory = run.path.parent
    result_file = directory / "result.json"
    if not result_file.exists():
        shutil.rmtree(directory, ignore_errors=True)
        command = [*YOLIGHT_COMMAND, "train", f"data.root={options.dataset}", f"out={run.path}"]
        command += [f"image_size={options.image_size}", f"trainer.accelerator={options.device}"]
        command += [*options.overrides, f"epochs={epoch_count}"]
        environment = {"YOLIGHT_CACHE": str(directory / "cache")}
        result = run_process(command, directory / "train.log", environment)
        metrics = run.metrics
        point = CurvePoint(
            result.seconds, metrics["ap"], metrics["ap50"], metrics["epochs"], result.peak_megabytes
        )
        result_file.write_text(json.dumps(point._asdict()))
    return CurvePoint(**json.loads(result_file.read_bytes()))


def save_imagenet_weights(directory: Path) -> Path:
    """Save torchvision's ResNet-18 weights, which the offline baseline cannot download."""
    import timm
    import torch

    path = directory / "imagenet.pt"
    torch.save(timm.create_model("resnet18.tv_in1k", pretrained=True).state_dict(), path)
    return path


def get_baseline_settings(options: argparse.Namespace) -> dict[str, Any]:
    """Return the Ultralytics arguments that training and validation share."""
    device = 0 if options.device == "cuda" else "cpu"
    return {"imgsz": options.image_size, "device": device, "data": get_dataset_file(options)}


def train_baseline(options: argparse.Namespace, model: str, directory: Path) -> float:
    """Train `model` unless `directory` has its complete run. Return the peak megabytes."""
    memory_file, is_cuda = directory / "memory.json", options.device == "cuda"
    if not memory_file.exists():
        needs_imagenet = model == "resnet18"
        imagenet_path = save_imagenet_weights(options.output_directory) if needs_imagenet else None
        result = run_baseline_task(
            options,
            "train",
            directory / "train.log",
            weights=Path(model).resolve() if Path(model).exists() else model,
            output_directory=directory,
            imagenet_weights=imagenet_path,
            use_cpu_bf16=options.baseline_bf16,
            epochs=options.baseline_epochs,
            time=options.baseline_minutes and options.baseline_minutes / 60,
            batch=options.baseline_batch_size or (32 if is_cuda else 8),
            workers=14,
            amp=is_cuda and "bf16",
            **get_baseline_settings(options),
        )
        memory_file.write_text(json.dumps(result.peak_megabytes))
    return json.loads(memory_file.read_bytes())


def evaluate_coco_results(dataset: Dataset, results: Sequence[Any]) -> tuple[float, float]:
    """Return the mAP50-95 and mAP50 of the baseline's COCO results on `dataset.val`."""
    rows_by_image: list[list[list[float]]] = [[] for _ in dataset.val]
    for result in results:
        x, y, width, height = result["bbox"]
        row = [x, y, x + width, y + height, result["score"], result["category_id"] - 1]
        rows_by_image[result["image_id"]].append(row)
    detections = []
    for image_rows in rows_by_image:
        rows = np.array(image_rows, np.float32).reshape(-1, 6)
        class_scores = np.eye(len(dataset.classes))[rows[:, 5].astype(int)] * rows[:, 4:5]
        detections.append(Detections(rows[:, :4], class_scores, dataset.classes))
    metrics = compute_ap_metrics(dataset.val, detections)
    return metrics["ap"], metrics["ap50"]


def measure_baseline_run(
    options: argparse.Namespace, model: str, dataset: Dataset
) -> list[CurvePoint]:
    """Return the scores of the epoch that the baseline rates best, and of evenly spaced ones."""
    directory = options.output_directory / Path(model).stem
    peak_megabytes, result_file = (
        train_baseline(options, model, directory),
        directory / "curve.json",
    )
    if not result_file.exists():
        epochs = json.loads((directory / "epochs.json").read_bytes())
        best_epoch = max(epochs, key=lambda epoch: epoch["fitness"])
        interval = max(1, len(epochs) // CURVE_POINT_COUNT)
        selected_epochs = [
            epoch
            for number, epoch in enumerate(epochs, 1)
            if number % interval == 0 or epoch is best_epoch
        ]
        detection_file = directory / "detections.json"
        run_baseline_task(
            options,
            "validate",
            directory / "validate.log",
            weights=[directory / epoch["weights"] for epoch in selected_epochs],
            output_path=detection_file,
            **get_baseline_settings(options),
        )
        points = []
        results_by_epoch = json.loads(detection_file.read_bytes())
        for epoch, results in zip(selected_epochs, results_by_epoch, strict=True):
            ap, ap50 = evaluate_coco_results(dataset, results)
            points.append(CurvePoint(epoch["seconds"], ap, ap50, len(epochs), peak_megabytes))
        result_file.write_text(json.dumps([point._asdict() for point in points]))
    return [CurvePoint(**fields) for fields in json.loads(result_file.read_bytes())]


def plot_curves(curves: Mapping[str, Sequence[CurvePoint]], path: Path) -> None:
    """Save a plot of mAP50-95 against seconds, with one line per name."""
    from matplotlib.figure import Figure

    figure = Figure((6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, points in curves.items():
        seconds, scores = [point.seconds for point in points], [point.ap for point in points]
        axes.plot(seconds, scores, "o-", label=name)
    axes.set(xlabel="Seconds since process start", ylabel="Validation mAP50-95", xlim=0, ylim=0)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    figure.savefig(path)


def compare_training(options: argparse.Namespace) -> str:
    """Train all models, write `training.png`, and return the table."""
    dataset = prepare_dataset(options)
    baseline_curves = {
        Path(model).stem: measure_baseline_run(options, model, dataset)
        for model in options.baseline_models
    }
    yolight_points = [measure_yolight_run(options, epoch_count) for epoch_count in options.epochs]
    curves = {"yolight (one run per point)": yolight_points} | baseline_curves
    plot_curves(curves, options.output_directory / "training.png")

    rows = []
    for name, points in baseline_curves.items():
        best = max(points, key=lambda point: point.ap)
        durations = [point.seconds for point in yolight_points if point.ap >= best.ap]
        comparison = ["not reached", ""]
        if durations:
            comparison = [f"{min(durations):.0f} s", f"{best.seconds / min(durations):.1f}x"]
        rows.append([name, *best.format_cells(), *comparison])
    rows += [["yolight", *point.format_cells(), "", ""] for point in yolight_points]
    return format_table(HEADER, rows)
