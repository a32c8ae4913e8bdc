"""Rounds of pre-annotation and correction with `yolight.label`."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from PIL import Image
from support import (
    REPOSITORY_ROOT,
    create_voc_xml,
    draw_squares,
    get_boxes_by_image,
    load_readable_dataset,
    write_file,
    write_squares,
)

from yolight import UserError, convert, label, predict
from yolight.datasets.splits import with_validation

MODEL = REPOSITORY_ROOT / "tests" / "stored" / "format1.onnx"
FORMATS = ["coco", "yolo", "voc", "cvat", "label_studio"]


@pytest.fixture
def label_options():
    """`labelled` has scenes 0 to 3. `pool` has scenes 2 to 7, a JPEG of 3, and a blank image."""
    write_squares(Path("labelled"), range(4))
    Path("pool").mkdir()
    for seed in range(2, 8):
        Image.fromarray(draw_squares(seed)[0]).save(f"pool/p{seed}.png")
    Image.fromarray(draw_squares(3)[0]).save("pool/copy.jpg", quality=90)
    Image.new("RGB", (96, 64), (120, 120, 120)).save("pool/blank.png")
    return {"source": "pool", "weights": MODEL, "data": "labelled", "out": "round"}


@pytest.mark.parametrize("format_name", FORMATS)
def test_uncorrected_labels_never_validate_and_empty_ones_are_excluded(format_name, label_options):
    results = label(**label_options, format=format_name)
    names = sorted(path.name for path in results.pictures)
    assert names == ["blank.png", "p4.png", "p5.png", "p6.png", "p7.png"]
    for copy in Path("round").rglob("*.png"):
        assert copy.read_bytes() == Path("pool", copy.name).read_bytes()
    merged = load_readable_dataset(["labelled", results])
    model_labelled = [sample for sample in merged.train if sample.is_model_labelled]
    assert sorted(sample.path.name for sample in model_labelled) == names[1:]
    assert len(merged.samples) == 8
    assert not any(sample.is_model_labelled for sample in with_validation(merged, 0.5, 0).val)
    for sample in model_labelled:
        assert {row[0] for row in draw_squares(int(sample.path.stem[1]))[1]} == set(merged.classes)
        assert len(sample.boxes) >= 2


def test_in_place_correction_is_detected_and_never_overwritten(label_options):
    label(**label_options, format="yolo")
    write_file(Path("round/labels/train/p4.txt"), "0 0.5 0.5 0.5 0.5")
    samples = load_readable_dataset("round").samples
    is_model_labelled = {sample.path.stem: sample.is_model_labelled for sample in samples}
    assert is_model_labelled == {"p4": False, "p5": True, "p6": True, "p7": True}
    with pytest.raises(UserError, match=r"p4\.txt"):
        label(**label_options, format="coco")


def test_export_without_images_is_merged_and_the_last_root_wins(label_options):
    label(**label_options, format="label_studio")
    task_list = json.loads(Path("round/train.json").read_text())
    tasks = {Path(task["data"]["image"]).stem: task for task in task_list}
    for name in ("p5", "blank"):  # accepted unchanged
        tasks[name]["annotations"] = tasks[name].pop("predictions")
    write_file(Path("downloads/export.json"), json.dumps([tasks["p5"], tasks["blank"]]))
    merged = load_readable_dataset(["labelled", "round", "downloads/export.json"])
    reviewed = {sample.path.stem for sample in merged.samples if not sample.is_model_labelled}
    assert reviewed == {"000", "001", "002", "003", "p5", "blank"} and len(merged.samples) == 9

    write_file(Path("corrected/val/x.xml"), create_voc_xml(("red", 1, 2, 30, 40), size=(0, 0)))
    shutil.copy("labelled/000.png", "corrected/val/x.png")
    cases = ((["corrected", "labelled"], "000.png"), (["labelled", "corrected"], "x.png"))
    for roots, expected_name in cases:
        merged = load_readable_dataset(roots)
        assert [sample.path.name for sample in merged.val] == [expected_name]
        assert len(merged.train) == 3


def test_count_selects_the_top_ranks_and_the_next_round_selects_the_rest(label_options):
    all_paths = label(**label_options).pictures
    first_paths = label(**label_options, count=2).pictures
    assert first_paths == all_paths[:2]
    with Path("round/order.csv").open() as file:
        listed_names = [Path(row["original"]).name for row in csv.DictReader(file)]
    assert listed_names == [path.name for path in first_paths]
    second_paths = label(**label_options | {"data": ["labelled", "round"], "out": "next"}).pictures
    assert set(second_paths) == set(all_paths[2:])


def test_images_without_a_yolo_label_file_are_pre_annotated(label_options):
    write_file(Path("pool/p4.txt"), "0 0.5 0.5 0.5 0.5")
    write_file(Path("pool/classes.txt"), "blue\nred")
    names = {path.stem for path in label(**label_options | {"data": "pool"}).pictures}
    assert {"p2", "p5", "p6", "p7"} <= names and "p4" not in names


def test_annotated_copies_are_refused_and_predicted_labels_are_model_labelled(label_options):
    predict(source="pool", weights=MODEL, formats=["yolo"], out="predictions")
    with pytest.raises(UserError, match="boxes drawn into them"):
        load_readable_dataset("predictions")
    with pytest.raises(UserError, match="boxes drawn into them"):
        label(**label_options | {"source": "predictions"})
    dataset = load_readable_dataset("predictions/yolo", images="pool")
    assert len(dataset.train) == 7 and all(sample.is_model_labelled for sample in dataset.train)


@pytest.mark.parametrize("format_name", ["coco", "yolo", "voc", "cvat"])
def test_zipped_export_without_images_corrects_the_round(format_name, label_options):
    label(**label_options, format="voc")
    write_file(Path("corrected/p4.xml"), create_voc_xml(("red", 1, 2, 30, 40), size=(96, 64)))
    shutil.copy("pool/p4.png", "corrected")
    export = convert(data=Path("corrected"), format=format_name, out="export")
    next(export.rglob("p4.png")).unlink()
    archive = shutil.make_archive("export", "zip", export)
    merged = load_readable_dataset(["labelled", "round", archive])
    assert get_boxes_by_image(merged)["p4.png"] == [("red", 1, 2, 30, 40)]
    assert len(merged.samples) == 8
    assert sum(sample.is_model_labelled for sample in merged.samples) == 3
