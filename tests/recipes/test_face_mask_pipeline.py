"""The face-mask recipe from its inputs to the package, with stub teachers."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file
from support import REPOSITORY_ROOT, create_texture_image, create_voc_xml, write_file

import yolight
from recipes.face_mask import package_model
from recipes.face_mask.annotations import CLASSES
from recipes.face_mask.build_dataset import build_dataset
from recipes.face_mask.inputs import InputDirectories
from recipes.face_mask.yunet import Faces
from yolight.geometry.box_ops_numpy import compute_pairwise_iou

SIZE = (256, 192)
FACE_BOX = (96, 48, 160, 144)  # where the stub YuNet detects a face
PHOTOGRAPH = REPOSITORY_ROOT / "docs" / "figures" / "faces.jpg"


def detect_central_face(image, long_side):
    height, width = image.shape[:2]
    box = np.array([[0.375, 0.25, 0.625, 0.75]]) * (width, height, width, height)
    landmarks = np.array([[(0.44, 0.4), (0.56, 0.4), (0.5, 0.5), (0.45, 0.62), (0.55, 0.62)]])
    return Faces(box, np.array([0.9]), landmarks * (width, height))


def detect_face_in_dark_image(image):
    count = int(image.mean() < 10)
    return yolight.Detections(np.array([FACE_BOX], float)[:count], np.eye(3)[2:][:count], CLASSES)


def write_sample(path, image, *objects):
    write_file(path.with_suffix(".xml"), create_voc_xml(*objects, size=image.size))
    image.save(path)


@pytest.fixture(scope="module")
def directories(tmp_path_factory):
    """int8 calibration needs images in which the model detects faces, so most are a photograph."""
    root = tmp_path_factory.mktemp("face_inputs")
    photograph = Image.open(PHOTOGRAPH).convert("RGB").resize(SIZE)
    corners = [(0, 0, 30, 30), (220, 0, 250, 30), (0, 160, 30, 190)]
    masks = [(name, *box) for name, box in zip(CLASSES, corners, strict=True)]
    bare = [("without_mask", *box) for box in (FACE_BOX, *corners[:2])]
    write_sample(root / "masks/train/a.jpg", photograph, *masks)
    write_sample(root / "masks/val/b.jpg", photograph.transpose(Image.FLIP_LEFT_RIGHT), *masks)
    write_sample(root / "portraits/train/a.jpg", photograph, bare[0])
    write_sample(root / "people/train/a.jpg", photograph, *bare)
    write_sample(root / "corpus/train/person.jpg", photograph, ("person", 60, 20, 200, 190))
    write_sample(root / "corpus/train/dog.jpg", create_texture_image(0, SIZE), ("dog", *FACE_BOX))
    write_sample(root / "corpus/train/dark.jpg", Image.new("RGB", SIZE), ("dog", *FACE_BOX))
    (root / "crops").mkdir()
    photograph.save(root / "crops/a.jpg")
    names = ("masks", "portraits", "people", "crops", "corpus")
    return InputDirectories(*(root / name for name in names))


def detect_faces(image, long_side):
    """As `detect_central_face`, but in a square image, which is a crop, the face is large."""
    faces = detect_central_face(image, long_side)
    is_crop = image.shape[0] == image.shape[1]
    return faces._replace(boxes=np.array([[34.0, 28, 94, 100]])) if is_crop else faces


def build_small_dataset(directories, output_directory, **options):
    build_dataset(directories, detect_faces, detect_face_in_dark_image, output_directory, **options)


@pytest.fixture(scope="module")
def dataset_directory(directories, tmp_path_factory):
    directory = tmp_path_factory.mktemp("face_dataset")
    build_small_dataset(directories, directory, image_count=20)
    return directory


def get_source(sample):
    return sample.path.stem.rpartition("_")[0]


def test_dataset_has_the_expected_percentages_negatives_and_model_labelled_flags(dataset_directory):
    dataset = yolight.load_dataset(dataset_directory)
    assert dataset.classes == CLASSES
    single = ("faces_degraded", "hard_background", "portraits", "masks_degraded", "closeups")
    expected = {"faces": 6, "background": 2, "people": 2, "masks": 2, "swapped": 2, "crowds": 1}
    assert Counter(map(get_source, dataset.train)) == expected | dict.fromkeys(single, 1)
    for sample in dataset.train:
        source = get_source(sample)
        assert (len(sample.boxes) == 0) == source.endswith("background")
        assert sample.is_model_labelled == (not source.startswith(("masks", "background", "hard")))
        if source == "faces":
            assert list(sample.iterate_objects()) == [(2, [96, 61, 162, 147], False)]
        if source == "masks":
            assert sample.ignored.tolist() == [False, False, False, True]
    (validation,) = dataset.val
    assert validation.labels.tolist() == np.eye(3, dtype=bool).tolist()
    assert not validation.is_model_labelled


def test_a_seed_reproduces_the_dataset(directories, dataset_directory, tmp_path):
    def read_files(root):
        paths = [*root.rglob("*.jpg"), *root.rglob("*.xml")]
        return {path.relative_to(root): path.read_bytes() for path in paths}

    build_small_dataset(directories, tmp_path, image_count=20)
    assert read_files(tmp_path) == read_files(dataset_directory)


def test_bad_arguments_are_refused(directories, tmp_path):
    with pytest.raises(yolight.UserError, match="no class 'person'"):
        build_small_dataset(replace(directories, corpus=directories.people), tmp_path / "a")
    with pytest.raises(yolight.UserError, match=r"0 \.jpg files"):
        build_small_dataset(replace(directories, fairface=tmp_path / "missing"), tmp_path / "b")
    with pytest.raises(yolight.UserError, match="inside"):
        build_small_dataset(directories, directories.corpus / "output")
    notes = write_file(tmp_path / "c/notes.txt", "mine")
    with pytest.raises(yolight.UserError, match=r"notes\.txt"):
        build_small_dataset(directories, notes.parent)


def test_a_run_is_trained_and_packaged(dataset_directory, tmp_path):
    # Two steps from the default network detect nothing, and int8 could not be calibrated.
    run = yolight.train(
        experiment="face_mask",
        weights="packaged",
        data=dataset_directory,
        steps=2,
        batch_size=2,
        image_size=256,
        augment={"canvas": 128},
        trainer={"accelerator": "cpu", "precision": "32-true"},
        out=tmp_path / "run",
    )
    output = tmp_path / "package"
    arguments = [str(run.path), f"--dataset={dataset_directory}", f"--out={output}"]
    package_model.main([*arguments, "--thresholds", "0.25", "0.3", "0.35"])

    tensors = load_file(output / "face_mask.safetensors").values()
    assert {tensor.dtype.name for tensor in tensors if tensor.ndim == 4} == {"float16"}
    packaged = yolight.Detector.load(output / "face_mask.onnx")
    assert packaged.thresholds == dict(zip(CLASSES, (0.25, 0.3, 0.35), strict=True))
    expected = yolight.Detector.load("packaged", threshold=0.5, image_size=256)(PHOTOGRAPH)
    assert len(expected)
    assert compute_pairwise_iou(expected.boxes, packaged(PHOTOGRAPH).boxes).max(1).min() > 0.7
