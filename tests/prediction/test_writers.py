"""The result rows and label files."""

import json
import os
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from clips import (
    SQUARES_MODEL,
    draw_scene,
    read_csv_rows,
    read_detection_rows,
    run_predict,
    write_clip,
)
from prediction_files import read_files, write_scene_image

from yolight import Detections, Detector, UserError
from yolight.datasets.loading import load_dataset
from yolight.datasets.spec import DataSpec
from yolight.prediction.writers import ResultWriter
from yolight.system.output_directory import OutputDirectory
from yolight.video.sources import Source


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_file_names_that_are_not_utf8(tmp_path):
    stem = os.fsdecode(b"caf\xe9")
    sources = [
        write_scene_image(tmp_path / f"{stem}.png"),
        write_clip(tmp_path / f"{stem}.mp4", [draw_scene()] * 3),
    ]
    run_predict(tmp_path, formats=["csv", "coco", "voc", "yolo"])
    assert [row["source"] for row in read_detection_rows()[:2]] == [
        str(source) for source in sources
    ]
    assert read_csv_rows("tracks.csv")[0]["source"].endswith(r"caf\xe9.mp4")
    assert all(Path("predictions", name).is_file() for name in (f"{stem}.png", f"voc/{stem}.xml"))


def test_written_labels_round_trip_and_are_never_replaced(tmp_path):
    for index in range(2):
        write_scene_image(tmp_path / f"{index}.png", draw_scene(red=(8 + 9 * index, 8)))
    run_predict(tmp_path, formats=["csv", "coco", "voc", "yolo"])
    expected = [
        sorted(detection["box"] for detection in row["detections"]) for row in read_detection_rows()
    ]
    for labels in ("predictions/voc", "predictions/yolo", "predictions/detections.csv"):
        samples = load_dataset(DataSpec(root=str(tmp_path), labels=labels)).samples
        sorted_samples = sorted(samples, key=lambda sample: sample.path)
        actual = [sorted(sample.boxes.tolist()) for sample in sorted_samples]
        np.testing.assert_allclose(actual, expected, atol=0.51)
    results = json.loads(Path("predictions/coco_results.json").read_text())
    images = json.loads(Path("predictions/coco_images.json").read_text())["images"]
    names_by_id = {image["id"]: image["file_name"] for image in images}
    assert [names_by_id[result["image_id"]] for result in results] == ["0.png"] * 2 + ["1.png"] * 2

    labels = read_files("predictions/voc")
    with pytest.raises(UserError, match="already holds labels"):
        run_predict(tmp_path, formats="voc")
    run_predict(tmp_path)
    assert read_files("predictions/voc") == labels


def test_csv_cells_are_never_formulas_and_coco_uses_the_training_category_ids(tmp_path):
    classes = ("=1+1", "<b>")
    metadata = replace(
        Detector.load(SQUARES_MODEL).metadata, classes=classes, category_ids={"<b>": 17}
    )
    detections = Detections(np.array([[0, 0, 5, 5]] * 2), np.array([[0.9, 0], [0, 0.8]]), classes)
    source = Source("rtsp://me:secret@127.0.0.1/cam?token=x", Path("stream.mp4"))
    with (
        OutputDirectory("predictions", "predict") as output_directory,
        ResultWriter(output_directory, ["csv", "coco"], metadata) as writer,
    ):
        writer.write_frame(source, (9, 9), detections, 0, 0.0)
    assert [row["class"] for row in read_csv_rows("detections.csv")] == ["'=1+1", "<b>"]
    assert read_detection_rows()[0]["source"] == "rtsp://127.0.0.1/..."
    results = json.loads(Path("predictions/coco_results.json").read_text())
    assert [result["category_id"] for result in results] == [18, 17]
