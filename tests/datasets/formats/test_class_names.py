"""Errors for missing or ambiguous class names."""

import pytest
from label_files import VIA_RECTANGLE, YOLO_ROW, create_via_json, write_dataset_files
from support import load_readable_dataset

from yolight import UserError

FILES_BY_ERROR = {
    "a.txt, line 2 .* class id 3 has no name": {
        "a.txt": f"{YOLO_ROW}\n3{YOLO_ROW[1:]}",
        "classes.txt": "cat",
    },
    "line 2 of .*classes.txt is blank": {"a.txt": "2" + YOLO_ROW[1:], "classes.txt": "a\n\nb\nc"},
    "colour or size may contain the class": {
        "x.json": create_via_json(VIA_RECTANGLE, colour="red", size="big")
    },
}


@pytest.mark.parametrize("error_pattern", FILES_BY_ERROR)
def test_invalid_files_are_rejected_with_the_cause(error_pattern, tmp_path):
    with pytest.raises(UserError, match=error_pattern):
        load_readable_dataset(write_dataset_files(tmp_path, FILES_BY_ERROR[error_pattern]))
