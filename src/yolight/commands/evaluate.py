"""`yolight evaluate`: the metrics of one model, or a comparison of several."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from yolight.commands.config import compose_from_keys
from yolight.commands.inputs import list_data_paths, list_data_sources
from yolight.commands.parameters import Data, ImageSize, StrPath, mark_default, select_explicit_keys
from yolight.commands.run_data import apply_saved_split, read_run_data
from yolight.commands.settings import parse_dataclass, parse_optional_image_size
from yolight.datasets.spec import DataSpec
from yolight.errors import require, translate_import_errors
from yolight.reports.tables import MODEL_LETTERS
from yolight.runs import Run, find_weights
from yolight.structures.model_names import is_hugging_face_model
from yolight.system.output_directory import OutputDirectory

if TYPE_CHECKING:
    from yolight.detector import Detector
    from yolight.structures.detections import Detections
    from yolight.structures.samples import Dataset, Sample

log = logging.getLogger(__name__)

RESULT_FILE_NAMES = ("metrics.json", "report.html")


@translate_import_errors()
def evaluate(
    *,
    weights: StrPath | Sequence[StrPath | None] | None = mark_default(None),
    data: Data | None = mark_default("demo"),
    split: str | None = mark_default(None),
    image_size: ImageSize | None = mark_default(None),
    tile: bool = mark_default(False),
    device: str = mark_default("auto"),
    out: StrPath | None = mark_default(None),
    **overrides: Any,
) -> dict[str, Any]:
    """Evaluate a model on a dataset, or compare several models.

    Args:
        weights: A run, a model file or `hf:NAME`. None loads the packaged face-mask model.
            A list compares models.
        data: A dataset root, a list of roots, a name in `conf/data/`, or a dict of `data.*` keys.
            If omitted, the dataset and validation split of the run in `weights`.
        split: `train`, `val`, `test` or `all`. None selects the test split if it exists, else the
            validation split.
        image_size: The network input size: a side or (width, height). None uses the model's.
        tile: Whether to run tiled inference, for small objects in large images.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        out: The output directory. None creates one under `outputs/`.
        **overrides: Dotted keys, as on the command line: `**{"data.format": "voc"}`.

    Returns:
        The content of `metrics.json`.
    """
    keys = select_explicit_keys(locals())
    return _evaluate_models(compose_from_keys("evaluate", keys), keys.get("data") == "demo")


def run_command(config: DictConfig) -> dict[str, Any]:
    """Run `evaluate` with the config that Hydra composed from the command line."""
    return _evaluate_models(config, "data=demo" in HydraConfig.get().overrides.task)


def _evaluate_models(config: DictConfig, is_demo_requested: bool) -> dict[str, Any]:
    data = parse_dataclass(DataSpec, config.data, "data.")
    image_size = parse_optional_image_size(config.image_size)
    require(
        config.weights or is_demo_requested or not data.is_demo,
        "Neither data.root nor weights is set. Set data.root=DIRECTORY, weights=RUN, or both.",
    )
    weights_values = config.weights if OmegaConf.is_list(config.weights) else [config.weights]
    names = ["packaged" if name is None else str(name) for name in weights_values]
    require(
        0 < len(names) <= len(MODEL_LETTERS),
        f"weights= takes 1 to {len(MODEL_LETTERS)} models, but lists {len(names)}.",
    )
    files = [name if is_hugging_face_model(name) else find_weights(name) for name in names]
    # The name of a Hugging Face model is not a directory, so its `Run` has no saved split.
    runs = [Run.from_weights(file) if isinstance(file, Path) else Run(file) for file in files]
    split = config.split
    uses_run_data = data.is_demo and not is_demo_requested
    if uses_run_data:
        data, split = read_run_data(runs, names, data), split or "val"

    from yolight.datasets.loading import load_dataset
    from yolight.detector import Detector
    from yolight.evaluation.selection import select_samples
    from yolight.reports.evaluation_report import Metrics

    inputs, sources = list_data_paths(data), list_data_sources(data)
    with OutputDirectory(config.out, "evaluate", inputs, sources) as output_directory:
        subdirectories = ["", *MODEL_LETTERS[: len(names)]] if len(names) > 1 else [""]
        output_directory.require_writable(
            Path(directory, name) for directory in subdirectories for name in RESULT_FILE_NAMES
        )
        load_detector = partial(
            Detector.load,
            threshold=0,
            image_size=image_size,
            tile=config.tile,
            device=config.device,
            threads=1,
        )
        models = [
            _LoadedModel(name, run, load_detector(file))
            for name, run, file in zip(names, runs, files, strict=True)
        ]
        classes = dict.fromkeys(name for model in models for name in model.detector.classes)
        dataset = load_dataset(data, list(classes))
        dataset.require_readable()
        if uses_run_data:
            dataset = apply_saved_split(runs[0], dataset, split)
        samples, selection_note = select_samples(dataset, runs, split)
        log.info(f"{dataset.format_summary()}\n{selection_note}")

        task = _EvaluationTask(data, dataset, samples, selection_note)
        if len(models) == 1:
            metrics = Metrics(task.evaluate_model(models[0], output_directory.prepare_file)[0])
        else:
            metrics = Metrics(task.compare_models(models, output_directory))
    log.info(f"\n{metrics.format_summary()}\n\nReport: {output_directory.path / 'report.html'}")
    return metrics


@dataclass(frozen=True)
class _LoadedModel:
    name: str
    run: Run
    detector: "Detector"


@dataclass(frozen=True)
class _EvaluationTask:
    """The samples on which every model is evaluated."""

    data: DataSpec
    dataset: "Dataset"
    samples: "list[Sample]"
    selection_note: str  # a sentence that says how `samples` were selected

    @property
    def dataset_name(self) -> str:
        return ", ".join(self.data.roots) or self.data.kaggle or "the demo dataset"

    def evaluate_model(
        self, model: _LoadedModel, get_output_path: Callable[[str], Path]
    ) -> "tuple[dict[str, Any], list[Sample], list[Detections]]":
        """Write one model's results. Return its metrics, and class-aligned samples and output."""
        from tqdm import tqdm

        from yolight.evaluation.selection import ClassAlignment, read_training_info
        from yolight.reports.evaluation_report import write_evaluation_report

        alignment = ClassAlignment(model.detector.classes, self.dataset.classes, self.data)
        training_info = read_training_info(model.run, self.dataset, self.samples)
        class_notes = alignment.describe_unmatched_classes()
        log.info("\n".join([f"{model.name}: {training_info.note}", *class_notes]))
        stream = model.detector.stream(sample.file for sample in self.samples)
        progress = tqdm(stream, total=len(self.samples), delay=1, leave=False, disable=None)
        detections = [alignment.map_detections(image_detections) for image_detections in progress]
        samples = [alignment.map_sample(sample) for sample in self.samples]
        # With tile=true no image is downscaled, so no object is too small for the input size.
        image_size = None if model.detector.tile else model.detector.image_size
        model_title = "The packaged model" if model.name == "packaged" else model.name
        model_settings = {"model": model.name, "image_size": image_size}
        metrics = write_evaluation_report(
            get_output_path,
            f"{model_title} on {self.dataset_name}",
            samples,
            detections,
            alignment.map_thresholds(model.detector.metadata.get_class_thresholds()),
            notes=[f"{self.selection_note} {training_info.note}", *class_notes],
            extra_metrics=training_info.training_metrics | model_settings,
            training_samples=list(map(alignment.map_sample, training_info.training_samples)),
        )
        return metrics, samples, detections

    def compare_models(
        self, models: Sequence[_LoadedModel], output_directory: OutputDirectory
    ) -> dict[str, Any]:
        """Write the comparison, and each model's results in a subdirectory named by its letter."""
        from yolight.evaluation.evaluator import ComparedModel, compare_models
        from yolight.reports.evaluation_report import write_comparison_report

        def prepare_model_file(letter: str, name: str) -> Path:
            return output_directory.prepare_file(f"{letter}/{name}")

        compared_models, notes = [], [self.selection_note]
        for letter, model in zip(MODEL_LETTERS, models, strict=False):
            get_output_path = partial(prepare_model_file, letter)
            metrics, samples, detections = self.evaluate_model(model, get_output_path)
            compared_models.append(ComparedModel.from_detections(model.name, samples, detections))
            for note in metrics["notes"]:
                notes.append(f"{letter}: {note.removeprefix(self.selection_note).strip()}")
        return write_comparison_report(
            output_directory.prepare_file,
            f"{len(models)} models on {self.dataset_name}",
            compare_models(compared_models),
            {"images": len(self.samples), "notes": notes},
        )
