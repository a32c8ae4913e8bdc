"""Reading VisDrone label files."""

import pytest
from label_files import CAT_BOX, write_dataset_files
from support import get_boxes_by_image, load_readable_dataset


@pytest.mark.parametrize(
    "text",
    [
        "10;20;40;40;1;4;0;1;\r\n;;;;;;;;\r\n",
        '\ufeff"10,20,40,40,1,4,0,1,"\r\n',
        '"10","20","40","40","1","4","0","1"\r\n',
        "10,20,40,40,1,4,0,1,,\r\n,,,,,,,,,\r\n",
        "10\t20\t40\t40\t1\t4\t0\t1\t\r\n",
    ],
)
def test_file_saved_by_a_spreadsheet_is_read(text, tmp_path):
    assert get_boxes_by_image(
        load_readable_dataset(write_dataset_files(tmp_path, {"a.txt": text}))
    )["a.jpg"] == [("car", *CAT_BOX[1:])]
