"""Reading Label Studio label files."""

import json

import pytest
from label_files import (
    LABEL_STUDIO_BOX,
    assert_loads_cat_box,
    create_label_studio_json,
    write_dataset_files,
)
from support import load_readable_dataset

from yolight import UserError

ORIGINAL_SIZE = {"original_width": 100, "original_height": 80}
REGION = LABEL_STUDIO_BOX | ORIGINAL_SIZE | {"rectanglelabels": ["cat"]}


def create_json_min(*records):
    return json.dumps(
        [{"image": "a.jpg", "id": 1, "annotation_id": 1} | record for record in records]
    )


VALID_CASES = {
    "standard": {
        "x.json": create_label_studio_json(LABEL_STUDIO_BOX | {"rectanglelabels": ["cat"]})
    },
    "rotated about its corner": {
        "x.json": create_label_studio_json(
            LABEL_STUDIO_BOX | {"x": 50, "rotation": 90, "rectanglelabels": ["cat"]}
        )
    },
    "labels in a separate result": {
        "x.json": create_label_studio_json(LABEL_STUDIO_BOX, LABEL_STUDIO_BOX | {"labels": ["cat"]})
    },
    "polygon, local file, after a cancelled annotation": {
        "x.json": create_label_studio_json(
            {"points": [[10, 25], [50, 30], [20, 75]], "polygonlabels": ["cat"]},
            image="/data/local-files/?d=my%20set/a.jpg",
            other_annotations=[{"result": [], "was_cancelled": True, "updated_at": "2999"}],
        )
    },
    "min": {
        "x.json": json.dumps(
            [
                {
                    "image": "a.jpg",
                    "l": [LABEL_STUDIO_BOX | {"rectanglelabels": ["cat"], "original_width": 100}],
                }
            ]
        )
    },
    "taxonomy path": {
        "x.json": create_label_studio_json(LABEL_STUDIO_BOX, {"taxonomy": [["animal", "cat"]]})
    },
    "skipped": {
        "x.json": create_label_studio_json(
            REGION, other_annotations=[{"result": [], "skipped": True, "updated_at": "2999"}]
        )
    },
    "min choices": {
        "x.json": create_json_min(
            {
                "box": [LABEL_STUDIO_BOX | ORIGINAL_SIZE],
                "kind": [LABEL_STUDIO_BOX | ORIGINAL_SIZE | {"choices": ["cat"]}],
            }
        )
    },
    "min latest annotation": {
        "x.json": create_json_min(
            {"label": [REGION], "updated_at": "2024-02"},
            {"label": [REGION | {"x": 12}], "updated_at": "2024-01"},
            {"image": "b.jpg", "id": 2, "annotation_id": None},
        ),
        "b.jpg": b"",
    },
}


@pytest.mark.parametrize("case", VALID_CASES)
def test_label_files_give_the_expected_box(case, tmp_path):
    assert_loads_cat_box(write_dataset_files(tmp_path, VALID_CASES[case]), "label_studio")


FILES_BY_ERROR = {
    "regions belong to several images": {
        "x.json": create_label_studio_json(
            REGION | {"to_name": "left"}, REGION | {"x": 5, "to_name": "right"}
        )
    },
    "a region has no label": {
        "x.json": create_json_min({"label": [REGION], "box": [LABEL_STUDIO_BOX | {"x": 50}]})
    },
}


@pytest.mark.parametrize("error_pattern", FILES_BY_ERROR)
def test_invalid_files_are_rejected_with_the_cause(error_pattern, tmp_path):
    with pytest.raises(UserError, match=error_pattern):
        load_readable_dataset(write_dataset_files(tmp_path, FILES_BY_ERROR[error_pattern]))
