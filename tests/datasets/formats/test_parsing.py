"""Errors for malformed text, JSON, XML, YAML and numbers."""

import pytest
from label_files import CAT_BOX, CSV_TEXT, YOLO_ROW, create_coco_json, write_dataset_files
from support import create_voc_xml, load_readable_dataset

from yolight import UserError

FILES_BY_ERROR = {
    "a.xml cannot be read": {"a.xml": create_voc_xml(CAT_BOX)[:-20]},
    "a.xml, line 1 cannot be read: 'ten' is not a number": {
        "a.xml": create_voc_xml(("cat", "ten", 2, 3, 4))
    },
    "not a finite number": {"a.xml": create_voc_xml(("cat", "nan", 2, 3, 4))},
    "a.xml declares XML entities": {
        "a.xml": '<!DOCTYPE a [<!ENTITY x "cat">]>' + create_voc_xml(("&x;", 1, 2, 3, 4))
    },
    "d.yaml is nested too deeply": {"a.txt": YOLO_ROW, "d.yaml": "names:\n" + "- " * 9999},
    "x.json is nested too deeply": {"x.json": create_coco_json()[:-1] + ', "a":' + "[" * 99_999},
    "a.xml is nested too deeply": {"a.xml": "<annotation>" + "<a>" * 9999},
    "x.json cannot be read": {"x.json": create_coco_json()[:-9]},
    "x.csv is not UTF-8": {"x.csv": CSV_TEXT.encode("utf-16")},
    "x.csv, line 2 .* '1,050' may contain": {"x.csv": CSV_TEXT.replace(",50,", ',"1,050",')},
}


@pytest.mark.parametrize("error_pattern", FILES_BY_ERROR)
def test_invalid_files_are_rejected_with_the_cause(error_pattern, tmp_path):
    with pytest.raises(UserError, match=error_pattern):
        load_readable_dataset(write_dataset_files(tmp_path, FILES_BY_ERROR[error_pattern]))
