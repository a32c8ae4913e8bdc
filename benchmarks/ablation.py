"""mAP50-95 with and without a change of training keys, on several datasets and seeds.

Complete runs in --out are reused.
"""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.common.console import (
    add_output_argument,
    add_overrides_argument,
    create_parser,
    format_row,
    format_table,
)
from benchmarks.common.processes import YOLIGHT_COMMAND, run_process
from yolight import Run


def measure_map(root: Path, overrides: Sequence[str], output_directory: Path) -> float:
    """Return the validation mAP50-95 of a run on the dataset `root` with `overrides`."""
    directory = output_directory / root.name / " ".join(overrides).replace("=", "-")
    run = Run(directory / "run")
    if not run.metrics_file.exists():
        command = [*YOLIGHT_COMMAND, "train", f"data.root={root}", *overrides, f"out={run.path}"]
        run_process(command, directory / "train.log")
    return run.metrics["ap"]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("datasets", nargs="+", type=Path)
    parser.add_argument(
        "--change", nargs="+", required=True, metavar="KEY=VALUE", help="such as lr=2e-3"
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    add_overrides_argument(parser)
    add_output_argument(parser, "ablation")
    options = parser.parse_args()

    changes: list[list[str]] = [[], options.change]
    print(format_table(["Dataset", "Seed", "Unchanged", f"`{' '.join(options.change)}`"]))
    for root in options.datasets:
        for seed in options.seeds:
            cells = [root.name, seed]
            for change in changes:
                overrides = [*options.overrides, *change, f"seed={seed}"]
                cells.append(f"{measure_map(root, overrides, options.output_directory):.3f}")
            print(format_row(cells), flush=True)


if __name__ == "__main__":
    main()
