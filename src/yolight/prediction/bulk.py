"""A bulk job: images go through an engine into a checkpoint, and from it into the result files."""

import hashlib
import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from tqdm import tqdm

from yolight.errors import UserError, require
from yolight.prediction.checkpoint import Checkpoint, open_checkpoint, require_same_job
from yolight.prediction.image_index import MAX_REPORTED_FILES, ImageIndex, ImageReference
from yolight.prediction.image_processor import ImageOutcome, ImageProcessor
from yolight.prediction.predictor import PROGRESS_BAR_OPTIONS
from yolight.prediction.recorder import SUMMARY_FILE, list_row_files
from yolight.prediction.summary import PredictionSummary
from yolight.prediction.writers import ResultWriter
from yolight.system.files import write_text_atomically
from yolight.system.manifests import read_json_object
from yolight.system.output_directory import OutputDirectory

log = logging.getLogger(__name__)

type Engine = Callable[[Iterable[ImageReference]], Iterable[ImageOutcome]]


def read_finished_summary(
    output_directory: OutputDirectory, job: Mapping[str, Any], formats: Iterable[str]
) -> dict[str, Any] | None:
    """Return the summary if `job` is complete in the directory; refuse another job's results."""
    if not output_directory.has_previous_result(SUMMARY_FILE):
        return None
    summary = read_json_object(output_directory.path / SUMMARY_FILE)
    if "job" not in summary:
        return None
    require_same_job(summary["job"], job, output_directory.path)
    has_files = all(map(output_directory.has_previous_result, list_row_files(formats)))
    has_formats = set(formats) <= set(summary["formats"])
    return summary if summary["complete"] and has_files and has_formats else None


class BulkPrediction:
    """Runs a job over an `ImageIndex`. An image that fails is logged, and the rest continue."""

    def __init__(
        self, processor: ImageProcessor, images: ImageIndex, output_directory: OutputDirectory
    ) -> None:
        self._processor, self._images, self._output = processor, images, output_directory
        self._settings = processor.settings
        self._summary = PredictionSummary(processor.classes, processor.settings)
        self._resumed_count = self._failed_count = 0

    def run(
        self, engine: Engine, job: Mapping[str, Any], resume: bool, batch_size: int
    ) -> dict[str, Any]:
        """Stage all result files, and return the content of `summary.json`.

        Args:
            engine: Processes images, in any order.
            job: The settings that determine the results, by configuration key.
            resume: Reuse the results in the checkpoint.
            batch_size: The number of images between commits of the checkpoint.
        """
        self._output.require_writable([SUMMARY_FILE, *list_row_files(self._settings.formats)])
        if self._settings.draw != "none":
            self._output.require_writable(image.copy_name for image in self._images)
        image_count = self._images.image_count
        with open_checkpoint(self._output.path, job, resume, batch_size) as checkpoint:
            with tqdm(total=image_count, unit="image", **PROGRESS_BAR_OPTIONS) as progress:
                for outcome in engine(self._iterate_pending(checkpoint, progress)):
                    self._store_outcome(outcome, checkpoint)
                    progress.update()
            if self._failed_count == image_count:
                raise UserError(
                    f"No image of source={self._images.source_name} could be read. "
                    f"The first error: {self._summary.failures[0]}"
                )
            self._write_rows(checkpoint)
        summary = {
            "complete": not self._failed_count,
            **self._summary.to_json(),
            "skipped": self._images.skipped_names,
            "skipped_count": self._images.skipped_count,
            "failed_count": self._failed_count,
            "resumed_count": self._resumed_count,
            "formats": list(self._settings.formats),
            "job": job,
        }
        text = json.dumps(summary, indent=2) + "\n"
        write_text_atomically(self._output.prepare_file(SUMMARY_FILE), text)
        return summary

    def _iterate_pending(self, checkpoint: Checkpoint, progress: tqdm) -> Iterator[ImageReference]:
        for image in self._images:
            result = checkpoint.get_result(image.key)
            has_copy = self._settings.draw != "none"
            if result and (
                not has_copy or self._output.reuse_result(image.copy_name, result.copy_digest)
            ):
                self._resumed_count += 1
                progress.update()
                continue
            if result:
                checkpoint.delete_result(image.key)
            yield image

    def _store_outcome(self, outcome: ImageOutcome, checkpoint: Checkpoint) -> None:
        if outcome.error:
            log.error(f"Error: {outcome.error}")
            self._failed_count += 1
            if len(self._summary.failures) < MAX_REPORTED_FILES:
                self._summary.failures.append(outcome.error)
            return
        result = outcome.result
        if outcome.copy:
            self._output.prepare_file(outcome.copy_name).write_bytes(outcome.copy)
            result = result._replace(copy_digest=hashlib.sha256(outcome.copy).hexdigest())
        checkpoint.add_result(result)

    def _write_rows(self, checkpoint: Checkpoint) -> None:
        metadata, summary = self._processor.detector.metadata, self._summary
        with ResultWriter(self._output, self._settings.formats, metadata) as writer:
            for image in self._images:
                if result := checkpoint.get_result(image.key):
                    source, detections = image.to_source(), result.to_detections(metadata.classes)
                    writer.write_image(source, (result.width, result.height), detections)
                    summary.add_image(source, detections)
                    if result.page_count > 1 and len(summary.notes) < MAX_REPORTED_FILES:
                        note = f"Only the first of {result.page_count} pages was read"
                        summary.notes[source.display_name] = [note]
        require(
            summary.image_count + self._failed_count == self._images.image_count,
            f"The engine returned {summary.image_count + self._failed_count:,} results for "
            f"{self._images.image_count:,} images. Continue with resume=true.",
        )
