"""Reading Hugging Face label files."""

import json

import pytest
from label_files import (
    CAT_BOX,
    assert_loads_cat_box,
    create_hugging_face_files,
    write_dataset_files,
)
from support import load_readable_dataset

from yolight import UserError

VALID_CASES = {
    "standard": {
        "metadata.jsonl": '{"file_name": "a.jpg", "objects": {"bbox": [[10, 20, 40, 40]], '
        '"categories": [1]}}',
        "classes.txt": "dog\ncat",
    },
    "float id and bbox_mode": {"classes.txt": "dog\ncat"}
    | create_hugging_face_files(bbox=[CAT_BOX[1:]], category=[1.0], bbox_mode=[0]),
}


@pytest.mark.parametrize("case", VALID_CASES)
def test_label_files_give_the_expected_box(case, tmp_path):
    assert_loads_cat_box(write_dataset_files(tmp_path, VALID_CASES[case]), "hugging_face")


FILES_BY_ERROR = {
    "only some objects have the class field 'label'": {
        "metadata.jsonl": json.dumps(
            {
                "file_name": "a.jpg",
                "objects": [{"bbox": CAT_BOX[1:]}, {"bbox": CAT_BOX[1:], "label": "x"}],
            }
        )
    },
    "metadata.jsonl .* normalised": create_hugging_face_files(bbox=[[0.8, 0.8, 0.3, 0.3]]),
}


@pytest.mark.parametrize("error_pattern", FILES_BY_ERROR)
def test_invalid_files_are_rejected_with_the_cause(error_pattern, tmp_path):
    with pytest.raises(UserError, match=error_pattern):
        load_readable_dataset(write_dataset_files(tmp_path, FILES_BY_ERROR[error_pattern]))
