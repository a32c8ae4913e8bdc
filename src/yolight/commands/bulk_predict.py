"""The part of `yolight predict` that runs list files, storage URLs and resumable jobs."""

import hashlib
import json
import logging
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from yolight.commands.inputs import list_implied_directories
from yolight.detector import Detector
from yolight.errors import require
from yolight.prediction.bulk import BulkPrediction, Engine, read_finished_summary
from yolight.prediction.checkpoint import DEFAULT_BATCH_SIZE, delete_checkpoint
from yolight.prediction.image_index import ImageIndex, is_list_file
from yolight.prediction.image_processor import ImageProcessor
from yolight.prediction.recorder import preserve_labels, read_legacy_sources
from yolight.prediction.results import PredictionResults
from yolight.prediction.settings import PredictionSettings
from yolight.runs import find_weights
from yolight.structures.model_names import is_hugging_face_model
from yolight.system.files import compute_file_digest
from yolight.system.object_storage import Url, is_storage_url
from yolight.system.output_directory import DEFAULT_OUTPUT_ROOT, OutputDirectory
from yolight.system.process import MAX_WORKERS, get_cpu_count
from yolight.video.sources import URL_SCHEME, VIDEO_SUFFIXES, escape_unprintable, redact_urls

if TYPE_CHECKING:
    from yolight.commands.predict import PredictOptions

log = logging.getLogger(__name__)


def index_bulk_images(options: "PredictOptions") -> ImageIndex | None:
    """Return the images if `options` describe a bulk job, else None."""
    source = str(options.source)
    source_override = f"source={escape_unprintable(redact_urls(source))}"
    is_video = Path(source).suffix.lower() in VIDEO_SUFFIXES
    is_bulk_source = is_list_file(source) or (is_storage_url(source) and not is_video)
    needs_bulk = options.resume or options.engine == "ray"
    prefers_bulk = "parquet" in options.formats or options.batch_size or options.workers
    if not (is_bulk_source or needs_bulk or prefers_bulk):
        return None
    is_camera = source.isdecimal() and not Path(source).exists()
    if is_bulk_source or not (is_camera or URL_SCHEME.match(source.strip())):
        images = ImageIndex(source)
        if images.image_count and not images.first_video:
            return images
        images.close()
        require(images.first_video, f"{source_override} does not exist or has no images.")
    require(
        not needs_bulk,
        f"resume=true and engine=ray require stored images, and {source_override} is a stream "
        "or has a video. Select the images with a glob or a list file.",
    )
    return None


def describe_job(options: "PredictOptions", detector: Detector) -> dict[str, Any]:
    """Return the settings that determine a job's results, as JSON data without credentials."""
    source = str(options.source)
    if is_storage_url(source):
        source = Url.from_string(source)._replace(query="").public_name.rstrip("/")
    else:
        source = os.path.realpath(Path(source).expanduser())
    if is_hugging_face_model(options.weights):
        directory = Path(vars(detector.runtime)["directory"])
        model_files = sorted(path for path in directory.iterdir() if path.is_file())
    else:
        model_files = [find_weights(options.weights)]
    job = {
        "source": hashlib.sha256(os.fsencode(source)).hexdigest(),
        "weights": [compute_file_digest(path) for path in model_files],
        "threshold": detector.thresholds,
        "image_size": detector.image_size,
        "classes": sorted(options.classes or detector.classes),
    }
    for key in ("tile", "draw", "captions", "zone", "zones", "anchor_point"):
        job[key] = getattr(options, key)
    return json.loads(json.dumps(job))


def run_bulk_job(
    options: "PredictOptions",
    settings: PredictionSettings,
    detector: Detector,
    images: ImageIndex,
    inputs: Sequence[Path],
) -> PredictionResults:
    """Run or resume a job, and raise `UserError` after writing its results if an image failed.

    Args:
        options: The command's keys.
        settings: The rendering and output settings.
        detector: The loaded model.
        images: The job's images.
        inputs: The directories that `options.source` names or implies.
    """
    if options.batch_size and detector.runtime.batch_size > 1:
        detector.runtime.batch_size = options.batch_size
    processor, job = ImageProcessor(detector, settings), describe_job(options, detector)
    batch_size = options.batch_size or DEFAULT_BATCH_SIZE
    source_name = f"images:{images.compute_digest()}"
    output_directory = OutputDirectory(
        options.out,
        "predict",
        [*inputs, *_list_overlapping_inputs(options, images)],
        [source_name],
        read_legacy_sources=read_legacy_sources,
        list_members=lambda: map(Path, images.iterate_targets()),
        resume=options.resume,
        keep_staged=True,
    )
    with output_directory:
        path, formats = output_directory.path, settings.formats
        summary = read_finished_summary(output_directory, job, formats) if options.resume else None
        if summary is None:
            preserve_labels(output_directory, formats)
            log.info(f"{images.image_count:,} images. If interrupted, add: resume=true out={path}")
            engine = _select_engine(options, processor, batch_size)
            prediction = BulkPrediction(processor, images, output_directory)
            summary = prediction.run(engine, job, options.resume, batch_size)
            output_directory.source_record.add_source(source_name, summary["complete"])
        output_directory.commit_results()
        if summary["complete"]:
            delete_checkpoint(path)
    results = PredictionResults(path, summary)
    log.info(results)
    require(
        summary["complete"],
        f"{summary['failed_count']:,} of {images.image_count:,} images could not be read. "
        f"resume=true out={path} retries only those.",
    )
    return results


def _select_engine(options: "PredictOptions", processor: ImageProcessor, batch_size: int) -> Engine:
    if options.engine == "local":
        thread_count = options.workers or min(get_cpu_count(), MAX_WORKERS)
        return partial(processor.process_images, thread_count=thread_count)
    from yolight.prediction.ray_engine import process_on_ray

    return partial(
        process_on_ray,
        processor,
        batch_size=batch_size,
        worker_count=options.workers,
        uses_gpu=options.device.startswith("cuda"),
    )


def _list_overlapping_inputs(options: "PredictOptions", images: ImageIndex) -> set[Path]:
    """Return the images inside the output directory, and the image directories that contain it."""
    output_path = Path(options.out or DEFAULT_OUTPUT_ROOT).expanduser().resolve()
    inputs: set[Path] = set()
    checked_directory, is_inside_output = None, False
    for target in images.iterate_targets():
        if URL_SCHEME.match(target):
            continue
        file = Path(target)
        if file.parent != checked_directory:
            checked_directory, is_inside_output = file.parent, file.is_relative_to(output_path)
            if output_path.is_relative_to(file.parent):
                inputs.update(list_implied_directories(file.parent))
        if is_inside_output:
            inputs.add(file)
    return inputs
