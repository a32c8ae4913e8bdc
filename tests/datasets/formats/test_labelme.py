"""Reading LabelMe label files."""

import pytest
from label_files import CAT_BOX, assert_loads_cat_box, create_labelme_json, write_dataset_files
from support import get_boxes_by_image, load_readable_dataset

VALID_CASES = {
    "standard": {
        "a.json": create_labelme_json(
            ("rectangle", [[50, 60], [10, 20]], None), ("line", [[0, 0], [9, 9]], None)
        )
    },
    "circle": {"a.json": create_labelme_json(("circle", [[30, 40], [42, 56]], None))},
    "group": {
        "a.json": create_labelme_json(
            ("polygon", [[10, 20], [20, 20], [15, 30]], 0),
            ("polygon", [[50, 60], [40, 60], [45, 50]], 0),
        )
    },
}


@pytest.mark.parametrize("case", VALID_CASES)
def test_label_files_give_the_expected_box(case, tmp_path):
    assert_loads_cat_box(write_dataset_files(tmp_path, VALID_CASES[case]), "labelme")


def test_rectangles_in_one_group_are_not_merged(tmp_path):
    label_text = create_labelme_json(
        ("rectangle", [[1, 1], [9, 9]], 1), ("rectangle", [[10, 20], [50, 60]], 1)
    )
    assert get_boxes_by_image(
        load_readable_dataset(write_dataset_files(tmp_path, {"a.json": label_text}))
    )["a.jpg"] == [("cat", 1, 1, 9, 9), CAT_BOX]
