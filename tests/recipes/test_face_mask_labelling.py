"""The face-mask recipe's labelling rules and synthesis, against answers computed by hand."""

from collections import Counter

import numpy as np
import pytest
from PIL import Image

from recipes.face_mask import face_crops, labelling
from recipes.face_mask.annotations import (
    BARE,
    CLASSES,
    IGNORED,
    INCORRECTLY_MASKED,
    MASKED,
    Annotations,
    LabelledImage,
)
from recipes.face_mask.crowds import create_crowd, extract_sprites, resolve_occlusion
from recipes.face_mask.face_swap import paste_crop
from recipes.face_mask.labelling import ScoredBoxes
from recipes.face_mask.sources import PERCENTAGES, Source, sample_files
from recipes.face_mask.yunet import Faces, decode_outputs
from yolight import Detections

PERSON = np.array([[0.0, 0, 100, 200]])
ON_PERSON, OFF_PERSON = [20, 20, 60, 60], [220, 20, 260, 60]


def create_scored_boxes(*rows):
    rows = np.array(rows, float).reshape(-1, 5)
    return ScoredBoxes(rows[:, :4], rows[:, 4])


def create_annotations(*rows):
    rows = np.array(rows, float).reshape(-1, 5)
    return Annotations(rows[:, :4], rows[:, 4].astype(int))


def get_rows(annotations):
    return np.column_stack([annotations.boxes, annotations.class_ids]).tolist()


def get_bounding_box(mask):
    rows, columns = np.nonzero(mask)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]


