"""Reading Open Images label files."""

from label_files import OPEN_IMAGES_HEADER, assert_loads_cat_box, write_dataset_files


def test_label_files_give_the_expected_box(tmp_path):
    files = {
        "boxes.csv": OPEN_IMAGES_HEADER + "a,xclick,/m/01yrx,1,0.1,0.5,0.25,0.75,0",
        "class-descriptions-boxable.csv": "/m/01yrx,cat\n/m/0bt9lr,dog",
    }
    assert_loads_cat_box(write_dataset_files(tmp_path, files), "open_images")
