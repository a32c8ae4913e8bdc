"""Reading Create ML label files."""

import json

import pytest
from label_files import CREATEML_BOX, assert_loads_cat_box, write_dataset_files

VALID_CASES = {
    "standard": {"x.json": json.dumps([{"image": "a.jpg", "annotations": [CREATEML_BOX]}])},
    "apple": {"x.json": json.dumps([{"imagefilename": "a.jpg", "annotation": [CREATEML_BOX]}])},
}


@pytest.mark.parametrize("case", VALID_CASES)
def test_label_files_give_the_expected_box(case, tmp_path):
    assert_loads_cat_box(write_dataset_files(tmp_path, VALID_CASES[case]), "createml")
