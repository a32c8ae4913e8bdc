"""`yolight export`: ONNX export, with optional int8 quantization."""

import logging
import random
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from yolight.commands.config import compose_from_keys
from yolight.commands.inputs import list_data_paths
from yolight.commands.parameters import Data, ImageSize, StrPath, mark_default, select_explicit_keys
from yolight.commands.settings import parse_dataclass, parse_optional_image_size
from yolight.datasets.spec import DataSpec
from yolight.errors import require, translate_import_errors
from yolight.inference.onnx_export.digest import append_digest, has_valid_digest
from yolight.inference.onnx_export.spec import ExportSpec
from yolight.runs import Run, find_weights
from yolight.system.files import walk_files
from yolight.system.output_directory import OutputFile

log = logging.getLogger(__name__)


@translate_import_errors()
def export(
    *,
    weights: StrPath | None = mark_default(None),
    out: StrPath | None = mark_default(None),
    int8: bool = mark_default(False),
    raw: bool = mark_default(False),
    image_size: ImageSize | None = mark_default(None),
    threshold: float | None = mark_default(None),
    data: Data | None = mark_default("demo"),
    **overrides: Any,
) -> Path:
    """Export a model as one ONNX file, and return its path.

    Args:
        weights: A run, or a `.safetensors` or `.ckpt` file. None exports the packaged
            face-mask model.
        out: The `.onnx` file. None writes it in a new directory under `outputs/`.
        int8: Whether to quantize the convolutions to int8.
        raw: Whether to export fixed shapes without NMS, for OpenCV, TensorRT and NPUs.
        image_size: The network input size: a side or (width, height). None uses the model's.
        threshold: The default of the graph's `threshold` input. None uses 0.001.
        data: The calibration images, which need no labels. If omitted, the run's training images.
        **overrides: Dotted keys, as on the command line: `**{"data.format": "voc"}`.
    """
    return run_command(compose_from_keys("export", select_explicit_keys(locals())))


def run_command(config: DictConfig) -> Path:
    """Run `export` with a composed config."""
    data = parse_dataclass(DataSpec, config.data, "data.")
    spec = parse_dataclass(ExportSpec, config)
    image_size = parse_optional_image_size(config.image_size)
    output_path = Path(str(config.out)).expanduser() if config.out else None
    require(
        not output_path or output_path.suffix == ".onnx",
        f"out={output_path} must name an .onnx file.",
    )
    weights = find_weights(config.weights)
    inputs = list_data_paths(data)
    with OutputFile(output_path, "model.onnx", "export", inputs, has_valid_digest) as output_file:
        model_bytes = _export_model(weights, spec, image_size, data)
        path = output_file.write_bytes(append_digest(model_bytes))
    log.info(f"Wrote {path} ({len(model_bytes) / 1e6:.1f} MB).")
    return path


def _export_model(
    weights: Path, spec: ExportSpec, image_size: tuple[int, int] | None, data: DataSpec
) -> bytes:
    run = Run.from_weights(weights)
    image_files = run.list_split_files("train") if data.is_demo else _list_images(data)
    calibration_files = _shuffle_existing_files(image_files)
    require(
        calibration_files or not spec.int8,
        f"int8=true requires calibration images, but the training images of {weights} were not "
        "found and data.root has none. Set data.root=DIRECTORY.",
    )
    from yolight.inference.exporter import export_and_verify

    validation_files = _shuffle_existing_files(run.list_split_files("val"))
    return export_and_verify(weights, spec, image_size, calibration_files, validation_files)


def _list_images(data: DataSpec) -> list[Path]:
    """Return the image files of `data`, labelled or not."""
    from yolight.datasets.sources import resolve_sources
    from yolight.system.image_io import IMAGE_SUFFIXES

    files = (Path(entry) for source in resolve_sources(data) for entry in walk_files(source.images))
    return [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]


def _shuffle_existing_files(files: Iterable[Path]) -> list[Path]:
    """Return those of `files` that exist, in a seeded random order."""
    existing_files = [file for file in files if file.exists()]
    random.Random(0).shuffle(existing_files)
    return existing_files
