"""Read converted datasets with third-party libraries, for `benchmarks.third_party_readers`.

Each reader takes a dataset directory that is named after its format.
"""

import argparse
import json
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote

import numpy as np

TOLERANCE = 0.02  # pixels

Annotation = tuple[str, str, Sequence[float]]  # image path, class name, corners


def read_with_pycocotools(root: Path) -> Iterator[Annotation]:
    from pycocotools.coco import COCO

    for file in root.glob("annotations/*.json"):
        coco = COCO(file)
        for annotation in coco.anns.values():
            x, y, width, height = annotation["bbox"]
            image_path = coco.imgs[annotation["image_id"]]["file_name"]
            class_name = coco.cats[annotation["category_id"]]["name"]
            yield image_path, class_name, (x, y, x + width, y + height)


def read_with_supervision(root: Path) -> Iterator[Annotation]:
    from supervision import DetectionDataset

    for split in [directory.name for directory in root.glob("images/*")] or ["all"]:
        images = str(root / "images" / split)
        if root.name == "coco":
            annotations = root / "annotations" / f"instances_{split}.json"
            dataset = DetectionDataset.from_coco(images, str(annotations))
        elif root.name == "yolo":
            annotations = root / "labels" / split
            dataset = DetectionDataset.from_yolo(images, str(annotations), str(root / "data.yaml"))
        else:
            directories = str(root / "JPEGImages"), str(root / "Annotations")
            dataset = DetectionDataset.from_pascal_voc(*directories)
        # supervision counts VOC pixels from 1.
        offset = np.array([1, 1, 0, 0]) if root.name == "voc" else np.zeros(4)
        for image_path, detections in dataset.annotations.items():
            assert detections.class_id is not None
            for box, class_id in zip(detections.xyxy + offset, detections.class_id, strict=True):
                yield image_path, dataset.classes[class_id], box.tolist()


def read_with_datumaro(root: Path) -> Iterator[Annotation]:
    import datumaro

    format_name = "coco_instances" if root.name == "coco" else root.name
    dataset = datumaro.Dataset.import_from(str(root), format_name)
    labels = dataset.categories()[datumaro.AnnotationType.label]
    for item in dataset:
        assert Path(item.media.path).is_file(), f"Datumaro's path {item.media.path} is not a file."
        for annotation in item.annotations:
            if annotation.type == datumaro.AnnotationType.bbox:
                yield item.media.path, labels[annotation.label].name, annotation.points


def read_with_label_studio(root: Path) -> Iterator[Annotation]:
    """Validate each task against the label configuration, and read it through a COCO export."""
    from label_studio_sdk.converter import Converter
    from label_studio_sdk.label_interface import LabelInterface

    config = (root / "label_config.xml").read_text(encoding="utf-8")
    interface = LabelInterface(config)
    interface.validate()
    for file in root.glob("*.json"):
        if file.stem not in ("train", "val", "test"):
            continue
        for task in json.loads(file.read_bytes()):
            for annotation in task.get("annotations") or task["predictions"]:
                assert all(map(interface.validate_region, annotation["result"])), task["data"]
        coco_root = root.with_name("from_label_studio") / file.stem
        converter = Converter(config, str(root), download_resources=False)
        converter.convert_to_coco(str(file), str(coco_root / "annotations"), is_dir=False)
        for image_path, class_name, box in read_with_pycocotools(coco_root):
            yield unquote(image_path), class_name, box


READERS = {
    "pycocotools": (read_with_pycocotools, ["coco"]),
    "supervision": (read_with_supervision, ["coco", "yolo", "voc"]),
    "datumaro": (read_with_datumaro, ["coco", "yolo", "voc", "cvat"]),
    "label_studio": (read_with_label_studio, ["label_studio"]),
}
FORMATS = sorted({name for _, format_names in READERS.values() for name in format_names})


def compare_annotations(name: str, annotations: Iterable[Annotation], expected_file: Path) -> bool:
    """Print how `annotations` differ from the rows of `expected_file`, and return if they agree."""
    expected_rows = json.loads(expected_file.read_bytes())
    boxes_by_key = defaultdict(list)
    for image_path, class_name, box in annotations:
        boxes_by_key[Path(image_path).name, class_name].append(box)
    max_error = 0.0
    for image_name, class_name, *expected_box in expected_rows:
        candidates = boxes_by_key.get((image_name, class_name), [[np.inf]])
        max_error = max(max_error, np.abs(np.subtract(candidates, expected_box)).max(axis=1).min())
    box_count = sum(map(len, boxes_by_key.values()))
    print(f"{name}: {box_count} of {len(expected_rows)} boxes, maximum error {max_error:.3f} px")
    return box_count == len(expected_rows) and max_error <= TOLERANCE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="has FORMAT/ and FORMAT.json for each format")
    directory = parser.parse_args().directory
    agreements = [
        compare_annotations(
            f"{reader_name}, {name}", read_dataset(directory / name), directory / f"{name}.json"
        )
        for reader_name, (read_dataset, format_names) in READERS.items()
        for name in format_names
    ]
    sys.exit(not all(agreements))


if __name__ == "__main__":
    main()
