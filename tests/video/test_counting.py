import cv2
import numpy as np
import pytest
from clips import (
    decode_frames,
    draw_scene,
    read_csv_rows,
    read_detection_rows,
    read_summary,
    run_predict,
    write_clip,
)

from yolight.video.counting import MAX_BIN_COUNT, OccupancyHistogram


def draw_crossing_frames():
    """Return 40 frames in which the red square moves right, and the blue one is static."""
    return [draw_scene(red=(2 + index, 4), blue=(68, 38)) for index in range(40)]


def test_occupancy_histogram_is_bounded_and_preserves_means():
    histogram = OccupancyHistogram(2)
    for second in range(3840):
        histogram.add_frame(second, np.array([0, 0, 1] if second < 1920 else [0]))
    times, means = histogram.compute_means()
    assert len(times) <= MAX_BIN_COUNT
    assert means.tolist() == [[2, 1] if bin_time < 1920 else [1, 0] for bin_time in times]


def test_named_lines_and_zones_are_counted_separately(tmp_path):
    result = run_predict(
        write_clip(tmp_path / "door.mp4", draw_crossing_frames(), frame_rate=10),
        line=[34, 0, 34, 64],
        lines={"upper": [34, 0, 34, 21], "lower": [34, 21, 34, 64]},
        zones={"desk": [60, 56, 96, 70]},
        anchor_point="bottom",
    )
    summary = read_summary()
    assert summary["line"]["right"] == summary["lines"]["lower"]["right"] == {"blue": 0, "red": 1}
    assert summary["lines"]["upper"]["right"] == {"blue": 0, "red": 0}
    assert summary["zones"]["desk"]["counts"] == {"blue": 1, "red": 0} and "zone" not in summary
    blue, red = sorted(read_csv_rows("tracks.csv"), key=lambda row: row["label"])
    assert (red["crossed_right_upper"], red["crossed_right_lower"]) == ("0", "1")
    assert float(blue["zone_seconds_desk"]) == pytest.approx(3.9)
    assert "desk" in repr(result) and "desk" in (result.path / "report.html").read_text()


def test_frame_size_change_keeps_tracks_and_lines(tmp_path):
    frames = draw_crossing_frames()
    large_frames = [cv2.resize(frame, None, fx=2, fy=2) for frame in frames[15:]]
    parts = [
        write_clip(tmp_path / "a.ts", part, 10).read_bytes() for part in (frames[:15], large_frames)
    ]
    (tmp_path / "a.ts").write_bytes(b"".join(parts))
    run_predict(tmp_path / "a.ts", line=[40, 0, 40, 64], zone=[64, 32, 96, 64], captions=False)
    assert [row["width"] for row in read_detection_rows()] == [96] * 15 + [192] * 25
    summary = read_summary()
    assert summary["counts"] == {"blue": 1, "red": 1}
    assert summary["line"] == {"right": {"blue": 0, "red": 1}, "left": {"blue": 0, "red": 0}}
    assert summary["zone"]["seconds"] == {"blue": pytest.approx(3.9, abs=0.2), "red": 0}
    last_frame = decode_frames("predictions/a.ts.mp4")[-1].to_ndarray(format="rgb24")
    assert last_frame[50, :60].min(axis=1).argmax() == pytest.approx(40, abs=1)


def test_video_produces_tracks_counts_and_a_report(tmp_path):
    clip = write_clip(tmp_path / "door.mp4", draw_crossing_frames(), frame_rate=10)
    result = run_predict(clip, line=[34, 0, 34, 64], zone=[[24, 0], [44, 0], [44, 30], [24, 30]])
    blue, red = sorted(read_csv_rows("tracks.csv"), key=lambda row: row["label"])
    assert (red["source"], red["first_time"], red["last_time"]) == (str(clip), "0.0", "3.9")
    assert (red["crossed_right"], blue["crossed_right"]) == ("1", "0")
    assert float(red["zone_seconds"]) == pytest.approx(2, abs=0.5)
    summary = read_summary()
    assert result.summary == summary and summary["shares"] == {"blue": 0.5, "red": 0.5}
    assert summary["line"] == {"right": {"blue": 0, "red": 1}, "left": {"blue": 0, "red": 0}}
    assert summary["zone"]["counts"] == {"blue": 0, "red": 1}
    assert (result.path / "report.html").read_text().count("<img") == 2
    first_frame = decode_frames("predictions/door.mp4")[0].to_ndarray(format="rgb24")
    assert first_frame[50, 34].min() > 200  # the line is drawn

    assert run_predict(clip, classes="blue", draw="none").counts == {"blue": 1}
    labels = {item["label"] for row in read_detection_rows() for item in row["detections"]}
    assert labels == {"blue"}
