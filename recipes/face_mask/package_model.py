"""Package a trained face-mask model: half-precision weights and a checked int8 ONNX export."""

import argparse
import logging
import random
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import yolight
from recipes.face_mask.annotations import CLASSES
from yolight import Run, UserError
from yolight.errors import require
from yolight.inference.exporter import export_and_verify
from yolight.inference.onnx_export.spec import ExportSpec
from yolight.models.weights import read_weights, write_weights
from yolight.structures.samples import Sample
from yolight.system.output_directory import OutputDirectory

log = logging.getLogger(__name__)

WEIGHTS_NAME, EXPORT_NAME = "face_mask.safetensors", "face_mask.onnx"
DEFAULT_THRESHOLDS = (0.3, 0.3, 0.4)  # in the order of CLASSES; most false positives are bare
FILTER_DIMENSION_COUNT = 4


def package_model(
    weights: Path,
    dataset_directory: Path,
    output_directory: Path,
    thresholds: tuple[float, ...] = DEFAULT_THRESHOLDS,
) -> None:
    """Write `WEIGHTS_NAME` and `EXPORT_NAME`, or neither if the export fails its check.

    Args:
        weights: A `.safetensors` or `.ckpt` file, or a run directory. A run's last checkpoint is
            used, because the validation split represents only one of the sources.
        dataset_directory: The training dataset. int8 is calibrated on its train split and
            checked on its val split.
        thresholds: The default score threshold of each of `CLASSES`.
    """
    require(
        len(thresholds) == len(CLASSES) and all(0 <= value <= 1 for value in thresholds),
        f"--thresholds={thresholds} must be one value from 0 to 1 for each of {CLASSES}.",
    )
    weights = Run(weights).checkpoint if weights.is_dir() else weights
    require(weights.is_file(), f"{weights} does not exist. Give a run directory or a weights file.")
    metadata, state = read_weights(weights)
    require(
        sorted(metadata.classes) == sorted(CLASSES),
        f"{weights} is not a face-mask model: its classes must be {', '.join(CLASSES)}.",
    )
    metadata = replace(metadata, thresholds=dict(zip(CLASSES, thresholds, strict=True)))
    state = {
        name: tensor.half() if tensor.ndim == FILTER_DIMENSION_COUNT else tensor
        for name, tensor in state.items()
    }
    with (
        OutputDirectory(
            output_directory, "face-mask-package", [weights, dataset_directory]
        ) as output,
        tempfile.TemporaryDirectory() as temporary_directory,
    ):
        output.require_writable([WEIGHTS_NAME, EXPORT_NAME])
        dataset = yolight.load_dataset(dataset_directory)
        half_weights = Path(temporary_directory, WEIGHTS_NAME)
        write_weights(half_weights, metadata, state)
        train_paths, val_paths = _shuffle_paths(dataset.train), _shuffle_paths(dataset.val)
        export = export_and_verify(
            half_weights, ExportSpec(int8=True), None, train_paths, val_paths
        )
        shutil.copyfile(half_weights, output.prepare_file(WEIGHTS_NAME))
        output.prepare_file(EXPORT_NAME).write_bytes(export)
    log.info(f"Wrote {WEIGHTS_NAME} and {EXPORT_NAME} to {output.path}.")


def _shuffle_paths(samples: list[Sample]) -> list[Path]:
    """The export reads only the first few paths, which must cover the sources."""
    return random.Random(0).sample([sample.path for sample in samples], len(samples))


def main(argv: list[str] | None = None) -> None:
    """Run the command with the arguments `argv`; by default, those of the process."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path, help="a run directory, .safetensors or .ckpt")
    parser.add_argument("--dataset", type=Path, required=True, help="the training dataset")
    parser.add_argument("--out", type=Path, required=True, help="the output directory")
    parser.add_argument(
        "--thresholds", type=float, nargs=len(CLASSES), default=DEFAULT_THRESHOLDS, metavar=CLASSES
    )
    args = parser.parse_args(argv)
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        package_model(args.weights, args.dataset, args.out, tuple(args.thresholds))
    except UserError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
