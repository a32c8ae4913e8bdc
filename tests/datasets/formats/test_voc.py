"""Reading Pascal VOC label files."""

import json

import pytest
from label_files import CAT_BOX, SECOND_CAT_BOX, assert_loads_cat_box, write_dataset_files
from support import create_voc_xml, get_boxes_by_image, load_readable_dataset

from yolight import UserError

SECOND_BNDBOX = "<bndbox><xmin>60</xmin><ymin>10</ymin><xmax>90</xmax><ymax>30</ymax></bndbox>"

VALID_CASES = {
    "standard": {"a.xml": create_voc_xml(CAT_BOX)},
    "in Annotations directory": {"Annotations/a.xml": create_voc_xml(CAT_BOX)},
    "wrong filename": {"a.xml": create_voc_xml(CAT_BOX, head="<filename>other.png</filename>")},
    "matched by windows path": {
        "7.xml": create_voc_xml(CAT_BOX, head="<path>C:\\Users\\x\\A.PNG</path>")
    },
    "size 0": {"a.xml": create_voc_xml(CAT_BOX, size=(0, 0))},
    "image resized after labelling": {
        "a.xml": create_voc_xml(("cat", 20, 40, 100, 120), size=(200, 160))
    },
    "wrong size": {"a.xml": create_voc_xml(CAT_BOX, size=(640, 360))},
    "decimals": {"a.xml": create_voc_xml(("cat", "10.2", "19,8", " 50 ", "6e1"))},
    "swapped corners": {"a.xml": create_voc_xml(("cat", 50, 60, 10, 20))},
    "part": {
        "a.xml": create_voc_xml(
            (
                *CAT_BOX,
                create_voc_xml(("head", 1, 1, 5, 5))
                .split("</size>")[1][:-13]
                .replace("object", "part"),
            )
        )
    },
    "owner": {"a.xml": create_voc_xml(CAT_BOX, head="<owner><name>Ann</name></owner>")},
    "no area": {"a.xml": create_voc_xml(CAT_BOX, ("cat", 5, 5, 5, 9))},
    "duplicate object": {"a.xml": create_voc_xml(CAT_BOX, CAT_BOX)},
    "bom": {"a.xml": "\ufeff" + create_voc_xml(CAT_BOX).replace("><", ">\r\n<")},
    "utf-16": {"a.xml": create_voc_xml(CAT_BOX).encode("utf-16")},
    "gbk": {
        "a.xml": (
            '<?xml version="1.0" encoding="GBK"?>'
            + create_voc_xml(CAT_BOX, head="<folder>图片</folder>")
        ).encode("gbk")
    },
    "operating system metadata files": {
        "a.xml": create_voc_xml(CAT_BOX),
        "._a.xml": b"\0\5",
        ".DS_Store": b"\0",
        "__MACOSX/a.xml": b"\0",
        "._a.jpg": b"\0",
    },
    "label with no image": {"a.xml": create_voc_xml(CAT_BOX), "b.xml": create_voc_xml(CAT_BOX)},
    "next to scored csv": {
        "a.xml": create_voc_xml(CAT_BOX),
        "found.csv": "filename,class,score,xmin,ymin,xmax,ymax\na.jpg,dog,0.4,1,2,3,4",
    },
    "rotated in cvat": {
        "a.xml": create_voc_xml(
            (
                *("cat", 30 - 28.284, 40, 30 + 28.284, 40),
                "<attributes><attribute><name>rotation</name><value>45</value></attribute>",
                "</attributes>",
            )
        )
    },
    "next to other json": {
        "a.xml": create_voc_xml(CAT_BOX),
        "x.json": json.dumps([{"file_name": "a.jpg", "annotations": [{"text": "A cat."}]}]),
        "y.json": json.dumps({"image": {"file_name": "a.jpg"}, "categories": ["pets"]}),
    },
    "wrapped objects": {
        "a.xml": create_voc_xml(CAT_BOX)
        .replace("<object>", "<all><object>")
        .replace("ject></a", "ject></all></a")
    },
}


@pytest.mark.parametrize("case", VALID_CASES)
def test_label_files_give_the_expected_box(case, tmp_path):
    assert_loads_cat_box(write_dataset_files(tmp_path, VALID_CASES[case]), "voc")


FILES_BY_ERROR = {
    "a.xml holds normalised values": {"a.xml": create_voc_xml(("cat", 0.1, 0.2, 0.5, 0.6))},
    "over 20,000 boxes": {"a.xml": create_voc_xml(*[CAT_BOX] * 20_001)},
}


@pytest.mark.parametrize("error_pattern", FILES_BY_ERROR)
def test_invalid_files_are_rejected_with_the_cause(error_pattern, tmp_path):
    with pytest.raises(UserError, match=error_pattern):
        load_readable_dataset(write_dataset_files(tmp_path, FILES_BY_ERROR[error_pattern]))


def test_every_bndbox_of_an_object_is_a_box(tmp_path):
    dataset = load_readable_dataset(
        write_dataset_files(tmp_path, {"a.xml": create_voc_xml((*CAT_BOX, SECOND_BNDBOX))})
    )
    assert get_boxes_by_image(dataset) == {"a.jpg": [CAT_BOX, SECOND_CAT_BOX]}
