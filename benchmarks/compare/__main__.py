"""Compare yolight with Ultralytics on any dataset, and write `results.md` and `training.png`.

Complete runs in --out are reused, so the baseline trains only once. To measure inference without
any training, use `--parts latency --weights RUN`.
"""

import argparse
import os

from benchmarks.common.console import (
    add_baseline_argument,
    add_output_argument,
    add_overrides_argument,
    create_parser,
)
from benchmarks.compare.inference import compare_latency, compare_prediction
from benchmarks.compare.training import compare_training

PARTS = {"training": compare_training, "latency": compare_latency, "predict": compare_prediction}


def parse_options() -> argparse.Namespace:
    parser = create_parser(__doc__)
    parser.add_argument("dataset", type=os.path.abspath)
    parser.add_argument("--parts", nargs="+", default=list(PARTS), choices=PARTS)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--image-size", type=int, default=416)
    parser.add_argument(
        "--epochs",
        type=int,
        nargs="+",
        default=[4, 6, 8, 12, 20, 30, 60],
        help="the length of each yolight run",
    )
    add_overrides_argument(parser)
    parser.add_argument("--weights", help="yolight's model for inference; default: its longest run")
    add_baseline_argument(parser, "Ultralytics", required=True)
    parser.add_argument(
        "--baseline-models",
        nargs="+",
        default=["yolo11n.yaml", "yolo26n.yaml"],
        help=".yaml names, .pt files, or resnet18",
    )
    parser.add_argument("--baseline-batch-size", type=int, help="default: 8 on a CPU, 32 on a GPU")
    parser.add_argument("--baseline-epochs", type=int, default=100)
    parser.add_argument("--baseline-minutes", type=float, help="a time budget, in place of epochs")
    parser.add_argument(
        "--baseline-bf16",
        action="store_true",
        help="patch the baseline to train in bf16 on a CPU, as yolight does",
    )
    add_output_argument(parser, "compare")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    directory = options.output_directory
    directory.mkdir(parents=True, exist_ok=True)
    for part in options.parts:
        table = PARTS[part](options)
        print(table, end="\n\n", flush=True)
        (directory / f"{part}.txt").write_text(table)
    tables = [file.read_text() for part in PARTS if (file := directory / f"{part}.txt").exists()]
    (directory / "results.md").write_text("\n\n".join(tables) + "\n")


if __name__ == "__main__":
    main()
