"""Builders of small dataset directories for the ingestion tests."""

import json

from support import create_voc_xml, write_file, write_image

BOX = (10, 20, 50, 60)
OTHER_BOX = (60, 10, 90, 30)
CAT, DOG = ("cat", *BOX), ("dog", *OTHER_BOX)
ROW = "0 0.3 0.5 0.4 0.5"
XML = create_voc_xml(("cat", *BOX))
CLASS_LIST = {"classes.txt": "cat"}


def write_voc_dataset(directory, *names):
    write_image(directory / "a.jpg")
    write_file(
        directory / "a.xml",
        create_voc_xml(*[(name, index, *BOX[1:]) for index, name in enumerate(names)]),
    )
    return directory


def write_files(root, files):
    for name, content in files.items():
        write_image(root / name) if content is None else write_file(root / name, content)
    return root


def create_yolo_files(*names):
    """Return images and YOLO labels: under `labels` for those under `images`, else beside them."""
    files = {f"{name}.jpg": None for name in names}
    return files | {f"{name.replace('images', 'labels')}.txt": ROW for name in names}


def create_voc_files(*names):
    return {f"{name}.jpg": None for name in names} | {f"{name}.xml": XML for name in names}


def create_coco_json(*images, score=None):
    """Return a COCO file. Each of `images` is (file name, class name, box)."""
    names = sorted({name for _, name, _ in images})
    boxes = [
        {"image_id": index, "category_id": names.index(name), "bbox": [x, y, x2 - x, y2 - y]}
        for index, (_, name, (x, y, x2, y2)) in enumerate(images)
    ]
    content = {
        "images": [{"id": index, "file_name": image[0]} for index, image in enumerate(images)],
        "categories": [{"id": index, "name": name} for index, name in enumerate(names)],
    }
    return json.dumps(content | {"annotations": [box | {"score": score} for box in boxes]})


def get_stems_by_split(dataset):
    return [
        " ".join(sorted(sample.path.stem for sample in samples))
        for samples in dataset.splits.values()
    ]
