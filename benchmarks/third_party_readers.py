"""Check that third-party readers get the same boxes from the output of `yolight convert`.

The readers need their own environment, because their OpenCV package conflicts with yolight's:

    python -m venv ../readers
    ../readers/bin/pip install pycocotools supervision datumaro label-studio-sdk
    python -m benchmarks.third_party_readers DATASET --python ../readers/bin/python

The exit status is 1 unless every reader agrees.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import yolight
from benchmarks.common.console import create_parser
from benchmarks.common.processes import build_worker_command, build_worker_environment
from benchmarks.workers.dataset_readers import FORMATS


def convert_dataset(root: Path, format_name: str, directory: Path) -> None:
    """Write `FORMAT/` to `directory`, and the boxes that yolight reads from it to `FORMAT.json`."""
    converted_root = yolight.convert(data=root, format=format_name, out=directory / format_name)
    dataset = yolight.load_dataset(converted_root)
    expected_rows = [
        [sample.path.name, dataset.classes[class_index], *box]
        for sample in dataset.samples
        for class_index, box, _ in sample.iterate_objects()
    ]
    (directory / f"{format_name}.json").write_text(json.dumps(expected_rows))


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--python", required=True, help="the interpreter that has the readers")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as directory:
        for format_name in FORMATS:
            convert_dataset(options.dataset, format_name, Path(directory))
        command = build_worker_command(options.python, "dataset_readers", directory)
        environment = os.environ | build_worker_environment(Path(directory))
        sys.exit(subprocess.run(command, env=environment).returncode)


if __name__ == "__main__":
    main()
