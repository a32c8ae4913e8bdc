import time

import pytest
from clips import SQUARES_MODEL, draw_scene

from yolight import Detector


@pytest.fixture(scope="module")
def squares_detector():
    return Detector.load(SQUARES_MODEL, threads=1)


@pytest.fixture
def fake_camera(monkeypatch):
    """Camera 0 returns 100 frames at 50 per second, and then disconnects."""
    frame_indices = iter(range(100))

    class FakeCamera:
        def __init__(self, index):
            self.isOpened, self.release = (lambda: index == 0), (lambda: None)

        def read(self):
            time.sleep(0.02)
            return next(frame_indices, None) is not None, draw_scene()[..., ::-1].copy()

    monkeypatch.setattr("cv2.VideoCapture", FakeCamera)
