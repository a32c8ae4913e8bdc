"""The model's classes, and the labelled images that the recipe's steps exchange."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from yolight.system.image_io import to_rgb_array

CLASSES = ("mask_weared_incorrect", "with_mask", "without_mask")
INCORRECTLY_MASKED, MASKED, BARE = range(len(CLASSES))
IGNORED = -1  # the class ID of an ignored region
MAX_IMAGE_SIDE = 640
MIN_BOX_SIDE = 2  # pixels


@dataclass(frozen=True, eq=False)
class Annotations:
    """The face boxes of one image."""

    boxes: np.ndarray  # [N, 4] corners
    class_ids: np.ndarray  # [N] an index of CLASSES, or IGNORED

    @classmethod
    def create_empty(cls) -> Annotations:
        """Return the annotations of an image without faces."""
        return cls(np.zeros((0, 4)), np.zeros(0, int))

    @property
    def heights(self) -> np.ndarray:
        """Box heights [N]."""
        return self.boxes[:, 3] - self.boxes[:, 1]

    def clip_boxes(self, size: tuple[int, int]) -> Annotations:
        """Clip the boxes to an image of `size` (width, height), and drop the degenerate ones."""
        boxes = self.boxes.clip(0, (*size, *size))
        is_kept = (compute_sizes(boxes) >= MIN_BOX_SIDE).all(1)
        return Annotations(boxes[is_kept], self.class_ids[is_kept])

    def with_ignored(self, boxes: np.ndarray) -> Annotations:
        """Return a copy with `boxes` [M, 4] appended as ignored regions."""
        class_ids = np.append(self.class_ids, np.full(len(boxes), IGNORED))
        return Annotations(np.vstack([self.boxes, boxes]), class_ids)


@dataclass(frozen=True, eq=False)
class LabelledImage:
    """An image in memory, with its annotations."""

    image: np.ndarray  # uint8 RGB [height, width, 3]
    annotations: Annotations


@dataclass(frozen=True, eq=False)
class LabelledFile:
    """An image on disk, with annotations in the coordinates of `read_image(path)`."""

    path: Path
    size: tuple[int, int]  # the width and height of `read_image(path)`
    annotations: Annotations

    def load_image(self) -> LabelledImage:
        """Decode the image."""
        return LabelledImage(read_image(self.path), self.annotations)


def read_image(path: Path) -> np.ndarray:
    """Return uint8 RGB [height, width, 3], downscaled to at most `MAX_IMAGE_SIDE`."""
    image, _ = to_rgb_array(path, MAX_IMAGE_SIDE)
    scale = MAX_IMAGE_SIDE / max(image.shape[:2])
    if scale >= 1:
        return image
    return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def get_image_size(image: np.ndarray) -> tuple[int, int]:
    """Return the width and height of `image` [height, width, channels]."""
    return image.shape[1], image.shape[0]


def compute_centers(boxes: np.ndarray) -> np.ndarray:
    """Return the centers [..., 2] of `boxes` [..., 4]."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def compute_sizes(boxes: np.ndarray) -> np.ndarray:
    """Return the widths and heights [..., 2] of `boxes` [..., 4]."""
    return boxes[..., 2:] - boxes[..., :2]


def is_center_inside(boxes: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """Return whether the center of each of `boxes` is in each of `regions`: bool [N, M]."""
    centers = compute_centers(boxes)[:, None]
    return ((regions[:, :2] <= centers) & (centers <= regions[:, 2:])).all(-1)
