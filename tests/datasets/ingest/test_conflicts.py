"""Images that have several versions of their annotations."""

import os

import pytest
from dataset_files import (
    BOX,
    CAT,
    CLASS_LIST,
    DOG,
    OTHER_BOX,
    XML,
    create_coco_json,
    create_yolo_files,
    get_stems_by_split,
    write_files,
)
from support import create_voc_xml, get_boxes_by_image, load_readable_dataset

from yolight import UserError

CONFLICT_CASES = {
    "ground truth overrides detections": (
        {
            "1.json": create_coco_json(("a.jpg", "dog", OTHER_BOX), score=0.3),
            "2.json": create_coco_json(("a.jpg", "cat", BOX), score=1),
        },
        [CAT],
    ),
    "one file per class": (
        {
            "1.json": create_coco_json(("a.jpg", "dog", OTHER_BOX)),
            "2.json": create_coco_json(("a.jpg", "cat", BOX)),
        },
        [CAT, DOG],
    ),
    "one directory per class": (
        {"labels/a.xml": XML, "labels_dog/a.xml": create_voc_xml(DOG)},
        [CAT, DOG],
    ),
    "listed twice": (
        {"1.json": create_coco_json(("a.jpg", "dog", OTHER_BOX), ("a.jpg", "cat", BOX))},
        [CAT, DOG],
    ),
    "a copy": (
        {name: create_coco_json(("a.jpg", "cat", BOX)) for name in ("1.json", "2.json")},
        [CAT],
    ),
    "a stale filename": (
        {"a.xml": XML, "0.xml": create_voc_xml(DOG, head="<filename>a.jpg</filename>")},
        [CAT],
    ),
}


@pytest.mark.parametrize("case", CONFLICT_CASES)
def test_conflicting_records_of_one_image_are_resolved(case, tmp_path):
    files, expected = CONFLICT_CASES[case]
    assert get_boxes_by_image(
        load_readable_dataset(write_files(tmp_path, files | {"a.jpg": None}))
    ) == {"a.jpg": expected}


@pytest.mark.parametrize("modification_times", [(0, 9000), (9000, 0), (0, 0)])
def test_file_times_do_not_choose_between_versions(modification_times, tmp_path):
    versions = {"1.json": [("a.jpg", "cat", BOX), ("a.jpg", "cat", OTHER_BOX)]}
    versions["2.json"] = versions["1.json"][:1]
    write_files(
        tmp_path,
        {name: create_coco_json(*images) for name, images in versions.items()} | {"a.jpg": None},
    )
    for name, seconds in zip(versions, modification_times, strict=True):
        os.utime(tmp_path / name, (seconds, seconds))
    with pytest.raises(UserError, match=r"label a\.jpg differently.*data\.labels="):
        load_readable_dataset(tmp_path)
    roots = [tmp_path / name for name in versions]
    assert get_boxes_by_image(load_readable_dataset(roots)) == {"a.jpg": [CAT]}
    assert get_boxes_by_image(load_readable_dataset(roots[::-1])) == {
        "a.jpg": [CAT, ("cat", *OTHER_BOX)]
    }


@pytest.mark.parametrize(
    ("links", "expected"),
    [
        ({"images/train/copy.jpg": "a.jpg"}, ["a b", "", ""]),
        ({"images/latest": "train", "labels/latest": "train"}, ["a b", "", ""]),
        ({"images/val": "train", "labels/val": "train"}, ["a b", "", ""]),
        (
            {"images/val/b.jpg": "../train/b.jpg", "labels/val/b.txt": "../train/b.txt"},
            ["a", "b", ""],
        ),
    ],
)
def test_symlink_is_not_a_second_image(links, expected, tmp_path):
    write_files(tmp_path, create_yolo_files("images/train/a", "images/train/b") | CLASS_LIST)
    for name, target in links.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).symlink_to(target)
    assert get_stems_by_split(load_readable_dataset(tmp_path)) == expected
