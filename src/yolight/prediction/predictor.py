"""Runs a detector on a list of image and video sources."""

import logging
import math
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from yolight.detector import Detector
from yolight.errors import UserError, require
from yolight.prediction.checkpoint import Checkpoint, ImageResult
from yolight.prediction.image_index import compute_file_key
from yolight.prediction.image_processor import ImageProcessor, describe_failure
from yolight.prediction.recorder import ResultRecorder, identify_source, list_result_files
from yolight.prediction.rendering import assign_copy_names, render_frame
from yolight.prediction.settings import PredictionSettings
from yolight.prediction.summary import PredictionSummary
from yolight.structures.detections import Detections
from yolight.structures.letterbox import Size
from yolight.system.files import WRITE_FAILURE_ERRNOS, compute_file_digest
from yolight.system.output_directory import OutputDirectory
from yolight.system.process import map_in_threads
from yolight.video.sources import Source

log = logging.getLogger(__name__)

LIVE_UPDATE_SECONDS = 2.0  # between updates of a live source's summary, tracks and report
# `disable=None` shows a progress bar only on a terminal.
PROGRESS_BAR_OPTIONS: dict[str, Any] = {"delay": 1, "leave": False, "disable": None}


class _ProcessedImage(NamedTuple):
    pixels: np.ndarray  # uint8 [height, width, 3], possibly downscaled, with nothing drawn
    size: Size  # of the original
    detections: Detections


