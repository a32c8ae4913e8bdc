"""`yolight.label` without `source`: the ranking of suspected label errors."""

from support import (
    REPOSITORY_ROOT,
    create_voc_xml,
    draw_squares,
    get_boxes_by_image,
    load_readable_dataset,
    write_file,
    write_squares,
)

from yolight import label

MODEL = REPOSITORY_ROOT / "tests" / "stored" / "format1.onnx"


def test_missing_label_and_wrong_class_rank_first(tmp_path):
    write_squares(tmp_path, range(12))
    first, second = draw_squares(3)[1]
    write_file(tmp_path / "003.xml", create_voc_xml(first, size=(96, 64)))
    first, second = draw_squares(8)[1]
    write_file(tmp_path / "008.xml", create_voc_xml(first, (first[0], *second[1:]), size=(96, 64)))
    results = label(data=tmp_path, weights=MODEL, count=2)
    assert {path.name for path in results.pictures} == {"003.png", "008.png"}
    written_boxes = get_boxes_by_image(load_readable_dataset(results))
    assert written_boxes.items() <= get_boxes_by_image(load_readable_dataset(tmp_path)).items()
