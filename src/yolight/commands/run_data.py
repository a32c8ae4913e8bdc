"""The dataset and split of a training run: created by `train`, and restored by `evaluate`."""

from collections.abc import Sequence
from dataclasses import replace

from yolight.commands.resume import load_run_config
from yolight.commands.settings import parse_dataclass
from yolight.datasets.spec import DataSpec
from yolight.errors import require
from yolight.runs import Run, find_weights
from yolight.structures.model_names import is_hugging_face_model
from yolight.structures.samples import SPLITS, Dataset
from yolight.training.settings import RunSettings

CLASS_MAP_KEYS = ("rename", "drop", "parents")


def load_training_dataset(settings: RunSettings) -> Dataset:
    """Load the labelled dataset or, if there is none, let `settings.teacher` label both splits."""
    if not settings.has_labels:
        from yolight.training.teacher_dataset import create_teacher_dataset

        return create_teacher_dataset(settings)
    from yolight.datasets.loading import load_dataset

    dataset = load_dataset(settings.data)
    dataset.require_readable()
    return dataset


def split_training_dataset(settings: RunSettings, dataset: Dataset) -> Dataset:
    """Add a validation split without the training images of the initial model or the teacher."""
    if not settings.has_labels:  # `create_teacher_dataset` has split it
        return dataset
    from yolight.datasets.splits import with_validation

    inherited_splits: dict[str, str] = {}
    for weights in filter(None, (settings.weights, settings.teacher)):
        if is_hugging_face_model(weights):
            continue
        run = Run.from_weights(find_weights(weights))
        for digest, split in run.read_splits_by_digest().items():
            if inherited_splits.get(digest) != "train":
                inherited_splits[digest] = split
    data = settings.data
    return with_validation(dataset, data.val_share, data.split_seed, inherited_splits)


def read_run_data(runs: Sequence[Run], names: Sequence[str], overrides: DataSpec) -> DataSpec:
    """Return the dataset that all of `runs` were trained on.

    Args:
        runs: The run of each model.
        names: The value of `weights` for each model.
        overrides: The command's `data` keys. Its class map takes precedence over the run's.
    """
    splits = [run.read_splits_by_digest() for run in runs]
    for run, name, split in zip(runs, names, splits, strict=True):
        require(
            split and run.config_file.is_file(),
            f"weights={name} is not in a run directory, so its validation images are unknown. "
            "Set data.root=DIRECTORY.",
        )
        require(
            split == splits[0],
            f"weights={names[0]} and weights={name} were trained on different splits. "
            "Set data.root=DIRECTORY to compare them on the same images.",
        )
    config, _ = load_run_config(runs[0], {})
    data = parse_dataclass(DataSpec, config.data, "data.")
    require(
        not (data.is_demo and config.get("teacher")),
        f"weights={names[0]} was trained only on model-labelled images. "
        "Set data.root=DIRECTORY to evaluate it on a labelled dataset.",
    )
    class_map = {key: value for key in CLASS_MAP_KEYS if (value := getattr(overrides, key))}
    return replace(data, **class_map)


def apply_saved_split(run: Run, dataset: Dataset, evaluated_split: str) -> Dataset:
    """Return the images of `dataset` that `run` used, in the splits that it saved.

    Raises:
        UserError: An image of `evaluated_split` was removed or changed after training.
    """
    splits_by_digest = run.read_splits_by_digest()
    current_digests = {sample.digest for sample in dataset.samples}
    missing_count = sum(
        evaluated_split in (split, "all") and digest not in current_digests
        for digest, split in splits_by_digest.items()
    )
    require(
        not missing_count,
        f"{missing_count:,} images of split={evaluated_split} of {run} were removed or changed "
        "after training. Set data.root=DIRECTORY to evaluate on the current dataset.",
    )
    train, val, test = (
        [sample for sample in dataset.samples if splits_by_digest.get(sample.digest) == split]
        for split in SPLITS
    )
    return replace(dataset, train=train, val=val, test=test)
