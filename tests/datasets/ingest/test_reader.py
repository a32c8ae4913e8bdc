"""Irregular directories: which images belong to the dataset, in which split, with which labels."""

import pytest
from dataset_files import (
    BOX,
    CAT,
    CLASS_LIST,
    ROW,
    XML,
    create_coco_json,
    create_voc_files,
    create_yolo_files,
    get_stems_by_split,
    write_files,
)
from support import get_boxes_by_image, load_readable_dataset, write_file

from yolight import UserError

HEADER = "filename,class,xmin,ymin,xmax,ymax"
YAML = "train: images/train\nval: images/val\nnames: [cat]"


TRAIN_AND_VAL = create_yolo_files("images/train/a", "images/val/b")
UNRELATED_IMAGES = dict.fromkeys(
    ["docs/x.png", "logo.png", "runs/detect/train/batch0.jpg", "out/a.jpg"]
)
SPLIT_CASES = {
    "yaml limits the dataset": (
        TRAIN_AND_VAL | UNRELATED_IMAGES | create_yolo_files("images/old/c") | {"data.yaml": YAML},
        ["a", "b", ""],
    ),
    "directory layout limits the dataset": (
        TRAIN_AND_VAL | UNRELATED_IMAGES | CLASS_LIST,
        ["a", "b", ""],
    ),
    "previous predictions": (
        create_yolo_files("a", "runs/detect/predict/c", "runs/detect/predict/a") | CLASS_LIST,
        ["a", "", ""],
    ),
    "predictions beside split directories": (
        TRAIN_AND_VAL | CLASS_LIST | create_yolo_files("predictions/c"),
        ["a", "b", ""],
    ),
    "lists beside voc": (
        create_voc_files("a", "b", "c") | {"train.txt": "x/a.jpg x/a.xml", "Validation.txt": "b"},
        ["a", "b", ""],
    ),
    "validation inside the training directory": (
        create_yolo_files("images/a", "images/x/b")
        | {"d.yaml": "train: images\nval: images/x\nnames: [cat]"},
        ["a", "b", ""],
    ),
    "a yaml with no names": (
        TRAIN_AND_VAL
        | CLASS_LIST
        | create_yolo_files("images/old/c")
        | {"d.yaml": YAML.rpartition("\n")[0]},
        ["a", "b", ""],
    ),
    "unrelated image beside a flat dataset": (
        create_yolo_files("a", "b") | CLASS_LIST | {"docs/x.png": None},
        ["a b", "", ""],
    ),
    "backgrounds": (
        create_yolo_files("a") | CLASS_LIST | {"negatives/c.jpg": None},
        ["a c", "", ""],
    ),
    "test directory missing from the yaml": (
        TRAIN_AND_VAL | create_yolo_files("images/test/c") | {"data.yaml": YAML},
        ["a", "b", "c"],
    ),
    "unlabelled test images": (
        TRAIN_AND_VAL
        | CLASS_LIST
        | dict.fromkeys(f"images/test/{index}.jpg" for index in range(3)),
        ["a", "b", ""],
    ),
    "another yaml beside": (
        TRAIN_AND_VAL | {"data.yaml": YAML, "coco.yaml": "names: [x]"},
        ["a", "b", ""],
    ),
    "a stale path": (
        create_yolo_files("1/images/train/c", "2/images/train/a", "2/images/val/b")
        | {"data.yaml": f"path: /gone/2\n{YAML}"},
        ["a", "b", ""],
    ),
    "two datasets with a yaml each": (
        create_yolo_files("p/images/train/a", "q/images/train/c", "q/images/val/b")
        | {"p/data.yaml": YAML, "q/data.yaml": YAML},
        ["a c", "b", ""],
    ),
    "image lists limit the dataset": (
        create_yolo_files("a", "b", "c")
        | CLASS_LIST
        | {"Train.txt": "a.jpg", "Validation.txt": "b.jpg"},
        ["a", "b", ""],
    ),
    "darknet's data file": (
        create_yolo_files("a", "b", "c")
        | {"obj.data": "train=data/1.txt\nvalid=data/2.txt\nnames=data/obj.names"}
        | {"obj.names": "cat", "1.txt": "data/a.jpg", "2.txt": "data/b.jpg"},
        ["a", "b", ""],
    ),
    "dev and holdout": (create_voc_files("train/a", "dev/b", "holdout/c"), ["a", "b", "c"]),
    "trainval and test-dev": (create_voc_files("train_val/a", "X-test-dev/c"), ["a", "", "c"]),
    "a split column": (
        dict.fromkeys(["a.jpg", "b.jpg", "c.jpg", "d.jpg"])
        | {
            "x.csv": f"{HEADER},split\na,cat,1,1,9,9,train\nb,cat,1,1,9,9,dev\n"
            "c,cat,1,1,9,9,holdout\nd,cat,1,1,9,9,rejected"
        },
        ["a", "b", "c"],
    ),
    "image sets": (
        create_voc_files("a", "b", "c")
        | {"ImageSets/Main/Train.txt": "a", "ImageSets/Main/Validation.txt": "b"}
        | {"ImageSets/Main/cat_val.txt": "a -1\nc 1"},
        ["a", "b", ""],
    ),
    "masks": (
        create_voc_files("a")
        | dict.fromkeys(["SegmentationClass/a.png", "SegmentationObject/a.png"]),
        ["a", "", ""],
    ),
    "unmatched label beside other images": (
        create_voc_files("p/a", "q/b") | {"p/c.jpg": None, "q/c.xml": XML},
        ["a b", "", ""],
    ),
    "unmatched label in a directory without images": (
        create_voc_files("camB/a") | {"camB/c.jpg": None, "camA/c.xml": XML},
        ["a", "", ""],
    ),
    "unmatched label with an explicit path": (
        dict.fromkeys(["p/a.jpg", "q/b.jpg", "p/c.jpg"])
        | {
            "x.json": create_coco_json(
                *[(name, "cat", BOX) for name in ("p/a.jpg", "q/b.jpg", "q/c.jpg")]
            )
        },
        ["a b", "", ""],
    ),
}


