"""Reading WIDER FACE label files."""

import pytest
from label_files import CAT_BOX, write_dataset_files
from support import get_boxes_by_image, load_readable_dataset, write_image

from yolight import UserError


def test_truncated_file_is_rejected(tmp_path):
    files = {"gt.txt": "a.jpg\n3\n1 1 5 5\n"}
    with pytest.raises(UserError, match=r"gt\.txt ends before the 3 faces"):
        load_readable_dataset(write_dataset_files(tmp_path, files))


def test_background_images_and_invalid_faces_are_read(tmp_path):
    write_image(tmp_path / "b.jpg")
    text = "0--Parade/b.jpg\n0\n0 0 0 0 0 0 0 0 0 0 \n"
    text += "0--Parade/a.jpg\n2\n10 20 40 40 0 0 0 0 0 0 \n1 1 4 4 2 0 0 1 0 0 \n"
    dataset = load_readable_dataset(write_dataset_files(tmp_path, {"gt.txt": text}))
    expected = {"a.jpg": [("face", 1, 1, 5, 5), ("face", *CAT_BOX[1:])], "b.jpg": []}
    assert get_boxes_by_image(dataset) == expected
    assert dataset.train[0].ignored.tolist() == [False, True]
