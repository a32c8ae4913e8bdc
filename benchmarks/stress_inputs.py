"""Time and peak memory of each command on extreme inputs.

The cases are 20 images, 20,000 images, 12-megapixel images, 1,000 boxes per image, and 80 classes.
A command's cell is the seconds of the whole process, with its peak megabytes in parentheses.
"""

import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.common.console import add_output_argument, create_parser, format_row, format_table
from benchmarks.common.datasets import generate_dataset
from benchmarks.common.processes import YOLIGHT_COMMAND, run_process
from yolight import Detector

# By name: the arguments of `generate_dataset`, and the overrides of `yolight train`.
CASES: dict[str, tuple[dict[str, Any], list[str]]] = {
    "few_images": ({"image_count": 20}, ["epochs=1"]),
    "many_images": ({"image_count": 20_000}, ["time=2m"]),
    "large_images": ({"image_count": 40, "image_size": (4000, 3000)}, ["epochs=1"]),
    "many_boxes": (
        {"image_count": 40, "image_size": (640, 480), "box_count": 1000},
        ["epochs=1", "image_size=640"],
    ),
    "many_classes": (
        {"image_count": 40, "image_size": (1024, 768), "box_count": 8, "class_count": 80},
        ["epochs=1", "image_size=1024"],
    ),
}
MODELS = ("yolo", "faster_rcnn")
COMMANDS = ("inspect", "train", "export", "evaluate", "predict")
MAX_DETECTOR_IMAGES = 1000


def measure_detector(weights: Path, root: Path) -> float:
    """Return the milliseconds per file of one `Detector` call on the images of `root`."""
    detector, files = Detector.load(weights), sorted(root.rglob("*.jpg"))[:MAX_DETECTOR_IMAGES]
    start_time = time.perf_counter()
    detector(files)
    return 1000 * (time.perf_counter() - start_time) / len(files)


def measure_commands(root: Path, train_overrides: Sequence[str], directory: Path) -> list[str]:
    """Run `COMMANDS` on the dataset `root`, in the emptied `directory`. Return table cells."""
    shutil.rmtree(directory, ignore_errors=True)
    data, run_directory, export = f"data.root={root}", directory / "run", directory / "model.onnx"
    overrides_by_command = {
        "inspect": [data, f"out={directory / 'inspect'}"],
        "train": [data, *train_overrides, f"out={run_directory}"],
        "export": [f"weights={run_directory}", f"out={export}"],
        "evaluate": [data, f"weights={export}", f"out={directory / 'evaluate'}"],
        "predict": [f"source={root}", f"weights={export}", f"out={directory / 'predict'}"],
    }
    environment = {"YOLIGHT_CACHE": str(directory / "cache")}
    cells = []
    for name in COMMANDS:
        command = [*YOLIGHT_COMMAND, name, *overrides_by_command[name]]
        result = run_process(command, directory / f"{name}.log", environment)
        cells.append(f"{result.seconds:.1f} ({result.peak_megabytes:,.0f})")
    return [*cells, f"{measure_detector(export, root):.1f}"]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=CASES)
    parser.add_argument("--models", nargs="+", default=MODELS, choices=MODELS)
    add_output_argument(parser, "stress_inputs")
    options = parser.parse_args()

    results_directory = options.output_directory / "results"
    print(format_table(["Input", "Model", *COMMANDS, "`Detector`, ms per file"]))
    for case in options.cases:
        dataset_arguments, overrides = CASES[case]
        root = generate_dataset(options.output_directory / case, **dataset_arguments)
        for model in options.models:
            cells = measure_commands(root, [f"model={model}", *overrides], results_directory)
            print(format_row([case, model, *cells]), flush=True)


if __name__ == "__main__":
    main()
