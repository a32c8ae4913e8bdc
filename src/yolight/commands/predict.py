"""`yolight predict`: detection, tracking, counting and redaction in images and video."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig, OmegaConf

from yolight.commands.config import compose_from_keys
from yolight.commands.inputs import list_glob_directories
from yolight.commands.parameters import (
    Coordinates,
    ImageSize,
    StrPath,
    mark_default,
    select_explicit_keys,
)
from yolight.commands.settings import parse_dataclass, parse_optional_image_size
from yolight.errors import require, translate_import_errors
from yolight.prediction.results import PredictionResults
from yolight.structures.model_names import is_hugging_face_model
from yolight.system.extras import require_extra
from yolight.system.output_directory import OutputDirectory
from yolight.system.process import reuse_freed_memory

if TYPE_CHECKING:
    from yolight.detector import Detector
    from yolight.prediction.settings import PredictionSettings
    from yolight.video.sources import Source

log = logging.getLogger(__name__)

MIN_IMAGES_FOR_GPU = 300  # a CPU processes fewer before torch has initialized a GPU
MIN_CHECKPOINTED_IMAGES = 100  # a job with fewer takes seconds to repeat
ENGINES = ("local", "ray")
URL_SCHEME = re.compile(r"\w{2,}://")
LINE_WITHOUT_VIDEO_MESSAGE = (
    "line= counts crossings in video, and this source has only images. Use zone= for images."
)


@dataclass
class PredictOptions:
    """The type-checked keys of `conf/predict.yaml`, except `image_size`."""

    source: str | None
    weights: str | None
    out: str | None
    threshold: float | None
    tile: bool
    draw: str
    formats: list[str]
    device: str
    classes: list[str] | None
    line: list[Any] | None
    zone: list[Any] | None
    lines: dict[str, Any]
    zones: dict[str, Any]
    anchor_point: str
    captions: bool
    sound: bool | None
    reconnect: float
    batch_size: int | None
    workers: int | None
    resume: bool
    engine: str


@translate_import_errors()
def predict(
    *,
    source: StrPath | int | None = mark_default(None),
    weights: StrPath | None = mark_default(None),
    threshold: float | None = mark_default(None),
    image_size: ImageSize | None = mark_default(None),
    tile: bool = mark_default(False),
    classes: str | Sequence[str] | None = mark_default(None),
    line: Coordinates | None = mark_default(None),
    zone: Coordinates | None = mark_default(None),
    lines: Mapping[str, Coordinates] = mark_default({}),
    zones: Mapping[str, Coordinates] = mark_default({}),
    anchor_point: str = mark_default("centre"),
    draw: str = mark_default("boxes"),
    captions: bool = mark_default(True),
    sound: bool | None = mark_default(None),
    reconnect: float = mark_default(30),
    formats: str | Sequence[str] = mark_default([]),
    device: str = mark_default("auto"),
    batch_size: int | None = mark_default(None),
    workers: int | None = mark_default(None),
    resume: bool = mark_default(False),
    engine: str = mark_default("local"),
    out: StrPath | None = mark_default(None),
    **overrides: Any,
) -> PredictionResults:
    """Detect, track, count or blur objects in images, videos and streams.

    Args:
        source: An image, video, directory, glob, list file, camera index or URL. Required.
        weights: A run, a model file or `hf:NAME`. None loads the packaged face-mask model.
        threshold: The minimum score. None uses the model's per-class thresholds.
        image_size: The network input size: a side or (width, height). None uses the model's.
        tile: Whether to run tiled inference, for small objects in large images.
        classes: The class names to keep. None keeps all.
        line: (x1, y1, x2, y2) in pixels. Crossings are counted in each direction.
        zone: (x1, y1, x2, y2) or polygon vertices, in pixels. Occupancy and dwell time are
            measured.
        lines: Several lines, by name.
        zones: Several zones, by name.
        anchor_point: The point of a box that lines and zones test: `centre` or `bottom`.
        draw: What the rendered copies show: `boxes` or `blur`. `none` writes no copies.
        captions: Whether to draw a caption for each box.
        sound: Whether a rendered video keeps its audio. None keeps it unless `draw="blur"`.
        reconnect: The reconnection timeout of a camera or live stream, in seconds.
        formats: Result formats besides JSON Lines: `csv`, `parquet`, `coco`, `voc`, `yolo`.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        batch_size: Images per checkpoint, Ray task and GPU batch. None uses 64, or 32 per GPU
            batch.
        workers: The number of threads or Ray actors. None uses one per core.
        resume: Whether to continue the interrupted job in `out`.
        engine: `local`, or `ray` for Ray Data.
        out: The output directory. None creates one under `outputs/`.
        **overrides: Dotted keys, as on the command line: `**{"lines.door": [0, 9, 64, 9]}`.

    Returns:
        The summary and the output directory.

    Raises:
        UserError: A key is invalid, or a source failed. Other sources' results are still written.
    """
    return run_command(compose_from_keys("predict", select_explicit_keys(locals())))


@contextmanager
def open_cli_session(arguments: list[str]) -> Iterator[list[str]]:
    """Configure the allocator. Only the command line, which owns the process, calls this."""
    reuse_freed_memory()
    yield arguments


def run_command(config: DictConfig) -> PredictionResults:
    """Run `predict` with a composed config."""
    for key in ("formats", "classes"):  # one name needs no brackets
        if config[key] is not None and not OmegaConf.is_list(config[key]):
            config[key] = [config[key]]
    options = parse_dataclass(PredictOptions, config)
    image_size = parse_optional_image_size(config.image_size)
    require(
        options.source,
        "source is not set. Set source=IMAGE, DIRECTORY, 'GLOB', VIDEO, CAMERA_INDEX or URL.",
    )
    _validate_job_keys(options)
    options.source = str(options.source).removeprefix("file://")
    from yolight.commands.bulk_predict import index_bulk_images, run_bulk_job

    settings = _create_settings(options)
    images = index_bulk_images(options)
    if images is None:
        return _predict_sources(options, settings, image_size)
    with closing(images):
        require(not settings.line_regions, LINE_WITHOUT_VIDEO_MESSAGE)
        detector = _load_detector(
            options, image_size, images.image_count, uses_all_cores=images.image_count == 1
        )
        inputs = [] if "://" in str(options.source) else _list_inputs(str(options.source), [])
        return run_bulk_job(options, settings, detector, images, inputs)


def _validate_job_keys(options: PredictOptions) -> None:
    require(
        options.engine in ENGINES,
        f"engine={options.engine} is unknown. Choose from: {', '.join(ENGINES)}.",
    )
    for key, value in (("batch_size", options.batch_size), ("workers", options.workers)):
        require(value is None or value >= 1, f"{key}={value} must be 1 or more.")
    require(options.out or not options.resume, "resume=true needs out=, the job's directory.")
    require(
        not URL_SCHEME.match(options.out or ""),
        "out= is a URL. Name a local or mounted directory, and upload it after the job.",
    )
    if options.engine == "ray":
        require_extra("ray", "engine=ray", "ray", "pyarrow")


def _predict_sources(
    options: PredictOptions, settings: "PredictionSettings", image_size: tuple[int, int] | None
) -> PredictionResults:
    from yolight.commands.bulk_predict import describe_job
    from yolight.prediction.checkpoint import delete_checkpoint, open_checkpoint
    from yolight.prediction.predictor import Predictor
    from yolight.prediction.recorder import identify_source, preserve_labels, read_legacy_sources
    from yolight.video.sources import escape_unprintable, scan_sources

    sources, skipped_files = scan_sources(str(options.source))
    has_only_images = all(source.is_image for source in sources)
    require(not (settings.line_regions and has_only_images), LINE_WITHOUT_VIDEO_MESSAGE)
    uses_all_cores = len(sources) == 1 and (sources[0].is_image or sources[0].is_stream)
    detector = _load_detector(
        options, image_size, len(sources) if has_only_images else None, uses_all_cores
    )
    is_resumable = has_only_images and len(sources) >= MIN_CHECKPOINTED_IMAGES
    output_directory = OutputDirectory(
        options.out,
        "predict",
        _list_inputs(str(options.source), sources),
        map(identify_source, sources),
        keep_partial=True,
        read_legacy_sources=read_legacy_sources,
    )
    predictor = None
    try:
        with output_directory, ExitStack() as stack:
            preserve_labels(output_directory, options.formats)
            checkpoint = None
            if is_resumable:
                job = describe_job(options, detector)
                checkpoint = stack.enter_context(open_checkpoint(output_directory.path, job, False))
            predictor = Predictor(detector, sources, output_directory, settings, checkpoint)
            predictor.summary.skipped = [escape_unprintable(str(file)) for file in skipped_files]
            predictor.run()
            stack.close()
            if is_resumable and not predictor.summary.failures:
                output_directory.commit_results()
                delete_checkpoint(output_directory.path)
    except KeyboardInterrupt:
        if predictor and output_directory.has_results:
            log.info(PredictionResults(output_directory.path, predictor.get_summary_json()))
        else:
            log.info("Interrupted. No result was written or replaced.")
        raise
    results = PredictionResults(output_directory.path, predictor.get_summary_json())
    log.info(results)
    predictor.require_no_failure()
    return results


def _create_settings(options: PredictOptions) -> "PredictionSettings":
    from yolight.prediction.settings import PredictionSettings
    from yolight.video.regions import Line, Zone
    from yolight.video.sources import escape_unprintable

    return PredictionSettings(
        draw=options.draw,
        formats=options.formats,
        classes=options.classes,
        line=None if options.line is None else Line(options.line),
        zone=None if options.zone is None else Zone(options.zone),
        lines=options.lines,
        zones=options.zones,
        anchor_point=options.anchor_point,
        captions=options.captions,
        sound=options.sound,
        reconnect=options.reconnect,
        model_name=escape_unprintable(options.weights or "packaged"),
    )


def _load_detector(
    options: PredictOptions,
    image_size: tuple[int, int] | None,
    image_count: int | None,
    uses_all_cores: bool,
) -> "Detector":
    """Load the model for `image_count` images, or for a job with video if that is None.

    Several images or frames run in parallel with one thread each. A single image or stream
    `uses_all_cores` for each inference.
    """
    from yolight.detector import Detector

    is_small_job = image_count is not None and image_count < MIN_IMAGES_FOR_GPU
    is_fast_on_cpu = not (options.tile or is_hugging_face_model(options.weights))
    prefers_cpu = options.engine == "ray" or (is_small_job and is_fast_on_cpu)
    stays_on_cpu = options.device == "auto" and prefers_cpu
    return Detector.load(
        options.weights,
        threshold=options.threshold,
        image_size=image_size,
        tile=options.tile,
        device="cpu" if stays_on_cpu else options.device,
        threads=0 if uses_all_cores else 1,
    )


def _list_inputs(source: str, sources: Sequence["Source"]) -> list[Path]:
    """Return the source files, and the directories that `source` names or implies."""
    files = [item.location for item in sources if isinstance(item.location, Path)]
    directory = Path(source).expanduser()
    return files + ([directory] if directory.is_dir() else list_glob_directories(source))
