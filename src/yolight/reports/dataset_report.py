"""Writes the results of `yolight inspect`: `inspect.json` and `report.html`."""

import json
from collections import defaultdict
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from yolight.geometry.anchors import Anchors, compute_anchor_sizes, describe_coverage, fit_anchors
from yolight.reports.html_pages import Chart, Series, get_css_colour, write_page
from yolight.reports.thumbnails import draw_labelled_thumbnail, encode_data_uri
from yolight.structures.samples import Dataset, Problem, Sample, compute_input_box_sizes
from yolight.system.files import escape_invalid_characters, write_text_atomically
from yolight.system.output_directory import OutputDirectory

MAX_GALLERY_IMAGES = 17
MAX_DUPLICATE_GROUPS = 6
MAX_SCATTER_POINTS = 3000
ANCHOR_COLOUR = "#1c2228"


class InspectionResults(dict[str, Any]):
    """The content of `inspect.json`. Its `repr` is a summary, and a notebook shows the report."""

    summary: str
    report: Path

    def __repr__(self) -> str:
        text = f"{self.summary}\n{self['coverage']}\nReport: {self.report}"
        return escape_invalid_characters(text)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str | None:
        if not self.report.exists():
            return None
        page = escape(self.report.read_text(encoding="utf-8"))
        return f'<iframe sandbox srcdoc="{page}" style="width:100%;height:40em;border:0"></iframe>'


def write_dataset_report(
    output_directory: OutputDirectory,
    title: str,
    dataset: Dataset,
    anchors: Anchors | None,
    input_size: tuple[int, int],
) -> InspectionResults:
    """Write `inspect.json` and `report.html`, and return the content of the former.

    Args:
        output_directory: Receives both files.
        title: The title of the page.
        dataset: The dataset to describe.
        anchors: The anchors whose coverage is reported. None fits them to the boxes.
        input_size: The (width, height) of the network input, to which the boxes are scaled.
    """
    samples = dataset.samples
    box_sizes = compute_input_box_sizes(samples, input_size)
    anchors = anchors or fit_anchors(box_sizes)
    duplicate_groups = _list_duplicate_groups(samples)
    results = InspectionResults(
        format=dataset.format,
        **_count_images_and_boxes(samples, dataset.classes),
        ignored=int(np.concatenate([sample.ignored for sample in samples]).sum()),
        model_labelled=sum(sample.is_model_labelled for sample in samples),
        splits={
            name: _count_images_and_boxes(split_samples, dataset.classes)
            for name, split_samples in dataset.non_empty_splits.items()
        },
        anchors=anchors.count_anchors(input_size),
        coverage=describe_coverage(anchors, box_sizes),
        duplicates=[[sample.file for sample in group] for group in duplicate_groups],
        problems=[problem._asdict() for problem in dataset.problems],
    )
    results.summary = dataset.format_summary()
    results.report = output_directory.path / "report.html"
    # The surrogate for a file name's non-UTF-8 byte becomes a JSON escape, so it round-trips.
    encoded = json.dumps(results, indent=1, ensure_ascii=False).encode(errors="backslashreplace")
    write_text_atomically(output_directory.prepare_file("inspect.json"), encoded.decode())
    write_page(
        output_directory.prepare_file("report.html"),
        "inspect.html",
        title=escape_invalid_characters(title),
        notes=[],
        results=results,
        problems=[Problem(*map(escape_invalid_characters, row)) for row in dataset.problems],
        size_chart=_build_size_chart(dataset, box_sizes, anchors, input_size),
        galleries=_build_galleries(dataset, duplicate_groups),
    )
    return results


def _count_images_and_boxes(samples: list[Sample], classes: tuple[str, ...]) -> dict[str, Any]:
    box_counts = np.concatenate([sample.labels for sample in samples]).sum(axis=0)
    return {"images": len(samples), "boxes": dict(zip(classes, box_counts.tolist(), strict=True))}


def _list_duplicate_groups(samples: list[Sample]) -> list[list[Sample]]:
    groups = defaultdict(list)
    for sample in samples:
        groups[sample.group].append(sample)
    return [group for group in groups.values() if len(group) > 1]


def _build_galleries(
    dataset: Dataset, duplicate_groups: list[list[Sample]]
) -> list[tuple[str, str, list[tuple[str, str]]]]:
    """Return each gallery's heading, its description, and its (data URI, caption) pairs."""
    split_by_file = {
        sample.file: name for name, samples in dataset.splits.items() for sample in samples
    }

    def build_figure(sample: Sample) -> tuple[str, str]:
        details = split_by_file[sample.file] + ", model-labelled" * sample.is_model_labelled
        caption = f"{escape_invalid_characters(sample.path.name)} ({details})"
        return encode_data_uri(draw_labelled_thumbnail(sample)), caption

    examples = dataset.samples[:: 1 + len(split_by_file) // MAX_GALLERY_IMAGES]
    duplicates = [
        sample for group in duplicate_groups[:MAX_DUPLICATE_GROUPS] for sample in group[:2]
    ]
    return [
        (
            "Example images",
            "Boxes have the colour of their class, and ignored regions are grey.",
            [*map(build_figure, examples)],
        ),
        (
            f"Near-duplicates ({len(duplicate_groups)} groups)",
            "Two images from each of the first groups. An automatic split keeps a group together.",
            [*map(build_figure, duplicates)],
        ),
    ]


def _build_size_chart(
    dataset: Dataset, box_sizes: np.ndarray, anchors: Anchors, input_size: tuple[int, int]
) -> Chart:
    labels = np.concatenate([sample.labels for sample in dataset.samples])
    is_ignored = np.concatenate([sample.ignored for sample in dataset.samples])
    step = 1 + len(box_sizes) // MAX_SCATTER_POINTS
    shown_sizes, shown_labels = box_sizes[::step], labels[~is_ignored][::step]
    series = [
        Series(name, get_css_colour(class_id), shown_sizes[shown_labels[:, class_id]], "dots")
        for class_id, name in enumerate(dataset.classes)
    ]
    series.append(Series("anchors", ANCHOR_COLOUR, compute_anchor_sizes(anchors), "rings"))
    ticks = [2**power for power in range(1, int(np.ceil(np.log2(max(input_size)))) + 1)]
    x_title = f"width in pixels, at {input_size[0]}x{input_size[1]}"
    return Chart(x_title, "height", series, ticks, ticks, is_logarithmic=True)
