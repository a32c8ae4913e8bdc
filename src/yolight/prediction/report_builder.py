"""Collects the object crops and timelines of the prediction report."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from yolight.prediction.summary import VideoSummary
from yolight.reports.prediction_report import (
    Crop,
    build_timeline_chart,
    format_clock_time,
    write_prediction_report,
)
from yolight.reports.thumbnails import encode_data_uri
from yolight.structures.detections import Detections
from yolight.video.crops import crop_object
from yolight.video.sources import Source, escape_unprintable

if TYPE_CHECKING:
    from yolight.video.counting import TrackSummary

MAX_CROPS = 900  # about 5 MB of HTML
MIN_CROPS_PER_CLASS = 10
MAX_TIMELINES = 20


class ReportBuilder:
    """Keeps the first crops of each class, so that a frequent class cannot displace a rare one."""

    def __init__(self, classes: Sequence[str], keeps_crops: bool) -> None:
        self.keeps_crops = keeps_crops
        self._crops: dict[str, list[Crop]] = {name: [] for name in classes}
        self._max_crops_per_class = (
            max(MIN_CROPS_PER_CLASS, MAX_CROPS // len(classes)) if keeps_crops else 0
        )

    def add_image(
        self, source: Source, pixels: np.ndarray, scale: float, detections: Detections
    ) -> None:
        """Crop the detections from `pixels`, which are the image at `scale` times its size."""
        rows = zip(detections.boxes, detections.labels, detections.scores, strict=True)
        for box, label, score in rows:
            if len(self._crops[label]) < self._max_crops_per_class:
                data_uri = encode_data_uri(crop_object(pixels, box * scale))
                crop = Crop(_format_source_name(source), 0, f"{score:.0%}", "", data_uri)
                self._crops[label].append(crop)

    def add_tracks(self, source: Source, tracks: Iterable[TrackSummary]) -> None:
        """Add the crops of a video's finished tracks."""
        self._append_track_crops(self._crops, source, tracks)

    def write_report(
        self,
        path: Path,
        summary: dict[str, Any],
        videos: Sequence[VideoSummary],
        model_classes: Sequence[str],
    ) -> None:
        """Write the report for the results so far, including the active tracks.

        Args:
            path: The HTML file.
            summary: The content of `summary.json`.
            videos: The videos, of which only the last can have active tracks.
            model_classes: All of the model's classes.
        """
        crops = {name: list(class_crops) for name, class_crops in self._crops.items()}
        if videos:
            active_tracks = videos[-1].track_counter.active_tracks.values()
            self._append_track_crops(crops, videos[-1].source, active_tracks)
        timelines = [
            (
                _format_source_name(video.source),
                build_timeline_chart(*video.track_counter.occupancy.compute_means(), model_classes),
            )
            for video in videos[:MAX_TIMELINES]
            if video.track_counter.frame_count
        ]
        write_prediction_report(path, summary, model_classes, timelines, crops)

    def _append_track_crops(
        self, crops: dict[str, list[Crop]], source: Source, tracks: Iterable[TrackSummary]
    ) -> None:
        for track in tracks:
            if track.crop is not None and len(crops[track.label]) < self._max_crops_per_class:
                start, end = format_clock_time(track.first.time), format_clock_time(track.last.time)
                crop = Crop(
                    source=_format_source_name(source),
                    track_id=track.track_id,
                    caption=f"#{track.track_id}, {track.mean_score:.0%}",
                    time_range=f"{start} to {end}",
                    data_uri=encode_data_uri(track.crop),
                )
                crops[track.label].append(crop)


def _format_source_name(source: Source) -> str:
    return escape_unprintable(source.name.as_posix())
