"""Detects whether a horizontal flip turns one class into another, like `b` and `d`.

Class names decide if two differ only by left and right. Otherwise, object crops are matched to
their nearest neighbour by HOG descriptor, with and without a flip: the nearest neighbour of a
flipped left arrow is a right arrow.
"""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from yolight.structures.letterbox import resize_image
from yolight.structures.samples import Sample
from yolight.system.image_io import read_image
from yolight.system.process import map_in_threads

OPPOSITES = {"left": "right", "l": "r", "west": "east", "cw": "ccw", "clockwise": "anticlockwise"}
MAX_OBJECTS_PER_CLASS, MAX_OBJECTS_PER_IMAGE = 40, 6
MAX_CROPPED_IMAGE_COUNT, MAX_SCANNED_IMAGE_COUNT = 400, 4000
MIN_OBJECT_SIDE = 8  # pixels
MIN_GROUP_COUNT = 10  # of near-duplicate groups, for one image per group to be enough
CROP_SIDE, HOG_CELLS_PER_SIDE, HOG_ORIENTATION_COUNT = 32, 4, 6
# Of a class's objects: how many more must match the other class with a flip than without.
MIN_SWAPPED_FRACTION, MIN_SWAPPED_COUNT = 0.4, 4
SIMILARITY_MARGIN = 0.1  # by which an object's best match may be worse with a flip than without
MIN_SIMILARITY = 0.75  # a best match below it is mostly chance

type ImageObjects = tuple[Sample, list[int]]  # a sample, and indices of its boxes


def find_mirrored_class_pair(
    samples: Sequence[Sample], classes: Sequence[str]
) -> tuple[str, str] | None:
    """Return a class name and the other class that its mirror image belongs to, or None."""
    if len(classes) < 2:
        return None
    return _find_pair_by_name(classes) or _find_pair_by_appearance(samples, classes)


def _find_pair_by_name(classes: Sequence[str]) -> tuple[str, str] | None:
    names_by_words = {_split_words(name): name for name in classes}
    for words, name in names_by_words.items():
        opposite = tuple(OPPOSITES.get(word, word) for word in words)
        is_letter = words == ("l",)
        if opposite != words and opposite in names_by_words and not is_letter:
            return name, names_by_words[opposite]
    return None


def _split_words(name: str) -> tuple[str, ...]:
    """Split `turnLeft_2` into turn, left and 2."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    return tuple(re.findall(r"left|right|[^\W_]+?(?=left|right|[\W_]|$)", spaced))


def _find_pair_by_appearance(
    samples: Sequence[Sample], classes: Sequence[str]
) -> tuple[str, str] | None:
    objects = _select_objects(samples)
    if len(objects) < 2:
        return None
    crops = np.concatenate(list(map_in_threads(_crop_objects, objects)))
    class_ids = np.concatenate([sample.labels[indices].argmax(1) for sample, indices in objects])
    descriptors, flipped_descriptors = _compute_hog(crops), _compute_hog(crops[:, :, ::-1])

    def find_nearest_neighbours(queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the class id and the cosine similarity of each query's nearest other object."""
        similarities = queries @ descriptors.T
        np.fill_diagonal(similarities, -1)
        return class_ids[similarities.argmax(1)], similarities.max(1)

    original_ids, original_similarities = find_nearest_neighbours(descriptors)
    flipped_ids, flipped_similarities = find_nearest_neighbours(flipped_descriptors)
    for class_id in np.unique(class_ids):
        is_member = class_ids == class_id
        swap_counts = np.bincount(flipped_ids[is_member], minlength=len(classes))
        swap_counts -= np.bincount(original_ids[is_member], minlength=len(classes))
        swap_counts[class_id] = 0
        other_id = int(swap_counts.argmax())
        if swap_counts[other_id] >= max(MIN_SWAPPED_COUNT, MIN_SWAPPED_FRACTION * is_member.sum()):
            # A chess knight that always faces left also changes class, but matches poorly.
            is_swapped = is_member & (flipped_ids == other_id)
            thresholds = original_similarities[is_swapped] - SIMILARITY_MARGIN
            thresholds = np.maximum(thresholds, MIN_SIMILARITY)
            if np.mean(flipped_similarities[is_swapped] > thresholds) > 0.5:
                return classes[class_id], classes[other_id]
    return None


