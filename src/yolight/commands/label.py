"""`yolight label`: pre-annotation of new images, and review of existing labels."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig

from yolight.commands.config import compose_from_keys
from yolight.commands.inputs import list_data_paths, list_data_sources, list_glob_directories
from yolight.commands.parameters import Data, ImageSize, StrPath, mark_default, select_explicit_keys
from yolight.commands.settings import parse_dataclass, parse_optional_image_size
from yolight.datasets.spec import DataSpec
from yolight.errors import require, translate_import_errors
from yolight.system.output_directory import OutputDirectory

if TYPE_CHECKING:
    from yolight.labelling.writer import LabelResults

log = logging.getLogger(__name__)


@dataclass
class LabelOptions:
    """The type-checked scalar keys of `conf/label.yaml`."""

    source: str | None
    weights: str | None
    count: int | None
    format: str
    threshold: float | None
    tile: bool
    device: str
    out: str | None


@translate_import_errors()
def label(
    *,
    source: StrPath | None = mark_default(None),
    data: Data | None = mark_default("demo"),
    weights: StrPath | None = mark_default(None),
    count: int | None = mark_default(None),
    format: str = mark_default("coco"),
    threshold: float | None = mark_default(None),
    image_size: ImageSize | None = mark_default(None),
    tile: bool = mark_default(False),
    device: str = mark_default("auto"),
    out: StrPath | None = mark_default(None),
    **overrides: Any,
) -> "LabelResults":
    """Pre-annotate the most informative images, or rank suspected label errors.

    Args:
        source: A directory or glob of images to annotate. None reviews the labels of `data`.
        data: The dataset that is already annotated: a root, a list of roots, or a dict of `data.*`
            keys.
        weights: A run, a model file or `hf:NAME`. None loads the packaged face-mask model.
        count: The number of images to select. None selects all.
        format: The output format: `coco`, `yolo`, `voc`, `cvat` or `label_studio`.
        threshold: The minimum score. None uses the model's per-class thresholds.
        image_size: The network input size: a side or (width, height). None uses the model's.
        tile: Whether to run tiled inference, for small objects in large images.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        out: The output directory. None creates one under `outputs/`.
        **overrides: Dotted keys, as on the command line: `**{"data.format": "voc"}`.
    """
    return run_command(compose_from_keys("label", select_explicit_keys(locals())))


def run_command(config: DictConfig) -> "LabelResults":
    """Run `label` with a composed config."""
    options = parse_dataclass(LabelOptions, config)
    data = parse_dataclass(DataSpec, config.data, "data.")
    image_size = parse_optional_image_size(config.image_size)
    require(
        options.source or not data.is_demo,
        "Neither source nor data.root is set. Set source=DIRECTORY to pre-annotate new images, "
        "or only data.root=DIRECTORY to review its labels.",
    )
    require(options.count is None or options.count > 0, f"count={options.count} must be 1 or more.")
    from yolight.datasets.writer import require_dedicated_directory, require_writable_format
    from yolight.detector import Detector
    from yolight.labelling.run import find_images, run_label_review, run_pre_annotation

    require_writable_format(options.format)
    image_files = find_images(options.source) if options.source else []
    inputs, sources = list_data_paths(data), list_data_sources(data)
    if options.source:
        source_path = Path(options.source).expanduser()
        inputs += [source_path, *list_glob_directories(options.source), *image_files]
        sources = [source_path]
    with OutputDirectory(options.out, "label", inputs, sources) as output_directory:
        require_dedicated_directory(output_directory)
        detector = Detector.load(
            options.weights,
            threshold=options.threshold,
            image_size=image_size,
            tile=options.tile,
            device=options.device,
            threads=1,
        )
        if options.weights is None:
            log.warning(
                "weights= is not set, so the labels come from the packaged face-mask model "
                f"({', '.join(detector.classes)}). "
                "For other objects, set weights=RUN or weights=hf:NAME."
            )
        model_name = options.weights or "packaged"
        count, format_name = options.count, options.format
        if image_files:
            results = run_pre_annotation(
                image_files, detector, data, count, format_name, output_directory, model_name
            )
        else:
            results = run_label_review(
                detector, data, count, format_name, output_directory, model_name
            )
    log.info(results.summary)
    return results
