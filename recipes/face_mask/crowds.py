"""Synthetic crowds, by copy-paste of head-and-shoulders sprites: many faces, some occluded."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from recipes.face_mask.annotations import (
    IGNORED,
    Annotations,
    LabelledImage,
    compute_centers,
    compute_sizes,
    get_image_size,
)
from yolight.geometry.box_ops_numpy import compute_pairwise_iou

# In face heights from the face's center.
SPRITE_BOX = np.array([-1.5, -1.3, 1.5, 2.4])
SPRITE_ELLIPSES = np.array([(0, -0.2, 0.72, 0.95), (0, 1.7, 1.4, 1.2)])  # x, y and two radii
SPRITE_RADIUS = 1.2 * np.abs(SPRITE_BOX).max()  # contains the sprite at any rotation
FEATHER_FRACTION = 0.15  # of an ellipse's radius
MIN_SPRITE_FACE_HEIGHT, MAX_SPRITE_FACE_HEIGHT = 16, 160

PASTED_FACE_HEIGHT_RANGE = (9, 320)
PASTED_FACE_HEIGHT_LOG_STD = 0.15  # within one crowd
MAX_UPSCALE = 2.5
MAX_SPRITE_COUNT = 60
AREA_PER_SPRITE_RANGE = (3, 14)  # in squared face heights
MAX_CROWD_EXTENT = 0.85  # of the image's sides
ROTATION_STD = 10  # degrees

# A box's visible fraction decides whether it is kept, cropped, ignored or dropped.
MIN_UNCROPPED_VISIBILITY, MIN_LABELLED_VISIBILITY, MIN_IGNORED_VISIBILITY = 0.75, 0.35, 0.1


@dataclass(frozen=True, eq=False)
class Sprite:
    """A head and shoulders, with the annotations of every face in the crop."""

    image: np.ndarray  # uint8 RGBA [height, width, 4]
    annotations: Annotations
    face_center: np.ndarray  # [2]
    face_height: float


def extract_sprites(labelled: LabelledImage) -> list[Sprite]:
    """Return a sprite for each labelled face of at least `MIN_SPRITE_FACE_HEIGHT` pixels."""
    annotations = labelled.annotations
    is_usable = (annotations.class_ids != IGNORED) & (annotations.heights >= MIN_SPRITE_FACE_HEIGHT)
    return [_crop_sprite(labelled, box) for box in annotations.boxes[is_usable]]


def create_crowd(
    background: LabelledImage, sprites: Sequence[Sprite], rng: np.random.Generator
) -> LabelledImage:
    """Return a copy of `background` with a group of sprites of similar size pasted over it.

    Args:
        sprites: At least one sprite, in ascending order of `face_height`.
    """
    size = np.array(get_image_size(background.image))
    face_height = float(np.exp(rng.uniform(*np.log(PASTED_FACE_HEIGHT_RANGE))))
    first_index = bisect_left(sprites, face_height / MAX_UPSCALE, key=lambda s: s.face_height)
    if first_index == len(sprites):
        first_index, face_height = len(sprites) - 1, sprites[-1].face_height * MAX_UPSCALE

    image = background.image.copy()
    layer_map = np.zeros(image.shape[:2], np.uint8)
    layers = [background.annotations]
    for center in _sample_centers(size, face_height, rng):
        sprite = sprites[int(rng.integers(first_index, len(sprites)))]
        scale = face_height * rng.lognormal(0, PASTED_FACE_HEIGHT_LOG_STD) / sprite.face_height
        layer, region = _warp_sprite(sprite, center, scale, rng.normal(0, ROTATION_STD), size)
        alpha = layer.image[..., 3].astype(np.float32) / 255
        image[region] = cv2.blendLinear(layer.image[..., :3], image[region], alpha, 1 - alpha)
        layer_map[region][alpha > 0.5] = len(layers)
        layers.append(layer.annotations)
    return LabelledImage(image, resolve_occlusion(layers, layer_map))


def resolve_occlusion(layers: Sequence[Annotations], layer_map: np.ndarray) -> Annotations:
    """Merge the annotations of `layers`, and crop, ignore or drop each box by its visibility.

    Args:
        layer_map: [height, width], the index of the layer that is visible at each pixel.
    """
    boxes, class_ids = [], []
    for layer_index, layer in enumerate(layers):
        for box, class_id in zip(layer.boxes, layer.class_ids, strict=True):
            left, top, right, bottom = box.round().clip(0).astype(int)
            is_visible = layer_map[top:bottom, left:right] == layer_index
            visibility = is_visible.sum() / compute_sizes(box).prod()
            if visibility < MIN_IGNORED_VISIBILITY:
                continue
            if visibility < MIN_UNCROPPED_VISIBILITY:
                x, y, width, height = cv2.boundingRect(is_visible.astype(np.uint8))
                box = np.array([left + x, top + y, left + x + width, top + y + height])
            boxes.append(box)
            class_ids.append(class_id if visibility >= MIN_LABELLED_VISIBILITY else IGNORED)
    return Annotations(np.reshape(boxes, (-1, 4)), np.array(class_ids, int))


def _sample_centers(size: np.ndarray, face_height: float, rng: np.random.Generator) -> np.ndarray:
    """Return face centers [N, 2] from top to bottom, so that lower faces occlude higher ones."""
    area_per_sprite = rng.uniform(*AREA_PER_SPRITE_RANGE) * face_height**2
    count = int(np.clip(size.prod() / area_per_sprite, 1, MAX_SPRITE_COUNT))
    extent = size * min(MAX_CROWD_EXTENT, np.sqrt(count * area_per_sprite / size.prod()))
    centers = (size - extent) * rng.uniform(0.2, 0.8, 2) + extent * rng.random((count, 2))
    return centers[centers[:, 1].argsort()]


def _crop_sprite(labelled: LabelledImage, face_box: np.ndarray) -> Sprite:
    center, face_height = compute_centers(face_box), float(compute_sizes(face_box)[1])
    scale = min(1, MAX_SPRITE_FACE_HEIGHT / face_height)
    crop_box = np.tile(center, 2) + SPRITE_BOX * face_height
    left, top, right, bottom = crop_box.clip(0, get_image_size(labelled.image) * 2).astype(int)
    crop = labelled.image[top:bottom, left:right]
    crop = cv2.resize(crop, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    center, face_height = (center - (left, top)) * scale, face_height * scale

    x, y, x_radius, y_radius = SPRITE_ELLIPSES.T[..., None, None] * face_height
    rows, columns = np.ogrid[: crop.shape[0], : crop.shape[1]]
    radii = np.hypot((columns - center[0] - x) / x_radius, (rows - center[1] - y) / y_radius).min(0)
    alpha = (255 * ((1 - radii) / FEATHER_FRACTION).clip(0, 1)).astype(np.uint8)

    boxes, class_ids = labelled.annotations.boxes, labelled.annotations.class_ids
    is_in_crop = compute_pairwise_iou(boxes, crop_box[None])[:, 0] > 0
    boxes = (boxes[is_in_crop] - (left, top, left, top)) * scale
    annotations = Annotations(boxes, class_ids[is_in_crop])
    return Sprite(np.dstack([crop, alpha]), annotations, center, face_height)


def _warp_sprite(
    sprite: Sprite, center: np.ndarray, scale: float, angle: float, size: np.ndarray
) -> tuple[LabelledImage, tuple[slice, slice]]:
    """Return the RGBA pixels of a region of the output, with boxes in the output's coordinates."""
    downscale = min(scale, 1)  # by area interpolation, because warpAffine would alias
    image = cv2.resize(sprite.image, None, fx=downscale, fy=downscale, interpolation=cv2.INTER_AREA)
    matrix = cv2.getRotationMatrix2D((0, 0), angle, scale)[:, :2]
    translation = center - matrix @ sprite.face_center
    radius = SPRITE_RADIUS * sprite.face_height * scale
    start = (center - radius).clip(0).astype(int)
    end = np.minimum(center + radius, size).astype(int)
    linear = matrix / downscale
    pixel_center_offset = linear.sum(1) / 2 - 0.5
    warp = np.column_stack([linear, translation - start + pixel_center_offset])
    image = cv2.warpAffine(image, warp, end - start)

    centers = compute_centers(sprite.annotations.boxes) @ matrix.T + translation
    half_sizes = compute_sizes(sprite.annotations.boxes) * scale / 2
    boxes = np.hstack([centers - half_sizes, centers + half_sizes])
    layer = LabelledImage(image, Annotations(boxes, sprite.annotations.class_ids))
    return layer, (slice(start[1], end[1]), slice(start[0], end[0]))
