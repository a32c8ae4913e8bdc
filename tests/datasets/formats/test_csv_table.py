"""Reading CSV label files."""

import pytest
from label_files import CAT_BOX, CSV_TEXT, assert_loads_cat_box, write_dataset_files
from support import get_boxes_by_image, load_readable_dataset

from yolight import UserError

VALID_CASES = {
    "standard": {"x.csv": CSV_TEXT},
    "excel": {
        "x.csv": "\ufeffBoxes;;\r\n\r\nFile Name;Label;XMin;YMin;XMax;YMax\r\n"
        "a.jpg;cat;10,0;20,125;50;60\r\n;;;;;\r\n"
    },
    "sizes": {"x.tsv": "image\tx\ty\twidth\theight\tlabel\na.jpg\t10\t20\t40\t40\tcat"},
    "centres": {"x.csv": "image,class,x_center,y_center,w,h\na.jpg,cat,30,40,40,40"},
    "class by column suffix": {"x.csv": CSV_TEXT.replace("class", "cell_type")},
    "class as the only text column": {"x.csv": CSV_TEXT.replace("class", "Tier")},
    "next to anchors": {"x.csv": CSV_TEXT, "cfg/anchors.txt": "12,15,  25,30,  40,61"},
    "four corners": {"x.csv": "image,x1,y1,x2,y2,x3,y3,x4,y4,label\na,30,20,50,40,30,60,10,40,cat"},
    "annotators who agree": {
        "x.csv": "image,class,rad_id,x1,y1,x2,y2\na,cat,R1,10,20,50,60\na,cat,R2,10,20,50,60"
    },
}


@pytest.mark.parametrize("case", VALID_CASES)
def test_label_files_give_the_expected_box(case, tmp_path):
    assert_loads_cat_box(write_dataset_files(tmp_path, VALID_CASES[case]), "csv")


FILES_BY_ERROR = {
    "x.csv has each box in one cell, under `bbox`": {"x.csv": 'image,bbox\na,"[1, 2, 3, 4]"'},
    "x.csv is VIA's CSV": {"x.csv": "filename,region_shape_attributes\na.jpg,{}"},
    "x.csv has no header.* begins 'cat,": {"x.csv": "cat,10,20,40,40,a.jpg,100,80"},
    "'1.050' may contain a thousands": {
        "x.csv": CSV_TEXT.replace(",", ";").replace(";50;", ";1.050;")
    },
    "x.csv has no header": {"x.csv": "a.jpg,10,20,50,60,cat"},
    "rad_id=R1, rad_id=R2": {
        "x.csv": "image,class,rad_id,x1,y1,x2,y2\na,cat,R1,10,20,50,60\na,dog,R2,12,20,50,63"
    },
}


@pytest.mark.parametrize("error_pattern", FILES_BY_ERROR)
def test_invalid_files_are_rejected_with_the_cause(error_pattern, tmp_path):
    with pytest.raises(UserError, match=error_pattern):
        load_readable_dataset(write_dataset_files(tmp_path, FILES_BY_ERROR[error_pattern]))


def test_table_without_a_class_column_uses_the_default_class(tmp_path):
    write_dataset_files(tmp_path, {"x.csv": "image,xmin,ymin,xmax,ymax\na.jpg,10,20,50,60"})
    assert get_boxes_by_image(load_readable_dataset(tmp_path)) == {
        "a.jpg": [("object", *CAT_BOX[1:])]
    }
