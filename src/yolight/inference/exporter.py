"""Builds an ONNX export in memory and verifies it against its source model, without labels."""

import logging
import random
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from yolight.errors import UserError, require
from yolight.geometry.box_ops import gather_rows
from yolight.geometry.box_ops_numpy import compute_pairwise_iou
from yolight.geometry.nms import get_top_k_indices, select_detections
from yolight.geometry.nms_thresholds import MAX_CANDIDATES, MIN_SCORE_THRESHOLD
from yolight.inference.onnx_export.graph_builder import build_end_to_end_model, build_raw_model
from yolight.inference.onnx_export.spec import ExportSpec
from yolight.inference.onnx_export.tracing import convert_to_raw_input
from yolight.inference.onnx_session import OnnxSession
from yolight.inference.pipeline import InferencePipeline
from yolight.inference.runtimes import Runtime
from yolight.inference.runtimes.onnx_runtime import OnnxRuntime
from yolight.inference.runtimes.torch_runtime import TorchRuntime
from yolight.models.base import DetectionModel
from yolight.models.weights import load_network
from yolight.models.yolo import Yolo
from yolight.structures.detections import Detections
from yolight.structures.letterbox import Letterbox, Size
from yolight.structures.model_metadata import ModelMetadata
from yolight.system.image_io import ImageSource
from yolight.system.synthetic_scenes import draw_scene

log = logging.getLogger(__name__)

MAX_TILES_SEARCHED = 8  # per image, when searching for a tile with an object
# Classes with fewer boxes get a lower weight, as one outlier would dominate their mean.
FULL_WEIGHT_BOX_COUNT = 20

# Numbers of images in which the source model detects an object.
CALIBRATION_IMAGE_COUNT, INT8_CHECK_IMAGE_COUNT, FLOAT_CHECK_IMAGE_COUNT = 32, 32, 4
MAX_IMAGES_PER_EXAMPLE = 4  # images searched, at most, per required image with an object
SYNTHETIC_IMAGE_COUNT = 4
# Grey levels added to synthetic images. On flat regions scores tie, and NMS may keep either box.
NOISE_AMPLITUDE = 8
# Accurate int8 exports reach about 0.95. A loss of 0.03 AP gave 0.82, and of 0.24 AP gave 0.55.
MIN_AGREEMENT = 0.85


class Agreement(NamedTuple):
    """How closely the detections of an export match those of its source model."""

    fraction: float  # 1 for identical detections
    box_count: int  # the number of source detections that were compared
    corner_error: float  # the median of each box's largest corner difference, in pixels
    score_error: float  # the median absolute score difference


class RawExportRuntime:
    """Runs a raw export and applies NMS in torch, so that it can be compared with its source."""

    batch_size = 1

    def __init__(self, metadata: ModelMetadata, model: bytes) -> None:
        self.metadata, self._session = metadata, OnnxSession(model)

    def __call__(self, images: np.ndarray, score_threshold: float) -> list[np.ndarray]:
        """Run `images`, which must have exactly the size `metadata.image_size`."""
        boxes, scores = map(torch.from_numpy, self._session(images=convert_to_raw_input(images)))
        indices = get_top_k_indices(scores.amax(-1), MAX_CANDIDATES)
        outputs = select_detections(
            gather_rows(boxes, indices), gather_rows(scores, indices), score_threshold
        )
        return [output.numpy() for output in outputs]


def export_and_verify(
    weights: Path,
    spec: ExportSpec,
    image_size: Size | None,
    image_paths: Sequence[Path],
    held_out_paths: Sequence[Path],
) -> bytes:
    """Return the serialized ONNX model, or raise `UserError` if it disagrees with `weights`.

    Args:
        weights: The source model's weights file or checkpoint.
        spec: The export options.
        image_size: The export's input (width, height). None is the model's stored size.
        image_paths: Images for int8 calibration, and for verification if `held_out_paths` are too
            few.
        held_out_paths: Images for verification only.
    """
    metadata, network = load_network(weights)
    metadata = _create_export_metadata(metadata, network, spec, image_size)
    source = TorchRuntime(weights)
    source.metadata = metadata

    check_count = INT8_CHECK_IMAGE_COUNT if spec.int8 else FLOAT_CHECK_IMAGE_COUNT
    check_inputs = _collect_examples(source, held_out_paths, check_count, spec.raw)[0]
    calibration_inputs = (
        _collect_calibration_inputs(source, image_paths, spec.raw) if spec.int8 else []
    )
    # In reverse order, so that they differ from the calibration images if there are enough.
    check_inputs += _collect_examples(
        source, image_paths[::-1], check_count - len(check_inputs), spec.raw
    )[0]
    check_inputs = check_inputs or calibration_inputs or _create_synthetic_inputs(source, spec.raw)

    export: Runtime
    if spec.raw and isinstance(network, Yolo):
        model = build_raw_model(metadata, network, calibration_inputs)
        export = RawExportRuntime(metadata, model)
    else:
        score_threshold = MIN_SCORE_THRESHOLD if spec.threshold is None else spec.threshold
        model = build_end_to_end_model(metadata, network, calibration_inputs, score_threshold)
        export = OnnxRuntime(weights, model=model)
    _require_agreement(source, export, check_inputs, spec.int8)
    return model


