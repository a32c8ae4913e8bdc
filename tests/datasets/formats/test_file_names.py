"""Matching label files to images by normalised name."""

import pytest
from label_files import CAT_BOX, CSV_TEXT, SECOND_CAT_BOX, write_dataset_files
from support import (
    create_voc_xml,
    get_boxes_by_image,
    load_readable_dataset,
    write_file,
    write_image,
)


def test_url_encoded_names_match_unless_a_file_has_the_literal_name(tmp_path):
    references = {"a b.jpg": "a%20b.jpg", "c d.jpg": "c+d.jpg", "é.jpg": "x/%C3%A9.jpg?v=1"}
    references |= {"e%20f.jpg": "e%20f.jpg", "e f.jpg": "e f.jpg"}
    header, row = CSV_TEXT.splitlines()
    rows = [row.replace("a.jpg", reference) for reference in references.values()]
    rows.append("a b.jpg,100,80,cat,60,10,90,30")
    write_file(tmp_path / "x.csv", "\n".join([header, *rows]))
    for name in references:
        write_image(tmp_path / name)
    expected = {name: [CAT_BOX] for name in references} | {"a b.jpg": [CAT_BOX, SECOND_CAT_BOX]}
    assert get_boxes_by_image(load_readable_dataset(tmp_path)) == expected


@pytest.mark.parametrize("has_png", [True, False])
def test_label_file_with_the_full_image_name_matches_that_image(has_png, tmp_path):
    write_dataset_files(
        tmp_path,
        {"a.jpg.xml": create_voc_xml(CAT_BOX), "a.png.xml": create_voc_xml(SECOND_CAT_BOX)},
    )
    expected = {"a.jpg": [CAT_BOX]}
    if has_png:
        expected[write_image(tmp_path / "a.png").name] = [SECOND_CAT_BOX]
    assert get_boxes_by_image(load_readable_dataset(tmp_path)) == expected


def test_unicode_names_are_matched_and_clipped_boxes_are_reported(tmp_path):
    write_image(tmp_path / "für dich 猫.JPG")
    write_file(
        tmp_path / "fu\u0308r dich 猫.XML",
        create_voc_xml(("Cat ", -2, 20, 101, 60), CAT_BOX, ("cat", 1, 1, 9, 9)),
    )
    dataset = load_readable_dataset(tmp_path)
    assert get_boxes_by_image(dataset) == {
        "für dich 猫.JPG": [("cat", 0, 20, 100, 60), ("cat", 1, 1, 9, 9), CAT_BOX]
    }
    assert [(problem.file[-4:], problem.kind) for problem in dataset.problems] == [
        (".XML", "boxes clipped to the image")
    ]


def test_equal_names_in_different_splits_keep_separate_labels(tmp_path):
    for split_index, split in enumerate(("train", "valid", "test")):
        write_image(tmp_path / split / "images" / "1.jpg")
        write_file(
            tmp_path / split / "labels" / "1.xml", create_voc_xml(("cat", split_index, 0, 9, 9))
        )
    splits = load_readable_dataset(tmp_path).splits
    assert [samples[0].boxes[0, 0] for samples in splits.values()] == [0, 1, 2]
