import json
import os
import sys
from pathlib import Path

import pytest
from dataset_files import write_voc_dataset
from support import (
    REAL_DATA_DIRECTORY,
    create_texture_image,
    create_voc_xml,
    get_boxes_by_image,
    load_readable_dataset,
    needs_real_data,
    run_cli,
    run_cli_subprocess,
    write_file,
)

from yolight import convert, inspect


def test_changed_label_or_image_invalidates_the_cache(tmp_path):
    before = load_readable_dataset(write_voc_dataset(tmp_path, "cat"))
    file_stat = (tmp_path / "a.xml").stat()
    write_voc_dataset(tmp_path, "dog")
    os.utime(tmp_path / "a.xml", ns=(file_stat.st_atime_ns, file_stat.st_mtime_ns))
    assert load_readable_dataset(tmp_path).classes == ("dog",)
    create_texture_image(9).save(tmp_path / "a.jpg")
    assert load_readable_dataset(tmp_path).train[0].digest != before.train[0].digest


def test_inspect_imports_no_torch_leaves_the_data_unchanged_and_escapes_text(tmp_path):
    root = write_voc_dataset(tmp_path / "sæt [1]=~", "&lt;b&gt;=1+1")
    result = run_cli_subprocess(
        "inspect",
        f"data.root={root}",
        "anchors=face",
        "out=inspection",
        env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"},
    )
    assert (
        result.returncode == 0
        and " torch" not in result.stderr
        and "lightning" not in result.stderr
    )
    summary = json.loads(Path("inspection/inspect.json").read_bytes())
    assert [summary[key] for key in ("format", "images", "boxes", "anchors", "problems")] == [
        "voc",
        1,
        {"<b>=1+1": 1},
        7196,
        [],
    ]
    page = Path("inspection/report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;=1+1" in page and "<b>" not in page
    with pytest.raises(SystemExit, match="inside the data directory"):
        run_cli("inspect", f"data.root={root}", f"out={root / 'inspection'}")
    assert sorted(file.name for file in root.iterdir()) == ["a.jpg", "a.xml"]


@needs_real_data
@pytest.mark.parametrize(
    ("directory", "format_name", "image_count", "box_count"),
    [
        ("face-mask", "voc", 728, 3442),
        ("bare-faces", "voc", 789, 1037),
        ("bccd", "voc", 364, 4886),
        ("wild", "voc", 160, None),
        ("webcam", "yolo", 125, 111),
        ("formats/roboflow_coco", "coco", 29, None),
        ("formats/roboflow_yolo", "yolo", 15, None),
        ("formats/tf_csv", "csv", 40, None),
        ("formats/yolo_seg", "yolo", 15, None),
        ("formats/labelme_primitives", "labelme", 1, 5),
        ("formats/wider_face", "wider", 8, 395),
    ],
)
def test_inspect_reads_real_datasets(directory, format_name, image_count, box_count):
    run_cli("inspect", f"data.root={REAL_DATA_DIRECTORY / directory}", "out=inspection")
    summary = json.loads(Path("inspection/inspect.json").read_bytes())
    assert (summary["format"], summary["images"]) == (format_name, image_count)
    assert box_count is None or sum(summary["boxes"].values()) == box_count


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow only Unicode names")
def test_non_utf8_and_non_ascii_names_are_preserved(tmp_path):
    latin1_name = os.fsdecode(b"caf\xe9")
    create_texture_image(1).save(write_file(tmp_path / latin1_name / f"{latin1_name}.jpg", b""))
    write_file(
        tmp_path / latin1_name / f"{latin1_name}.xml", create_voc_xml(("猫", -9, 20, 50, 60))
    )
    summary = inspect(data=tmp_path, out="inspection")
    assert summary == json.loads(Path("inspection/inspect.json").read_bytes())
    assert Path(summary["problems"][0]["file"]).exists()
    assert "猫" in repr(summary) and "caf%E9.jpg" in summary._repr_html_()
    for format_name in ("coco", "yolo", "voc", "cvat", "label_studio"):
        output_directory = convert(data=tmp_path, format=format_name, out=format_name)
        assert get_boxes_by_image(load_readable_dataset(output_directory)) == {
            "caf%E9.jpg": [("猫", 0, 20, 50, 60)]
        }
