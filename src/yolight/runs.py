"""The run directory: its file names, its metadata, its weights and its dataset split."""

import json
import logging
import os
import platform
import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

from yolight.errors import UserError, require
from yolight.structures.model_names import is_hugging_face_model
from yolight.structures.samples import SPLITS, Dataset, Sample
from yolight.system.files import TEMPORARY_SUFFIX_GLOB, write_text_atomically
from yolight.system.manifests import get_marker_path, write_marker
from yolight.system.protection import lock_output, require_replaceable

log = logging.getLogger(__name__)

PACKAGED_WEIGHTS = Path(__file__).resolve().parent / "packaged" / "face_mask.safetensors"
MODEL_SUFFIXES = (".safetensors", ".ckpt", ".onnx")
RECORDED_LIBRARIES = (
    "yolight",
    "torch",
    "torchvision",
    "pytorch-lightning",
    "timm",
    "numpy",
    "pillow",
)

Weights = str | os.PathLike[str] | None


class RunMetadata(NamedTuple):
    """How a run was started."""

    working_directory: Path  # relative paths in the config start here
    run_directory: Path  # at that time; it may have moved since
    override_keys: tuple[str, ...]  # the config keys that the user set


@dataclass(init=False, unsafe_hash=True)
class Run(os.PathLike[str]):
    """The directory of a training run. It is accepted wherever weights are."""

    path: Path

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.path)

    @classmethod
    def from_weights(cls, weights: Path) -> Run:
        """Return the run that wrote the file `weights`, assuming that the file has not moved."""
        return cls(weights.parents[1] if weights.parent.name == "checkpoints" else weights.parent)

    @property
    def weights(self) -> Path:
        """The best EMA weights, with the model metadata."""
        return self.path / "model.safetensors"

    @property
    def checkpoint(self) -> Path:
        """The latest Lightning checkpoint, from which training resumes."""
        return self.path / "checkpoints" / "last.ckpt"

    @property
    def report(self) -> Path:
        """The HTML evaluation report."""
        return self.path / "report.html"

    @property
    def metrics_file(self) -> Path:
        return self.path / "metrics.json"

    @property
    def split_file(self) -> Path:
        return self.path / "split.json"

    @property
    def config_file(self) -> Path:
        return self.path / ".hydra" / "config.yaml"

    @property
    def overrides_file(self) -> Path:
        return self.path / ".hydra" / "overrides.yaml"

    @property
    def hydra_file(self) -> Path:
        return self.path / ".hydra" / "hydra.yaml"

    @property
    def metadata_file(self) -> Path:
        return self.path / "run.json"

    @property
    def sweep_table_file(self) -> Path:
        return self.path / "sweep.csv"

    @property
    def error_file(self) -> Path:
        return self.path / "error.txt"

    @property
    def slurm_job_file(self) -> Path:
        return self.path / ".slurm-job"

    @property
    def provisional_marker(self) -> Path:
        """Exists from the first write of the weights until the first checkpoint."""
        return self.path / ".provisional-weights"

    @property
    def metrics(self) -> dict[str, Any]:
        """The content of `metrics.json`."""
        require(
            self.metrics_file.exists(),
            f"{self.metrics_file} does not exist: training is incomplete. "
            f"Continue with resume={self}.",
        )
        return json.loads(self.metrics_file.read_bytes())

    @property
    def has_started(self) -> bool:
        """Whether it has a checkpoint or weights that a new run would overwrite."""
        has_weights = self.weights.exists() and not self.provisional_marker.exists()
        return has_weights or self.checkpoint.exists()

    def list_jobs(self) -> list[Run]:
        """Return the runs in this directory, if it belongs to a sweep."""
        subdirectories = map(Run, sorted(self.path.glob("*/")))
        return [run for run in subdirectories if run.overrides_file.exists()]

    def require_unused(self, key: str) -> None:
        """Raise `UserError` if a new run would overwrite a file. `key` set the directory."""
        require(
            not (self.has_started or any(job.has_started for job in self.list_jobs())),
            f"{self} already holds a run. Choose another {key}=, or continue with resume={self}.",
        )
        results = [self.report, self.metrics_file, self.sweep_table_file]
        has_failed_start = self.config_file.exists() and self.metadata_file.exists()
        if not has_failed_start:  # the files of a failed start may be replaced
            results += [self.split_file, self.metadata_file, self.path / "hparams.yaml"]
        for file in results:
            require_replaceable(file, False, "train", key)

    def require_resumable(self) -> None:
        """Raise `UserError` if there are results but no checkpoint, so training would restart."""
        require(
            self.checkpoint.exists() or not (self.has_started or self.metrics_file.exists()),
            f"{self.checkpoint} does not exist, so training would restart and overwrite the "
            f"results in {self}. To train from its model, start a new run with weights={self}.",
        )

    def write_metadata(self, override_keys: Sequence[str]) -> None:
        """Write `run.json`: the `RunMetadata`, and the versions of Python and the libraries."""
        from importlib.metadata import distributions

        versions = {"python": platform.python_version()}
        for name in RECORDED_LIBRARIES:
            installed_versions = (distribution.version for distribution in distributions(name=name))
            versions[name] = next(installed_versions, "unknown")
        content = {
            "started_in": str(Path.cwd()),
            "folder": str(self.path.resolve()),
            "given": list(override_keys),
            "versions": versions,
        }
        write_text_atomically(self.metadata_file, json.dumps(content, indent=1))

    def read_metadata(self) -> RunMetadata:
        """Read `run.json`."""
        content = json.loads(self.metadata_file.read_bytes())
        working_directory, run_directory = Path(content["started_in"]), Path(content["folder"])
        return RunMetadata(working_directory, run_directory, tuple(content["given"]))

    def lock_directory(self) -> AbstractContextManager[None]:
        """Create the directory, and exclude other commands from it for the block."""
        return lock_output(self.path)

    @contextmanager
    def mark_incomplete(self) -> Iterator[None]:
        """Mark an unfinished run as incomplete until the block ends without an exception."""
        if not self.metrics_file.exists():
            write_marker(self.path, "train")
        yield
        get_marker_path(self.path, "train").unlink(missing_ok=True)

    def remove_temporary_files(self) -> None:
        """Delete the temporary files that a killed training left."""
        for directory in (self.path, self.checkpoint.parent, self.config_file.parent):
            for temporary_path in directory.glob(f".*{TEMPORARY_SUFFIX_GLOB}"):
                temporary_path.unlink()

    def write_split(self, dataset: Dataset) -> None:
        """Record the classes, and the path and digests of each split's images, in `split.json`."""
        rows = {
            name: [[sample.file, sample.digest, _compute_label_crc(sample)] for sample in samples]
            for name, samples in dataset.splits.items()
        }
        write_text_atomically(self.split_file, json.dumps({"classes": dataset.classes, **rows}))

    def list_split_files(self, split: str) -> list[Path]:
        """Return the recorded image paths of `split`; empty if the run saved no split."""
        return [Path(file) for file, _, _ in self._read_split().get(split, [])]

    def read_splits_by_digest(self) -> dict[str, str]:
        """Return the split name of each image, by its digest; empty if the run saved no split."""
        saved = self._read_split()
        # `train` comes last, so that an image in two splits counts as trained on.
        return {row[1]: name for name in reversed(SPLITS) for row in saved.get(name, [])}

    def restore_split(self, dataset: Dataset) -> Dataset:
        """Return `dataset` with the splits and the class order that the run used.

        Raises:
            UserError: An image, a label or a class has changed. The dataset may have moved.
        """
        saved = self._read_split()
        dataset = dataset.with_class_order(saved["classes"])  # older runs sorted them by name
        saved_files = [file for name in SPLITS for file, _, _ in saved[name]]
        saved_root = _find_common_directory(saved_files)
        current_root = _find_common_directory([sample.file for sample in dataset.samples])
        unused_samples = {sample.file: sample for sample in dataset.samples}
        has_moved = not any(file in unused_samples for file in saved_files)

        def require_unchanged(condition: object, change: str) -> None:
            require(
                condition,
                f"The dataset has changed since {self} started: {change}. "
                f"Restore it, or start a new run with weights={self}.",
            )

        def pop_sample(file: str, image_digest: str, label_crc: int) -> Sample:
            if has_moved:
                file = str(current_root / Path(file).relative_to(saved_root))
            require_unchanged(file in unused_samples, f"{file} is missing")
            sample = unused_samples.pop(file)
            require_unchanged(sample.digest == image_digest, f"the image {file} differs")
            has_same_labels = _compute_label_crc(sample) == label_crc
            require_unchanged(has_same_labels, f"the labels of {file} differ")
            return sample

        classes = tuple(saved["classes"])
        require_unchanged(classes == dataset.classes, f"the classes were {', '.join(classes)}")
        train, val, test = ([pop_sample(*row) for row in saved[name]] for name in SPLITS)
        require_unchanged(not unused_samples, f"{next(iter(unused_samples), '')} is new")
        return replace(dataset, train=train, val=val, test=test)

    def _read_split(self) -> dict[str, list]:
        """Return `classes`, and for each split its rows of [file, image digest, label CRC]."""
        if not self.split_file.exists():
            return {}
        with suppress(ValueError, TypeError, KeyError):
            saved = json.loads(self.split_file.read_bytes())
            rows = [*saved["train"], *saved["val"], *saved.get("test", [])]
            if all(isinstance(row, list) and len(row) == 3 for row in rows):
                return saved
        if self.config_file.exists():
            raise UserError(f"{self.split_file} is damaged, so the run's images are not known.")
        return {}  # another program's file, next to weights that were copied out of their run

    def _repr_html_(self) -> str | None:
        """Return the run's report, for display in a notebook."""
        if not self.report.exists():
            return None
        page = escape(self.report.read_text(encoding="utf-8"))
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:40em;border:0"></iframe>'


def find_weights(weights: Weights) -> Path:
    """Return the model file of a run, a file, or `packaged` (also None)."""
    require(
        not is_hugging_face_model(weights),
        f"weights={weights} is a Hugging Face model, which cannot be exported or fine-tuned. "
        f"Use it with predict, evaluate or label, or train a student with teacher={weights}.",
    )
    if weights is None or weights == "packaged":
        return PACKAGED_WEIGHTS
    path = Path(weights).expanduser()
    if path.is_dir():
        if get_marker_path(path, "train").exists():
            log.warning(f"Training in {path} is incomplete: these are its best weights so far.")
        path = Run(path).weights
    require(
        path.is_file() and path.suffix in MODEL_SUFFIXES,
        f"{path} does not exist, or is not a model. "
        "Use a run directory, a .safetensors, .ckpt or .onnx file, or `packaged`.",
    )
    return path


def _compute_label_crc(sample: Sample) -> int:
    return zlib.crc32(sample.boxes.tobytes() + sample.labels.tobytes() + sample.ignored.tobytes())


def _find_common_directory(files: list[str]) -> Path:
    return Path(os.path.commonpath([Path(file).parent for file in files]))
