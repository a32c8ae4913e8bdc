"""Build the pretraining corpus as a COCO-format dataset with COCO's 80 classes.

    python recipes/coco/build_corpus.py CLONES OUT

CLONES holds a full `git clone` of each repository in `SOURCES`. Only image and label blobs are read
from them. A teacher model adds the objects that a source does not label; each such annotation has
`"model_labelled": true`. README.md in this directory describes the sources.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path, PurePosixPath

import numpy as np
from tqdm import tqdm

from yolight import Detections, Detector, UserError
from yolight.datasets.formats.provenance import CHECKSUM_FIELD
from yolight.datasets.loading import load_dataset
from yolight.datasets.spec import DataSpec
from yolight.datasets.writer import require_dedicated_directory, write_dataset
from yolight.errors import require
from yolight.geometry.box_ops_numpy import compute_pairwise_iou
from yolight.structures.samples import Dataset, Sample
from yolight.system.output_directory import OutputDirectory

CLASS_NAMES = (
    "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,"
    "stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,"
    "backpack,umbrella,handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,baseball bat,"
    "baseball glove,skateboard,surfboard,tennis racket,bottle,wine glass,cup,fork,knife,spoon,bowl,"
    "banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,couch,"
    "potted plant,bed,dining table,toilet,tv,laptop,mouse,remote,keyboard,cell phone,microwave,"
    "oven,toaster,sink,refrigerator,book,clock,vase,scissors,teddy bear,hair drier,toothbrush"
)
CLASSES = tuple(CLASS_NAMES.split(","))
UNUSED_CATEGORY_IDS = (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)
CATEGORY_IDS = [number for number in range(1, 91) if number not in UNUSED_CATEGORY_IDS]
VOC_TO_COCO = {
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "motorbike": "motorcycle",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
}

DEFAULT_TEACHER = "hf:facebook/detr-resnet-50"
LABEL_THRESHOLD = 0.9
IGNORE_THRESHOLD = 0.75  # a detection between the two thresholds becomes an ignored region
DUPLICATE_IOU_THRESHOLD = 0.45  # a detection that overlaps an existing box this much is dropped
VALIDATION_INTERVAL = 10  # of the fully labelled images


@dataclass(frozen=True)
class Source:
    """A repository's images and labels.

    Attributes:
        complete_class_count: How many of the first `CLASSES` are labelled exhaustively.
        has_category_ids: Whether rows are `image_id category_id x y w h`, and not YOLO's own.
    """

    repository: str
    image_directory: str
    label_directory: str
    label_format: str
    complete_class_count: int
    has_category_ids: bool = False

    @property
    def name(self) -> str:
        return PurePosixPath(self.repository).name


SOURCES = (
    Source("Tdzdele/COCO3200-Dataset", "images/train2017", "labels/train2017", "yolo", 80),
    Source(
        "dyuan459/Efficient-Robust-Object-Detection-1",
        "images/train",
        "labels/train",
        "yolo",
        70,
        has_category_ids=True,
    ),
    Source(
        "nader-bitstrapped-com/pascal-voc-2012",
        "VOCdevkit/VOC2012/JPEGImages",
        "VOCdevkit/VOC2012/Annotations",
        "voc",
        0,  # some images label only people
    ),
)
LABEL_SUFFIXES = {"yolo": ".txt", "voc": ".xml"}


def list_blobs(clone: Path, directory: str, suffix: str) -> dict[str, str]:
    """Map the stem of each file that was ever in `directory` to the SHA of its newest version."""
    options = ["--all", "--reverse", "--raw", "--no-abbrev", "--no-renames", "--diff-filter=AM"]
    command = ["git", "-C", str(clone), "log", *options, "--format=", "--", directory]
    rows = [line.split(maxsplit=5) for line in subprocess.check_output(command).splitlines()]
    shas = {PurePosixPath(row[5].decode()): row[3].decode() for row in rows if row}
    return {path.stem: sha for path, sha in shas.items() if path.suffix == suffix}


def export_blobs(clone: Path, shas: dict[Path, str]) -> None:
    """Write each blob of `shas` to its path."""
    command = ["git", "-C", str(clone), "cat-file", "--batch"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdin and process.stdout
        for path, sha in tqdm(shas.items(), f"Reading {clone.name}", leave=False, disable=None):
            process.stdin.write(f"{sha}\n".encode())
            process.stdin.flush()
            header = process.stdout.readline().split()  # SHA, type, size
            require(len(header) == 3, f"{clone} lacks the blob {sha}. Clone it without --filter.")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(process.stdout.read(int(header[2]) + 1)[:-1])


def convert_category_rows(label_file: Path) -> None:
    """Rewrite `image_id category_id x y w h` rows as YOLO rows, with an index into `CLASSES`."""
    rows = [line.split()[-5:] for line in label_file.read_text().splitlines() if line.strip()]
    lines = [f"{CATEGORY_IDS.index(int(float(row[0])))} {' '.join(row[1:])}\n" for row in rows]
    label_file.write_text("".join(lines))


def load_source(
    source: Source, clone: Path, root: Path, seen_stems: set[str], max_images: int | None
) -> list[Sample]:
    """Export `source` to `root`, and return its samples by file name, labelled by `CLASSES`.

    Images in `seen_stems` are skipped, and the others are added to it.
    """
    suffix = LABEL_SUFFIXES[source.label_format]
    image_shas = list_blobs(clone, source.image_directory, ".jpg")
    label_shas = list_blobs(clone, source.label_directory, suffix)
    stems = sorted(image_shas.keys() - seen_stems)[:max_images]
    require(stems, f"{clone} has no new .jpg file under {source.image_directory}.")
    seen_stems.update(stems)
    image_files = {root / "images" / f"{stem}.jpg": image_shas[stem] for stem in stems}
    label_files = {
        root / "labels" / f"{stem}{suffix}": label_shas[stem]
        for stem in stems
        if stem in label_shas
    }
    export_blobs(clone, image_files | label_files)
    if source.has_category_ids:
        for label_file in label_files:
            convert_category_rows(label_file)

    names = list(CLASSES) if source.label_format == "yolo" else None
    dataset = load_dataset(DataSpec(root, format=source.label_format, names=names, partial=True))
    dataset.require_readable()
    class_indices = [CLASSES.index(VOC_TO_COCO.get(name, name)) for name in dataset.classes]
    to_coco = np.eye(len(CLASSES), dtype=bool)[class_indices]  # [source classes, 80]
    samples = sorted(dataset.samples, key=lambda sample: sample.file)
    return [replace(sample, labels=sample.labels @ to_coco) for sample in samples]


def add_detections(sample: Sample, detections: Detections, complete_class_count: int) -> Sample:
    """Append to `sample` the `detections`, by `CLASSES`, that its own labels do not cover."""
    max_ious = compute_pairwise_iou(detections.boxes, sample.boxes).max(1, initial=0)
    is_new = max_ious < DUPLICATE_IOU_THRESHOLD
    if len(sample.boxes):  # otherwise the image's label file may be missing
        is_new &= detections.class_ids >= complete_class_count
    detections = detections[is_new]
    is_ignored = detections.scores < LABEL_THRESHOLD
    added = Sample.from_detections(sample.file, sample.size, detections, ignored=is_ignored)
    return replace(
        sample,
        boxes=np.vstack([sample.boxes, added.boxes]),
        labels=np.vstack([sample.labels, added.labels]),
        ignored=np.concatenate([sample.ignored, added.ignored]),
        is_model_labelled=bool(len(added.boxes)),
    )


def complete_labels(samples: list[Sample], source: Source, teacher: Detector) -> list[Sample]:
    """Return `samples` with the teacher's additional boxes after their own."""
    columns = [teacher.classes.index(name) for name in CLASSES]
    stream = teacher.stream((sample.file for sample in samples), classes=CLASSES)
    progress = tqdm(stream, f"Labelling {source.name}", len(samples), leave=False, disable=None)
    completed = []
    for sample, detections in zip(samples, progress, strict=True):
        detections = detections.with_scores(detections.class_scores[:, columns], CLASSES)
        completed.append(add_detections(sample, detections, source.complete_class_count))
    return completed


