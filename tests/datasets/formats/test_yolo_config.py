"""Errors for invalid dataset YAMLs."""

import pytest
from label_files import YAML_ALIAS_BOMB, YOLO_ROW, write_dataset_files
from support import load_readable_dataset

from yolight import UserError


def test_alias_bomb_under_names_is_rejected(tmp_path):
    files = {"a.txt": YOLO_ROW, "d.yaml": YAML_ALIAS_BOMB + "names: *a60"}
    with pytest.raises(UserError, match=r"d\.yaml: `names:` contains nested lists"):
        load_readable_dataset(write_dataset_files(tmp_path, files))