class Predictor:
    """Processes each source. One that fails is logged and listed in `summary`; the rest continue.

    Args:
        detector: The model.
        sources: The images and videos.
        output_directory: Receives the result files and the annotated copies.
        settings: What to draw and write.
        checkpoint: Stores the result of each local image, for `resume=true`.
    """

    def __init__(
        self,
        detector: Detector,
        sources: Sequence[Source],
        output_directory: OutputDirectory,
        settings: PredictionSettings,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        self.detector, self.sources, self.output_directory = detector, sources, output_directory
        self.settings = settings
        self._processor, self._checkpoint = ImageProcessor(detector, settings), checkpoint
        self.classes = self._processor.classes
        self.summary = PredictionSummary(self.classes, settings)
        self._copy_names = {} if settings.draw == "none" else assign_copy_names(sources)
        self._recorder = ResultRecorder(output_directory, detector.metadata, self.summary, sources)
        result_files = list_result_files(settings, sources)
        output_directory.require_writable([*result_files, *self._copy_names.values()])

    def get_summary_json(self) -> dict[str, Any]:
        """Return the content of `summary.json`."""
        return self._recorder.get_summary_json()

    def run(self) -> None:
        """Process all sources, and write the results.

        Raises:
            UserError: Every source failed. Previous results in the directory stay unchanged.
        """
        source_record = self.output_directory.source_record
        source_record.sources.clear()  # each is added when it has a result
        with self._recorder:
            try:
                self._process_sources()
            except KeyboardInterrupt, SystemExit:
                # A signal is the normal end of a live source.
                self._recorder.is_complete = source_record.is_recording
                if not self._recorder.is_complete:
                    self.summary.notes["Incomplete"] = ["The command was interrupted"]
                raise
            self._recorder.is_complete = not self.summary.failures
        if not self._recorder.has_results:
            self.require_no_failure()

    def require_no_failure(self) -> None:
        """Raise `UserError` if any source failed."""
        failures, source_count = self.summary.failures, len(self.sources)
        if failures:
            require(source_count > 1, failures[0])
            raise UserError(
                f"{len(failures):,} of {source_count:,} sources could not be read in full."
            )

    def _process_sources(self) -> None:
        self._process_images([source for source in self.sources if source.is_image])
        for source in self.sources:
            if not source.is_image:
                try:
                    self._process_video(source)
                    self._record_source(source, is_complete=True)
                except Exception as error:
                    self._record_failure(source, error)

    def _record_source(self, source: Source, is_complete: bool) -> None:
        self.output_directory.source_record.add_source(identify_source(source), is_complete)

    def _record_failure(self, source: Source, error: Exception) -> None:
        """Record `error`. Decoders raise many types for malformed files, and none ends the job."""
        if isinstance(error, OSError) and error.errno in WRITE_FAILURE_ERRNOS:
            raise error  # caused by the output directory, and not by this source
        if not isinstance(error, UserError):
            log.debug("Unexpected error:", exc_info=error)
        message = describe_failure(source.display_name, error)
        self.summary.failures.append(message)
        if len(self.sources) > 1:  # `require_no_failure` raises the message of a single source
            log.error(f"Error: {message}")

    def _record_notes(self, source: Source, notes: list[str]) -> None:
        if notes:
            self.summary.notes[source.display_name] = notes
            log.warning(f"{source.display_name}: {'. '.join(notes)}.")

    def _process_images(self, sources: Sequence[Source]) -> None:
        with closing(map_in_threads(self._try_process_image, sources)) as results:
            progress = tqdm(results, total=len(sources), unit="image", **PROGRESS_BAR_OPTIONS)
            for source, result in zip(sources, progress, strict=True):
                if isinstance(result, Exception):
                    self._record_failure(source, result)
                    continue
                self._recorder.add_image(source, result.pixels, result.size, result.detections)
                self._record_source(source, is_complete=True)
                self._add_to_checkpoint(source, result)
                if source.page_count > 1:
                    note = f"Only the first of {source.page_count} pages was read"
                    self._record_notes(source, [note])

    def _try_process_image(self, source: Source) -> _ProcessedImage | Exception:
        try:
            image = self._processor.decode_image(source)
            [candidates] = self._processor.detect_objects([image])
            copy_path = self._prepare_copy_path(source)
            detections = self._processor.finalize_image(image, candidates, copy_path)
        except Exception as error:
            return error
        return _ProcessedImage(image.pixels, image.size, detections)

    def _prepare_copy_path(self, source: Source) -> Path | None:
        copy_name = self._copy_names.get(source)
        return None if copy_name is None else self.output_directory.prepare_file(copy_name)

    def _add_to_checkpoint(self, source: Source, image: _ProcessedImage) -> None:
        if self._checkpoint and isinstance(source.location, Path):
            key, page_count = compute_file_key(source.location), source.page_count
            result = ImageResult.from_detections(key, image.size, page_count, image.detections)
            if copy_path := self._prepare_copy_path(source):
                result = result._replace(copy_digest=compute_file_digest(copy_path))
            self._checkpoint.add_result(result)

    def _process_video(self, source: Source) -> None:
        # PyAV and SciPy are slow to import, and images need neither.
        from yolight.video.pipeline import TrackingPipeline
        from yolight.video.writer import VideoWriter

        detector, settings = self.detector, self.settings
        keep_audio = bool(settings.sound) and source in self._copy_names
        with ExitStack() as stack:
            pipeline = TrackingPipeline(
                detector, source, self._processor.redaction_detector, keep_audio, settings.reconnect
            )
            reader = stack.enter_context(pipeline).reader
            stack.callback(lambda: self._record_notes(source, reader.get_notes()))
            track_counter = settings.create_track_counter(
                detector.classes, reader.first_frame.size, source.display_name
            )
            is_live = reader.capture.is_live
            self._record_source(source, is_complete=is_live)  # a live source has no end to reach
            if is_live:
                self.output_directory.start_recording()
            stack.enter_context(self._recorder.record_video(source, track_counter))
            writer = None
            if copy_path := self._prepare_copy_path(source):
                writer = VideoWriter(copy_path, reader.capture, reader.first_frame)
                stack.callback(writer.close)

            next_update_time = 0.0 if is_live else math.inf
            frame_count = reader.capture.frame_count or None
            for frame in tqdm(pipeline, total=frame_count, unit="frame", **PROGRESS_BAR_OPTIONS):
                frame = frame.of_classes(self.classes)
                self._recorder.add_frame(frame)
                if writer:
                    writer.write_frame(frame.time, render_frame(frame, track_counter, settings))
                if time.monotonic() >= next_update_time:
                    self._recorder.write_summary()
                    next_update_time = time.monotonic() + LIVE_UPDATE_SECONDS
