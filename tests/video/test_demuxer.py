import numpy as np
import pytest
from clips import (
    create_texture,
    decode_frames,
    draw_panning_frames,
    measure_audio,
    read_detection_rows,
    run_predict,
    write_clip,
)
from media_servers import serve_callback

from yolight import UserError
from yolight.video.demuxer import Timeline
from yolight.video.reader import read_frames


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.flv", "a.ts"])
def test_truncated_file_raises_and_keeps_the_results(tmp_path, name):
    frames = [create_texture(seed, cell_size=4) for seed in range(50)]
    options = {"options": {"movflags": "faststart"}} if name == "a.mp4" else {}
    clip = write_clip(tmp_path / name, frames, **options)
    assert len(list(read_frames(clip))) == 50
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 2 + 1])
    with pytest.raises(UserError, match=f"{name} is truncated"):
        run_predict(clip, draw="none")
    assert 10 < len(read_detection_rows()) < 35


def test_truncated_download_raises_and_keeps_the_results(tmp_path):
    frames = [create_texture(seed, cell_size=2) for seed in range(100)]
    content = write_clip(tmp_path / "a.ts", frames).read_bytes()

    def handle_request(handler):
        handler.start_response(content_length=len(content))
        handler.wfile.write(content[: len(content) // 376 * 188])

    with serve_callback(handle_request) as url, pytest.raises(UserError, match="is truncated"):
        run_predict(f"{url}/a.ts", draw="none")
    assert 25 < len(read_detection_rows()) < 75


def test_concatenated_recordings_get_continuous_timestamps(tmp_path):
    clip = write_clip(tmp_path / "part.ts", draw_panning_frames(12), audio=("aac", 48000))
    (tmp_path / "both.ts").write_bytes(clip.read_bytes() * 2)
    run_predict(tmp_path / "both.ts")
    times = [frame.time for frame in decode_frames("predictions/both.ts.mp4")]
    assert len(times) == 24 and np.diff(times).min() > 0.039
    assert times[-1] == pytest.approx(1, abs=0.1)
    assert measure_audio("predictions/both.ts.mp4")[1] == pytest.approx(1, abs=0.15)


def test_all_streams_get_the_same_offset_after_each_discontinuity():
    timeline = Timeline()
    timeline.start_segment(first_timestamp=100, gap=0, max_forward_step=10)
    for segment_index, start_time in enumerate([100, 0, 5000, 7]):
        for packet_index in range(10):
            timestamp = start_time + packet_index / 10
            offsets = [timeline.update_offset(stream, timestamp, 0.1) for stream in (0, 1)]
            assert offsets == pytest.approx([segment_index - start_time] * 2)
