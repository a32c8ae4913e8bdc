"""Reading COCO label files."""

import pytest
from label_files import (
    CAT_BOX,
    COCO_ANNOTATION,
    assert_loads_cat_box,
    create_coco_json,
    create_coco_with_sections,
    write_dataset_files,
)
from support import load_readable_dataset, write_image

from yolight import UserError

SHIFTED_ANNOTATION = COCO_ANNOTATION | {"bbox": [12, 21, 40, 40]}

VALID_CASES = {
    "standard": {"x.json": create_coco_json()},
    "bom": {"x.json": "\ufeff" + create_coco_json()},
    "stale path": {"x.json": create_coco_json("/home/gone/set/a.jpg")},
    "gaps": {"x.json": create_coco_json(categories=[(3, "dog"), (90, "cat")], category_id=90)},
    "real class 0": {"x.json": create_coco_json(categories=[(0, "cat")], category_id=0)},
    "unused class 0": {"x.json": create_coco_json(categories=[(0, "animals"), (1, "cat")])},
    "polygon only": {"x.json": create_coco_json(bbox=[], segmentation=[[10, 20, 50, 30, 30, 60]])},
    "rotated in cvat": {
        "x.json": create_coco_json(bbox=[1.716, 40, 56.568, 0], attributes={"rotation": 45})
    },
    "zeros and a polygon": {
        "x.json": create_coco_json(bbox=[0] * 4, segmentation=[[10, 20, 50, 60, 30, 60]])
    },
    "key points only": {"person_keypoints_default.json": create_coco_json()},
    "key points next to boxes": {
        "person_keypoints_a.json": create_coco_json(bbox=[1, 1, 5, 5]),
        "a.json": create_coco_json(),
    },
    "flat polygon": {"x.json": create_coco_json(bbox=[], segmentation=[10, 20, 50, 30, 30, 60])},
    "point pairs": {
        "x.json": create_coco_json(bbox=[], segmentation=[[[10, 20], [50, 30], [30, 60]]])
    },
    "nested bbox": {"x.json": create_coco_json(bbox=[[10, 20, 40, 40]])},
    "mappings": {
        "x.json": create_coco_with_sections(
            annotations={"0": COCO_ANNOTATION},
            images={"7": {"id": 7, "file_name": "a.jpg"}},
            categories={"1": {"id": 1, "name": "cat"}},
        )
    },
    "id spellings": {"x.json": create_coco_json(image_id="007", category_id=1.0)},
    "bbox_mode": {"x.json": create_coco_json(bbox=CAT_BOX[1:], bbox_mode="BoxMode.XYXY_ABS")},
    "area of corners": {"x.json": create_coco_json(bbox=CAT_BOX[1:], area=1600)},
    "url": {"x.json": create_coco_json("https://example.com/o/images%2Fa.jpg?alt=media")},
}


@pytest.mark.parametrize("case", VALID_CASES)
def test_label_files_give_the_expected_box(case, tmp_path):
    assert_loads_cat_box(write_dataset_files(tmp_path, VALID_CASES[case]), "coco")


FILES_BY_ERROR = {
    "Every box .* iscrowd=1": {"x.json": create_coco_json(iscrowd=1)},
    "annotation 1 .* 5 numbers": {"x.json": create_coco_json(bbox=[1, 2, 3, 4, 5])},
    "annotation 1 .* lacks the field 'category_id'": {
        "x.json": create_coco_json().replace("category_id", "c")
    },
    "x.json, annotation 1 .* class id 5 has no name": {"x.json": create_coco_json(category_id=5)},
    "class has no name": {"x.json": create_coco_json(categories=[(1, None)])},
    "lacks the field 'annotations'": {
        "x.json": create_coco_json().replace("annotations", "annotation")
    },
    "lacks the field 'file_name'": {"x.json": create_coco_json().replace("file_name", "filename")},
    "lacks the field 'images'": {"x.json": create_coco_json().replace("images", "image")},
    "has image_id 8": {"x.json": create_coco_json(image_id=8)},
    "neither a bbox nor": {"x.json": create_coco_json().replace("bbox", "box")},
    "`categories` must be a list": {"x.json": create_coco_with_sections(categories={"1": "cat"})},
    "its bbox is '10 20 40 40'": {"x.json": create_coco_json(bbox="10 20 40 40")},
    "bbox_mode=4": {"x.json": create_coco_json(bbox_mode=4)},
    "x.json .* normalised": {"x.json": create_coco_json(bbox=[0.8, 0.8, 0.3, 0.3])},
    "annotator_id=1, annotator_id=2": {
        "x.json": create_coco_with_sections(
            annotations=[
                COCO_ANNOTATION | {"annotator_id": 1},
                SHIFTED_ANNOTATION | {"annotator_id": 2},
            ]
        )
    },
}


@pytest.mark.parametrize("error_pattern", FILES_BY_ERROR)
def test_invalid_files_are_rejected_with_the_cause(error_pattern, tmp_path):
    with pytest.raises(UserError, match=error_pattern):
        load_readable_dataset(write_dataset_files(tmp_path, FILES_BY_ERROR[error_pattern]))


def test_category_ids_are_preserved_when_classes_are_renamed(tmp_path):
    write_image(tmp_path / "b.jpg")
    categories = [(7, "toad"), (90, "eel")]
    files = {"1.json": create_coco_json("a.jpg", categories, category_id=7)}
    write_dataset_files(
        tmp_path, files | {"2.json": create_coco_json("b.jpg", categories, category_id=90)}
    )
    assert load_readable_dataset(tmp_path).category_ids == {"toad": 7, "eel": 90}
    assert load_readable_dataset(tmp_path, rename={"toad": "eel"}).category_ids == {
        "toad": 7,
        "eel": 90,
    }
    assert load_readable_dataset(tmp_path, rename={"toad": "frog"}).category_ids == {
        "frog": 7,
        "eel": 90,
    }
