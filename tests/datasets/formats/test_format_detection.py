"""Selection of the annotation format, and the errors when there is none or several."""

import shutil

import pytest
from label_files import CAT_BOX, LFS_POINTER, create_coco_json, write_dataset_files
from support import create_voc_xml, get_boxes_by_image, load_readable_dataset, write_file

from yolight import UserError

FILES_BY_ERROR = {
    r"Unrecognised files: \S*a.jpg.json, \S*meta.json": {"meta.json": "{}", "z/a.jpg.json": "{}"},
    r"several formats: voc \(a.xml\), coco \(x.json\)": {
        "a.xml": create_voc_xml(CAT_BOX),
        "x.json": create_coco_json(),
    },
    "contains no labels": {},
    "x.json is a Git LFS pointer": {"x.json": LFS_POINTER},
}


@pytest.mark.parametrize("error_pattern", FILES_BY_ERROR)
def test_invalid_files_are_rejected_with_the_cause(error_pattern, tmp_path):
    with pytest.raises(UserError, match=error_pattern):
        load_readable_dataset(write_dataset_files(tmp_path, FILES_BY_ERROR[error_pattern]))


def test_format_images_and_labels_options_and_zip_input(tmp_path):
    mixed = write_dataset_files(
        tmp_path / "mixed", {"a.xml": create_voc_xml(CAT_BOX), "x.json": create_coco_json()}
    )
    assert load_readable_dataset(mixed, format="coco").format == "coco"
    labels = write_file(tmp_path / "labels_only" / "x.json", create_coco_json())
    archive = shutil.make_archive(tmp_path / "dataset", "zip", mixed)
    expected = {"a.jpg": [CAT_BOX]}
    assert get_boxes_by_image(load_readable_dataset(labels.parent, images=str(mixed))) == expected
    assert get_boxes_by_image(load_readable_dataset(mixed, labels=str(labels))) == expected
    assert get_boxes_by_image(load_readable_dataset(archive, format="voc")) == expected
