"""Kill one training run repeatedly with SIGKILL, and check that it loads and resumes each time."""

import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.common.console import create_parser
from benchmarks.common.processes import YOLIGHT_COMMAND
from yolight.models.weights import load_network

# One tiny step per epoch, so that the run spends much of its time writing files.
OVERRIDES = (
    "image_size=64",
    "batch_size=2",
    "epochs=9999",
    "validations=9999",
    "+trainer.limit_train_batches=1",
    "+trainer.limit_val_batches=1",
)
MAX_DELAY_SECONDS, POLL_SECONDS = 0.6, 0.01


def get_modification_time(path: Path) -> int | None:
    """Return the modification time of `path` in nanoseconds, or None if it does not exist."""
    return path.stat().st_mtime_ns if path.exists() else None


def train_until_killed(overrides: Sequence[str], checkpoint: Path, delay_seconds: float) -> None:
    """Run `yolight train`, and kill it `delay_seconds` after it next writes `checkpoint`."""
    previous_time = get_modification_time(checkpoint)
    command = [*YOLIGHT_COMMAND, "train", *overrides]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while get_modification_time(checkpoint) == previous_time:
            if process.poll() is not None:
                sys.exit(f"{command} exited with status {process.returncode} before a checkpoint.")
            time.sleep(POLL_SECONDS)
        time.sleep(delay_seconds)
        process.kill()


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--kill-count", type=int, default=20)
    kill_count = parser.parse_args().kill_count

    generator, interrupted_write_count = random.Random(0), 0
    with tempfile.TemporaryDirectory() as directory:
        run_directory = Path(directory, "run")
        checkpoint = run_directory / "checkpoints" / "last.ckpt"
        overrides = [*OVERRIDES, f"out={run_directory}"]
        for _ in range(kill_count):
            train_until_killed(overrides, checkpoint, generator.uniform(0, MAX_DELAY_SECONDS))
            load_network(checkpoint)
            load_network(run_directory / "model.safetensors")
            interrupted_write_count += any(run_directory.rglob("*.part"))
            overrides = [f"resume={run_directory}"]
    print(
        f"After each of {kill_count} kills, {interrupted_write_count} of them during a write, "
        "the checkpoint and the weights loaded, and the run resumed."
    )


if __name__ == "__main__":
    main()
