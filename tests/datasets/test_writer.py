"""Written datasets read back with the same boxes, and keep their declared class ids."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from label_files import CAT_BOX, create_coco_json, write_dataset_files
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import save_file
from support import (
    REPOSITORY_ROOT,
    create_voc_xml,
    draw_squares,
    get_boxes_by_image,
    load_readable_dataset,
    write_file,
    write_image,
    write_squares,
)

from yolight import UserError, convert, label, predict

FORMATS = ["coco", "yolo", "voc", "cvat", "label_studio"]
NAMES = ["cat", "no", "größe 2", "a<b>&'\"", "7"]
ROWS = "1 0.3 0.5 0.4 0.5\n3 0.7 0.5 0.2 0.2"
DECLARED_NAMES = ["ant", "dog", "bee", "cat", "eel"]


def write_random_dataset(root, seed):
    """Write a COCO dataset, and return its objects by (split, image content).

    It has equal file names in different splits, background images, ignored regions and fractional
    coordinates.
    """
    rng, ground_truth = np.random.default_rng(seed), {}
    for split in ("train", "val", "test"):
        images, annotations = [], []
        for index in range(3):
            size = rng.integers(40, 200, 2).tolist()
            path = write_image(root / split / f"{index} x.{rng.choice(['jpg', 'png'])}", size)
            images.append({"id": index, "file_name": path.name})
            rows = ground_truth[split, path.read_bytes()] = []
            for _ in range(rng.integers(0, 5) if index else 3):
                top_left, bottom_right = (
                    rng.uniform(0, 0.45, 2) * size,
                    rng.uniform(0.55, 1, 2) * size,
                )
                class_index, is_crowd = int(rng.integers(len(NAMES))), bool(rng.random() < 0.2)
                box = {
                    "category_id": 10 * class_index + 3,
                    "bbox": [*top_left, *(bottom_right - top_left)],
                }
                annotations.append({"image_id": index, "iscrowd": int(is_crowd), **box})
                rows.append((NAMES[class_index], is_crowd, [*top_left, *bottom_right]))
        categories = [{"id": 10 * index + 3, "name": name} for index, name in enumerate(NAMES)]
        content = {"images": images, "annotations": annotations, "categories": categories}
        write_file(root / split / "labels.json", json.dumps(content))
    return ground_truth


@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize("seed", range(3))
def test_written_dataset_round_trips(format_name, seed, tmp_path):
    ground_truth = write_random_dataset(tmp_path, seed)
    reloaded = load_readable_dataset(convert(data=tmp_path, format=format_name, out="out"))
    assert (
        reloaded.format == format_name
        and not reloaded.problems
        and len(reloaded.samples) == len(ground_truth)
    )
    for split, samples in reloaded.splits.items():
        for sample in samples:
            rows = ground_truth[split, sample.path.read_bytes()]
            rows = [row for row in rows if not (row[1] and format_name in ("yolo", "label_studio"))]
            actual = [
                (reloaded.classes[class_index], is_crowd)
                for class_index, _, is_crowd in sample.iterate_objects()
            ]
            assert actual == [row[:2] for row in rows]
            expected = np.reshape([row[2] for row in rows], (-1, 4))
            expected = expected.round() if format_name == "voc" else expected
            np.testing.assert_allclose(sample.boxes, expected, atol=0.011)
    if format_name == "coco":
        assert reloaded.category_ids == {name: 10 * NAMES.index(name) + 3 for name in NAMES}


def test_written_voc_has_integer_corners_and_all_required_fields(tmp_path):
    write_image(tmp_path / "a.jpg")
    write_file(
        tmp_path / "a.xml",
        create_voc_xml(("sign:stop", 10.4, 20.6, 10.45, 60), ("car", 1, 2, 30, 40)),
    )
    write_file(tmp_path / "classes.txt", "sign:stop\ncar")
    output_directory = convert(data=tmp_path, format="voc", out="out")
    item = ElementTree.parse(output_directory / "Annotations/a.xml").find("object")
    assert [int(corner.text) for corner in item.find("bndbox")] == [10, 21, 11, 60]
    assert (item.findtext("pose"), item.findtext("truncated")) == ("Unspecified", "0")
    assert not (output_directory / "labelmap.txt").exists()
    assert load_readable_dataset(output_directory).classes == ("sign:stop", "car")


def test_written_coco_has_no_segmentation_key(tmp_path):
    write_random_dataset(tmp_path, 0)
    path = convert(data=tmp_path, format="coco", out="out") / "annotations/instances_train.json"
    keys = {key for annotation in json.loads(path.read_text())["annotations"] for key in annotation}
    assert keys == {"id", "image_id", "category_id", "bbox", "area", "iscrowd"}


def test_boxes_match_written_images_in_a_viewer_that_ignores_exif(tmp_path):
    stored, exif = np.zeros((80, 100, 3), np.uint8), Image.Exif()
    stored[20:60, 10:40], exif[274] = 255, 6
    Image.fromarray(stored).save(tmp_path / "rotated.jpg", exif=exif)
    Image.fromarray(stored[..., 0].astype(np.uint16) * 16).save(tmp_path / "16_bit.tif")
    for name in ("rotated", "16_bit"):
        write_file(tmp_path / f"{name}.xml", create_voc_xml(("cat", 10, 20, 40, 60)))
    reloaded = load_readable_dataset(convert(data=tmp_path, format="voc", out="out"))
    assert len(reloaded.samples) == 2
    for sample in reloaded.samples:
        with Image.open(sample.path) as image:
            assert 274 not in image.getexif()
            white_box = image.convert("L").point(lambda value: 255 * (value > 127)).getbbox()
        assert list(white_box) == sample.boxes[0].tolist()
    assert len(load_readable_dataset([tmp_path, "out"]).samples) == 2


def test_convert_replaces_only_unchanged_output(tmp_path):
    write_image(tmp_path / "a.jpg")
    write_file(tmp_path / "a.xml", create_voc_xml(("cat", 10, 20, 40, 60)))
    for format_name in ("yolo", "voc"):
        assert (
            load_readable_dataset(convert(data=tmp_path, format=format_name, out="out")).format
            == format_name
        )
    write_file(Path("out/Annotations/a.xml"), create_voc_xml(("dog", 1, 2, 4, 6)))
    with pytest.raises(UserError, match=r"a\.xml"):
        convert(data=tmp_path, format="coco", out="out")
    assert get_boxes_by_image(load_readable_dataset("out")) == {"a.jpg": [("dog", 1, 2, 4, 6)]}
    with pytest.raises(UserError, match="inside the data directory"):
        convert(data=tmp_path, format="coco", out=tmp_path / "out")
    with pytest.raises(UserError, match="format=voc, coco"):
        convert(data=tmp_path, format="kitti")


def read_yolo_ids_and_names(directory):
    """Return the class ids of the only label file, and the names in data.yaml."""
    rows = (directory / "labels/train/a.txt").read_text().splitlines()
    names = yaml.safe_load((directory / "data.yaml").read_text())["names"]
    assert (directory / "classes.txt").read_text().splitlines() == list(names.values())
    return [int(row.split()[0]) for row in rows], list(names.values())


@pytest.mark.parametrize(
    ("files", "expected_names"),
    [
        ({"classes.txt": "\n".join(DECLARED_NAMES)}, DECLARED_NAMES),
        ({"data.yaml": f"names: {DECLARED_NAMES}"}, DECLARED_NAMES),
        ({"data.yaml": "names: {3: cat, 1: dog}"}, ["unused_0", "dog", "unused_2", "cat"]),
        ({"data.yaml": "names: [ant, dog, ant, cat]"}, ["ant", "dog", "unused_2", "cat"]),
    ],
)
@pytest.mark.parametrize("intermediate_format", ["yolo", "coco", "voc", "cvat", "label_studio"])
def test_yolo_ids_survive_conversion(files, expected_names, intermediate_format, tmp_path):
    source = write_dataset_files(tmp_path / "source", {"a.txt": ROWS, **files})
    assert load_readable_dataset(source).classes == ("dog", "cat")
    intermediate = convert(data=source, format=intermediate_format, out="intermediate")
    result = convert(data=intermediate, format="yolo", out="result")
    assert read_yolo_ids_and_names(result) == ([1, 3], expected_names)


@pytest.mark.parametrize(
    ("options", "expected_names"),
    [
        ({"drop": ["dog"]}, DECLARED_NAMES),
        ({"rename": {"dog": "cat"}}, DECLARED_NAMES),
        ({"rename": {"dog": "fox"}}, ["ant", "fox", "bee", "cat", "eel"]),
        ({"rename": {"dog": "pet", "cat": "pet"}}, ["ant", "pet", "bee", "cat", "eel"]),
        ({"rename": {"dog": "cat", "cat": "dog"}}, ["ant", "cat", "bee", "dog", "eel"]),
        ({"parents": {"dog": "pet"}}, [*DECLARED_NAMES, "pet"]),
    ],
)
def test_class_mapping_shifts_no_id(options, expected_names, tmp_path):
    write_dataset_files(tmp_path, {"a.txt": ROWS, "classes.txt": "\n".join(DECLARED_NAMES)})
    category_ids = load_readable_dataset(tmp_path, **options).category_ids
    assert list(category_ids.items()) == list(zip(expected_names, range(1, 7), strict=False))


@pytest.mark.parametrize("supercategory", ["animals", "cat"])
def test_coco_ids_are_kept_without_the_roboflow_supercategory(supercategory, tmp_path):
    content = json.loads(
        create_coco_json(categories=[(0, supercategory), (2, "ant"), (7, "cat")], category_id=7)
    )
    for category in content["categories"]:
        category["supercategory"] = supercategory if category["id"] else "none"
    source = write_dataset_files(tmp_path / "source", {"labels.json": json.dumps(content)})
    assert load_readable_dataset(source).classes == ("cat",)
    assert read_yolo_ids_and_names(convert(data=source, format="yolo", out="yolo")) == (
        [1],
        ["ant", "cat"],
    )
    output_directory = convert(data=source, format="coco", out="coco")
    written = json.loads((output_directory / "annotations/instances_train.json").read_text())
    assert [(item["id"], item["name"]) for item in written["categories"]] == [
        (2, "ant"),
        (7, "cat"),
    ]
    assert written["annotations"][0]["category_id"] == 7


def test_unrelated_lists_and_labelmap_comments_reserve_no_id(tmp_path):
    labelmap = "# label:color_rgb:parts:actions\nbackground:0,0,0::\nant:1,1,1::\ncat:2,2,2::\n"
    write_dataset_files(
        tmp_path,
        {"a.xml": create_voc_xml(CAT_BOX), "classes.txt": "car\nbus", "labelmap.txt": labelmap},
    )
    assert load_readable_dataset(tmp_path).category_ids == {"ant": 1, "cat": 2}


def test_class_id_above_the_limit_is_refused(tmp_path):
    write_dataset_files(
        tmp_path, {"a.txt": ROWS, "data.yaml": "names: {1: dog, 3: cat, 9999999999: eel}"}
    )
    with pytest.raises(UserError, match="class ids up to 65,535"):
        load_readable_dataset(tmp_path)


def create_model(path, category_ids):
    """Save the stored two-class model as if its training dataset had declared `category_ids`."""
    with safe_open(REPOSITORY_ROOT / "tests/stored/format2.safetensors", "numpy") as file:
        tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        save_file(tensors, path, file.metadata() | {"category_ids": json.dumps(category_ids)})
    return path


def test_predict_and_label_write_the_ids_of_the_training_dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    weights = create_model(tmp_path / "model.safetensors", {"green": 1, "red": 2, "blue": 3})
    (tmp_path / "images").mkdir()
    pixels, objects = draw_squares(4)
    Image.fromarray(pixels).save(tmp_path / "images/a.png")
    expected = {({"red": 1, "blue": 2}[name], (x1 + x2) / 2) for name, x1, _, x2, _ in objects}
    predict(source="images", weights=weights, formats=["yolo"], out="predicted")
    label(source="images", weights=weights, format="yolo", out="labelled")
    for label_file in ("predicted/yolo/a.txt", "labelled/labels/train/a.txt"):
        rows = np.loadtxt(label_file, ndmin=2)
        assert set(rows[:, 0]) == {1, 2}
        for class_id, centre_x in expected:
            assert np.abs(rows[rows[:, 0] == class_id, 1] * 96 - centre_x).min() < 4
    for names_file in ("predicted/yolo/classes.txt", "labelled/classes.txt"):
        assert (tmp_path / names_file).read_text() == "green\nred\nblue\n"


def test_label_writes_the_ids_of_the_labelled_dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_squares(tmp_path / "labelled", range(2))
    write_file(tmp_path / "labelled/classes.txt", "red\ngreen\nblue")
    (tmp_path / "images").mkdir()
    Image.fromarray(draw_squares(4)[0]).save(tmp_path / "images/a.png")
    weights = REPOSITORY_ROOT / "tests/stored/format1.onnx"
    label(source="images", data="labelled", weights=weights, format="yolo", out="result")
    class_ids, names = read_yolo_ids_and_names(tmp_path / "result")
    assert (set(class_ids), names) == ({0, 2}, ["red", "green", "blue"])
