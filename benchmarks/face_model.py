"""Accuracy, false positives and latency of a face-mask model, against YuNet.

Each dataset is looked up by name in the given directories: face-mask/, wild/, webcam/, chess/,
aquarium/ and wider/. wider/ has WIDER FACE validation images in images/, the evaluation lists
face.mat, easy.mat, medium.mat and hard.mat, and yunet.onnx.
"""

import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image
from scipy.io import loadmat

from benchmarks.common.console import create_parser, format_table
from benchmarks.common.datasets import find_dataset
from recipes.face_mask.annotations import is_center_inside
from recipes.face_mask.labelling import ScoredBoxes
from recipes.face_mask.yunet import YuNet
from yolight import Detector, UserError
from yolight.datasets.loading import load_dataset
from yolight.datasets.spec import DataSpec
from yolight.errors import require
from yolight.evaluation.average_precision import compute_ap_metrics
from yolight.evaluation.selection import ClassAlignment
from yolight.geometry.box_ops_numpy import compute_pairwise_iou
from yolight.reports.thumbnails import build_image_grid
from yolight.structures.samples import Sample
from yolight.system.image_io import to_rgb_array

DATASET_NAMES = ("wider", "face-mask", "wild", "webcam", "chess", "aquarium")
IMAGE_SIZE = 640
YUNET_THRESHOLD = 0.36  # 0.6 on OpenCV's scale; the model under test uses its own thresholds
WIDER_LEVELS = ("easy", "medium", "hard")
WIDER_IOU_THRESHOLD, WIDER_SCORE_THRESHOLD = 0.5, 0.002
INCLUSIVE_CORNERS = np.array([0, 0, 1, 1])  # WIDER FACE counts a box's last row and column
THUMBNAIL_SIZE, GRID_COLUMN_COUNT = (208, 208), 7

type DetectFunction = Callable[[np.ndarray], ScoredBoxes]
type Row = list[str]  # the measurement's name, the model's value and YuNet's


class WiderImage(NamedTuple):
    """The ground truth of one WIDER FACE image."""

    path: Path
    boxes: np.ndarray  # [N, 4] corners
    is_counted: np.ndarray  # [levels, N] bool


def read_wider_images(directory: Path) -> list[WiderImage]:
    """Return the ground truth of the validation images that are in `directory`/images."""

    def read_column(file_stem: str, key: str) -> np.ndarray:
        return np.concatenate(loadmat(directory / f"{file_stem}.mat")[key][:, 0])[:, 0]

    names, all_rectangles = read_column("face", "file_list"), read_column("face", "face_bbx_list")
    levels = [read_column(level, "gt_list") for level in WIDER_LEVELS]
    images = []
    for name, rectangles, *counted_numbers in zip(names, all_rectangles, *levels, strict=True):
        if (path := directory / "images" / f"{name[0]}.jpg").exists():
            top_left, sizes = np.hsplit(rectangles.astype(float), 2)
            face_numbers = np.arange(1, len(rectangles) + 1)
            is_counted = np.array([np.isin(face_numbers, numbers) for numbers in counted_numbers])
            images.append(WiderImage(path, np.hstack([top_left, top_left + sizes]), is_counted))
    require(images, f"{directory / 'images'} has none of WIDER FACE's validation images.")
    return images


