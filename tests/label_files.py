"""Small label files in each format. By default they describe `CAT_BOX` in the 100x80 `a.jpg`."""

import json

from support import get_boxes_by_image, load_readable_dataset, write_file, write_image

CAT_BOX = ("cat", 10, 20, 50, 60)
SECOND_CAT_BOX = ("cat", 60, 10, 90, 30)

# `CAT_BOX` in each format.
COCO_ANNOTATION = {"id": 0, "image_id": 7, "category_id": 1, "bbox": [10, 20, 40, 40]}
CREATEML_BOX = {"label": "cat", "coordinates": {"x": 30, "y": 40, "width": 40, "height": 40}}
CSV_TEXT = "filename,width,height,class,xmin,ymin,xmax,ymax\na.jpg,100,80,cat,10,20,50,60\n"
KITTI_ROW = "cat 0.00 0 -1.2 10 20 50 60 1.5 1.6 3.9 0.5 1.4 20.0 -1.1"
LABEL_STUDIO_BOX = {"x": 10, "y": 25, "width": 40, "height": 50}
VIA_RECTANGLE = {"name": "rect", "x": 10, "y": 20, "width": 40, "height": 40}
YOLO_ROW = "0 0.3 0.5 0.4 0.5"

YOLO_LANDMARKS = " 0.2 0.35 0.4 0.35 0.3 0.5 0.22 0.6 0.38 0.6"
OPEN_IMAGES_HEADER = "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf\n"
LFS_POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"
YAML_ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{level + 1}: &a{level + 1} [*a{level}, *a{level}]\n" for level in range(60)
)


def create_coco_json(name="a.jpg", categories=((1, "cat"),), **annotation):
    """Return a COCO file with one image and one annotation, whose fields `annotation` overrides."""
    return json.dumps(
        {
            "images": [{"id": 7, "file_name": name, "width": 100, "height": 80}],
            "annotations": [COCO_ANNOTATION | annotation],
            "categories": [{"id": category_id, "name": label} for category_id, label in categories],
        }
    )


def create_coco_with_sections(**sections):
    """Return the default COCO file with its top-level `sections` replaced."""
    return json.dumps(json.loads(create_coco_json()) | sections)


def create_labelme_json(*shapes):
    """Return a LabelMe file. Each of `shapes` is (shape type, points, group id)."""
    shapes = [
        {"label": "cat", "shape_type": shape_type, "points": points, "group_id": group_id}
        for shape_type, points, group_id in shapes
    ]
    return json.dumps(
        {"shapes": shapes, "imagePath": "..\\old\\a.jpg", "imageWidth": 100, "imageHeight": 80}
    )


def create_cvat_xml(shapes_xml):
    image = f'<image name="a.jpg" width="100" height="80">{shapes_xml}</image>'
    return f"<annotations><version>1.1</version>{image}</annotations>"


def create_label_studio_json(*values, image="/data/upload/3/1f3a9c0e-a.jpg", other_annotations=()):
    """Return one task, whose last annotation has a result with the same id for each of `values`."""
    size = {"original_width": 100, "original_height": 80}
    results = [{"id": "same", "value": value, **size} for value in values]
    annotations = [*other_annotations, {"result": results}]
    return json.dumps([{"data": {"photo": image}, "annotations": annotations}])


def create_via_json(shape, **attributes):
    regions = [{"shape_attributes": shape, "region_attributes": attributes or {"what": "cat"}}]
    return json.dumps({"a.jpg123": {"filename": "a.jpg", "regions": regions}})


def create_hugging_face_files(**objects):
    return {"metadata.jsonl": json.dumps({"file_name": "a.jpg", "objects": objects})}


def create_yolo_files(row):
    return {"a.txt": row, "classes.txt": "cat"}


def write_dataset_files(directory, files):
    """Write the image `a.jpg` and `files`, {relative path: content}. Return `directory`."""
    write_image(directory / "a.jpg")
    for name, content in files.items():
        write_file(directory / name, content)
    return directory


def assert_loads_cat_box(directory, expected_format):
    """Assert that `directory` is detected as `expected_format` and contains only `CAT_BOX`."""
    dataset = load_readable_dataset(directory)
    actual = dataset.format, dataset.classes, get_boxes_by_image(dataset)
    assert actual == (expected_format, ("cat",), {"a.jpg": [CAT_BOX]}), actual
