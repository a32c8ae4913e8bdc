"""Training from a teacher alone, without labelled data."""

from pathlib import Path

import av
import numpy as np
import pytest
from support import REPOSITORY_ROOT, compose_run_settings, draw_squares, write_squares
from tiny_hugging_face import IMAGE, write_tiny_model

import yolight
from yolight import Detector, UserError
from yolight.geometry.box_ops_numpy import compute_pairwise_iou
from yolight.structures.samples import Sample
from yolight.training.teacher_dataset import create_teacher_dataset

TEACHER = REPOSITORY_ROOT / "tests/stored/format1_faster_rcnn.onnx"


def write_video(frame_count, frame_rate=4):
    """Frame i shows `draw_squares(300 + i)`."""
    with av.open("clip.mp4", "w") as container:
        stream = container.add_stream("libx264", frame_rate, {"crf": "10"}, width=96, height=64)
        for index in range(frame_count):
            frame = av.VideoFrame.from_ndarray(draw_squares(300 + index)[0], format="rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return Path("clip.mp4").resolve()


def create_dataset(source, *overrides):
    settings = compose_run_settings(f"teacher={TEACHER}", f"data.unlabelled={source}", *overrides)
    return create_teacher_dataset(settings)


def test_end_of_a_video_is_the_validation_split_after_a_gap():
    dataset = create_dataset(write_video(50, frame_rate=5), "classes=[red]")
    train_indices, val_indices = (
        [int(sample.path.stem) for sample in split] for split in (dataset.train, dataset.val)
    )
    assert dataset.classes == ("red",) and val_indices == list(range(40, 50))
    assert train_indices == list(range(len(train_indices)))
    assert 5 <= val_indices[0] - train_indices[-1] <= 11  # one to two seconds
    for sample, index in zip(dataset.val, val_indices, strict=True):
        expected = [box for name, *box in draw_squares(300 + index)[1] if name == "red"]
        ious = compute_pairwise_iou(sample.boxes[~sample.ignored], np.array(expected))
        assert sample.is_model_labelled and ious.max() > 0.5


def test_images_are_split_and_get_all_classes_of_the_teacher(tmp_path):
    dataset = create_dataset(write_squares(tmp_path, range(300, 310)))
    assert (dataset.classes, len(dataset.train), len(dataset.val)) == (("blue", "red"), 8, 2)
    assert all(sample.is_model_labelled for sample in dataset.samples)


def test_hugging_face_teacher_detections_become_labels(tmp_path, monkeypatch):
    runtime_module = "yolight.inference.runtimes.hugging_face_runtime"
    monkeypatch.setattr(f"{runtime_module}.SOFTMAX_SCORE_THRESHOLD", 0.3)  # random weights
    write_tiny_model(tmp_path / "detr")
    write_squares(tmp_path / "images", range(300, 304))
    IMAGE.save(image_file := tmp_path / "images" / "scene.png")
    name = f"hf:{tmp_path / 'detr'}"
    dataset = create_dataset(image_file.parent, f"teacher={name}", "classes=[car,person]")
    [sample] = [sample for sample in dataset.samples if sample.path == image_file]
    expected = Sample.from_detections(image_file, IMAGE.size, Detector.load(name)(image_file))
    assert len(expected.boxes) and dataset.classes == ("car", "person")
    np.testing.assert_allclose(sample.boxes[~sample.ignored], expected.boxes, atol=1e-3)
    np.testing.assert_array_equal(sample.labels[~sample.ignored], expected.labels[:, ::-1])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("classes=[rde]", "has no class rde. Choose classes= from: blue, red"),
        ("classes=[red,red]", "none twice"),
        ("classes=[red]", "too few for a training and a validation split"),
    ],
)
def test_invalid_classes_and_a_short_video_are_refused(override, message):
    with pytest.raises(UserError, match=message):
        create_dataset(write_video(3), override)


def test_classes_is_refused_with_labelled_data():
    with pytest.raises(UserError, match=r"use data\.drop"):
        compose_run_settings("data.root=x", "classes=[red]")


def test_student_metrics_are_reported_as_teacher_agreement(train_keys, caplog):
    train_keys |= {"data": {"unlabelled": write_video(30)}, "teacher": TEACHER, "classes": ["red"]}
    with caplog.at_level("INFO", "yolight"):
        run = yolight.train(**train_keys, epochs=1)
    assert run.metrics["images"] == 6 and run.metrics["is_teacher_agreement"]
    assert Detector.load(run.weights).classes == ("red",)
    assert "agreement with the teacher" in caplog.text
    assert "agreement with the teacher" in run.report.read_text()
