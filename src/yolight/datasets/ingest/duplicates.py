"""Near-duplicate grouping, for copies of an image and neighbouring video frames.

A copy may be resized, re-encoded, mirrored, padded or slightly cropped. Each image is reduced to a
small greyscale thumbnail without its padding. Locality-sensitive hashing of the thumbnails' low DCT
frequencies proposes candidate pairs, so the cost is linear in the image count, not quadratic. Each
candidate pair is then aligned and compared at thumbnail resolution.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

THUMBNAIL_SIZE = 16  # side length in pixels
MIN_DECODE_SIZE = 48  # the minimum side, in pixels, at which padding is measured accurately
PADDING_TOLERANCE = 6  # the variation allowed within padding, in grey levels
# The fraction of a row that differs from the padding colour: inside the padding, and at its edge.
MAX_PADDING_NOISE_FRACTION, MIN_PADDING_EDGE_FRACTION = 0.1, 0.4

DCT_SIZE = 6  # frequencies per axis in a descriptor
# Each round sorts the images by a new hash, and compares all pairs within each block.
ROUND_COUNT, BLOCK_SIZE = 10, 128
CHUNK_SIZE = 32 * BLOCK_SIZE  # images processed at once, which bounds memory

# Correlation thresholds: between descriptors, between thumbnails, and between thumbnails after
# compensating for a crop of up to MAX_CROP_FRACTION per edge.
CANDIDATE_THRESHOLD, DUPLICATE_THRESHOLD, ALIGNED_DUPLICATE_THRESHOLD = 0.88, 0.95, 0.955
MAX_CROP_FRACTION = 0.07
NARROW_SIGMA, WIDE_SIGMA, WIDE_WEIGHT = 0.8, 3.0, 0.7  # see `_apply_band_pass`


def create_thumbnail(image: Image.Image) -> np.ndarray:
    """Return the greyscale thumbnail that `group_duplicates` compares.

    Args:
        image: An orientation-corrected image.

    Returns:
        uint8 [THUMBNAIL_SIZE, THUMBNAIL_SIZE], without the image's padding.
    """
    grey = image if image.mode == "L" else image.convert("L")
    if (reduction_factor := min(grey.size) // (2 * MIN_DECODE_SIZE)) > 1:
        grey = grey.reduce(reduction_factor)
    content = _crop_padding(np.asarray(grey))
    return cv2.resize(content, (THUMBNAIL_SIZE, THUMBNAIL_SIZE), interpolation=cv2.INTER_AREA)


def _crop_padding(grey: np.ndarray) -> np.ndarray:
    """Remove padding, which would mask a copy and make all letterboxed images similar."""
    top, bottom, left, right = map(_count_padding_rows, (grey, grey[::-1], grey.T, grey.T[::-1]))
    content = grey[top : len(grey) - bottom, left : grey.shape[1] - right]
    return content if min(content.shape) >= THUMBNAIL_SIZE / 2 else grey


def _count_padding_rows(grey: np.ndarray) -> int:
    """Return the number of top rows that have a uniform colour and end at a straight edge.

    The edge distinguishes padding from a uniform background, where the object's position matters.
    """
    first_row = grey[0].tobytes()  # fast path for no padding, without NumPy's overhead
    if max(first_row) - min(first_row) > PADDING_TOLERANCE:
        return 0
    differs = np.abs(grey.astype(np.int16) - first_row[0]) > PADDING_TOLERANCE
    differing_fractions = differs.mean(1)
    edge_rows = np.flatnonzero(differing_fractions > MIN_PADDING_EDGE_FRACTION)
    if (
        not len(edge_rows)
        or (differing_fractions[: edge_rows[0] - 1] > MAX_PADDING_NOISE_FRACTION).any()
    ):
        return 0
    return int(edge_rows[0]) + 1  # the edge row is partly padding


def group_duplicates(thumbnails: Sequence[np.ndarray], keys: Sequence[Sequence[str]]) -> list[int]:
    """Group images that are near-duplicates or have a key in common.

    Args:
        thumbnails: The result of `create_thumbnail` for each image.
        keys: For each image, identifiers that its copies share, such as the file digest.

    Returns:
        For each image, the index of the first image of its group.
    """
    if not len(thumbnails):
        return []
    first_index_by_key: dict[str, int] = {}
    key_pairs = [
        (index, first_index_by_key.setdefault(key, index))
        for index, image_keys in enumerate(keys)
        for key in image_keys
    ]
    groups = _merge_groups(np.arange(len(thumbnails)), np.array(key_pairs, int).reshape(-1, 2))

    pixels = np.array(thumbnails)
    even, odd = _compute_dct_descriptors(pixels)
    rng = np.random.default_rng(0)
    for _ in range(ROUND_COUNT):
        order = _sort_by_simhash(even, rng)
        for start in range(0, len(order), CHUNK_SIZE):
            chunk = order[start : start + CHUNK_SIZE]
            pairs, is_mirrored = _find_candidate_pairs(chunk, even, odd, groups)
            images, candidates = pixels[pairs[:, 0]], pixels[pairs[:, 1]]
            candidates[is_mirrored] = candidates[is_mirrored, :, ::-1]
            groups = _merge_groups(groups, pairs[_are_duplicates(images, candidates)])
    return groups.tolist()


def _merge_groups(groups: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Merge the groups of each image pair [P, 2]. `groups` [N] holds first-image indices."""
    graph = coo_array((np.ones(len(pairs)), groups[pairs].T), shape=(len(groups),) * 2)
    _, components = connected_components(graph, directed=False)
    return np.unique(components, return_index=True)[1][components[groups]]


