"""mAP50 of the packaged model before and after fine-tuning on 40 images of a new dataset.

The other images of that dataset measure the gain, and the face-mask dataset measures forgetting.
wild/ and face-mask/ are looked up in the given directories.
"""

import tempfile
from pathlib import Path

import yolight
from benchmarks.common.console import add_overrides_argument, create_parser, format_table
from benchmarks.common.datasets import copy_samples, find_dataset, shuffle_samples
from benchmarks.common.processes import YOLIGHT_COMMAND, run_process

TRAINING_IMAGE_COUNT = 40
MERGED_CLASSES = {"mask_weared_incorrect": "with_mask"}


def measure_map50(weights: str, root: Path) -> float:
    """Return mAP50 on the dataset `root`, with `MERGED_CLASSES` applied to it and to the model."""
    classes = {*yolight.Detector.load(weights).classes, *yolight.load_dataset(root).classes}
    rename = {old: new for old, new in MERGED_CLASSES.items() if old in classes}
    with tempfile.TemporaryDirectory() as directory:
        data = {"root": root, "rename": rename}
        return yolight.evaluate(weights=weights, data=data, out=directory)["ap50"]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("directories", type=Path, nargs="+", help="the datasets' parents")
    add_overrides_argument(parser, default=["time=90s"])
    options = parser.parse_args()

    face_mask_root = find_dataset("face-mask", options.directories)
    dataset = yolight.load_dataset(find_dataset("wild", options.directories))
    samples = shuffle_samples(dataset.samples)
    with tempfile.TemporaryDirectory() as directory:
        subset_root, remaining_root = Path(directory, "subset"), Path(directory, "remaining")
        copy_samples(samples[:TRAINING_IMAGE_COUNT], dataset.classes, subset_root)
        copy_samples(samples[TRAINING_IMAGE_COUNT:], dataset.classes, remaining_root)
        run = yolight.Run(Path(directory, "run"))
        command = [*YOLIGHT_COMMAND, "train", "weights=packaged", f"data.root={subset_root}"]
        command += [f"out={run.path}", *options.overrides]
        seconds = run_process(command, Path(directory, "train.log")).seconds
        metrics = run.metrics

        rows = []
        for name, root in (("The other images", remaining_root), ("Face-mask", face_mask_root)):
            scores = [measure_map50(weights, root) for weights in ("packaged", str(run.path))]
            rows.append([name, *(f"{score:.3f}" for score in scores)])
    print(format_table(["mAP50", "Before", "After"], rows))
    print(
        f"{metrics['steps']} steps in {seconds:.0f} s; "
        f"the best epoch was {metrics['best_epoch']} of {metrics['epochs']}."
    )


if __name__ == "__main__":
    main()
