"""`yolight train`: starting and resuming a run."""

import logging
import re
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from yolight.commands.components import (
    get_group,
    instantiate_components,
    select_resumed_components,
    validate_components,
)
from yolight.commands.config import (
    COMPONENT_GROUPS,
    compose_from_keys,
    flatten_config,
    list_override_keys,
)
from yolight.commands.inputs import list_data_paths
from yolight.commands.parameters import (
    ConfigGroup,
    Data,
    ImageSize,
    StrPath,
    mark_default,
    select_explicit_keys,
)
from yolight.commands.resume import load_run_config, save_config
from yolight.commands.run_data import load_training_dataset, split_training_dataset
from yolight.commands.settings import parse_run_settings
from yolight.errors import UserError, require, translate_import_errors
from yolight.inference.runtimes import prepare_for_cpu
from yolight.runs import Run
from yolight.system.files import write_text_atomically
from yolight.system.output_directory import DEFAULT_OUTPUT_ROOT, create_timestamped_directory
from yolight.system.process import (
    compute_job_key,
    is_first_rank,
    is_requeued,
    limit_openmp_spinning,
)
from yolight.system.protection import Location, find_data_directories, require_outside
from yolight.training.settings import RunSettings

log = logging.getLogger(__name__)


@translate_import_errors()
def train(
    *,
    data: Data | None = mark_default("demo"),
    model: ConfigGroup = mark_default("yolo"),
    anchors: ConfigGroup = mark_default("general"),
    experiment: str | None = mark_default(None),
    weights: StrPath | None = mark_default(None),
    lr: float | None = mark_default(None),
    epochs: int | None = mark_default(None),
    steps: int | None = mark_default(None),
    time: str | None = mark_default(None),
    batch_size: int = mark_default(16),
    image_size: ImageSize | None = mark_default(None),
    seed: int = mark_default(0),
    validations: int | None = mark_default(None),
    patience: int | None = mark_default(None),
    cuda_graphs: bool = mark_default(True),
    fixed_shapes: bool | None = mark_default(None),
    augment: Mapping[str, Any] = mark_default({}),
    distillation: Mapping[str, Any] = mark_default({}),
    trainer: ConfigGroup = mark_default("default"),
    logger: ConfigGroup | Sequence[str] = mark_default("tensorboard"),
    callbacks: ConfigGroup | Sequence[str] = mark_default("default"),
    teacher: StrPath | None = mark_default(None),
    classes: Sequence[str] | None = mark_default(None),
    resume: StrPath | None = mark_default(None),
    out: StrPath | None = mark_default(None),
    **overrides: Any,
) -> Run:
    """Train a detector.

    With None, `lr`, `image_size`, `validations` and the schedule length are fitted to the dataset.
    `conf/train.yaml` documents the nested keys.

    Args:
        data: A dataset root, a list of roots, a name in `conf/data/`, or a dict of `data.*` keys.
        model: A name in `conf/model/`, or a dict of `model.*` keys.
        anchors: A name in `conf/anchors/`, such as `auto`, or a dict of `anchors.*` keys.
        experiment: A preset in `conf/experiment/`. Explicit arguments override it.
        weights: The initial model to fine-tune: a run, a `.safetensors` or `.ckpt` file, or
            `packaged`.
        lr: The base learning rate, which scales that of every parameter group.
        epochs: The schedule length in epochs.
        steps: The schedule length in optimizer steps, in place of `epochs`.
        time: A time budget such as `10m` or `1h30m`, in place of `epochs` or `steps`.
        batch_size: Images per step and device.
        image_size: The network input size: a side or (width, height).
        seed: The random seed.
        validations: The number of evenly spaced validations, at most one per epoch.
        patience: Early stopping: the number of epochs without a higher validation mAP50-95.
        cuda_graphs: Whether to replay the training step as a CUDA graph.
        fixed_shapes: Whether to pad every step to the same shapes. None pads except on a CPU.
        augment: Overrides of `augment.*` keys, such as `{"flip": 0}`.
        distillation: Overrides of `distillation.*` keys.
        trainer: A name in `conf/trainer/`, or a dict of Lightning `Trainer` arguments.
        logger: One or more names in `conf/logger/`, or a dict of entries with a `_target_`.
        callbacks: One or more names in `conf/callbacks/`, or a dict of entries with a `_target_`.
        teacher: The model that pseudo-labels `data.unlabelled`: a run, a model file or `hf:NAME`.
        classes: With `teacher` and no labelled dataset, its classes to learn. None selects all.
        resume: The run to continue from its last checkpoint.
        out: The run directory. None creates one under `outputs/`.
        **overrides: Dotted keys, as on the command line: `**{"model.mix": [64, 64]}`.

    Returns:
        The run directory, with its weights, metrics and report.
    """
    return _train_from_keys(select_explicit_keys(locals()))


def _train_from_keys(keys: Mapping[str, Any]) -> Run:
    start_time = time.time()
    config = compose_from_keys("train", keys)
    override_keys = list_override_keys(keys)
    if config.resume:
        values = flatten_config(config)
        changes = {key: values.get(key) for key in override_keys}
        return resume_run(Run(config.resume), changes, config, start_time)
    settings = parse_run_settings(config, override_keys)
    data_paths = list_data_paths(settings.data)
    with open_run_directory(config.out, data_paths, OmegaConf.to_yaml(config)) as run:
        return start_run(run, config, settings, start_time)


