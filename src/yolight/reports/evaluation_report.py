"""Writes `metrics.json` and `report.html`, for one model or for a comparison."""

import json
from collections.abc import Callable, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from yolight.evaluation.evaluator import Evaluator
from yolight.evaluation.recommendations import build_recommendations
from yolight.reports import evaluation_figures, tables
from yolight.reports.html_pages import write_page
from yolight.reports.tables import format_metrics_table
from yolight.structures.detections import Detections
from yolight.structures.samples import Sample
from yolight.system.files import write_text_atomically

MAX_MATRIX_CLASSES = 16  # with more, the report lists the most frequent confusions instead
MAX_LISTED_CONFUSIONS = 20


class Metrics(dict[str, Any]):
    """The content of `metrics.json`. A notebook shows its table and recommendations."""

    def format_summary(self) -> str:
        """Return the table and the recommendations as console text."""
        recommendations = "\n".join(f"- {text}" for text in self.get("advice", []))
        return f"{format_metrics_table(self)}\n\n{recommendations}".rstrip()

    def _repr_html_(self) -> str:
        return f'<pre style="white-space:pre-wrap">{escape(self.format_summary())}</pre>'


def write_evaluation_report(
    get_output_path: Callable[[str], Path],
    title: str,
    samples: Sequence[Sample],
    detections: Sequence[Detections],
    thresholds: Mapping[str, float],
    notes: Sequence[str] = (),
    history: evaluation_figures.History = (),
    extra_metrics: Mapping[str, Any] | None = None,
    training_samples: Sequence[Sample] = (),
) -> dict[str, Any]:
    """Evaluate one model, write both files, and return the content of `metrics.json`.

    Args:
        get_output_path: Maps a file name to the path to write.
        title: The title of the page.
        samples: The ground truth of each image.
        detections: The detections of each image, including those with low scores.
        thresholds: The score threshold by class name.
        notes: Sentences for the top of the page, and for the key `notes`.
        history: The logged metrics of a run, one row per validation.
        extra_metrics: More keys for `metrics.json`, which the recommendations also use.
        training_samples: For the recommendations, and for the mAP without near-duplicates.
    """
    evaluator = Evaluator(samples, detections, thresholds)
    metrics = evaluator.compute_metrics(training_samples)
    metrics |= {"notes": list(notes), **(extra_metrics or {})}
    metrics["advice"] = build_recommendations(evaluator, metrics, training_samples)
    metrics = _write_metrics(get_output_path("metrics.json"), metrics)
    listed_classes, truncation_note = tables.select_listed_classes(metrics["classes"])
    has_matrix = len(evaluator.classes) <= MAX_MATRIX_CLASSES
    write_page(
        get_output_path("report.html"),
        "evaluation.html",
        title=title,
        notes=notes,
        metrics=metrics,
        classes=evaluator.classes,
        listed_classes=listed_classes,
        truncation_note=truncation_note,
        baseline_rows=tables.list_baseline_rows(metrics),
        teacher_agreement_note=tables.describe_teacher_agreement(metrics),
        near_duplicate_note=tables.describe_near_duplicates(metrics),
        error_type_names=tables.ERROR_TYPE_NAMES,
        confusion_matrix=evaluator.confusion_matrix.tolist() if has_matrix else None,
        confusions=_list_frequent_confusions(evaluator),
        charts=evaluation_figures.build_charts(evaluator, history),
        galleries=evaluation_figures.build_galleries(evaluator),
        ground_truth_colour=evaluation_figures.GROUND_TRUTH_COLOUR,
        prediction_colour=evaluation_figures.PREDICTION_COLOUR,
    )
    return metrics


def write_comparison_report(
    get_output_path: Callable[[str], Path],
    title: str,
    models: list[dict[str, Any]],
    extra_metrics: Mapping[str, Any],
) -> dict[str, Any]:
    """Write both files for a comparison, and return the content of `metrics.json`.

    Args:
        get_output_path: Maps a file name to the path to write.
        title: The title of the page.
        models: The result of `evaluation.evaluator.compare_models`.
        extra_metrics: More keys for `metrics.json`. `notes` is required.
    """
    metrics = _write_metrics(get_output_path("metrics.json"), {"models": models, **extra_metrics})
    lettered_models = list(zip(tables.MODEL_LETTERS, models, strict=False))
    listed_classes, truncation_note = tables.select_listed_classes(models[0]["classes"])
    write_page(
        get_output_path("report.html"),
        "comparison.html",
        title=title,
        notes=extra_metrics["notes"],
        models=lettered_models,
        conclusions=[
            tables.describe_difference(model["difference"], letter)
            for letter, model in lettered_models[1:]
        ],
        listed_classes=listed_classes,
        truncation_note=truncation_note,
    )
    return metrics


def _write_metrics(path: Path, metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Write `metrics` as JSON, and return them as they would be read back."""
    text = json.dumps(metrics, indent=1, ensure_ascii=False)
    write_text_atomically(path, text)
    return json.loads(text)


def _list_frequent_confusions(evaluator: Evaluator) -> list[tuple[str, str, int]]:
    """Return (true class, predicted class, count), by descending count."""
    counts = evaluator.confusion_matrix[:-1, :-1].copy()
    np.fill_diagonal(counts, 0)
    true_ids, predicted_ids = np.nonzero(counts)
    order = np.argsort(-counts[true_ids, predicted_ids], kind="stable")[:MAX_LISTED_CONFUSIONS]
    classes = evaluator.classes
    return [
        (classes[true_id], classes[predicted_id], int(counts[true_id, predicted_id]))
        for true_id, predicted_id in zip(true_ids[order], predicted_ids[order], strict=True)
    ]
