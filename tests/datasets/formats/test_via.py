"""Reading VIA label files."""

import pytest
from label_files import VIA_RECTANGLE, assert_loads_cat_box, create_via_json, write_dataset_files
from support import load_readable_dataset

from yolight import UserError

PROJECT_IMAGES = create_via_json(VIA_RECTANGLE, type="cat", light="dim")
VALID_CASES = {
    "standard": {"x.json": create_via_json(VIA_RECTANGLE)},
    "project": {"x.json": f'{{"_via_img_metadata": {PROJECT_IMAGES}}}'},
    "checkbox": {
        "x.json": create_via_json({"name": "circle", "cx": 30, "cy": 40, "r": 20}, a={"cat": True})
    },
    "polygon": {
        "x.json": create_via_json(
            {"name": "polygon", "all_points_x": [10, 50, 30], "all_points_y": [20, 30, 60]}
        )
    },
}


@pytest.mark.parametrize("case", VALID_CASES)
def test_label_files_give_the_expected_box(case, tmp_path):
    assert_loads_cat_box(write_dataset_files(tmp_path, VALID_CASES[case]), "via")


@pytest.mark.parametrize("attributes", [{"label": ""}, {"label": "", "occluded": "yes"}])
def test_always_empty_class_attribute_is_rejected(attributes, tmp_path):
    with pytest.raises(UserError, match="class attribute 'label' is empty"):
        load_readable_dataset(
            write_dataset_files(
                tmp_path, {"via.json": create_via_json(VIA_RECTANGLE, **attributes)}
            )
        )


@pytest.mark.parametrize(
    ("attributes", "expected"), [({"comment": ""}, "object"), ({"name": "", "type": "cat"}, "cat")]
)
def test_other_empty_attributes_are_ignored(attributes, expected, tmp_path):
    assert load_readable_dataset(
        write_dataset_files(tmp_path, {"via.json": create_via_json(VIA_RECTANGLE, **attributes)})
    ).classes == (expected,)
