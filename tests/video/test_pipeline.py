import gc
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from clips import (
    SQUARES_MODEL,
    create_texture,
    draw_scene,
    read_csv_rows,
    read_detection_rows,
    read_summary,
    run_predict,
    write_clip,
)
from media_servers import serve_callback
from PIL import Image
from support import REAL_DATA_DIRECTORY, REPOSITORY_ROOT, needs_real_data

from yolight import Detector, UserError

# The layout of the clips that are generated from real faces, in pixels.
WIDTH, HEIGHT, FACE_CROP_SIZE = 384, 192, 128
PAN_SPEED = 110  # per second
OCCLUDER_COLUMNS = slice(130, 230)
LINE_X = 280


def test_track_yields_each_frame_with_matching_pixels(squares_detector, tmp_path):
    frames = [draw_scene(red=(2 + index, 4)) for index in range(20)]
    clip = write_clip(tmp_path / "a.mp4", frames, frame_rate=1)
    tracked_frames = list(squares_detector.track(clip))
    expected = [(index, index) for index in range(20)]
    assert [(frame.number, frame.time) for frame in tracked_frames] == expected
    for frame in tracked_frames:
        box = frame.detections.of_classes(["red"]).boxes[0]
        left_edge = np.flatnonzero(frame.pixels[11, :, 0] > 180)[0]
        assert sorted(frame.detections.tracks) == [1, 2]
        assert abs(left_edge - 2 - frame.number) <= 1 and abs(box[0] - left_edge) < 5
    Image.fromarray(draw_scene()).save(tmp_path / "a.png")
    with pytest.raises(UserError, match="is not a single video"):
        squares_detector.track(tmp_path / "a.png")


def test_memory_is_bounded_in_a_long_video(squares_detector, tmp_path):
    frames = [
        draw_scene(red=(8 + index % 20, 8) if index % 20 < 8 else None) for index in range(300)
    ]
    counted_types = ["Observation", "Track", "FrameContext", "Frame"]
    object_counts = {}
    for frame in squares_detector.track(write_clip(tmp_path / "a.mp4", frames, frame_rate=2)):
        if frame.number in (60, 240):
            type_names = [type(item).__name__ for item in gc.get_objects()]
            object_counts[frame.number] = sum(map(type_names.count, counted_types))
    assert 0 < object_counts[240] < 1.3 * object_counts[60]


def test_documented_opencv_loop_matches_predict_on_a_live_source(monkeypatch):
    frames = [
        draw_scene(
            red=(70 - abs(70 - 2 * index), 4) if not 24 <= index < 30 else None,
            blue=(max(80 - index, 0), 38) if index >= 10 else None,
        )
        for index in range(70)
    ]
    write_clip(Path("street.mp4"), frames)
    content = write_clip(Path("street.ts"), frames).read_bytes()

    def handle_request(handler):
        handler.start_response()  # without Content-Length, which makes it a live source
        handler.wfile.write(content)

    monkeypatch.setattr("yolight.video.reader.MAX_LAG_SECONDS", np.inf)  # drop no frames
    with serve_callback(handle_request) as url:
        run_predict(f"{url}/street.ts", line=[48, 0, 48, 64], draw="none")

    page = (REPOSITORY_ROOT / "docs/video.md").read_text("utf-8")
    code = page.partition("```python\n")[2].partition("```")[0]
    printed = []
    namespace = {"print": lambda *values: printed.append(values)}
    monkeypatch.setattr(Detector, "load", partial(Detector.load, SQUARES_MODEL))
    exec(code, namespace)

    assert len(code.splitlines()) <= 15
    expected_counts = {"right": {"blue": 0, "red": 1}, "left": {"blue": 1, "red": 1}}
    assert namespace["counter"].counts == read_summary()["line"] == expected_counts
    loop_tracks = set()
    for (track_ids, labels, boxes), row in zip(printed[:-1], read_detection_rows(), strict=True):
        expected_boxes = {item["track"]: item["box"] for item in row["detections"]}
        for track_id, label, box in zip(track_ids, labels, boxes, strict=True):
            assert box == pytest.approx(expected_boxes[track_id], abs=1.5)
            loop_tracks.add((str(track_id), label))
    assert loop_tracks == {(row["track"], row["label"]) for row in read_csv_rows("tracks.csv")}


def load_face_crops(count):
    """Return crops of the validation images that contain one large face."""
    crops = []
    for label_path in sorted((REAL_DATA_DIRECTORY / "face-mask/val").rglob("*.xml")):
        boxes = [
            np.array([float(box.findtext(key)) for key in ("xmin", "ymin", "xmax", "ymax")])
            for box in ElementTree.parse(label_path).iter("bndbox")
        ]
        if len(boxes) == 1 and (box_height := boxes[0][3] - boxes[0][1]) >= 70:
            centre = (boxes[0][:2] + boxes[0][2:]) / 2
            image_path = next(label_path.parents[1].rglob(f"{label_path.stem}.jpg"))
            image = Image.open(image_path).convert("RGB")
            crop = image.crop((*(centre - box_height), *(centre + box_height)))
            crops.append(np.asarray(crop.resize((FACE_CROP_SIZE, FACE_CROP_SIZE))))
    return crops[:count]


def render_pan(faces, seed, frame_rate):
    """Yield frames in which the faces move right, behind an occluder and then across the line."""
    background = create_texture(seed, (1100, HEIGHT), cell_size=24)
    for index, face in enumerate(faces):
        left, top = 270 + 170 * index, 20 + 30 * (index % 2)
        background[top : top + FACE_CROP_SIZE, left : left + FACE_CROP_SIZE] = face
    for frame_index in range(round(5.6 * frame_rate)):
        left = 616 - round(PAN_SPEED * frame_index / frame_rate)
        frame = background[:, left : left + WIDTH].copy()
        frame[:, OCCLUDER_COLUMNS] = (70, 66, 60)
        yield frame


@needs_real_data
@pytest.mark.parametrize("frame_rate", [5, 15])
def test_each_real_face_has_one_track_through_a_pan_an_occlusion_and_a_cut(tmp_path, frame_rate):
    faces = load_face_crops(6)
    first_shot = list(render_pan(faces[:3], 0, frame_rate))
    # Reversed, so that after the cut a different face is at the position of the last one.
    second_shot = list(render_pan(faces[3:], 1, frame_rate))[::-1]
    clip = write_clip(tmp_path / "pan.mp4", first_shot + second_shot, frame_rate)
    run_predict(clip, weights=None, image_size=WIDTH, draw="none", line=[LINE_X, 0, LINE_X, HEIGHT])

    tracks = read_csv_rows("tracks.csv")
    shot_indices = [
        (int(row["first_frame"]) // len(first_shot), int(row["last_frame"]) // len(first_shot))
        for row in tracks
    ]
    assert shot_indices == [(0, 0)] * 3 + [(1, 1)] * 3 and read_summary()["videos"][0]["shots"] == 2
    crossings = [(row["crossed_right"], row["crossed_left"]) for row in tracks]
    assert crossings == [("1", "0")] * 3 + [("0", "1")] * 3


@needs_real_data
def test_packaged_model_tracks_one_real_face():
    result = run_predict(
        REAL_DATA_DIRECTORY / "video/one-face.mkv", weights=None, image_size=320, draw="none"
    )
    assert result.counts == {"mask_weared_incorrect": 0, "with_mask": 0, "without_mask": 1}