def compute_wider_ap(
    images: Sequence[WiderImage], detections: Sequence[ScoredBoxes], level_index: int
) -> float:
    """Return the AP at one level. A detection on a face that the level omits is ignored."""
    scores, is_true_positive = [], []
    for image, detected in zip(images, detections, strict=True):
        if not len(image.boxes):
            continue
        ious = compute_pairwise_iou(
            detected.boxes + INCLUSIVE_CORNERS, image.boxes + INCLUSIVE_CORNERS
        )
        is_matched = np.zeros(len(image.boxes), bool)
        for index in np.argsort(-detected.scores):
            face_index = ious[index].argmax()
            is_on_face = ious[index, face_index] >= WIDER_IOU_THRESHOLD
            if image.is_counted[level_index, face_index] or not is_on_face:
                scores.append(detected.scores[index])
                is_true_positive.append(is_on_face and not is_matched[face_index])
                is_matched[face_index] |= is_on_face
    ranked = np.array(is_true_positive, bool)[np.argsort(-np.array(scores), kind="stable")]
    precision = ranked.cumsum() / np.arange(1, len(ranked) + 1)
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    face_count = sum(image.is_counted[level_index].sum() for image in images)
    return float(envelope[ranked].sum() / face_count)


def wrap_detector(detector: Detector) -> DetectFunction:
    """Return a class-agnostic function, whose score is the sum of the class scores."""

    def detect_faces(image: np.ndarray) -> ScoredBoxes:
        detections = detector(image)
        return ScoredBoxes(detections.boxes, detections.class_scores.sum(1).clip(max=1))

    return detect_faces


def wrap_yunet(yunet: YuNet, threshold: float) -> DetectFunction:
    """Return a function that reports YuNet's faces with a score of at least `threshold`."""

    def detect_faces(image: np.ndarray) -> ScoredBoxes:
        boxes, scores, _ = yunet(image, IMAGE_SIZE)
        return ScoredBoxes(boxes[scores >= threshold], scores[scores >= threshold])

    return detect_faces


def measure_wider(images: Sequence[WiderImage], models: Sequence[DetectFunction]) -> list[Row]:
    """Return AP and CPU time. The models alternate, so that both meet the same machine load."""
    detections: list[list[ScoredBoxes]] = [[] for _ in models]
    durations: list[list[float]] = [[] for _ in models]
    for image in images:
        pixels, _ = to_rgb_array(image.path)
        for model_index, detect in enumerate(models):
            start_time = time.process_time()
            detections[model_index].append(detect(pixels))
            durations[model_index].append(time.process_time() - start_time)
    rows = []
    for level_index, level in enumerate(WIDER_LEVELS):
        aps = [compute_wider_ap(images, results, level_index) for results in detections]
        rows.append([f"WIDER FACE {level} AP, {len(images)} images", *(f"{ap:.3f}" for ap in aps)])
    medians = [1000 * statistics.median(seconds) for seconds in durations]
    times = [f"{median:.1f} ms ({median / medians[-1]:.2f}x)" for median in medians]
    return [*rows, ["Median CPU time, one thread", *times]]


def measure_map(detector: Detector, spec: DataSpec, metric: str, limit: int | None) -> str:
    """Return `metric` on the val split of `spec`, or on all its images if it has none."""
    dataset = load_dataset(spec, detector.classes)
    dataset.require_readable()
    alignment = ClassAlignment(detector.classes, dataset.classes, spec)
    samples = (dataset.val or dataset.samples)[:limit]
    unthresholded = detector.with_settings(threshold=0)
    detections = [alignment.map_detections(unthresholded(sample.file)) for sample in samples]
    metrics = compute_ap_metrics(list(map(alignment.map_sample, samples)), detections)
    return f"{metrics[metric]:.3f}"


class WebcamResult(NamedTuple):
    """One model's counts on the webcam frames."""

    detected_count: int
    false_positive_count: int  # in the frames without a face
    failed_samples: list[Sample]


def measure_webcam(samples: Sequence[Sample], detect: DetectFunction) -> WebcamResult:
    """Many boxes cover the whole head, so a face counts if a detection's center is in its box."""
    detected_count, false_positive_count, failed_samples = 0, 0, []
    for sample in samples:
        boxes = detect(to_rgb_array(sample.path)[0]).boxes
        is_detected = is_center_inside(boxes, sample.boxes).any(0)
        false_positives = 0 if len(sample.boxes) else len(boxes)
        detected_count += int(is_detected.sum())
        false_positive_count += false_positives
        if false_positives or not is_detected.all():
            failed_samples.append(sample)
    return WebcamResult(detected_count, false_positive_count, failed_samples)


