"""Ignore flags in each format."""

import json

import numpy as np
import pytest
from label_files import (
    CAT_BOX,
    KITTI_ROW,
    OPEN_IMAGES_HEADER,
    create_coco_json,
    create_labelme_json,
    write_dataset_files,
)
from support import create_voc_xml, load_readable_dataset

COCO_CROWD_ANNOTATION = {"image_id": 7, "category_id": 1, "bbox": [1, 1, 8, 8], "iscrowd": 1}

LABELME_DIFFICULT_SHAPE = {
    "label": "cat",
    "shape_type": "rectangle",
    "points": [[1, 1], [9, 9]],
    "difficult": True,
}

IGNORED_REGION_CASES = {
    "voc": {"a.xml": create_voc_xml(("cat", 1, 1, 9, 9, "<difficult>1</difficult>"), CAT_BOX)},
    "coco": {
        "x.json": create_coco_json().replace(
            '"annotations": [', f'"annotations": [{json.dumps(COCO_CROWD_ANNOTATION)},'
        )
    },
    "labelme": {
        "a.json": create_labelme_json(("rectangle", [[10, 20], [50, 60]], None)).replace(
            '"shapes": [', f'"shapes": [{json.dumps(LABELME_DIFFICULT_SHAPE)},'
        )
    },
    "kitti": {"a.txt": f"DontCare -1 -1 -10 1 1 9 9 -1 -1 -1 -1000 -1000 -1000 -10\n{KITTI_ROW}"},
    "dota": {"a.txt": "1 1 9 1 9 9 1 9 cat 1\n10 20 50 20 50 60 10 60 cat 0"},
    "visdrone": {"a.txt": "1,1,8,8,0,0,0,0\n10,20,40,40,1,4,0,1,"},
    "open_images": {
        "b.csv": OPEN_IMAGES_HEADER
        + "a,x,cat,1,0.01,0.09,0.0125,0.1125,1\na,x,cat,1,.1,.5,.25,.75,0"
    },
}


@pytest.mark.parametrize("format_name", IGNORED_REGION_CASES)
def test_difficult_and_crowd_regions_are_ignored(format_name, tmp_path):
    dataset = load_readable_dataset(
        write_dataset_files(tmp_path, IGNORED_REGION_CASES[format_name])
    )
    assert (dataset.format, dataset.classes) == (
        format_name,
        ("car" if format_name == "visdrone" else "cat",),
    )
    assert dataset.train[0].ignored.tolist() == [True, False]
    np.testing.assert_allclose(dataset.train[0].boxes, [[1, 1, 9, 9], CAT_BOX[1:]], atol=1e-4)
