"""FairFace crops for face swapping: model-labelled, then given a synthetic mask or an occluder."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from recipes.face_mask.annotations import (
    BARE,
    INCORRECTLY_MASKED,
    MASKED,
    compute_centers,
    compute_sizes,
    read_image,
)
from recipes.face_mask.labelling import convert_box_style
from recipes.face_mask.yunet import FaceDetector

CROP_SIZE = 160
DETECTION_SIZE, DETECTION_PADDING = 80, 24  # YuNet needs a smaller face, with a margin
SCORE_THRESHOLD = 0.1  # low, because every crop contains a face
CLASS_PROBABILITIES = {BARE: 0.5, MASKED: 0.42, INCORRECTLY_MASKED: 0.08}
OCCLUSION_PROBABILITY = 0.25  # of a bare face
HAND_PROBABILITY = 0.5  # of an occluder
COMMON_MASK_COLORS = np.array([(235, 238, 240), (150, 195, 225), (25, 25, 30), (160, 210, 200)])
COMMON_COLOR_PROBABILITY, PATTERN_PROBABILITY = 0.4, 0.3
REFERENCE_LUMINANCE = 140  # on a face this bright, a mask keeps its color


@dataclass(frozen=True, eq=False)
class CropFile:
    """A crop on disk, with YuNet's detection in the coordinates of a `CROP_SIZE` square."""

    path: Path
    box: np.ndarray  # [4]
    landmarks: np.ndarray  # [5, 2]


@dataclass(frozen=True, eq=False)
class FaceCrop:
    """A face that is ready to paste."""

    image: np.ndarray  # uint8 RGB [CROP_SIZE, CROP_SIZE, 3]
    box: np.ndarray  # [4], in the face-mask dataset's style
    class_id: int


def locate_face(path: Path, detector: FaceDetector) -> CropFile | None:
    """Detect the face that fills the crop at `path`. Return None if there is none."""
    image = _read_crop(path, DETECTION_SIZE)
    padding = (DETECTION_PADDING,) * 4
    padded = cv2.copyMakeBorder(image, *padding, cv2.BORDER_CONSTANT, value=cv2.mean(image))
    faces = detector(padded, len(padded))
    is_large = compute_sizes(faces.boxes)[:, 1] > DETECTION_SIZE / 2
    indices = np.flatnonzero(is_large & (faces.scores > SCORE_THRESHOLD))
    if not len(indices):
        return None
    scale = CROP_SIZE / DETECTION_SIZE
    box = (faces.boxes[indices[0]] - DETECTION_PADDING) * scale
    landmarks = (faces.landmarks[indices[0]] - DETECTION_PADDING) * scale
    return CropFile(path, box, landmarks)


def create_face_crop(file: CropFile, rng: np.random.Generator) -> FaceCrop:
    """Load a crop, sample its class, and draw a mask or, on some bare faces, an occluder."""
    image = _read_crop(file.path, CROP_SIZE)
    class_id = int(rng.choice(list(CLASS_PROBABILITIES), p=list(CLASS_PROBABILITIES.values())))
    if class_id != BARE:
        alpha = _draw_mask_alpha(file, class_id == MASKED, rng)
        image = _blend_layer(image, _create_mask_texture(image, rng), alpha)
    elif rng.random() < OCCLUSION_PROBABILITY:
        image = _draw_occluder(image, file, rng)
    return FaceCrop(image, convert_box_style(file.box, class_id).clip(0, CROP_SIZE), class_id)


def _read_crop(path: Path, size: int) -> np.ndarray:
    return cv2.resize(read_image(path), (size, size), interpolation=cv2.INTER_AREA)