def count_images_with_box(samples: Sequence[Sample], models: Sequence[DetectFunction]) -> list[str]:
    """Return, for each model, how many of `samples` have at least one detection."""
    images = (to_rgb_array(sample.path)[0] for sample in samples)
    counts = np.sum([[len(detect(image).boxes) > 0 for detect in models] for image in images], 0)
    return [f"{count} ({count / len(samples):.1%})" for count in counts]


def save_failures(samples: Sequence[Sample], detector: Detector, path: Path) -> None:
    """Write a grid of `samples`, with the detections drawn, to `path`."""
    drawings = (detector(sample.file).draw(sample.file) for sample in samples)
    thumbnails = [np.asarray(drawing.resize(THUMBNAIL_SIZE)) for drawing in drawings]
    Image.fromarray(build_image_grid(thumbnails, GRID_COLUMN_COUNT)).save(path)


def measure_model(
    weights: str, directories: Sequence[Path], limit: int | None, misses_path: Path | None
) -> list[Row]:
    """Return the table's rows, measured on at most `limit` images of each dataset."""
    roots = {name: find_dataset(name, directories) for name in DATASET_NAMES}
    detector = Detector.load(weights, image_size=IMAGE_SIZE, device="cpu", threads=1)
    yunet = YuNet(roots["wider"] / "yunet.onnx")

    def load_samples(name: str) -> list[Sample]:
        dataset = load_dataset(DataSpec(root=roots[name]))
        dataset.require_readable()
        return dataset.samples[:limit]

    ranking_models = [
        wrap_detector(detector.with_settings(WIDER_SCORE_THRESHOLD)),
        wrap_yunet(yunet, 0),
    ]
    rows = measure_wider(read_wider_images(roots["wider"])[:limit], ranking_models)

    # YuNet has no mask classes, so it has no mAP.
    face_mask = DataSpec(root=roots["face-mask"])
    wild = DataSpec(root=roots["wild"], rename={"mask_weared_incorrect": "with_mask"})
    rows.append(["face-mask mAP50-95", measure_map(detector, face_mask, "ap", limit), "n/a"])
    rows.append(["wild mAP50", measure_map(detector, wild, "ap50", limit), "n/a"])

    models = [wrap_detector(detector), wrap_yunet(yunet, YUNET_THRESHOLD)]
    frames = load_samples("webcam")
    detected, false_positives, failures = zip(
        *(measure_webcam(frames, detect) for detect in models), strict=True
    )
    face_count = sum(len(frame.boxes) for frame in frames)
    empty_count = sum(not len(frame.boxes) for frame in frames)
    rows.append([f"webcam faces detected, of {face_count}", *map(str, detected)])
    rows.append([f"webcam false positives, {empty_count} empty frames", *map(str, false_positives)])
    if misses_path and failures[0]:
        save_failures(failures[0], detector, misses_path)

    for name in ("chess", "aquarium"):
        samples = load_samples(name)
        counts = count_images_with_box(samples, models)
        rows.append([f"{name} images with a box, of {len(samples)}", *counts])
    return rows


def main() -> None:
    """Print the table in Markdown."""
    parser = create_parser(__doc__)
    parser.add_argument("directories", type=Path, nargs="+", help="the datasets' parents")
    parser.add_argument("--weights", default="packaged")
    parser.add_argument("--limit", type=int, help="use only this many images of each dataset")
    parser.add_argument("--misses", type=Path, help="write the failed webcam frames to this image")
    options = parser.parse_args()
    cv2.setNumThreads(1)
    try:
        rows = measure_model(options.weights, options.directories, options.limit, options.misses)
    except UserError as error:
        sys.exit(str(error))
    print(format_table(["", options.weights, "YuNet"], rows))


if __name__ == "__main__":
    main()
