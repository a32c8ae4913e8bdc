"""Reading CVAT label files."""

import pytest
from label_files import assert_loads_cat_box, create_cvat_xml, write_dataset_files
from support import load_readable_dataset

from yolight import UserError

CVAT_BOX = '<box label="cat" xtl="10" ytl="20" xbr="50" ybr="60"/>'

VALID_CASES = {
    "standard": {
        "x.xml": create_cvat_xml(
            '<box label="cat" xtl="10" ytl="20" xbr="50" ybr="60"/><points label="p" points="1,2"/>'
        )
    },
    "polygon": {"x.xml": create_cvat_xml('<polygon label="cat" points="10,20;50,30;30,60"/>')},
    "rotated": {
        "x.xml": create_cvat_xml(
            '<box label="cat" xtl="10" ytl="20" xbr="50" ybr="60" rotation="90"/>'
        )
    },
    "grouped mask and polygon": {
        "x.xml": create_cvat_xml(
            '<polygon label="cat" points="10,20;20,20;15,30" group_id="3"/>'
            '<mask label="cat" left="40" top="50" width="10" height="10" group_id="3"/>'
        )
    },
}


@pytest.mark.parametrize("case", VALID_CASES)
def test_label_files_give_the_expected_box(case, tmp_path):
    assert_loads_cat_box(write_dataset_files(tmp_path, VALID_CASES[case]), "cvat")


def test_image_listed_twice_with_different_boxes_is_rejected(tmp_path):
    files = {
        "x.xml": create_cvat_xml(
            f'{CVAT_BOX}</image><image name="a.jpg">{CVAT_BOX.replace("10", "14")}'
        )
    }
    with pytest.raises(UserError, match=r"lists a\.jpg several times"):
        load_readable_dataset(write_dataset_files(tmp_path, files))
