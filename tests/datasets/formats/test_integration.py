"""Loading across formats: archives, image encodings, background images and box formats."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from label_files import (
    CAT_BOX,
    COCO_ANNOTATION,
    LFS_POINTER,
    YOLO_ROW,
    create_coco_with_sections,
    create_hugging_face_files,
    create_yolo_files,
    write_dataset_files,
)
from PIL import Image, ImageOps
from support import (
    REAL_DATA_DIRECTORY,
    create_voc_xml,
    get_boxes_by_image,
    load_readable_dataset,
    needs_real_data,
    write_file,
    write_image,
)

from yolight import UserError
from yolight.system.image_io import read_image

FILES_BY_ERROR = {
    "a.jpg cannot be read as an image": {
        "a.xml": create_voc_xml(CAT_BOX),
        "a.jpg": b"not an image",
    },
    "2 of 3 labels have no image": {
        name: create_voc_xml(CAT_BOX) for name in ("a.xml", "b.xml", "c.xml")
    },
    "2 of the 3 images .* have no labels": {
        "a.xml": create_voc_xml(CAT_BOX),
        "b.jpg": b"",
        "c.jpg": b"",
    },
    "a.jpg is a Git LFS pointer": {"a.jpg": LFS_POINTER, "a.xml": create_voc_xml(CAT_BOX)},
}


@pytest.mark.parametrize("error_pattern", FILES_BY_ERROR)
def test_invalid_files_are_rejected_with_the_cause(error_pattern, tmp_path):
    with pytest.raises(UserError, match=error_pattern):
        load_readable_dataset(write_dataset_files(tmp_path, FILES_BY_ERROR[error_pattern]))


def create_label_files(format_name, rows):
    """Return the files that contain `rows` [N, 4] of pixel values unchanged, as `a.jpg`'s boxes."""
    if format_name == "yolo":
        return create_yolo_files(
            "\n".join(f"0 {a / 100} {b / 80} {c / 100} {d / 80}" for a, b, c, d in rows)
        )
    if format_name == "voc":
        return {"a.xml": create_voc_xml(*[("cat", *row) for row in rows])}
    if format_name == "csv":
        lines = [f"a.jpg,cat,{a},{b},{c},{d}" for a, b, c, d in rows]
        return {"x.csv": "\n".join(["image,class,x,y,w,h", *lines])}
    if format_name == "createml":
        boxes = [dict(zip(("x", "y", "width", "height"), row, strict=True)) for row in rows]
        items = [{"label": "cat", "coordinates": box} for box in boxes]
        return {"x.json": json.dumps([{"image": "a.jpg", "annotations": items}])}
    if format_name == "hugging_face":
        return create_hugging_face_files(bbox=rows, label=["cat"] * len(rows))
    return {
        "x.json": create_coco_with_sections(
            annotations=[COCO_ANNOTATION | {"bbox": row} for row in rows]
        )
    }


NATIVE_BOX_FORMATS = {"voc": "xyxy", "yolo": "cxcywh", "createml": "cxcywh"}


@pytest.mark.parametrize("box_format", ["xyxy", "xywh", "cxcywh"])
@pytest.mark.parametrize("format_name", ["coco", "yolo", "voc", "csv", "createml", "hugging_face"])
def test_non_native_box_format_is_rejected_unless_configured(format_name, box_format, tmp_path):
    rng = np.random.default_rng(0)
    sizes = 2 * rng.integers(10, 20, (20, 2))
    top_left = rng.integers(0, (100, 80) - sizes)
    corners = np.hstack([top_left, top_left + sizes])
    origins = top_left + sizes // 2 if box_format == "cxcywh" else top_left
    rows = corners if box_format == "xyxy" else np.hstack([origins, sizes])
    write_dataset_files(tmp_path, create_label_files(format_name, rows.tolist()))
    expected = {"a.jpg": sorted(("cat", *row) for row in corners.tolist())}
    if box_format == NATIVE_BOX_FORMATS.get(format_name, "xywh"):
        assert get_boxes_by_image(load_readable_dataset(tmp_path)) == expected
    else:
        with pytest.raises(UserError, match=r"do not fit their image.*data\.box_format="):
            load_readable_dataset(tmp_path)
    assert get_boxes_by_image(load_readable_dataset(tmp_path, box_format=box_format)) == expected


def test_truncated_jpeg_is_rejected_on_load(tmp_path):
    image = write_image(
        write_dataset_files(tmp_path, {"a.xml": create_voc_xml(CAT_BOX)}) / "a.jpg", (400, 320)
    )
    image.write_bytes(image.read_bytes()[:-900])
    with pytest.raises(UserError, match=r"a\.jpg cannot be read"):
        load_readable_dataset(tmp_path)


