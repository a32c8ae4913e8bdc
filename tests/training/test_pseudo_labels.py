import av
import numpy as np
import pytest
from PIL import Image
from support import REPOSITORY_ROOT, draw_squares, load_readable_dataset, write_file, write_squares

import yolight
from yolight import Detector, UserError
from yolight.geometry.box_ops_numpy import compute_pairwise_iou
from yolight.training.pseudo_labels import Teacher

TEACHER = REPOSITORY_ROOT / "tests/stored/format1_faster_rcnn.onnx"


def test_teacher_labels_new_images_and_frames_once_without_validation_leaks(
    squares_dataset, tmp_path, monkeypatch
):
    write_squares(tmp_path, [3, 300, 301])  # the first is labelled already
    Image.fromarray(draw_squares(100)[0]).resize((144, 96)).save(
        tmp_path / "copy of validation.jpg"
    )
    write_file(tmp_path / "broken.jpg", "not an image")
    with av.open(str(tmp_path / "clip.mp4"), "w") as container:
        video = container.add_stream("libx264", 2, {"crf": "10"}, width=96, height=64)
        for seed in (302, 302, 101, 101):  # one second each; 101 is a validation image
            container.mux(
                video.encode(av.VideoFrame.from_ndarray(draw_squares(seed)[0], format="rgb24"))
            )
        container.mux(video.encode())
    teacher = Teacher(str(TEACHER), load_readable_dataset(squares_dataset))
    samples = teacher.label_paths([str(tmp_path)])
    assert len(samples) == 3 and all(sample.is_model_labelled for sample in samples)
    for sample, seed in zip(samples, (300, 301, 302), strict=True):
        for name, *box in draw_squares(seed)[1]:
            boxes = sample.boxes[sample.labels[:, ["blue", "red"].index(name)] & ~sample.ignored]
            assert compute_pairwise_iou(boxes, np.array([box])).max() > 0.6

    monkeypatch.delattr(Detector, "stream")
    teacher.label_paths([str(tmp_path)])


def test_low_confidence_detections_become_ignored_regions(squares_dataset, tmp_path):
    teacher = Teacher(str(TEACHER), load_readable_dataset(squares_dataset))
    teacher.thresholds[:] = 0.3, 1.0  # no red box reaches its threshold
    [sample] = teacher.label_paths([str(write_squares(tmp_path, [300]))])
    assert sample.labels[:, 1].any() and (sample.ignored == sample.labels[:, 1]).all()


def test_teacher_without_the_dataset_classes_is_rejected(squares_dataset):
    with pytest.raises(UserError, match="has no class blue, red"):
        Teacher("packaged", load_readable_dataset(squares_dataset))


def test_student_trains_on_pseudo_labels_and_is_compared_with_the_teacher(train_keys, tmp_path):
    unlabelled = {"data.unlabelled": write_squares(tmp_path, range(300, 316))}
    metrics = yolight.train(**train_keys, **unlabelled, teacher=TEACHER, epochs=1).metrics
    assert (metrics["steps"], metrics["images"]) == ((32 + 16) / 8, 24)
    assert metrics["teacher"]["ap50"] > 0.9 and metrics["teacher"]["pupil_milliseconds"] > 0
