"""Training throughput on an idle machine, and with one busy process per core."""

import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.common.console import create_parser, format_table
from benchmarks.common.processes import YOLIGHT_COMMAND, run_process
from yolight import Run
from yolight.system.process import get_cpu_count

BUSY_LOOP_COMMAND = (sys.executable, "-c", "while True: pass")


def measure_throughput(root: Path, step_count: int, busy_count: int) -> float:
    """Return the images per second of a CPU run, while `busy_count` busy loops compete with it."""
    busy_processes = [subprocess.Popen(BUSY_LOOP_COMMAND) for _ in range(busy_count)]
    try:
        with tempfile.TemporaryDirectory() as directory:
            run = Run(Path(directory, "run"))
            overrides = [f"data.root={root}", "image_size=416", f"steps={step_count}"]
            overrides += ["validations=1", "trainer.accelerator=cpu", f"out={run.path}"]
            run_process([*YOLIGHT_COMMAND, "train", *overrides], Path(directory, "train.log"))
            return run.metrics["images_per_second"]
    finally:
        for process in busy_processes:
            process.kill()
            process.wait()


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--steps", type=int, default=60)
    options = parser.parse_args()

    cpu_count = get_cpu_count()
    idle, busy = (
        measure_throughput(options.dataset, options.steps, count) for count in (0, cpu_count)
    )
    header = ["Idle, images/s", f"With {cpu_count} busy processes", "Ratio"]
    print(format_table(header, [[f"{idle:.0f}", f"{busy:.0f}", f"{busy / idle:.2f}"]]))


if __name__ == "__main__":
    main()