def test_corrupt_zip_is_rejected(tmp_path):
    write_dataset_files(tmp_path / "set", {"a.xml": create_voc_xml(CAT_BOX)})
    archive = Path(shutil.make_archive(tmp_path / "set", "zip", tmp_path / "set"))
    content = archive.read_bytes()
    for corrupt_content in (content[:-30], content[:40] + b"\xff" * 50 + content[90:], b""):
        archive.write_bytes(corrupt_content)
        with pytest.raises(UserError, match=r"set\.zip cannot be unpacked"):
            load_readable_dataset(archive)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {"a.txt": YOLO_ROW, "b.txt": "", "classes.txt": "cat"},
            {"a.jpg": [CAT_BOX], "b.jpg": [], "c.jpg": []},
        ),
        ({"a.xml": create_voc_xml(CAT_BOX), "b.xml": ""}, {"a.jpg": [CAT_BOX], "b.jpg": []}),
    ],
)
def test_empty_label_file_is_background_and_missing_file_only_in_yolo(files, expected, tmp_path):
    for name in ("b.jpg", "c.jpg"):
        write_image(tmp_path / name)
    assert (
        get_boxes_by_image(load_readable_dataset(write_dataset_files(tmp_path, files))) == expected
    )


@pytest.mark.parametrize("orientation", [1, 3, 5, 6, 7, 8, 0, 99])
@pytest.mark.parametrize("coordinate_frame", ["oriented", "stored"])
def test_boxes_match_exif_rotated_image_in_either_coordinate_frame(
    orientation, coordinate_frame, tmp_path
):
    pixels, exif = np.zeros((80, 100, 3), np.uint8), Image.Exif()
    pixels[20:60, 10:40], exif[274] = 255, orientation
    Image.fromarray(pixels).save(tmp_path / "a.jpg", exif=exif, quality=100)
    oriented_image, size = read_image(tmp_path / "a.jpg")
    box = oriented_image.convert("L").point(lambda value: 255 * (value > 127)).getbbox()
    assert size == ((80, 100) if 5 <= orientation <= 8 else (100, 80))
    # A rotation by 180 degrees keeps the image size, so the frame cannot be inferred.
    uses_stored_frame = coordinate_frame == "stored" and orientation != 3
    write_file(
        tmp_path / "a.xml",
        create_voc_xml(("cat", 10, 20, 40, 60))
        if uses_stored_frame
        else create_voc_xml(("cat", *box), size=size),
    )
    assert get_boxes_by_image(load_readable_dataset(tmp_path)) == {"a.jpg": [("cat", *box)]}


@pytest.mark.parametrize(
    ("mode", "image_format"),
    [
        ("L", "JPEG"),
        ("CMYK", "JPEG"),
        ("P", "PNG"),
        ("RGBA", "PNG"),
        ("I;16", "PNG"),
        ("RGB", "WEBP"),
    ],
)
def test_any_image_format_with_jpg_suffix_is_read_as_rgb(mode, image_format, tmp_path):
    if mode == "I;16":
        image = Image.fromarray(np.full((80, 100), 102 * 257, np.uint16))
    else:
        image = Image.new("RGB", (100, 80), (102,) * 3).convert(mode)
    image.save(tmp_path / "a.jpg", image_format)
    write_file(tmp_path / "a.xml", create_voc_xml(CAT_BOX))
    assert get_boxes_by_image(load_readable_dataset(tmp_path)) == {"a.jpg": [CAT_BOX]}
    assert np.abs(np.asarray(read_image(tmp_path / "a.jpg")[0]) - np.full(3, 102)).max() <= 2


@needs_real_data
def test_exports_of_five_tools_have_the_same_273_boxes():
    root = REAL_DATA_DIRECTORY / "formats" / "same-100-images"
    exports = [
        get_boxes_by_image(load_readable_dataset(root / name, images=str(root / "images")))
        for name in ("voc", "coco", "darknet", "cvat", "labelme")
    ]
    tables = [[(name, *box) for name in sorted(boxes) for box in boxes[name]] for boxes in exports]
    for table in tables:
        assert len(table) == 273 and [row[:2] for row in table] == [row[:2] for row in tables[0]]
        assert (
            np.abs(np.array([row[2:] for row in table]) - [row[2:] for row in tables[0]]).max() <= 1
        )


@pytest.mark.parametrize("suffix", [".tif", ".png", ".webp"])
def test_exif_rotation_is_applied_once_to_non_jpeg_images(suffix, tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    path = write_image(tmp_path / f"a{suffix}", exif=exif)
    oriented_image, size = read_image(path)
    assert size == oriented_image.size == (80, 100)
    np.testing.assert_array_equal(oriented_image, ImageOps.exif_transpose(Image.open(path)))
