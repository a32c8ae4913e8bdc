"""The return value of `yolight.predict`, and its text for the console."""

import html
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MAX_LISTED_SKIPPED_FILES = 5


@dataclass(frozen=True, repr=False)
class PredictionResults:
    """The result of `yolight.predict`. It is a path-like object for its output directory."""

    path: Path
    summary: dict[str, Any]  # the content of `summary.json`

    @property
    def counts(self) -> dict[str, int]:
        """The number of detections in images plus tracks in videos, by class name."""
        return self.summary["counts"]

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return "\n".join([*_format_summary_lines(self.summary), f"Results: {self.path}"])

    def _repr_html_(self) -> str:
        report_path = self.path / "report.html"
        if not report_path.is_file():
            return f"<pre>{html.escape(repr(self))}</pre>"
        # The iframe isolates the report's CSS from the notebook.
        page = html.escape(report_path.read_text(encoding="utf-8"))
        return f'<div><iframe srcdoc="{page}" width="100%" height="600"></iframe></div>'


def _format_summary_lines(summary: Mapping[str, Any]) -> list[str]:
    lines = []
    if not summary["complete"]:
        lines.append("Incomplete: not every source was processed to its end.")
    if image_count := summary["pictures"]:
        text = _format_class_counts(summary["objects_in_pictures"], "no detections")
        lines.append(f"In {_format_count(image_count, 'image')}: {text}.")
    if frame_count := summary["frames"]:
        text = _format_class_counts(summary["tracks"])
        lines.append(f"Tracks in {_format_count(frame_count, 'frame')}: {text}.")
    for direction, counts in summary.get("line", {}).items():
        lines.append(f"Crossed the line going {direction}: {_format_class_counts(counts)}.")
    if "zone" in summary:
        lines.append(f"In the zone: {_format_class_counts(summary['zone']['counts'])}.")
    for name, directions in summary.get("lines", {}).items():
        for direction, counts in directions.items():
            lines.append(f"Crossed {name} going {direction}: {_format_class_counts(counts)}.")
    for name, zone in summary.get("zones", {}).items():
        lines.append(f"In {name}: {_format_class_counts(zone['counts'])}.")
    if skipped := summary["skipped"]:
        names = ", ".join(Path(name).name for name in skipped[:MAX_LISTED_SKIPPED_FILES])
        suffix = " and more, in summary.json" if len(skipped) > MAX_LISTED_SKIPPED_FILES else ""
        file_count = _format_count(summary.get("skipped_count", len(skipped)), "file")
        lines.append(f"Skipped {file_count}, as neither image nor video: {names}{suffix}.")
    if summary.get("review"):
        lines.append("Before publishing, review at least:")
        for item in summary["review"]:
            timestamp = "" if item["time"] is None else f" at {item['time']:.1f} s"
            lines.append(f"  {item['source']}{timestamp}: {item['reason']}")
    return lines


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _format_class_counts(counts: Mapping[str, int], empty_text: str = "none") -> str:
    sorted_counts = sorted(counts.items(), key=lambda item: -item[1])
    return ", ".join(f"{count:,} {name}" for name, count in sorted_counts if count) or empty_text
