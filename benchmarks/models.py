"""Size, accuracy, training time and latency of each architecture, trained on one dataset.

All models train in this process, so the times exclude imports. Latency is from a 1280x720 array to
boxes.
"""

import time
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import partial
from importlib import import_module
from io import StringIO
from pathlib import Path

import numpy as np

from benchmarks.common.console import add_output_argument, create_parser, format_row, format_table
from benchmarks.common.timing import measure_median_milliseconds
from yolight import Detector, Run, cli
from yolight.system.image_io import read_image

TUNED_MODELS = (
    "model=yolo",
    "model=yolo_small",
    "model=yolo_large",
    "model=yolo_resnet18",
    "model=faster_rcnn",
    "model=faster_rcnn model.shared_backbone=false",
)
CLASSIC_MODELS = tuple(
    f"experiment=classic_{name}" for name in ("yolov1", "yolov2", "yolov3", "faster_rcnn")
)
FRAME_SIZE = (1280, 720)
LATENCY_SECONDS = 0.3
HEADER = (
    "Model",
    "Parameters",
    "Epochs",
    "mAP50-95",
    "mAP50",
    "Training, s",
    "Latency, ms",
    "On two CPU threads, ms",
)


def measure_model(overrides: Sequence[str], run: Run) -> list[str]:
    """Train `run` with `overrides`, and return its table cells."""
    start_time = time.perf_counter()
    with redirect_stdout(StringIO()):
        cli.main(["train", *overrides, f"out={run.path}"])
    seconds, metrics = time.perf_counter() - start_time, run.metrics
    cells = [f"{metrics['parameters']:,}", str(metrics["epochs"])]
    cells += [f"{metrics['ap']:.3f}", f"{metrics['ap50']:.3f}", f"{seconds:.0f}"]

    pixels = np.array(read_image(run.list_split_files("val")[0])[0].resize(FRAME_SIZE))
    for detector in (Detector.load(run), Detector.load(run, device="cpu", threads=2)):
        milliseconds = measure_median_milliseconds(partial(detector, pixels), LATENCY_SECONDS)
        cells.append(f"{milliseconds:.1f}")
    return cells


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--epochs", type=int, default=60)
    parser.add_argument("--classic-epochs", type=int, default=20)
    add_output_argument(parser, "models")
    options = parser.parse_args()

    import_module("yolight.training.run")  # before the first timing
    print(format_table(HEADER))
    for index, model in enumerate(TUNED_MODELS + CLASSIC_MODELS):
        overrides = [*model.split(), f"data.root={options.dataset}"]
        if model in TUNED_MODELS:
            overrides += ["anchors=face", "image_size=416", f"epochs={options.epochs}"]
        else:
            overrides.append(f"epochs={options.classic_epochs}")
        cells = measure_model(overrides, Run(options.output_directory / str(index)))
        print(format_row([f"`{model}`", *cells]), flush=True)


if __name__ == "__main__":
    main()
