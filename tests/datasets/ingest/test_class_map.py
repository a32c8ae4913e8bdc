"""Class order, renaming, dropping and parent classes."""

import numpy as np
import pytest
import yaml
from dataset_files import BOX, write_voc_dataset
from support import (
    create_voc_xml,
    get_boxes_by_image,
    load_readable_dataset,
    write_file,
    write_image,
)

from yolight import UserError, convert
from yolight.datasets.spec import DataSpec
from yolight.evaluation.selection import ClassAlignment
from yolight.runs import Run

CLASS_NAMES = ("vest", "a", "Person", "A", "10", "2")


def write_yolo_dataset(root, class_names=CLASS_NAMES):
    write_image(root / "a.png")
    rows = [f"{index} {0.1 * (index + 1)} 0.5 0.1 0.5" for index in range(len(class_names))]
    write_file(root / "a.txt", "\n".join(reversed(rows)))
    write_file(root / "data.yaml", yaml.safe_dump({"names": list(class_names)}))
    return root


@pytest.mark.parametrize("format_name", ["coco", "yolo", "voc", "cvat", "label_studio"])
def test_declared_order_and_case_survive_conversion(format_name, tmp_path):
    original = load_readable_dataset(write_yolo_dataset(tmp_path))
    converted = load_readable_dataset(convert(data=tmp_path, format=format_name, out="out"))
    assert original.classes == converted.classes == CLASS_NAMES
    assert get_boxes_by_image(converted) == get_boxes_by_image(original)


def test_renamed_class_keeps_the_index_and_later_sources_append(tmp_path):
    first = write_yolo_dataset(tmp_path / "first", ["vest", "person", "hat"])
    second = write_yolo_dataset(tmp_path / "second", ["boot", "person"])
    dataset = load_readable_dataset([first, second], rename={"vest": "jacket"}, drop=["hat"])
    assert dataset.classes == ("jacket", "person", "boot")


def test_undeclared_classes_are_sorted_with_numbers_by_value(tmp_path):
    write_image(tmp_path / "a.png")
    names = ["dog", "10", "Cat", "2"]
    write_file(
        tmp_path / "a.xml", create_voc_xml(*[(name, x, 0, 50, 50) for x, name in enumerate(names)])
    )
    assert load_readable_dataset(tmp_path).classes == ("2", "10", "Cat", "dog")


def test_with_class_order_permutes_label_columns(tmp_path):
    dataset = load_readable_dataset(write_yolo_dataset(tmp_path))
    reordered = dataset.with_class_order(sorted(CLASS_NAMES))
    assert reordered.classes == tuple(sorted(CLASS_NAMES))
    assert get_boxes_by_image(reordered) == get_boxes_by_image(dataset)
    assert not np.array_equal(reordered.train[0].labels, dataset.train[0].labels)
    assert dataset.with_class_order(["other"]) is dataset


def test_evaluation_keeps_classes_that_differ_by_case_distinct():
    alignment = ClassAlignment(["A", "a", "Cat"], ["a", "cat"], DataSpec())
    assert alignment.output_indices == {"A": [0], "a": [1], "cat": [2]}
    assert alignment.map_thresholds({"A": 0.1, "a": 0.2, "Cat": 0.3}) == {
        "A": 0.1,
        "a": 0.2,
        "cat": 0.3,
    }


def test_converted_dataset_without_validation_split_declares_none(tmp_path):
    output_directory = convert(data=write_yolo_dataset(tmp_path), format="yolo", out="out")
    config = yaml.safe_load((output_directory / "data.yaml").read_text())
    assert config["train"] == "images/train" and "val" not in config


def test_resumed_run_keeps_the_stored_class_order(tmp_path):
    dataset = load_readable_dataset(write_yolo_dataset(tmp_path / "data", ["vest", "person"]))
    (tmp_path / "run").mkdir()
    run = Run(tmp_path / "run")
    run.write_split(dataset.with_class_order(["person", "vest"]))
    restored = run.restore_split(dataset)
    assert restored.classes == ("person", "vest")
    assert get_boxes_by_image(restored) == get_boxes_by_image(dataset)


def test_rename_merges_classes_and_drop_removes_them(tmp_path):
    dataset = load_readable_dataset(
        write_voc_dataset(tmp_path, "badly", "mask", "hat"), rename={"Badly": "mask"}, drop=["hat"]
    )
    assert get_boxes_by_image(dataset) == {
        "a.jpg": [("mask", 0, 20, 50, 60), ("mask", 1, 20, 50, 60)]
    }
    with pytest.raises(UserError, match=r"data\.drop names 'hta'"):
        load_readable_dataset(tmp_path, drop=["hta"])


def test_parents_and_repeated_boxes_give_multiple_labels(tmp_path):
    dataset = load_readable_dataset(
        write_voc_dataset(tmp_path, "sow"), parents={"sow": "pig", "pig": ["animal"]}
    )
    assert get_boxes_by_image(dataset) == {"a.jpg": [("animal+pig+sow", 0, 20, 50, 60)]}
    write_file(tmp_path / "a.xml", create_voc_xml(("man", *BOX), ("person", *BOX)))
    assert get_boxes_by_image(load_readable_dataset(tmp_path)) == {"a.jpg": [("man+person", *BOX)]}


def test_merged_sources_require_a_common_class(tmp_path):
    roots = [
        write_voc_dataset(tmp_path / "one", "with_mask"),
        write_voc_dataset(tmp_path / "two", "mask"),
    ]
    with pytest.raises(UserError, match=r"shares no class.*data.rename="):
        load_readable_dataset(roots)
    merged = load_readable_dataset(roots, rename={"mask": "with_mask"})
    assert (merged.classes, len(merged.train)) == (("with_mask",), 2)
