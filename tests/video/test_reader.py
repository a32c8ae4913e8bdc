import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from clips import (
    SQUARES_MODEL,
    decode_frames,
    read_csv_rows,
    read_detection_rows,
    read_summary,
    run_predict,
)
from media_servers import serve_callback

from yolight import UserError
from yolight.video.reader import VideoReader
from yolight.video.sources import find_sources


def test_motion_jpeg_uses_arrival_times_reconnects_and_times_out():
    frame_indices_per_request = iter([[], range(8), range(8, 12)])  # the first request is the probe

    def handle_request(handler):
        if (frame_indices := next(frame_indices_per_request, None)) is not None:
            handler.stream_motion_jpeg(frame_indices, frame_rate=5)

    with (
        serve_callback(handle_request) as url,
        pytest.raises(UserError, match=r"timed out after 0\.2 s"),
    ):
        run_predict(f"{url}/video", reconnect=0.2)
    times = [frame.time for frame in decode_frames("predictions/stream.mp4")]
    assert len(times) == 12 and np.median(np.diff(times)) == pytest.approx(0.2, abs=0.05)
    assert read_summary()["total"] == 2
    assert list(read_summary()["notes"].values()) == [["Reconnections: 1"]]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no POSIX signals")
def test_live_source_updates_the_results_and_ctrl_c_interrupts_a_stall():
    should_stall, has_stalled, is_finished = threading.Event(), threading.Event(), threading.Event()

    def handle_request(handler):
        handler.stream_motion_jpeg(iter(should_stall.is_set, True), frame_rate=20)
        has_stalled.set()
        is_finished.wait(60)

    with serve_callback(handle_request) as url:
        command = [sys.executable, "-m", "yolight", "predict", f"weights={SQUARES_MODEL}"]
        with subprocess.Popen(
            [*command, f"source={url}/video", "out=predictions"],
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            while process.poll() is None and not Path("predictions/report.html").exists():
                time.sleep(0.05)
            interim_total = read_summary()["total"]
            should_stall.set()
            has_stalled.wait(10)
            time.sleep(1)
            signal_time = time.monotonic()
            process.send_signal(signal.SIGINT)
        exit_seconds = time.monotonic() - signal_time
        is_finished.set()
    assert interim_total == len(read_csv_rows("tracks.csv")) == 2 and process.returncode == 130
    assert exit_seconds < 4  # under 1 on an idle machine; the stream's read timeout is 10
    frame_count = len(decode_frames("predictions/stream.mp4"))
    assert frame_count == len(read_detection_rows()) == read_summary()["frames"] > 10


def test_frames_are_dropped_only_after_processing_lags_by_a_second(fake_camera):
    frame_numbers = []
    with VideoReader(find_sources("0")[0], reconnect_timeout=0) as reader:
        for frame in reader:
            frame_numbers.append(frame.number)
            time.sleep(0.15)
    assert frame_numbers[:4] == [0, 1, 2, 3] and len(frame_numbers) < 50
    assert len(frame_numbers) + reader.dropped_frame_count == 100