def compute_agreement(
    source: Runtime, export: Runtime, network_inputs: Sequence[np.ndarray]
) -> Agreement:
    """Compare the detections of `export` and `source` on `network_inputs`.

    Each detection of either model is matched in the other, so extra and missing boxes cost the
    same. The similarity of two boxes is their IoU times the ratio of their class scores. As in mAP,
    the mean is over classes, so that the loss of a rare class is visible. If no source detection in
    an image reaches its threshold, the highest-scoring one is compared.
    """
    thresholds = source.metadata.get_class_thresholds()
    similarities, class_id_parts = [], []
    differences: list[tuple[float, float]] = []
    for network_input in network_inputs:
        source_detections = _detect_objects(source, network_input, 0)
        export_detections = _detect_objects(export, network_input, 0)
        reported = source_detections.above(thresholds) or source_detections[:1]
        for detections, references in (
            (reported, export_detections),
            (export_detections.above(thresholds), source_detections),
        ):
            similarities.append(_compute_similarity(detections, references).max(1, initial=0))
            class_id_parts.append(detections.class_ids)
        if len(export_detections):
            best_indices = _compute_similarity(reported, export_detections).argmax(1)
            matches = export_detections[best_indices]
            corner_errors = np.abs(reported.boxes - matches.boxes).max(1)
            score_errors = np.abs(reported.scores - matches.scores)
            differences += zip(corner_errors, score_errors, strict=True)
    if not differences:
        return Agreement(0, 0, np.nan, np.nan)

    class_ids = np.concatenate(class_id_parts)
    class_counts = np.bincount(class_ids)[class_ids]
    fraction = np.average(
        np.concatenate(similarities), weights=1 / np.maximum(class_counts, FULL_WEIGHT_BOX_COUNT)
    )
    corner_error, score_error = np.median(differences, 0)
    return Agreement(float(fraction), len(differences), float(corner_error), float(score_error))


def prepare_network_inputs(
    source: Runtime, image: ImageSource, is_padded: bool
) -> list[np.ndarray]:
    """Return the network inputs of `image` in shuffled order: one, or one per tile.

    If `is_padded`, each is padded to the full `source.metadata.image_size`, as a raw export needs.
    """
    network_inputs = list(InferencePipeline(source).iterate_network_inputs(image))
    random.Random(0).shuffle(network_inputs)
    if not is_padded:
        return network_inputs
    size, fill = source.metadata.image_size, source.metadata.fill
    return [
        Letterbox.from_sizes(network_input.shape[1::-1], size).transform_image(network_input, fill)
        for network_input in network_inputs
    ]


def find_input_with_object(
    source: Runtime, network_inputs: Iterable[np.ndarray]
) -> np.ndarray | None:
    """Return an input in which `source` detects an object at its stored thresholds, or None."""
    thresholds = source.metadata.get_class_thresholds()
    for network_input in islice(network_inputs, MAX_TILES_SEARCHED):
        if len(_detect_objects(source, network_input, min(thresholds.values())).above(thresholds)):
            return network_input
    return None


