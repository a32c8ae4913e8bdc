"""Writes the `report.html` of `yolight predict`: class counts, timelines and object crops."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from yolight.reports.html_pages import Chart, Series, compute_ticks, get_css_colour, write_page

SECONDS_PER_UNIT = {"Hours": 3600, "Minutes": 60, "Seconds": 1}
MIN_TIMELINE_UNITS = 3  # a timeline uses the largest unit of which it spans this many


class Crop(NamedTuple):
    """The crop of one detection or track."""

    source: str
    track_id: int  # 0 for a detection in an image
    caption: str
    time_range: str  # when the track was visible; empty for an image
    data_uri: str


def format_clock_time(seconds: float) -> str:
    """Format a duration as a video player does: 0:07.5, 12:03.0 or 1:02:03."""
    minutes, tenths = divmod(round(10 * seconds), 600)
    if minutes < 60:
        return f"{minutes}:{tenths / 10:04.1f}"
    return f"{minutes // 60}:{minutes % 60:02}:{tenths // 10:02}"


def build_timeline_chart(times: np.ndarray, occupancy: np.ndarray, classes: Sequence[str]) -> Chart:
    """Return a chart of the number of visible objects over time.

    Args:
        times: [N], in seconds.
        occupancy: [N, classes], the mean number of visible objects at each time.
        classes: The class names.
    """
    units = (
        name
        for name, seconds in SECONDS_PER_UNIT.items()
        if times[-1] >= MIN_TIMELINE_UNITS * seconds
    )
    unit = next(units, "Seconds")
    times = times / SECONDS_PER_UNIT[unit]
    series = [
        Series(name, get_css_colour(class_id), np.column_stack([times, occupancy[:, class_id]]))
        for class_id, name in enumerate(classes)
        if occupancy[:, class_id].any()
    ]
    x_ticks, y_ticks = compute_ticks(times[-1]), compute_ticks(max(occupancy.max(), 1))
    return Chart(unit, "Visible objects", series, x_ticks, y_ticks)


def write_prediction_report(
    path: Path,
    summary: Mapping[str, Any],
    classes: Sequence[str],
    timelines: Sequence[tuple[str, Chart]],
    crops: Mapping[str, list[Crop]],
) -> None:
    """Write the report to `path`.

    Args:
        path: The HTML file.
        summary: The content of `summary.json`.
        classes: All of the model's classes, whose order determines the colours.
        timelines: The name and the chart of each video.
        crops: The crops by class name.
    """
    write_page(
        path,
        "prediction.html",
        title="Prediction results",
        notes=[f"Model: {summary['model']}"] if "model" in summary else [],
        summary=summary,
        colours={name: get_css_colour(class_id) for class_id, name in enumerate(classes)},
        timelines=timelines,
        crops={
            name: sorted(class_crops, key=lambda crop: (crop.source, crop.track_id))
            for name, class_crops in crops.items()
        },
        format_clock_time=format_clock_time,
    )