@pytest.mark.parametrize("case", SPLIT_CASES)
def test_images_are_assigned_to_the_expected_splits(case, tmp_path):
    files, expected = SPLIT_CASES[case]
    assert get_stems_by_split(load_readable_dataset(write_files(tmp_path, files))) == expected


def test_explicit_yaml_is_used_regardless_of_location(tmp_path):
    write_files(tmp_path, create_yolo_files("s/1/images/train/a", "s/1/images/val/b"))
    write_files(tmp_path, create_yolo_files("s/2/images/train/b", "s/2/images/val/a"))
    for fold in "12":
        write_file(tmp_path / "s" / f"fold{fold}.yaml", f"path: {fold}\n{YAML}")
    external_config = write_file(tmp_path / "configs" / "x.yaml", f"path: ../s/2\n{YAML}")
    assert get_stems_by_split(load_readable_dataset(tmp_path / "s" / "fold1.yaml")) == [
        "a",
        "b",
        "",
    ]
    assert (
        get_stems_by_split(load_readable_dataset(tmp_path / "s" / "fold2.yaml"))
        == get_stems_by_split(load_readable_dataset(external_config))
        == ["b", "a", ""]
    )
    with pytest.raises(UserError, match=r"fold1\.yaml and .*fold2\.yaml describe the dataset"):
        load_readable_dataset(tmp_path / "s")


def test_validation_split_without_label_files_is_refused(tmp_path):
    write_files(
        tmp_path,
        create_yolo_files("images/train/a") | {"images/val/b.jpg": None, "data.yaml": YAML},
    )
    with pytest.raises(UserError, match="No image of the val split has a label file"):
        load_readable_dataset(tmp_path)
    assert get_stems_by_split(load_readable_dataset(tmp_path, partial=True)) == ["a", "", ""]


def test_each_directory_uses_the_nearest_class_list(tmp_path):
    lists = {"mon/classes.txt": "cat\ndog", "tue/classes.txt": "dog\ncat"}
    dataset = load_readable_dataset(
        write_files(tmp_path, create_yolo_files("mon/a", "tue/b") | lists)
    )
    assert get_boxes_by_image(dataset) == {"a.jpg": [CAT], "b.jpg": [("dog", *BOX)]}


def test_scored_labels_beside_ground_truth_are_used_only_for_training(tmp_path):
    scored = {"labels/train/c.txt": f"{ROW} 0.8", "labels/val/d.txt": f"{ROW} 0.8"}
    dataset = load_readable_dataset(
        write_files(
            tmp_path,
            TRAIN_AND_VAL
            | create_yolo_files("images/train/c", "images/val/d")
            | scored
            | CLASS_LIST,
        )
    )
    assert get_stems_by_split(dataset) == ["a c", "b", ""]
    assert [sample.is_model_labelled for sample in dataset.samples] == [False, True, False]
