"""Reads the input datasets, and pseudo-labels their training splits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from tqdm import tqdm

import yolight
from recipes.face_mask import labelling
from recipes.face_mask.annotations import (
    BARE,
    CLASSES,
    IGNORED,
    Annotations,
    LabelledFile,
    get_image_size,
    read_image,
)
from recipes.face_mask.face_crops import CropFile, locate_face
from recipes.face_mask.yunet import FaceDetector
from yolight.errors import require
from yolight.structures.detections import Detections
from yolight.structures.samples import Dataset, Sample
from yolight.system.process import map_in_threads

PERSON_CLASS = "person"
MIN_PEOPLE_BOX_COUNT = 3  # the corpus has enough images with fewer faces
MAX_CROP_COUNT = 8000
PORTRAIT_VIEW_SIDE = 320
HARD_NEGATIVE_THRESHOLD = 0.2

type Teacher = Callable[[np.ndarray], Detections]
type LabellingRule = Callable[[np.ndarray, Annotations, FaceDetector], Annotations]


@dataclass(frozen=True)
class InputDirectories:
    """The roots of the input datasets. README.md describes each."""

    face_mask: Path
    bare_faces: Path
    people: Path
    fairface: Path
    corpus: Path


@dataclass(frozen=True)
class LabelledInputs:
    """The input images with their face annotations, grouped by source."""

    masks: list[LabelledFile]
    portraits: list[LabelledFile]
    people: list[LabelledFile]
    faces: list[LabelledFile]
    background: list[LabelledFile]
    hard_background: list[LabelledFile]
    crops: list[CropFile]
    validation: list[Sample]  # the face-mask dataset's own split, with label columns as in CLASSES


def label_inputs(
    directories: InputDirectories, detector: FaceDetector, teacher: Teacher
) -> LabelledInputs:
    """Validate every input, then label it with YuNet (`detector`) and the second `teacher`."""
    masks = _load_face_dataset(directories.face_mask)
    require(
        masks.val and sorted(masks.classes) == sorted(CLASSES),
        f"--face-mask={directories.face_mask} must have a val split and the classes "
        f"{', '.join(CLASSES)}.",
    )
    masks = masks.with_class_order(CLASSES)
    portraits = _load_face_dataset(directories.bare_faces)
    people = _load_face_dataset(directories.people)
    corpus = yolight.load_dataset(directories.corpus)
    require(
        PERSON_CLASS in corpus.classes,
        f"--corpus={directories.corpus} has no class '{PERSON_CLASS}'. Give a dataset that has it.",
    )
    crop_paths = sorted(directories.fairface.rglob("*.jpg"))[:MAX_CROP_COUNT]
    located = map_with_progress(partial(locate_face, detector=detector), crop_paths, "fairface")
    crops = [crop for crop in located if crop]
    require(
        crops,
        f"--fairface={directories.fairface} has {len(crop_paths)} .jpg files, and YuNet detects a "
        "face in none. Give a directory of tight face crops.",
    )

    def relabel_dataset(
        name: str, dataset: Dataset, rule: LabellingRule, min_box_count: int = 0
    ) -> list[LabelledFile]:
        samples = [sample for sample in dataset.train if len(sample.boxes) >= min_box_count]
        label = partial(_relabel_sample, classes=dataset.classes, rule=rule, detector=detector)
        return map_with_progress(label, samples, name)

    person_index = corpus.classes.index(PERSON_CLASS)
    label = partial(_label_corpus, person_index=person_index, detector=detector, teacher=teacher)
    results = map_with_progress(label, corpus.train, "corpus")
    faces, background, hard_background = (
        [file for source, file in results if source == name]
        for name in ("faces", "background", "hard_background")
    )
    return LabelledInputs(
        masks=relabel_dataset("masks", masks, _label_masks),
        portraits=relabel_dataset("portraits", portraits, _label_portrait),
        people=relabel_dataset("people", people, _label_people, MIN_PEOPLE_BOX_COUNT),
        faces=faces,
        background=background,
        hard_background=hard_background,
        crops=crops,
        validation=masks.val,
    )


def map_with_progress[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], description: str
) -> list[Result]:
    """Map `function` over `items` on every core, in order, with a progress bar."""
    return list(tqdm(map_in_threads(function, items), description, len(items), disable=None))


def _load_face_dataset(root: Path) -> Dataset:
    dataset = yolight.load_dataset(root)
    unknown = sorted(set(dataset.classes) - set(CLASSES))
    require(not unknown, f"{root} has the classes {unknown}. Allowed: {', '.join(CLASSES)}.")
    return dataset


def _read_sample(sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    """Return the image, downscaled if it is large, and the boxes [N, 4] in its coordinates."""
    image = read_image(sample.path)
    return image, sample.boxes * np.tile(np.divide(get_image_size(image), sample.size), 2)


def _create_file(sample: Sample, image: np.ndarray, annotations: Annotations) -> LabelledFile:
    size = get_image_size(image)
    return LabelledFile(sample.path, size, annotations.clip_boxes(size))


def _relabel_sample(
    sample: Sample, classes: Sequence[str], rule: LabellingRule, detector: FaceDetector
) -> LabelledFile:
    image, boxes = _read_sample(sample)
    class_map = np.array([CLASSES.index(name) for name in classes])
    class_ids = np.where(sample.ignored, IGNORED, class_map[sample.labels.argmax(1)])
    return _create_file(sample, image, rule(image, Annotations(boxes, class_ids), detector))


def _label_masks(image: np.ndarray, original: Annotations, detector: FaceDetector) -> Annotations:
    detected = labelling.detect_with_augmentation(detector, image)
    return labelling.ignore_unlabelled_faces(original, detected)


def _label_people(image: np.ndarray, original: Annotations, detector: FaceDetector) -> Annotations:
    detected = labelling.detect_with_augmentation(detector, image)
    return labelling.relabel_bare_faces(original, detected)


def _label_portrait(
    image: np.ndarray, original: Annotations, detector: FaceDetector
) -> Annotations:
    boxes = labelling.convert_box_style(detector(image, PORTRAIT_VIEW_SIDE).boxes)
    return labelling.refine_boxes(original, boxes)


def _label_corpus(
    sample: Sample, person_index: int, detector: FaceDetector, teacher: Teacher
) -> tuple[str, LabelledFile]:
    """Return the name of the source that the image belongs to, and its face annotations."""
    image, boxes = _read_sample(sample)
    person_boxes = boxes[sample.labels[:, person_index] | sample.ignored]
    teacher_detections = teacher(image)
    annotations = Annotations.create_empty()
    if len(person_boxes):
        detected = labelling.detect_with_augmentation(detector, image)
        annotations = labelling.label_corpus_faces(person_boxes, detected, teacher_detections)
    file = _create_file(sample, image, annotations)

    if BARE in file.annotations.class_ids:
        return "faces", file
    has_false_positive = (teacher_detections.scores > HARD_NEGATIVE_THRESHOLD).any()
    is_hard = has_false_positive and not len(file.annotations.boxes)
    return "hard_background" if is_hard else "background", file