@contextmanager
def open_run_directory(
    out: str | None, data_paths: Iterable[Location | None], invocation: str, key: str = "out"
) -> Iterator[Run]:
    """Lock the directory of a new run or sweep. A requeued SLURM job reuses its directory.

    Args:
        out: The directory; None creates one, which is removed if the run saves no model.
        data_paths: The user's data, which must not contain the directory.
        invocation: The command's arguments, which distinguish the runs of one SLURM job.
        key: The configuration key that set `out`.
    """
    output_path = Path(out or DEFAULT_OUTPUT_ROOT).expanduser()
    require_outside(output_path, find_data_directories(data_paths), key)
    job_key = compute_job_key(invocation)
    if not out and job_key and is_requeued():
        out = max(map(str, DEFAULT_OUTPUT_ROOT.glob(f"{job_key}_*")), default=None)
    if not is_first_rank():  # other ranks write nothing, and read only after a requeue
        yield Run(out or DEFAULT_OUTPUT_ROOT / "unused")
        return
    run = Run(out or create_timestamped_directory(f"{job_key}_" if job_key else ""))
    require(not run.path.is_file(), f"{key}={run} is a file. Name a directory.")
    try:
        with run.lock_directory():
            previous_job_key = run.slurm_job_file.read_text() if run.slurm_job_file.exists() else ""
            if not (is_requeued() and previous_job_key == job_key):
                run.require_unused(key)
            if job_key:
                write_text_atomically(run.slurm_job_file, job_key)
            yield run
    finally:
        if not out and not (run.has_started or run.weights.exists() or run.list_jobs()):
            shutil.rmtree(run.path)


def lock_on_first_rank(run: Run) -> AbstractContextManager[None]:
    """Lock the directory of `run` if this process is the rank that writes to it."""
    return run.lock_directory() if is_first_rank() else nullcontext()


def start_run(run: Run, config: DictConfig, settings: RunSettings, start_time: float) -> Run:
    """Start a run in a locked directory, or continue it from its checkpoint after a requeue."""
    # An experiment file may name data that is not on the command line.
    require_outside(run.path, find_data_directories(list_data_paths(settings.data)))
    validate_components(config)
    if is_first_rank():
        save_config(run, config, settings.given)
    return _run_training(run, config, settings, start_time)


def resume_run(
    run: Run, changes: Mapping[str, Any], requested_config: DictConfig, start_time: float
) -> Run:
    """Continue `run` from its checkpoint. Only the trainer, loggers and callbacks may change.

    Args:
        run: The run directory.
        changes: The user's overrides, by dotted key.
        requested_config: The config composed from those overrides.
        start_time: The start of the time budget, from `time.time()`.
    """
    other_changes = {
        key: value for key, value in changes.items() if get_group(key) not in COMPONENT_GROUPS
    }
    config, override_keys = load_run_config(run, other_changes)
    select_resumed_components(run, config, requested_config, changes)
    validate_components(config)
    with lock_on_first_rank(run):
        return _run_training(run, config, parse_run_settings(config, override_keys), start_time)


def _run_training(run: Run, config: DictConfig, settings: RunSettings, start_time: float) -> Run:
    run.require_resumable()
    limit_openmp_spinning()
    # Slow imports are deferred, so that invalid input is reported immediately.
    dataset = load_training_dataset(settings)
    if run.has_started and run.split_file.exists():
        dataset = run.restore_split(dataset)
    else:
        dataset = split_training_dataset(settings, dataset)
        if is_first_rank():
            run.write_split(dataset)
    log.info(dataset.format_summary())

    from yolight.training import run as training

    loggers, callbacks = instantiate_components(config, run)
    try:
        with run.mark_incomplete() if is_first_rank() else nullcontext():
            metrics = training.train(settings, dataset, run, start_time, loggers, callbacks)
    except SystemExit, KeyboardInterrupt:
        log.info(
            f"Interrupted. To resume: yolight train {_format_shell_argument('resume', run.path)}"
        )
        raise
    if metrics:
        log.info(_format_summary(run, metrics, dataset.val[0].path))
        if not settings.share_pixels:  # skipped in a sweep, as few of its models are used
            with suppress(UserError):  # `predict` reports a full cache
                prepare_for_cpu(run.weights)
    return run


def _format_summary(run: Run, metrics: Mapping[str, Any], example_image: Path) -> str:
    from yolight.reports.tables import format_metrics_table

    outcome = f"Best of {metrics['epochs']} epochs"
    if metrics["best_epoch"] == 0:
        outcome = f"None of {metrics['epochs']} epochs improved on the initial model, which is kept"
    throughput = f"{metrics['images_per_second']:,.0f} images/s"
    weights_argument = _format_shell_argument("weights", run.path)
    source_argument = _format_shell_argument("source", example_image)
    lines = [
        f"\n{format_metrics_table(metrics)}\n",
        f"{outcome}. Throughput: {throughput}. Report: {run.report}",
        *metrics.get("advice", []),
        f"Try it: yolight predict {weights_argument} {source_argument}",
    ]
    return "\n".join(lines)


def _format_shell_argument(key: str, path: Path) -> str:
    """Return `key=path`, quoted if necessary in a form that POSIX and Windows shells accept."""
    return f'"{key}={path}"' if re.search(r"[^\w./\\:-]", str(path)) else f"{key}={path}"
