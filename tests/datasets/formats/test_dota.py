"""Reading DOTA label files."""

from label_files import assert_loads_cat_box, write_dataset_files


def test_label_files_give_the_expected_box(tmp_path):
    files = {"labelTxt/a.txt": "imagesource:x\ngsd:null\n30 20 50 40 30 60 10 40 cat 0"}
    assert_loads_cat_box(write_dataset_files(tmp_path, files), "dota")