def _select_objects(samples: Sequence[Sample]) -> list[ImageObjects]:
    """Select a few objects of each class, without near-duplicates, which would match too well."""
    labelled = [sample for sample in samples if not sample.is_model_labelled]
    candidates = list({sample.group: sample for sample in labelled}.values())
    if len(candidates) < MIN_GROUP_COUNT:  # the images of a fixed camera are all near-duplicates
        candidates = labelled
    class_counts: dict[int, int] = defaultdict(int)
    objects = []
    for index in np.random.default_rng(0).permutation(len(candidates))[:MAX_SCANNED_IMAGE_COUNT]:
        sample = candidates[index]
        box_indices: list[int] = []
        is_large_enough = (sample.boxes[:, 2:] - sample.boxes[:, :2]).min(1) >= MIN_OBJECT_SIDE
        for box_index in np.flatnonzero(is_large_enough & ~sample.ignored).tolist():
            class_id = int(sample.labels[box_index].argmax())
            is_class_full = class_counts[class_id] >= MAX_OBJECTS_PER_CLASS
            if not is_class_full and len(box_indices) < MAX_OBJECTS_PER_IMAGE:
                class_counts[class_id] += 1
                box_indices.append(box_index)
        if box_indices:
            objects.append((sample, box_indices))
    return objects[:MAX_CROPPED_IMAGE_COUNT]


def _crop_objects(objects: ImageObjects) -> np.ndarray:
    """Return uint8 [objects, CROP_SIDE, CROP_SIDE, 3], with a margin that keeps each outline."""
    sample, box_indices = objects
    boxes = sample.boxes[box_indices]
    box_sizes = boxes[:, 2:] - boxes[:, :2]
    decoded_side = round(max(sample.size) * CROP_SIDE / box_sizes.min())
    image, source_size = read_image(sample.path, decoded_side)
    margins = np.hstack([-box_sizes, box_sizes]) / CROP_SIDE * 2
    crop_boxes = (boxes + margins) * image.width / source_size[0]
    crops = (image.crop((x1, y1, x2, y2)) for x1, y1, x2, y2 in crop_boxes.round().tolist())
    return np.stack([resize_image(np.asarray(crop), (CROP_SIDE, CROP_SIDE)) for crop in crops])


def _compute_hog(crops: np.ndarray) -> np.ndarray:
    """Return unit-length HOG descriptors [objects, features] (Dalal and Triggs, 2005).

    Gradients are unsigned, so dark on light and light on dark give the same descriptor.
    """
    y_gradients, x_gradients = np.array(np.gradient(crops.astype(np.float32), axis=(1, 2)))
    angles = np.arange(HOG_ORIENTATION_COUNT, dtype=np.float32) * np.pi / HOG_ORIENTATION_COUNT
    projections = x_gradients[..., None] * np.cos(angles) + y_gradients[..., None] * np.sin(angles)
    energies = np.square(projections).sum(3)  # [objects, CROP_SIDE, CROP_SIDE, orientations]
    axis_shape = (HOG_CELLS_PER_SIDE, CROP_SIDE // HOG_CELLS_PER_SIDE)
    histograms = energies.reshape(-1, *axis_shape, *axis_shape, HOG_ORIENTATION_COUNT).sum((2, 4))
    descriptors = np.sqrt(histograms).reshape(len(crops), -1)
    descriptors -= descriptors.mean(1, keepdims=True)
    return descriptors / np.linalg.norm(descriptors, axis=1, keepdims=True).clip(min=1e-6)