def _create_export_metadata(
    metadata: ModelMetadata, network: DetectionModel, spec: ExportSpec, image_size: Size | None
) -> ModelMetadata:
    """Return the export's metadata, or raise `UserError` if `network` does not support `spec`."""
    require(
        not (spec.int8 and network.frozen_features),
        "int8=true does not support a model with DINOv2 features: it quantizes convolutions, and "
        "that model's time is spent in a transformer. For a small, fast model, train with "
        "teacher=RUN.",
    )
    if spec.raw:
        require(
            isinstance(network, Yolo),
            "raw=true does not support Faster R-CNN: its number of proposals depends on the "
            "image, so its shapes are not fixed. Omit raw=true.",
        )
        require(
            image_size or not metadata.tile,
            f"This model runs on tiles of {metadata.tile} px, and an export with raw=true does "
            f"not include tiling. Set its input size, such as image_size={metadata.tile}.",
        )
        metadata = replace(metadata, tile=None)
    return replace(metadata, image_size=image_size or metadata.image_size)


def _collect_examples(
    source: Runtime, image_paths: Sequence[Path], max_count: int, is_padded: bool
) -> tuple[list[np.ndarray], int]:
    """Return up to `max_count` inputs with an object, one per image, and the searched count."""
    examples: list[np.ndarray] = []
    searched_count = 0
    for path in image_paths[: MAX_IMAGES_PER_EXAMPLE * max_count]:
        if len(examples) == max_count:
            break
        try:
            network_inputs = prepare_network_inputs(source, path, is_padded)
        except UserError as error:
            log.warning(f"Skipped: {error}")
            continue
        searched_count += 1
        if (example := find_input_with_object(source, network_inputs)) is not None:
            examples.append(example)
    return examples, searched_count


def _collect_calibration_inputs(
    source: Runtime, image_paths: Sequence[Path], is_padded: bool
) -> list[np.ndarray]:
    """Return inputs with objects, as ranges measured without them would clip their activations."""
    examples, searched_count = _collect_examples(
        source, image_paths, CALIBRATION_IMAGE_COUNT, is_padded
    )
    # A model has a few false positives even on unrelated images, so one detection is not enough.
    require(
        examples and MAX_IMAGES_PER_EXAMPLE * len(examples) >= searched_count,
        f"Nothing was written: the model detects objects in only {len(examples)} of "
        f"{searched_count} images, which is too few for int8 calibration. Set data.root=DIRECTORY "
        "to images of the model's classes.",
    )
    # The sharp edges and saturated colors of synthetic images keep the activation ranges wide, even
    # for low-contrast images.
    return examples + _create_synthetic_inputs(source, is_padded)


def _create_synthetic_inputs(source: Runtime, is_padded: bool) -> list[np.ndarray]:
    network_inputs = []
    for seed in range(SYNTHETIC_IMAGE_COUNT):
        pixels = prepare_network_inputs(source, draw_scene(random.Random(seed))[0], is_padded)[0]
        noise = np.random.default_rng(seed).integers(0, NOISE_AMPLITUDE, pixels.shape, "u1")
        network_inputs.append(pixels ^ noise)
    return network_inputs


def _require_agreement(
    source: Runtime, export: Runtime, network_inputs: Sequence[np.ndarray], is_int8: bool
) -> None:
    agreement = compute_agreement(source, export, network_inputs)
    suggested_fix = "Set data.root=DIRECTORY to images like those used in deployment"
    require(
        agreement.fraction >= MIN_AGREEMENT,
        f"Nothing was written: on {len(network_inputs)} images the export agrees with its source "
        f"by only {agreement.fraction:.0%}, where {MIN_AGREEMENT:.0%} is required. "
        f"{suggested_fix}{', or omit int8=true' if is_int8 else ''}.",
    )
    log.info(
        f"On {agreement.box_count} boxes in {len(network_inputs)} images, the export agrees with "
        f"its source by {agreement.fraction:.1%}. Corners differ by {agreement.corner_error:.2g} "
        f"px, and scores by {agreement.score_error:.2g} (medians)."
    )


def _detect_objects(
    runtime: Runtime, network_input: np.ndarray, score_threshold: float
) -> Detections:
    boxes, scores, _ = runtime(network_input[None], score_threshold)
    has_area = (boxes[:, 2:] > boxes[:, :2]).all(1)
    return Detections(boxes, scores, runtime.metadata.classes)[has_area].sort_by_score()


def _compute_similarity(detections: Detections, references: Detections) -> np.ndarray:
    """Return IoU times score ratio, [len(detections), len(references)], from 0 to 1."""
    scores = detections.scores[:, None]
    reference_scores = references.class_scores[:, detections.class_ids].T
    ious = compute_pairwise_iou(detections.boxes, references.boxes)
    return ious * np.minimum(scores, reference_scores) / np.maximum(scores, reference_scores)
