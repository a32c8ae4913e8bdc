"""Reading KITTI label files."""

from label_files import KITTI_ROW, assert_loads_cat_box, write_dataset_files


def test_label_files_give_the_expected_box(tmp_path):
    files = {"label_2/a.txt": KITTI_ROW, "calib/a.txt": "P0: 7.07e+02 0 0 0 0 0 0 0 0 0 0 0"}
    assert_loads_cat_box(write_dataset_files(tmp_path, files), "kitti")