def _normalise_rows(vectors: np.ndarray) -> np.ndarray:
    """L2-normalise the rows, so that dot products are correlations. A zero row stays zero."""
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-2)


def _compute_dct_descriptors(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the horizontally even and odd low DCT coefficients, each [N, DCT_SIZE**2 / 2].

    A horizontal flip preserves the even coefficients and negates the odd ones.
    """
    positions = (np.arange(THUMBNAIL_SIZE) + 0.5) / THUMBNAIL_SIZE
    cosines = np.cos(np.pi * np.outer(np.arange(DCT_SIZE), positions))
    basis = _normalise_rows(cosines).astype(np.float32)
    descriptors = pixels.reshape(len(pixels), -1) @ np.kron(basis, basis).T
    descriptors[:, 0] = 0  # drop the DC term, for brightness invariance
    descriptors = _normalise_rows(descriptors)
    return descriptors[:, 0::2].copy(), descriptors[:, 1::2].copy()


def _sort_by_simhash(descriptors: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the indices that sort `descriptors` by a 32-bit SimHash (Charikar, 2002)."""
    planes = rng.standard_normal((descriptors.shape[1], 32), np.float32)
    hashes = np.packbits(descriptors @ planes > 0, axis=1).view(">u4")[:, 0]
    return hashes.argsort(kind="stable")


def _find_candidate_pairs(
    indices: np.ndarray, even: np.ndarray, odd: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Pair each image with the most similar one in its block.

    Only other groups are searched, so groups grow in each round, as in Boruvka's algorithm, and
    10,000 frames of one camera cost no more than 10,000 distinct images.

    Returns:
        The image index pairs [P, 2] above `CANDIDATE_THRESHOLD`, and whether each is mirrored [P].
    """
    block_pairs = []
    for start in range(0, len(indices), BLOCK_SIZE):
        block = indices[start : start + BLOCK_SIZE]
        similarity = even[block] @ even[block].T + np.abs(odd[block] @ odd[block].T)
        similarity[groups[block, None] == groups[block]] = 0
        best_indices = similarity.argmax(1)
        is_candidate = similarity[np.arange(len(block)), best_indices] > CANDIDATE_THRESHOLD
        block_pairs.append(np.stack([block[is_candidate], block[best_indices[is_candidate]]], 1))
    pairs = np.concatenate(block_pairs)
    return pairs, (odd[pairs[:, 0]] * odd[pairs[:, 1]]).sum(1) < 0


def _are_duplicates(images: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Return whether each pair of thumbnails [P, side, side] shows the same image, as [P]."""
    first, second = (
        batch - batch.mean((1, 2), np.float32, keepdims=True) for batch in (images, candidates)
    )
    first_rows, second_rows = _flatten_thumbnails(first), _flatten_thumbnails(second)
    correlation = (_normalise_rows(first_rows) * _normalise_rows(second_rows)).sum(1)
    aligned = _compute_aligned_correlation(_apply_band_pass(first), _apply_band_pass(second))
    return (correlation > DUPLICATE_THRESHOLD) | (aligned > ALIGNED_DUPLICATE_THRESHOLD)


def _flatten_thumbnails(thumbnails: np.ndarray) -> np.ndarray:
    return thumbnails.reshape(-1, THUMBNAIL_SIZE**2)


def _apply_band_pass(thumbnails: np.ndarray) -> np.ndarray:
    """Apply a difference of Gaussians, and return zero-mean unit rows [P, side**2].

    It removes high frequencies, which a crop decorrelates, and most of the low frequencies, which
    unrelated images share.
    """
    narrow, wide = (
        blur @ thumbnails @ blur.T
        for blur in map(_build_gaussian_matrix, (NARROW_SIGMA, WIDE_SIGMA))
    )
    filtered = _flatten_thumbnails(narrow - WIDE_WEIGHT * wide)
    return _normalise_rows(filtered - filtered.mean(1, keepdims=True))


def _build_gaussian_matrix(sigma: float) -> np.ndarray:
    """Return the matrix [side, side] that applies a Gaussian blur to a thumbnail column."""
    positions = np.arange(THUMBNAIL_SIZE, dtype=np.float32)
    weights = np.exp(-0.5 * np.square((positions[:, None] - positions) / sigma))
    return weights / weights.sum(1, keepdims=True)


def _compute_aligned_correlation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the correlation [P] of unit rows [P, side**2], compensated for a small crop.

    To first order, a crop adds a linear combination of image gradients, one term per moved edge.
    The least-squares combination is subtracted from the difference: this is the tangent distance
    (Simard et al., 1993).
    """
    midpoint = ((first + second) / 2).reshape(-1, THUMBNAIL_SIZE, THUMBNAIL_SIZE)
    gradient_y, gradient_x = np.gradient(midpoint, 1 / THUMBNAIL_SIZE, axis=(1, 2))
    ramp = np.linspace(0, 1, THUMBNAIL_SIZE, dtype=np.float32)
    edge_tangents = [
        gradient_x * ramp,
        gradient_x * ramp[::-1],
        gradient_y * ramp[:, None],
        gradient_y * ramp[::-1, None],
    ]
    tangents = np.stack(list(map(_flatten_thumbnails, edge_tangents)), 1)  # [P, 4, side**2]

    difference = first - second
    ridge = 1e-3 * np.eye(4, dtype=np.float32)  # stripes would make the system singular
    gram_matrix = tangents @ tangents.transpose(0, 2, 1) + ridge
    crops = np.linalg.solve(gram_matrix, tangents @ difference[..., None])  # [P, 4, 1]
    residual = difference - (crops.clip(-MAX_CROP_FRACTION, MAX_CROP_FRACTION) * tangents).sum(1)
    return 1 - np.square(residual).sum(1) / 2
