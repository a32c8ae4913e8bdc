"""`draw=blur` must cover low-score objects, and objects of any size in a large image."""

from pathlib import Path

import numpy as np
import pytest
from clips import decode_frames, draw_scene, read_summary, run_predict, write_clip
from stored_models import YOLO, draw_square_grid

from yolight import Detector
from yolight.geometry.box_ops_numpy import compute_pairwise_iou
from yolight.video.pipeline import TrackingPipeline
from yolight.video.redaction_detector import RedactionDetector
from yolight.video.sources import find_sources


def assert_covered(expected_boxes, blurred_boxes):
    """Assert that each expected box has a blurred box of about the same size."""
    assert (compute_pairwise_iou(expected_boxes, blurred_boxes).max(1, initial=0) > 0.4).all()


def find_blurred_boxes(pixels, tile):
    redaction_detector = RedactionDetector(Detector.load(YOLO, tile=tile, threads=1), ["red"])
    detections = redaction_detector.detector.detect_pixels(pixels, pixels.shape[1::-1])
    return redaction_detector.find_candidates(pixels, detections).boxes


def measure_stripe_contrast(pixels, x, y):
    """Return the contrast in the centre of the square at (x, y): about 20 without blurring."""
    return np.abs(np.diff(pixels[y + 6 : y + 18, x + 6 : x + 18].astype(int), axis=0)).mean()


@pytest.mark.parametrize("tile", [False, True])
def test_blur_covers_small_objects_in_large_image(tile):
    pixels, boxes = draw_square_grid()
    assert_covered(boxes, find_blurred_boxes(pixels, tile))


@pytest.mark.parametrize("tile", [False, True])
def test_blur_covers_object_that_fills_large_image(tile):
    pixels = np.full((400, 400, 3), 120, np.uint8)
    pixels[40:360, 40:360] = (230, 40, 30)
    assert_covered(np.array([[40, 40, 360, 360]]), find_blurred_boxes(pixels, tile))


def test_blur_covers_small_objects_in_every_large_video_frame(tmp_path):
    (pixels, boxes), detector = draw_square_grid(), Detector.load(YOLO, threads=1)
    (source,) = find_sources(str(write_clip(tmp_path / "grid.mp4", [pixels] * 6)))
    with TrackingPipeline(detector, source, RedactionDetector(detector, ["red"])) as pipeline:
        frames = list(pipeline)
    assert len(frames) == 6
    for frame in frames:
        assert_covered(boxes, frame.redaction_boxes)


def test_blur_ignores_a_high_threshold_and_the_report_has_no_crops(tmp_path):
    def set_high_quality(stream):
        stream.codec_context.options = {"crf": "1"}

    frames = [draw_scene(red=(20, 20) if index < 25 else None) for index in range(50)]
    clip = write_clip(tmp_path / "a.mp4", frames, configure=set_high_quality)
    assert measure_stripe_contrast(decode_frames(clip)[0].to_ndarray(format="rgb24"), 60, 30) > 12
    run_predict(clip, draw="blur", threshold=0.9999)
    outputs = [frame.to_ndarray(format="rgb24") for frame in decode_frames("predictions/a.mp4")]
    assert read_summary()["total"] == 0
    assert max(measure_stripe_contrast(pixels, 60, 30) for pixels in outputs) < 4

    run_predict(clip, draw="blur")
    assert read_summary()["total"] == 2
    assert "<img" not in Path("predictions/report.html").read_text()
    assert [item["time"] for item in read_summary()["review"]] == [0.96]
