"""The faces that `predict draw=blur` leaves visible.

`images` measures how much of each annotated box is blurred. `video` runs YuNet on the blurred copy,
and writes its sharpest detections to `remaining.jpg`, each beside the same region of the source.
Check visually whether those are faces.
"""

import json
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw

import yolight
from benchmarks.common.console import add_output_argument, create_parser
from recipes.face_mask.yunet import YuNet
from yolight.reports.thumbnails import build_image_grid
from yolight.system.drawing import blur_boxes
from yolight.system.image_io import to_rgb_array
from yolight.video.crops import crop_object
from yolight.video.reader import read_frames
from yolight.video.redaction_detector import RedactionDetector

MIN_FACE_SIDE, MIN_YUNET_SIDE = 10, 20  # pixels
COVERAGE_THRESHOLDS = (0.5, 0.8)  # fractions of a face's box that must be blurred
YUNET_THRESHOLD = 0.25  # 0.5 on OpenCV's scale
SHARPNESS_THRESHOLD = 0.6  # a box that keeps more of its source's sharpness is not blurred
GRID_CROP_COUNT, GRID_COLUMN_COUNT = 66, 6


def compute_blur_mask(shape: tuple[int, ...], boxes: np.ndarray) -> np.ndarray:
    """Return the pixels that `blur_boxes` changes in a noise image: bool [height, width]."""
    noise = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    return (blur_boxes(noise.copy(), boxes) != noise).any(axis=2)


def measure_images(root: Path, weights: str) -> None:
    """Print how many annotated faces of the dataset `root` are insufficiently blurred."""
    detector = yolight.Detector.load(weights, threads=1)
    redactor = RedactionDetector(detector, detector.classes)
    coverages, blurred_pixel_count, pixel_count = [], 0, 0
    for sample in yolight.load_dataset(root).samples:
        pixels, size = to_rgb_array(sample.path)
        candidates = redactor.find_candidates(pixels, redactor.detector.detect_pixels(pixels, size))
        mask = compute_blur_mask(pixels.shape, candidates.boxes)
        blurred_pixel_count += mask.sum()
        pixel_count += mask.size
        for x1, y1, x2, y2 in sample.boxes.round().astype(int):
            if min(x2 - x1, y2 - y1) >= MIN_FACE_SIDE:
                coverages.append(mask[y1:y2, x1:x2].mean())
    print(f"Faces of {MIN_FACE_SIDE} px or more: {len(coverages)}")
    print(f"Blurred pixels: {blurred_pixel_count / pixel_count:.1%}")
    for threshold in COVERAGE_THRESHOLDS:
        is_visible = np.array(coverages) < threshold
        print(f"Faces under {threshold:.0%} blurred: {is_visible.sum()} ({is_visible.mean():.1%})")


def compute_sharpness(pixels: np.ndarray, box: np.ndarray) -> float:
    """Return the mean absolute Laplacian inside `box`."""
    x1, y1, x2, y2 = box.clip(min=0).round().astype(int)
    return float(np.abs(cv2.Laplacian(pixels[y1:y2, x1:x2], cv2.CV_32F)).mean())


def detect_faces(yunet: YuNet, pixels: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
    """Yield the box and score of each face whose longer side is at least `MIN_YUNET_SIDE`."""
    boxes, scores, _ = yunet(pixels, max(pixels.shape[:2]))
    for box, score in zip(boxes, scores, strict=True):
        if score >= YUNET_THRESHOLD and (box[2:] - box[:2]).max() >= MIN_YUNET_SIDE:
            yield box, score


def measure_video(video: str, weights: str, yunet: YuNet, output_directory: Path) -> None:
    """Blur `video`, print how many faces stay sharp, and write `remaining.jpg`."""
    yolight.predict(source=video, weights=weights, draw="blur", out=output_directory)
    (blurred_video,) = output_directory.glob("*.mp4")
    rows = map(json.loads, (output_directory / "detections.jsonl").read_text().splitlines())
    remaining_faces = []  # (relative sharpness, crops of the source and the copy)
    source_face_count, tracked_count, sharp_tracked_count = 0, 0, 0
    frames = zip(read_frames(video), read_frames(blurred_video), rows, strict=True)
    for (_, source), (_, blurred), row in frames:
        source_face_count += len(list(detect_faces(yunet, source)))
        for box, score in detect_faces(yunet, blurred):
            sharpness = compute_sharpness(blurred, box) / compute_sharpness(source, box)
            pair = Image.fromarray(np.hstack([crop_object(source, box), crop_object(blurred, box)]))
            ImageDraw.Draw(pair).text((2, 0), f"{row['frame']}: {score:.2f}, {sharpness:.0%} sharp")
            remaining_faces.append((sharpness, np.asarray(pair)))
        for box in (np.array(detection["box"]) for detection in row["detections"]):
            if (box[2:] - box[:2]).min() >= MIN_FACE_SIDE:
                max_sharpness = SHARPNESS_THRESHOLD * compute_sharpness(source, box)
                tracked_count += 1
                sharp_tracked_count += compute_sharpness(blurred, box) > max_sharpness
    sharp_count = sum(sharpness > SHARPNESS_THRESHOLD for sharpness, _ in remaining_faces)
    print(
        f"Tracked boxes that keep over {SHARPNESS_THRESHOLD:.0%} of their sharpness: "
        f"{sharp_tracked_count} of {tracked_count}\n"
        f"YuNet's detections: {source_face_count} in the source; "
        f"{len(remaining_faces)} in the copy, {sharp_count} of them sharp"
    )
    if remaining_faces:
        remaining_faces.sort(key=lambda face: -face[0])
        crops = [crop for _, crop in remaining_faces[:GRID_CROP_COUNT]]
        grid = Image.fromarray(build_image_grid(crops, GRID_COLUMN_COUNT))
        grid.save(output_directory / "remaining.jpg", quality=92)


def main() -> None:
    parser = create_parser(__doc__)
    subparsers = parser.add_subparsers(dest="mode", required=True)
    images_parser, video_parser = subparsers.add_parser("images"), subparsers.add_parser("video")
    images_parser.add_argument("dataset", type=Path)
    video_parser.add_argument("video")
    video_parser.add_argument("--yunet", type=Path, required=True, help="YuNet's ONNX file")
    add_output_argument(video_parser, "redaction")
    for subparser in (images_parser, video_parser):
        subparser.add_argument("--weights", default="packaged")
    options = parser.parse_args()

    if options.mode == "images":
        measure_images(options.dataset, options.weights)
    else:
        yunet = YuNet(options.yunet)
        measure_video(options.video, options.weights, yunet, options.output_directory)


if __name__ == "__main__":
    main()
