"""Formats metrics for the console, and builds the rows and sentences that the reports share."""

from collections.abc import Mapping, Sequence
from string import ascii_uppercase
from typing import Any

MetricsRow = Mapping[str, Any]

MAX_LISTED_CLASSES = 30  # in one table; `metrics.json` has all classes
MIN_LISTED_AP_LOSS = 5e-4  # a smaller loss would be shown as 0.000
MODEL_LETTERS = ascii_uppercase  # identify the models of a comparison
ERROR_TYPE_NAMES = {  # by the key under `lost` in `metrics.json`
    "wrong_class": "classification errors",
    "loose_box": "localisation errors",
    "duplicate": "duplicate detections",
    "background": "background false positives",
    "miss": "false negatives",
}


def format_metrics_table(metrics: MetricsRow) -> str:
    """Return the content of `metrics.json`, of one model or a comparison, as console text."""
    if "models" in metrics:
        return _format_comparison_table(metrics["models"])
    class_names, truncation_note = select_listed_classes(metrics["classes"])
    rows = [*((name, metrics["classes"][name]) for name in class_names), ("all", metrics)]
    cells = [
        [name, str(row["boxes"]), *_format_with_interval(row, "ap"), _format_number(row["ap50"])]
        for name, row in rows
    ]
    table = _align_columns(["class", "boxes", "mAP50-95", "(95% interval)", "mAP50"], cells)
    sentences = [
        truncation_note,
        _describe_ap_loss(metrics.get("lost", {})),
        describe_near_duplicates(metrics),
    ]
    paragraphs = [
        describe_teacher_agreement(metrics),
        table,
        _format_baseline_table(metrics),
        "\n".join(filter(None, sentences)),
    ]
    return "\n\n".join(filter(None, paragraphs))


def select_listed_classes(class_rows: Mapping[str, MetricsRow]) -> tuple[list[str], str]:
    """Return the classes that a table lists, and a note if only those of lowest AP50 fit."""
    if len(class_rows) <= MAX_LISTED_CLASSES:
        return list(class_rows), ""
    names = [name for name in class_rows if class_rows[name]["ap50"] is not None]
    names = sorted(names, key=lambda name: class_rows[name]["ap50"])[:MAX_LISTED_CLASSES]
    return names, (
        f"Listed: the {len(names)} of {len(class_rows):,} classes with the lowest AP50. "
        "metrics.json has all of them."
    )


def list_baseline_rows(
    metrics: MetricsRow,
) -> list[tuple[str, float | None, float | None, float | None]]:
    """Return (name, mAP50-95, mAP50, milliseconds per image) of each baseline and of the run.

    The baselines are the initial model and the teacher. Without either, the list is empty.
    """
    initial, teacher = metrics.get("before"), metrics.get("teacher")
    rows = []
    if initial:
        rows.append(("initial model", initial["ap"], initial["ap50"], None))
    if teacher:
        name = f"teacher {teacher['name']}"
        rows.append((name, teacher["ap"], teacher["ap50"], teacher.get("milliseconds")))
    student_latency = teacher.get("pupil_milliseconds") if teacher else None
    return [*rows, ("this run", metrics["ap"], metrics["ap50"], student_latency)] if rows else []


def describe_near_duplicates(metrics: MetricsRow) -> str:
    """Return the mAP without near-duplicates of training images, or "" if there are none."""
    if not (unseen := metrics.get("without_twins")):
        return ""
    if not unseen["images"]:
        return (
            "Every evaluated image is a near-duplicate of a training image, as with one fixed "
            "camera. Expect a lower mAP on other scenes."
        )
    duplicate_count = metrics["images"] - unseen["images"]
    return (
        f"Near-duplicates of training images: {duplicate_count:,} of the {metrics['images']:,} "
        f"evaluated. Without them: mAP50-95 {_format_number(unseen['ap'])}, "
        f"mAP50 {_format_number(unseen['ap50'])}."
    )


def describe_difference(difference: MetricsRow, letter: str) -> str:
    """Return whether the mAP50-95 of model `letter` differs significantly from that of model A."""
    low, high = difference["ap_interval"]
    if low <= 0 <= high:
        return (
            f"{letter} and A do not differ significantly in mAP50-95: the 95% interval of the "
            "difference contains 0."
        )
    return f"{letter} has a significantly {'higher' if low > 0 else 'lower'} mAP50-95 than A."


def describe_teacher_agreement(metrics: MetricsRow) -> str:
    """Return the caveat for metrics on model-labelled validation images, or "" for others."""
    if not metrics.get("is_teacher_agreement"):
        return ""
    return (
        f"These metrics are agreement with the teacher {metrics['teacher']['name']}, which "
        "labelled the validation images. They are not accuracy."
    )


def _describe_ap_loss(ap_loss: Mapping[str, float]) -> str:
    losses = [
        f"{ERROR_TYPE_NAMES[error_type]} {ap_loss[error_type]:.3f}"
        for error_type in sorted(ap_loss, key=ap_loss.__getitem__, reverse=True)
        if ap_loss[error_type] > MIN_LISTED_AP_LOSS
    ]
    return f"mAP50 lost to: {', '.join(losses)}." if losses else ""


def _format_baseline_table(metrics: MetricsRow) -> str:
    cells = [
        [name, _format_number(ap), _format_number(ap50), _format_number(latency, ".1f")]
        for name, ap, ap50, latency in list_baseline_rows(metrics)
    ]
    column_count = 4 if metrics.get("teacher") else 3
    headers = ["model", "mAP50-95", "mAP50", "ms/image"][:column_count]
    return _align_columns(headers, [row[:column_count] for row in cells]) if cells else ""


def _format_comparison_table(models: Sequence[MetricsRow]) -> str:
    lettered_models = list(zip(MODEL_LETTERS, models, strict=False))
    differences = [(letter, model["difference"]) for letter, model in lettered_models[1:]]
    rows = [(f"{letter}: {model['name']}", model, "") for letter, model in lettered_models]
    rows += [(f"{letter} - A", difference, "+") for letter, difference in differences]
    cells = [
        [name, *_format_with_interval(row, "ap", sign), *_format_with_interval(row, "ap50", sign)]
        for name, row, sign in rows
    ]
    headers = ["model", "mAP50-95", "(95% interval)", "mAP50", "(95% interval)"]
    conclusions = [describe_difference(difference, letter) for letter, difference in differences]
    return "\n".join([_align_columns(headers, cells), "", *conclusions])


def _format_with_interval(row: MetricsRow, key: str, sign: str = "") -> list[str]:
    """Return the cells of a value and its interval. `sign` is "+" for a difference."""
    if row[key] is None:
        return ["-", "not available"]
    format_spec = f"{sign}.3f" if sign else ".2f"  # the interval of a difference is narrower
    low, high = row[f"{key}_interval"]
    return [f"{row[key]:{sign}.3f}", f"({low:{format_spec}} to {high:{format_spec}})"]


def _format_number(value: float | None, format_spec: str = ".3f") -> str:
    return "-" if value is None else format(value, format_spec)


def _align_columns(headers: list[str], rows: list[list[str]]) -> str:
    """Return a table with the first column left-aligned, and the others right-aligned."""
    name_width, *widths = (max(map(len, column)) for column in zip(headers, *rows, strict=True))
    lines = [
        [name.ljust(name_width), *map(str.rjust, cells, widths, strict=True)]
        for name, *cells in [headers, *rows]
    ]
    return "\n".join("  ".join(line) for line in lines)