def test_yunet_outputs_decode_to_pixels_and_duplicates_are_suppressed():
    outputs = {
        f"{name}_{stride}": np.zeros((1, (64 // stride) * (32 // stride), width), np.float32)
        for stride in (8, 16, 32)
        for name, width in {"cls": 1, "obj": 1, "bbox": 4, "kps": 10}.items()
    }
    assert decode_outputs(outputs, 64).boxes.shape == (0, 4)
    # Cell 6 at stride 16 is row 1, column 2. Cell 1 at stride 32 predicts nearly the same box.
    outputs["cls_16"][0, 6], outputs["obj_16"][0, 6] = 0.9, 0.5
    outputs["bbox_16"][0, 6], outputs["kps_16"][0, 6] = (0.5, 0, 0, np.log(2)), 0.25
    outputs["cls_32"][0, 1], outputs["obj_32"][0, 1] = 0.5, 0.5
    outputs["bbox_32"][0, 1] = (0.25, 0.5, np.log(0.6), 0)
    faces = decode_outputs(outputs, 64)
    np.testing.assert_allclose(faces.boxes, [[32, 0, 48, 32]], atol=1e-4)
    np.testing.assert_allclose(faces.scores, [0.45], atol=1e-6)
    np.testing.assert_allclose(faces.landmarks, [[[36, 20]] * 5])


def test_fusion_weights_boxes_by_squared_score_and_averages_the_best_three_views():
    views = [
        create_scored_boxes([0, 0, 100, 100, 0.8], [300, 0, 340, 40, 0.9]),
        create_scored_boxes([10, 0, 110, 100, 0.4]),
        create_scored_boxes(),
        create_scored_boxes(),
    ]
    boxes, scores = labelling.fuse_views(views)
    np.testing.assert_allclose(boxes, [[300, 0, 340, 40], [2, 0, 102, 100]])
    np.testing.assert_allclose(scores, [0.9 / 3, 1.2 / 3])


def test_flipped_views_map_back_and_boxes_get_the_dataset_style():
    def detect_white_region(image, long_side):
        box = get_bounding_box(image[..., 0] > 0)
        return Faces(np.array([box], float), np.array([0.6]), np.zeros((1, 5, 2)))

    image = np.zeros((200, 400, 3), np.uint8)
    image[50:150, 10:110] = 255
    boxes, scores = labelling.detect_with_augmentation(detect_white_region, image)
    np.testing.assert_allclose(boxes, [[10, 64, 113, 153]])
    np.testing.assert_allclose(scores, [0.6])


@pytest.mark.parametrize(
    ("box", "yunet_score", "teacher_scores", "expected"),
    [
        (ON_PERSON, 0.40, None, [BARE]),
        (ON_PERSON, 0.36, None, [IGNORED]),
        (ON_PERSON, 0.15, None, [IGNORED]),
        (ON_PERSON, 0.13, None, []),
        (ON_PERSON, 0.21, [0, 0.2, 0.2], [BARE]),  # confirmed by the sum of the class scores
        (ON_PERSON, 0.21, [0, 0, 0.3], [IGNORED]),
        (ON_PERSON, 0.19, [0, 0, 0.9], [IGNORED]),
        (ON_PERSON, 0.90, [0, 0.6, 0], [IGNORED]),  # masked
        (ON_PERSON, 0.05, [0, 0, 0.4], [IGNORED]),  # only the second teacher detects it
        (ON_PERSON, 0.05, [0, 0, 0.3], []),
        (OFF_PERSON, 0.90, [0, 0, 0.9], [IGNORED]),
        (OFF_PERSON, 0.50, [0, 0, 0.9], []),
    ],
)
@pytest.mark.parametrize("order", [[0, 1, 2], [1, 2, 0]])
def test_corpus_labels(box, yunet_score, teacher_scores, expected, order):
    class_scores = np.reshape(teacher_scores or [], (-1, 3))[:, order]
    teacher_boxes = np.tile(np.array(box, float), (len(class_scores), 1))
    teacher = Detections(teacher_boxes, class_scores, tuple(CLASSES[index] for index in order))
    result = labelling.label_corpus_faces(PERSON, create_scored_boxes([*box, yunet_score]), teacher)
    assert get_rows(result) == [[*box, class_id] for class_id in expected]


def test_faces_that_a_dataset_omits_become_ignored_regions():
    detected = create_scored_boxes([22, 22, 62, 62, 0.9], [*OFF_PERSON, 0.25], [0, 90, 9, 99, 0.15])
    result = labelling.ignore_unlabelled_faces(create_annotations([*ON_PERSON, MASKED]), detected)
    assert get_rows(result) == [[*ON_PERSON, MASKED], [*OFF_PERSON, IGNORED]]


@pytest.mark.parametrize(
    ("annotation", "score", "expected"),
    [
        ([22, 22, 62, 62, BARE], 0.45, [BARE]),
        ([22, 22, 62, 62, IGNORED], 0.45, [BARE]),
        ([22, 22, 62, 62, BARE], 0.35, [IGNORED]),
        ([22, 22, 62, 62, BARE], 0.15, []),
        ([22, 22, 62, 62, MASKED], 0.9, [IGNORED]),
        ([*OFF_PERSON, BARE], 0.9, [IGNORED]),
    ],
)
def test_relabelling_needs_a_confident_detection_on_an_annotation(annotation, score, expected):
    detected = create_scored_boxes([*ON_PERSON, score])
    result = labelling.relabel_bare_faces(create_annotations(annotation), detected)
    assert get_rows(result) == [[*ON_PERSON, class_id] for class_id in expected]


def test_refinement_replaces_only_matched_boxes():
    annotations = create_annotations([*ON_PERSON, BARE], [*OFF_PERSON, BARE])
    result = labelling.refine_boxes(annotations, np.array([[28.0, 20, 68, 60], [21, 20, 61, 60]]))
    assert get_rows(result) == [[21, 20, 61, 60, BARE], [*OFF_PERSON, BARE]]


@pytest.mark.parametrize(
    ("visible_width", "expected"),
    [
        (16, [[0, 0, 20, 10, BARE]]),
        (8, [[0, 0, 8, 10, BARE]]),
        (4, [[0, 0, 4, 10, IGNORED]]),
        (1, []),
    ],
)
def test_occluded_boxes_are_kept_cropped_ignored_or_dropped(visible_width, expected):
    layer_map = np.zeros((10, 20), np.uint8)
    layer_map[:, visible_width:] = 1
    layers = [create_annotations([0, 0, 20, 10, BARE]), create_annotations()]
    assert get_rows(resolve_occlusion(layers, layer_map)) == expected


@pytest.mark.parametrize("seed", range(8))
def test_crowd_boxes_lie_on_the_pasted_faces(seed):
    image = np.zeros((120, 120, 3), np.uint8)
    image[30:54, 50:70] = 255
    sprites = extract_sprites(LabelledImage(image, create_annotations([50, 30, 70, 54, MASKED])))
    background = LabelledImage(np.zeros((200, 240, 3), np.uint8), create_annotations())
    crowd = create_crowd(background, sprites, np.random.default_rng(seed))
    boxes = crowd.annotations.boxes[crowd.annotations.class_ids == MASKED].round().clip(0)
    assert len(boxes)
    means = [crowd.image[y1:y2, x1:x2].mean() for x1, y1, x2, y2 in boxes.astype(int)]
    assert np.median(means) > 150
    is_boxed = np.zeros((200, 240), bool)
    for x1, y1, x2, y2 in crowd.annotations.boxes.round().clip(0).astype(int):
        is_boxed[y1:y2, x1:x2] = True
    assert is_boxed[crowd.image[..., 0] > 200].mean() > 0.85


@pytest.mark.parametrize(("angle", "expected"), [(0, [85, 60, 115, 100]), (90, [80, 65, 120, 95])])
def test_a_pasted_face_fills_the_returned_box(angle, expected):
    pixels = np.full((160, 160, 3), 40, np.uint8)
    pixels[48:128, 40:100] = 255
    crop = face_crops.FaceCrop(pixels, np.array([40.0, 48, 100, 128]), BARE)
    image = np.full((200, 200, 3), 80, np.uint8)
    box = paste_crop(image, crop, np.array([90.0, 60, 110, 100]), angle, np.random.default_rng(0))
    np.testing.assert_allclose(box, expected, atol=1e-6)
    np.testing.assert_allclose(get_bounding_box(image[..., 0] > 150), expected, atol=1)


def test_masks_cover_the_nose_by_class_and_only_bare_faces_get_occluders(tmp_path, monkeypatch):
    Image.new("RGB", (160, 160), (100, 100, 100)).save(path := tmp_path / "crop.png")
    landmarks = np.array([(55.0, 55), (105, 55), (80, 85), (60, 115), (100, 115)])
    file = face_crops.CropFile(path, np.array([25.0, 10, 135, 145]), landmarks)
    monkeypatch.setattr(face_crops, "OCCLUSION_PROBABILITY", 1)
    monkeypatch.setattr(face_crops, "_draw_occluder", lambda image, *_: np.zeros_like(image))
    rng, class_ids = np.random.default_rng(0), set()
    for _ in range(60):
        crop = face_crops.create_face_crop(file, rng)
        class_ids.add(crop.class_id)
        assert (crop.class_id == BARE) == (not crop.image.any())
        if crop.class_id != BARE:
            assert (crop.image[85, 80] != 100).any() == (crop.class_id == MASKED)
            assert (crop.image[140, 80] != 100).any()
    assert class_ids == {BARE, MASKED, INCORRECTLY_MASKED}


def test_source_is_repeated_or_subsampled_to_the_target_percentage():
    assert sum(PERCENTAGES.values()) == 100
    rng = np.random.default_rng(0)
    repeated = Counter(sample_files(Source("masks", "abcde"), 100, rng))
    assert sorted(repeated.values()) == [2, 2, 2, 3, 3]
    assert len(set(sample_files(Source("background", range(50)), 100, rng))) == 10
