"""A colour-layout appearance descriptor. It separates nearby objects, and cannot identify one."""

import cv2
import numpy as np
from scipy.spatial.distance import cdist

GRID_SIZE = 6  # cells per side
DESCRIPTOR_LENGTH = GRID_SIZE * GRID_SIZE * 3
PATCH_SIZE = 4 * GRID_SIZE  # pixels sampled per side, independent of the box's size
# Added to (x1, y1, x2, y2), in box sizes: hair and clothing are more distinctive than a face.
CONTEXT_MARGINS = np.array([-0.1, -0.25, 0.1, 0.6])
# YCrCb with equal weights for red and blue, so that RGB and BGR frames give the same distances.
LUMA_WEIGHTS = np.array([0.207, 0.586, 0.207])
CHROMA_SCALE = 1.9  # relative to luma, which changes most with the pose
CHROMA_WEIGHTS = CHROMA_SCALE * (np.eye(3)[[0, 2]] - LUMA_WEIGHTS)
COLOUR_TRANSFORM = np.vstack([LUMA_WEIGHTS, CHROMA_WEIGHTS]).T / 255  # [3, 3]


def compute_descriptors(pixels: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return a grid of mean colours for each box, like MPEG-7's colour layout descriptor.

    Args:
        pixels: uint8 [height, width, 3], RGB or BGR.
        boxes: xyxy [N, 4] in pixels.

    Returns:
        float32 [N, DESCRIPTOR_LENGTH].
    """
    if not len(boxes):
        return np.zeros((0, DESCRIPTOR_LENGTH), np.float32)
    sizes = np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    regions = boxes + CONTEXT_MARGINS * sizes
    fractions = (np.arange(PATCH_SIZE) + 0.5) / PATCH_SIZE
    positions = regions[:, :2, None] + fractions * (regions[:, 2:] - regions[:, :2])[:, :, None]
    columns = positions[:, 0].astype(int).clip(0, pixels.shape[1] - 1)  # [N, PATCH_SIZE]
    rows = positions[:, 1].astype(int).clip(0, pixels.shape[0] - 1)
    # Stacked vertically, [N * PATCH_SIZE, PATCH_SIZE, 3], so that one resize pools all patches.
    patches = pixels[rows[:, :, None], columns[:, None]].reshape(-1, PATCH_SIZE, 3)
    cells = cv2.resize(patches, (GRID_SIZE, GRID_SIZE * len(boxes)), interpolation=cv2.INTER_AREA)
    colours = (cells @ COLOUR_TRANSFORM).astype(np.float32)
    return colours.reshape(len(boxes), DESCRIPTOR_LENGTH)


def compute_descriptor_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the mean absolute difference [N, M] of descriptors [N, length] and [M, length]."""
    return cdist(first, second, "cityblock") / DESCRIPTOR_LENGTH


def compress_tail(costs: np.ndarray, start: float) -> np.ndarray:
    """Return appearance `costs` that grow only logarithmically above `start`.

    An occluder or a new background changes an object's descriptor, so a large distance alone must
    not reject a match.
    """
    return np.minimum(costs, start) + np.log1p((costs - start).clip(min=0))
