"""The validation of prediction settings."""

import pytest
from clips import (
    run_predict,
)
from prediction_files import read_files, write_scene_image

from yolight import UserError


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": ["green"]}, "has no green, only blue, red"),
        ({"line": [0, 0, 9, 9]}, "only images"),
        ({"draw": "circles"}, "Choose from"),
        ({"formats": ["xml"]}, "Choose from"),
    ],
)
def test_invalid_setting_is_named_and_no_file_is_written(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        run_predict(write_scene_image(tmp_path / "a.png"), **options)
    assert not read_files()
