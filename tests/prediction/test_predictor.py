"""Failed sources, interruptions, and the files that `predict` must not overwrite."""

import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from clips import (
    SQUARES_MODEL,
    decode_frames,
    draw_scene,
    read_csv_rows,
    read_detection_rows,
    read_summary,
    run_predict,
    write_clip,
)
from PIL import Image
from prediction_files import read_files, write_scene_image

from yolight import UserError
from yolight.video.sources import find_sources


def test_results_mirror_the_directory_tree_and_list_every_failed_or_skipped_file(tmp_path):
    write_scene_image(tmp_path / "a/1.png")
    write_scene_image(tmp_path / "b/no suffix", format="JPEG")
    write_scene_image(tmp_path / "b/mislabelled.mp4", format="PNG")
    write_scene_image(
        tmp_path / "b/scan.tif", save_all=True, append_images=[Image.new("RGB", (9, 9))]
    )
    write_clip(tmp_path / "b/video.bin", [draw_scene()] * 5, format="mp4")
    for name in ("a/0.jpg", "a/0.mp4", "notes.txt"):
        (tmp_path / name).write_text("not an image")
    with pytest.raises(UserError, match="2 of 7 sources could not be read"):
        run_predict(tmp_path)
    for copy in ("a/1.png", "b/no suffix.jpg", "b/mislabelled.mp4.jpg", "b/scan.tif"):
        assert Image.open(f"predictions/{copy}").size == (96, 64)
    assert len(decode_frames("predictions/b/video.bin.mp4")) == 5
    assert set(read_detection_rows()[0]["detections"][0]) == {"box", "label", "score", "scores"}
    summary = read_summary()
    assert (summary["pictures"], summary["counts"]) == (4, {"blue": 5, "red": 5})
    assert summary["skipped"] == [str(tmp_path / "notes.txt")]
    assert ["0.jpg" in summary["failed"][0], "0.mp4" in summary["failed"][1]] == [True, True]
    assert list(summary["notes"].values()) == [["Only the first of 2 pages was read"]]
    assert [source.name for source in find_sources(f"{tmp_path}/**/*.png")] == [Path("a/1.png")]
    with pytest.raises(UserError, match=r"notes\.txt"):
        run_predict(tmp_path / "notes.txt", out="other")


def test_user_files_are_never_overwritten(tmp_path):
    source = write_scene_image(tmp_path / "images/a.png")
    user_directory = shutil.copytree(source.parent, tmp_path / "user_directory")
    # The directory now holds both the user's file and results.
    run_predict(write_scene_image(tmp_path / "b.png"), out=user_directory)
    original_files = read_files(tmp_path)
    for source_path, out in (
        (source, source.parent),
        (source.parent, source.parent / "out"),
        (source, user_directory),
    ):
        with pytest.raises(
            UserError, match=r"would overwrite|inside the data directory|another source"
        ):
            run_predict(source_path, out=out)
    assert read_files(tmp_path) == original_files


def test_previous_results_survive_a_failure_and_an_edited_file_is_kept(tmp_path):
    source = write_scene_image(tmp_path / "a.png")
    run_predict(source, formats="csv")
    original_files = read_files()
    for name in ("bad.png", "bad.mp4"):
        (tmp_path / name).write_text("nothing")
        with pytest.raises(UserError, match=f"{name} cannot be read"):
            run_predict(tmp_path / name, out="other")
        assert not Path("other").exists()
    original = source.read_bytes()
    source.write_text("nothing")
    with pytest.raises(UserError, match=r"a\.png cannot be read"):
        run_predict(source)
    source.write_bytes(original)
    assert read_files() == original_files
    Path("predictions/detections.csv").write_text("corrected")
    with pytest.raises(UserError, match=r"would overwrite .*detections\.csv"):
        run_predict(source, formats="csv")
    assert Path("predictions/detections.csv").read_text() == "corrected"


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no POSIX signals")
def test_ctrl_c_leaves_a_playable_video_and_matching_counts(tmp_path):
    clip = write_clip(tmp_path / "long.mp4", [draw_scene()] * 1500, frame_rate=2)
    command = [sys.executable, "-m", "yolight", "predict", f"weights={SQUARES_MODEL}"]
    rows_path = Path("predictions/.yolight-staging/results/detections.jsonl")
    with subprocess.Popen(
        [*command, f"source={clip}", "out=predictions"],
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not (
            rows_path.exists() and rows_path.stat().st_size > 9000
        ):
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130 and 10 < len(decode_frames("predictions/long.mp4")) < 1500
    assert read_summary()["total"] == len(read_csv_rows("tracks.csv")) == 2
    assert not read_summary()["complete"]
    assert Path("predictions/yolight-predict.incomplete").exists()
