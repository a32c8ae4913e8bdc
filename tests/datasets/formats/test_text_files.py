"""Split definitions in image lists and file names."""

import pytest
from label_files import CAT_BOX, YOLO_ROW, create_coco_json, write_dataset_files
from support import create_voc_xml, load_readable_dataset, write_image

SPLIT_CASES = {
    "image sets": {f"Annotations/{stem}.xml": create_voc_xml(CAT_BOX) for stem in "abc"}
    | {
        "ImageSets/Main/trainval.txt": "a\r\nb\r\n",
        "ImageSets/Main/train.txt": "a",
        "ImageSets/Main/val.txt": "b",
        "ImageSets/Main/test.txt": "c",
    },
    "darknet lists": {f"{stem}.txt": YOLO_ROW for stem in "abc"}
    | {
        "obj.names": "cat",
        "train.txt": "data/x/a.jpg",
        "valid.txt": "D:\\x\\b.jpg",
        "test.txt": "c.jpg",
    },
    "yaml lists": {f"{stem}.txt": YOLO_ROW for stem in "abc"}
    | {
        "d.yaml": "{names: [cat], train: 1.txt, val: ../2.txt, test: [3.txt]}",
        "1.txt": "a.jpg",
        "2.txt": "b.jpg",
        "3.txt": "c.jpg",
    },
    "coco files": {
        "instances_train2017.json": create_coco_json(),
        "val.json": create_coco_json("b.jpg", [(1, "dog")]),
        "test.json": create_coco_json("c.jpg"),
    },
}


@pytest.mark.parametrize("case", SPLIT_CASES)
def test_splits_are_read_from_image_lists_and_file_names(case, tmp_path):
    for name in ("b.jpg", "c.jpg"):
        write_image(tmp_path / name)
    splits = load_readable_dataset(write_dataset_files(tmp_path, SPLIT_CASES[case])).splits
    stems = [[sample.path.stem for sample in samples] for samples in splits.values()]
    assert stems == [["a"], ["b"], ["c"]]
