"""Keeps a prediction's result files up to date: its rows, tracks, summary and report."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from yolight.errors import require
from yolight.prediction.settings import LABEL_FORMATS, PredictionSettings
from yolight.prediction.summary import PredictionSummary, VideoSummary
from yolight.prediction.writers import (
    FILES_BY_FORMAT,
    JSONL_FILE,
    TRACKS_FILE,
    ResultWriter,
    TrackTableWriter,
)
from yolight.structures.detections import Detections
from yolight.structures.letterbox import Size
from yolight.structures.model_metadata import ModelMetadata
from yolight.system.files import write_text_atomically
from yolight.system.manifests import SourceName, SourceRecord
from yolight.system.output_directory import OutputDirectory
from yolight.video.sources import Source

if TYPE_CHECKING:
    from yolight.prediction.report_builder import ReportBuilder
    from yolight.video.counting import TrackCounter, TrackSummary
    from yolight.video.pipeline import TrackedFrame

SUMMARY_FILE, REPORT_FILE = "summary.json", "report.html"


def list_row_files(formats: Iterable[str]) -> list[str]:
    """Return the names of the files that hold the result rows in `formats`."""
    return [JSONL_FILE, *(file for name in formats for file in FILES_BY_FORMAT.get(name, ()))]


def list_result_files(settings: PredictionSettings, sources: Sequence[Source]) -> list[str]:
    """Return the names of the files that a prediction writes, apart from copies and labels."""
    names = [*list_row_files(settings.formats), SUMMARY_FILE]
    if _needs_report(sources):
        names.append(REPORT_FILE)
    if not all(source.is_image for source in sources):
        names.append(TRACKS_FILE)
    return names


def preserve_labels(output_directory: OutputDirectory, formats: Sequence[str]) -> None:
    """Keep the label files of a complete prediction: users review them as a whole dataset."""
    for name in () if output_directory.was_incomplete else LABEL_FORMATS:
        directory = output_directory.path / name
        if labels := [path for path in directory.rglob("*") if path.suffix in (".xml", ".txt")]:
            require(name not in formats, f"{directory} already holds labels. Choose another out=.")
            output_directory.preserve_files(labels)


def identify_source(source: Source) -> SourceName:
    """Return the path of a file, or the camera number or URL without credentials."""
    if isinstance(source.location, Path):
        return source.location
    return re.sub(r"(?<=://)[^/]*@", "", str(source.location))


def read_legacy_sources(directory: Path) -> SourceRecord:
    """Reconstruct the source record of results that have none from their `detections.jsonl`."""
    record = SourceRecord()
    with suppress(OSError, ValueError, KeyError), (directory / JSONL_FILE).open("rb") as lines:
        for name in {json.loads(line)["source"] for line in lines}:
            record.is_recording |= name.isdecimal() or "://" in name
            record.add_source(Path(name))
        return record
    record.add_source("unknown:")  # matches no source
    return record


def _needs_report(sources: Sequence[Source]) -> bool:
    """Return False for a single image, whose annotated copy shows all its results."""
    return len(sources) > 1 or not sources[0].is_image


class ResultRecorder(ExitStack):
    """Creates the result files at the first result, and updates them on exit, even on an error.

    Attributes:
        has_results: Whether any image or frame has been added.
        is_complete: Whether every source was processed to its end. The caller sets it.
    """

    def __init__(
        self,
        output_directory: OutputDirectory,
        metadata: ModelMetadata,
        summary: PredictionSummary,
        sources: Sequence[Source],
    ) -> None:
        super().__init__()
        self._output, self._metadata, self._summary = output_directory, metadata, summary
        self._settings = summary.settings
        self.has_results = False
        self.is_complete = False
        self._report: ReportBuilder | None = None
        if _needs_report(sources):
            from yolight.prediction import report_builder  # Jinja is slow to import

            # A blurred copy is meant for publication, and its report may be published with it.
            keeps_crops = self._settings.draw != "blur"
            self._report = report_builder.ReportBuilder(summary.classes, keeps_crops)

    def add_image(
        self, source: Source, pixels: np.ndarray, size: Size, detections: Detections
    ) -> None:
        """Record an image of the original `size`. Its `pixels` may be downscaled."""
        self._result_writer.write_image(source, size, detections)
        self._summary.add_image(source, detections)
        if self._report:
            self._report.add_image(source, pixels, pixels.shape[1] / size[0], detections)

    @contextmanager
    def record_video(self, source: Source, track_counter: TrackCounter) -> Iterator[None]:
        """Start a video, whose frames are added inside the block, and end its tracks on exit."""
        self._summary.videos.append(VideoSummary(source, track_counter))
        try:
            yield
        finally:
            self._add_tracks(track_counter.end_all_tracks())

    def add_frame(self, frame: TrackedFrame) -> None:
        """Record a frame of the current video. Call this before anything is drawn on it."""
        video = self._summary.videos[-1]
        height, width = frame.pixels.shape[:2]
        self._result_writer.write_frame(
            video.source, (width, height), frame.detections, frame.number, frame.time
        )
        keeps_crops = self._report is not None and self._report.keeps_crops
        if finished_tracks := video.track_counter.add_frame(frame, keeps_crops):
            self._add_tracks(finished_tracks)

    def get_summary_json(self) -> dict[str, Any]:
        """Return the content of `summary.json`."""
        return {"complete": self.is_complete, **self._summary.to_json()}

    def write_summary(self) -> None:
        """Write the summary, the tracks and the report for the results so far."""
        videos = self._summary.videos
        if videos and videos[-1].track_counter.active_tracks:
            self._add_tracks([])
        summary = self.get_summary_json()
        text = json.dumps(summary, indent=2) + "\n"
        write_text_atomically(self._output.prepare_file(SUMMARY_FILE), text)
        if self._report:
            report_path = self._output.prepare_file(REPORT_FILE)
            self._report.write_report(report_path, summary, videos, self._metadata.classes)

    def _add_tracks(self, finished_tracks: list[TrackSummary]) -> None:
        video = self._summary.videos[-1]
        self._summary.add_tracks(finished_tracks)
        active_tracks = video.track_counter.active_tracks.values()
        self._track_writer.write_tracks(video.source, finished_tracks, active_tracks)
        if self._report:
            self._report.add_tracks(video.source, finished_tracks)

    @cached_property
    def _result_writer(self) -> ResultWriter:
        writer = ResultWriter(self._output, self._settings.formats, self._metadata)
        self.has_results = True
        self.callback(self.write_summary)
        return self.enter_context(writer)

    @cached_property
    def _track_writer(self) -> TrackTableWriter:
        return self.enter_context(closing(TrackTableWriter(self._output, self._settings)))
