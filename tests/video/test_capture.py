import threading
from pathlib import Path

import cv2
import pytest
from clips import decode_frames, draw_scene, read_detection_rows, read_summary, run_predict
from PIL import Image

from yolight import UserError
from yolight.video.reader import VideoReader
from yolight.video.sources import find_sources


@pytest.mark.parametrize("name", ["a.gif", "a.webp", "a.png"])
def test_animated_image_is_read_as_a_video(tmp_path, name):
    first, *others = (Image.fromarray(draw_scene(red=(8 + index, 8))) for index in range(3))
    first.save(tmp_path / name, save_all=True, append_images=others, duration=[100, 300, 100])
    assert run_predict(tmp_path / name).counts == {"blue": 1, "red": 1}
    output_frames = decode_frames(Path("predictions", f"{name}.mp4"))
    assert [frame.time for frame in output_frames] == pytest.approx([0, 0.1, 0.4])


def test_camera_results_are_kept_when_it_disconnects(fake_camera):
    with pytest.raises(UserError, match="Camera 1 cannot be opened"):
        run_predict(1)
    with pytest.raises(UserError, match="disconnected"):
        run_predict(0, reconnect=0)
    assert read_summary()["counts"] == {"blue": 1, "red": 1}
    assert len(decode_frames("predictions/camera0.mp4")) == len(read_detection_rows())


def test_camera_is_opened_on_the_main_thread(fake_camera, monkeypatch):
    capture_class, threads = cv2.VideoCapture, []

    def create_capture(index):
        threads.append(threading.current_thread())
        return capture_class(index)

    monkeypatch.setattr("cv2.VideoCapture", create_capture)
    with VideoReader(find_sources("0")[0]):
        assert threads == [threading.main_thread()]
