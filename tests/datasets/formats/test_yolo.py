"""Reading YOLO text label files."""

import numpy as np
import pytest
from label_files import (
    YAML_ALIAS_BOMB,
    YOLO_LANDMARKS,
    YOLO_ROW,
    assert_loads_cat_box,
    create_yolo_files,
    write_dataset_files,
)
from support import load_readable_dataset

from yolight import UserError
from yolight.datasets.formats.yolo import compute_corners, get_coordinates, infer_layout

FACE_LANDMARKS = np.array([[0.3, 0.4], [0.7, 0.4], [0.5, 0.6], [0.35, 0.8], [0.65, 0.8]])
PLATE_CORNERS = np.array([[0.02, 0.05], [0.97, 0.02], [0.98, 0.95], [0.03, 0.98]])

VALID_CASES = {
    "classes.txt": {"a.txt": YOLO_ROW, "classes.txt": "cat\n"},
    "windows": {
        "labels/a.txt": f"\ufeff\r\n{YOLO_ROW}\r\n\r\n",
        "obj.names": "\ufeffcat\r\n\r\n",
    },
    "tabs and commas": {
        "a.txt": YOLO_ROW.replace(" ", "\t").replace(".", ","),
        "classes.txt": "cat",
    },
    "yaml list": {"a.txt": YOLO_ROW, "any.yml": "train: ../gone\nnames: [cat]"},
    "yaml gaps": {"a.txt": "4" + YOLO_ROW[1:], "d.yaml": "names:\n  1: no\n  4: cat"},
    "polygon": {"a.txt": "0 0.1 0.25 0.5 0.3 0.2 0.75", "classes.txt": "cat"},
    "key points": {
        "a.txt": YOLO_ROW + " 0.2 0.3 2",
        "d.yaml": "names: [cat]\nkpt_shape: [1, 3]",
    },
    "confidence": create_yolo_files(YOLO_ROW + " 0.87"),
    "track id": create_yolo_files(YOLO_ROW + " 17"),
    "confidence and track id": create_yolo_files(YOLO_ROW + " 0.87 1"),
    "track id first": create_yolo_files("0 17 0.3 0.5 0.4 0.5"),
    "landmarks": create_yolo_files(YOLO_ROW + YOLO_LANDMARKS),
    "landmarks and confidence": create_yolo_files(YOLO_ROW + YOLO_LANDMARKS + " 0.9"),
    "missing landmarks": create_yolo_files(YOLO_ROW + " -1" * 10),
    "visibility": create_yolo_files(YOLO_ROW + " 0.2 0.3 2 0 0 0"),
    "scored key points": create_yolo_files(YOLO_ROW + " 0.2 0.3 0.98 0.4 0.3 0.91 0.3 0.6 0.97"),
    "rotated box": create_yolo_files("0 0.3 0.25 0.5 0.5 0.3 0.75 0.1 0.5"),
    "polygon and confidence": create_yolo_files("0 0.3 0.25 0.5 0.5 0.3 0.75 0.1 0.5 0.95"),
    "numpy": create_yolo_files(" ".join(f"{float(value):.18e}" for value in YOLO_ROW.split())),
    "numbered names": {"a.txt": YOLO_ROW, "classes.txt": "0 cat\n1 dog"},
    "upload hash": {"labels/1f3a9c0e-a.txt": YOLO_ROW, "classes.txt": "cat"},
    "next to anchors and captions": create_yolo_files(YOLO_ROW)
    | {"anchors.txt": "12,15, 25,30, 40,61", "captions/a.txt": "A cat."},
    "class list overrides yaml order": {
        "labels/a.txt": YOLO_ROW,
        "labels/classes.txt": "cat\ndog",
        "data.yaml": "names: [dog, cat]",
    },
    "renamed in the yaml": create_yolo_files(YOLO_ROW)
    | {"classes.txt": "c", "d.yaml": "names: [cat]"},
    "aliases that are not used": {"a.txt": YOLO_ROW, "d.yaml": YAML_ALIAS_BOMB + "names: [cat]"},
}


@pytest.mark.parametrize("case", VALID_CASES)
def test_label_files_give_the_expected_box(case, tmp_path):
    assert_loads_cat_box(write_dataset_files(tmp_path, VALID_CASES[case]), "yolo")


FILES_BY_ERROR = {
    "a.txt, line 1 .* contains pixel values": {"a.txt": "0 30 40 40 40", "classes.txt": "cat"},
    "line 1 has 6 numbers.* angle": create_yolo_files(YOLO_ROW + " -0.7"),
    "line 2 .* has 4 numbers": create_yolo_files(YOLO_ROW + "\n0 0.1 0.1 0.1"),
    "Every label file .* is empty": create_yolo_files(""),
    "begins with 'cat', where a class id": create_yolo_files("cat" + YOLO_ROW[1:]),
    "line 2 .* where a class id": create_yolo_files(f"{YOLO_ROW}\ncat 10 20 50 60"),
}


@pytest.mark.parametrize("error_pattern", FILES_BY_ERROR)
def test_invalid_files_are_rejected_with_the_cause(error_pattern, tmp_path):
    with pytest.raises(UserError, match=error_pattern):
        load_readable_dataset(write_dataset_files(tmp_path, FILES_BY_ERROR[error_pattern]))


def create_long_row(row_type, rng):
    """Return the values after the class id of a random row, and its expected corners."""
    size = rng.uniform(0.03, 0.45, 2)
    top_left = rng.uniform(0, 1 - size)
    box, expected_corners = [*(top_left + size / 2), *size], [*top_left, *(top_left + size)]
    if row_type in ("face", "plate"):
        shape = FACE_LANDMARKS if row_type == "face" else PLATE_CORNERS
        return [
            *box,
            *(top_left + size * (shape + rng.normal(0, 0.02, shape.shape))).ravel(),
        ], expected_corners
    if row_type == "pose":
        points = np.c_[top_left + size * rng.random((17, 2)), np.full(17, 2)]
        return [*box, *(points * (rng.random((17, 1)) < 0.7)).ravel()], expected_corners
    if row_type == "tracked":
        return [*box, rng.random(), *[rng.integers(1, 50)][: rng.integers(2)]], expected_corners
    vertex_count = {"polygon": rng.integers(3, 40), "resampled": 16, "rotated": 4}[row_type]
    angles = np.linspace(0, 2 * np.pi, vertex_count, endpoint=False) + rng.uniform(0, 7)
    radii = 1 if row_type == "rotated" else rng.uniform(0.6, 1, (vertex_count, 1))
    points = top_left + size / 2 * (1 + radii * np.c_[np.cos(angles), np.sin(angles)])
    return list(points.ravel()), [*points.min(0), *points.max(0)]


@pytest.mark.parametrize(
    "row_type", ["face", "plate", "pose", "tracked", "polygon", "resampled", "rotated"]
)
@pytest.mark.parametrize("row_count", [3, 60])
def test_inferred_layout_recovers_the_boxes_of_long_rows(row_type, row_count):
    for seed in range(15):
        rng = np.random.default_rng(seed)
        rows, expected_corners = zip(
            *(create_long_row(row_type, rng) for _ in range(row_count)), strict=True
        )
        rows = [list(map(float, row)) for row in rows]
        layout = infer_layout(rows)
        corners = [compute_corners(get_coordinates(row, layout)) for row in rows]
        np.testing.assert_allclose(corners, expected_corners, atol=1e-9, err_msg=f"{seed} {layout}")
