"""Replaces the bare faces of an image by FairFace crops.

A crop is only pasted over a face, so it has hair and shoulders around it. Pasted elsewhere, it
would train the model to detect any round patch.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from recipes.face_mask.annotations import (
    BARE,
    Annotations,
    LabelledImage,
    compute_centers,
    compute_sizes,
    get_image_size,
)
from recipes.face_mask.face_crops import CROP_SIZE, CropFile, FaceCrop, create_face_crop

SWAP_PROBABILITY = 0.7  # of each bare face
LARGE_ROTATION_PROBABILITY = 0.08
ROTATION_STD, MAX_ROTATION = 12, 100  # degrees
COLOR_TRANSFER_STRENGTH = 0.6  # at 1, a crop gets the mean color of the region that it covers
MIN_PATCH_SIZE = 4


def swap_faces(
    labelled: LabelledImage, crop_files: Sequence[CropFile], rng: np.random.Generator
) -> LabelledImage:
    """Return a copy of `labelled` in which most bare faces are random crops from `crop_files`."""
    image = labelled.image.copy()
    boxes, class_ids = labelled.annotations.boxes.copy(), labelled.annotations.class_ids.copy()
    is_swapped = (class_ids == BARE) & (rng.random(len(class_ids)) < SWAP_PROBABILITY)
    for index in np.flatnonzero(is_swapped):
        crop = create_face_crop(crop_files[int(rng.integers(len(crop_files)))], rng)
        if rng.random() < LARGE_ROTATION_PROBABILITY:
            angle = rng.uniform(-MAX_ROTATION, MAX_ROTATION)
        else:
            angle = rng.normal(0, ROTATION_STD)
        boxes[index] = paste_crop(image, crop, boxes[index], angle, rng)
        class_ids[index] = crop.class_id
    return LabelledImage(image, Annotations(boxes, class_ids))


def paste_crop(
    image: np.ndarray,
    crop: FaceCrop,
    target_box: np.ndarray,
    angle: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Paste `crop` into `image` in place, with the center and height of `target_box`.

    Args:
        target_box: [4] corners, with the center inside `image`.
        angle: The rotation in degrees, counterclockwise.

    Returns:
        The pasted face's box [4]: that of the rotated ellipse inscribed in `crop.box`.
    """
    center, crop_box_size = compute_centers(target_box), compute_sizes(crop.box)
    side = max(MIN_PATCH_SIZE, round(CROP_SIZE * compute_sizes(target_box)[1] / crop_box_size[1]))
    scale = side / CROP_SIZE
    patch = cv2.resize(crop.image, (side, side), interpolation=cv2.INTER_AREA)
    patch_center = compute_centers(crop.box) * scale

    start = (center - side).astype(int).clip(0)
    end = np.minimum((center + side).astype(int) + 1, get_image_size(image))
    matrix = cv2.getRotationMatrix2D(tuple(patch_center - 0.5), angle, 1)  # from pixel centers
    matrix[:, 2] += center - start - patch_center
    patch = cv2.warpAffine(patch, matrix, end - start, borderMode=cv2.BORDER_REPLICATE)
    alpha = cv2.warpAffine(_create_feathered_alpha(side, rng), matrix, end - start)

    region = image[start[1] : end[1], start[0] : end[0]]
    region_color, patch_color = (np.tensordot(alpha, part + 1.0, 2) for part in (region, patch))
    gain = (region_color / patch_color) ** COLOR_TRANSFER_STRENGTH  # [3]
    patch = (patch * gain).clip(0, 255).astype(np.uint8)
    region[:] = cv2.blendLinear(patch, region, alpha, 1 - alpha)

    half_size = np.linalg.norm(matrix[:, :2] * crop_box_size * scale / 2, axis=1)
    return np.hstack([center - half_size, center + half_size])


def _create_feathered_alpha(side: int, rng: np.random.Generator) -> np.ndarray:
    """Return the opacity [side, side] of a rounded square with a soft edge."""
    cubed_distances = np.abs(np.linspace(-1, 1, side + 2)[1:-1]) ** 3
    radii = np.cbrt(cubed_distances[:, None] + cubed_distances)  # 1 on the outline
    return ((1.03 - radii) / rng.uniform(0.05, 0.25)).clip(0, 1).astype(np.float32)
