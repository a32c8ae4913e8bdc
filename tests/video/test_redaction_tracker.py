import numpy as np
from clips import draw_scene, write_clip

from yolight.video.pipeline import TrackingPipeline
from yolight.video.redaction_detector import RedactionDetector
from yolight.video.sources import find_sources


def test_blur_covers_track_gaps_and_extends_past_both_ends(squares_detector, tmp_path):
    def is_visible(index):
        return 10 <= index < 35 or 85 <= index < 110

    frames = [
        draw_scene((4 + index // 2, 8) if is_visible(index) else None, None) for index in range(120)
    ]
    (source,) = find_sources(str(write_clip(tmp_path / "a.mp4", frames)))
    redaction_detector = RedactionDetector(squares_detector, squares_detector.classes)
    is_covered = []
    with TrackingPipeline(squares_detector, source, redaction_detector) as pipeline:
        for frame in pipeline:
            corner, boxes = np.array([4 + frame.number // 2, 8]), frame.redaction_boxes
            contains_square = (boxes[:, :2] <= corner + 4) & (boxes[:, 2:] >= corner + 20)
            is_covered.append(bool(contains_square.all(axis=1).any()))
    assert is_covered == [True] * 120