def _draw_mask_alpha(file: CropFile, covers_nose: bool, rng: np.random.Generator) -> np.ndarray:
    """Return the opacity [CROP_SIZE, CROP_SIZE] of a mask and its straps."""
    left, _, right, bottom = file.box
    eyes, nose, mouth = file.landmarks[:2].mean(0), file.landmarks[2], file.landmarks[3:].mean(0)
    width, eyes_to_mouth = right - left, mouth[1] - eyes[1]
    if covers_nose:
        apex = eyes + (nose - eyes) * rng.uniform(0.3, 0.65)
        cheek_y = apex[1] + eyes_to_mouth * rng.uniform(0.05, 0.3)
    else:
        apex = nose + (mouth - nose) * rng.uniform(0.45, 1.5)
        cheek_y = apex[1] + eyes_to_mouth * rng.uniform(-0.15, 0.1)
    chin_y = max(bottom + eyes_to_mouth * rng.uniform(0, 0.2), apex[1] + 0.8 * eyes_to_mouth)
    jaw_y, inset = (cheek_y + 2 * chin_y) / 3, width * rng.uniform(0.06, 0.16)
    polygon = [
        apex,
        (right, cheek_y),
        (right - inset, jaw_y),
        (mouth[0] + inset, chin_y),
        (mouth[0] - inset, chin_y),
        (left + inset, jaw_y),
        (left, cheek_y),
    ]
    alpha = np.zeros((CROP_SIZE, CROP_SIZE), np.float32)
    cv2.fillPoly(alpha, [np.array(polygon, np.int32)], 1)
    alpha = (cv2.blur(alpha, (11, 11)) > 0.45).astype(np.float32)  # rounds the corners
    for edge_x, direction in ((left, -1), (right, 1)):
        ear = (edge_x + direction * 0.08 * width, eyes[1] + 0.1 * eyes_to_mouth)
        cv2.polylines(alpha, [np.array([(edge_x, cheek_y), ear], np.int32)], False, 1, 2)
    return alpha


def _create_mask_texture(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return pleated, sometimes patterned fabric [CROP_SIZE, CROP_SIZE, 3], lit like `image`."""
    is_common = rng.random() < COMMON_COLOR_PROBABILITY
    color = rng.choice(COMMON_MASK_COLORS) if is_common else rng.uniform(0, 255, 3)
    luminance = cv2.blur(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), (35, 35))
    shading = np.sqrt(luminance / REFERENCE_LUMINANCE)
    pleats = 1 + rng.uniform(0, 0.12) * np.sin(np.arange(CROP_SIZE) * rng.uniform(0.2, 0.6))
    texture = (shading * pleats[:, None])[..., None] * color
    if rng.random() < PATTERN_PROBABILITY:
        cell_count = rng.integers(8, 40)
        pattern = rng.normal(0, 50, (cell_count, cell_count, 3))
        texture += cv2.resize(pattern, (CROP_SIZE, CROP_SIZE))
    return texture


def _draw_occluder(image: np.ndarray, file: CropFile, rng: np.random.Generator) -> np.ndarray:
    """Draw an ellipse on the face's edge: in skin color for a hand, in any color for a hat."""
    if rng.random() < HAND_PROBABILITY:
        nose_x, nose_y = file.landmarks[2].clip(0, CROP_SIZE - 1).astype(int)
        color = cv2.blur(image, (25, 25))[nose_y, nose_x]
        angle = rng.uniform(0, 2 * np.pi)
    else:
        color = rng.uniform(0, 200, 3)
        angle = rng.uniform(0.9 * np.pi, 2.1 * np.pi)  # over the mouth, it would resemble a mask
    noise_shape = rng.integers(3, 12, 2).tolist()
    noise = cv2.resize(rng.normal(1, 0.18, noise_shape), (CROP_SIZE, CROP_SIZE))
    size = compute_sizes(file.box)
    center = compute_centers(file.box) + size / 2 * (np.cos(angle), np.sin(angle))
    axes = size.mean() * rng.uniform((0.4, 0.8), (0.9, 1.6))
    ellipse = (center.tolist(), axes.tolist(), float(np.degrees(angle) + rng.uniform(-30, 30)))
    alpha = np.zeros((CROP_SIZE, CROP_SIZE), np.float32)
    cv2.ellipse(alpha, ellipse, 1, cv2.FILLED)
    return _blend_layer(image, noise[..., None] * color, alpha)


def _blend_layer(image: np.ndarray, layer: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    alpha = cv2.blur(alpha, (3, 3))
    return cv2.blendLinear(layer.clip(0, 255).astype(np.uint8), image, alpha, 1 - alpha)