def mark_added_boxes(label_file: Path, originals: list[Sample], completed: list[Sample]) -> None:
    """Mark the teacher's annotations in `label_file`, which lists the boxes of `completed`."""
    flags = chain.from_iterable(
        np.nonzero(sample.labels)[0] >= len(original.boxes)
        for original, sample in zip(originals, completed, strict=True)
    )
    content = json.loads(label_file.read_bytes())
    for annotation, is_added in zip(content["annotations"], flags, strict=True):
        if is_added:
            annotation[CHECKSUM_FIELD] = True
    label_file.write_text(json.dumps(content))


def build_corpus(clones: Path, out: Path, teacher_name: str, max_images: int | None) -> Dataset:
    """Write the corpus to `out`, and return it."""
    for source in SOURCES:
        require(
            (clones / source.name).is_dir(),
            f"{clones / source.name} does not exist. Run in {clones}: "
            f"git clone https://github.com/{source.repository}",
        )
    with (
        OutputDirectory(out, "convert", [clones]) as output,
        tempfile.TemporaryDirectory() as temporary_directory,
    ):
        require_dedicated_directory(output)
        teacher = Detector.load(teacher_name, threshold=IGNORE_THRESHOLD)
        unknown_classes = [name for name in CLASSES if name not in teacher.classes]
        require(not unknown_classes, f"--teacher={teacher_name} lacks {unknown_classes}.")
        originals: list[Sample] = []
        train: list[Sample] = []
        val: list[Sample] = []
        seen_stems: set[str] = set()
        for source in SOURCES:
            root = Path(temporary_directory, source.name)
            samples = load_source(source, clones / source.name, root, seen_stems, max_images)
            if source.complete_class_count == len(CLASSES):
                val += samples[::VALIDATION_INTERVAL]
                del samples[::VALIDATION_INTERVAL]
                train += samples
            else:
                train += complete_labels(samples, source, teacher)
            originals += samples
        category_ids = dict(zip(CLASSES, CATEGORY_IDS, strict=True))
        dataset = Dataset("coco", CLASSES, train, val, [], category_ids=category_ids)
        write_dataset(dataset, "coco", output, apply_orientation=True)
        mark_added_boxes(output.prepare_file("annotations/instances_train.json"), originals, train)
    return dataset


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Build the pretraining corpus.")
    parser.add_argument("clones", type=Path, help="the directory that holds the three clones")
    parser.add_argument("out", type=Path, help="the dataset's directory")
    parser.add_argument("--teacher", default=DEFAULT_TEACHER, help="default: %(default)s")
    parser.add_argument("--max-images", type=int, help="per source, for a trial run")
    options = parser.parse_args(arguments)
    if options.max_images is not None and options.max_images < 1:
        parser.error(f"--max-images={options.max_images} must be positive.")
    try:
        dataset = build_corpus(options.clones, options.out, options.teacher, options.max_images)
    except (UserError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
    print(dataset.format_summary())


if __name__ == "__main__":
    main()
