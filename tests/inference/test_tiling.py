import numpy as np
import pytest
import torch

from yolight.geometry.nms import apply_nms
from yolight.inference.tiling import generate_tiles, merge_tile_detections
from yolight.structures.detections import Detections


def create_random_boxes(rng, size, count, max_side):
    sides = np.exp(rng.uniform(1, np.log(max_side), (count, 2))).clip(max=size)
    corners = rng.random((count, 2)) * (size - sides)
    return np.hstack([corners, corners + sides]).astype(np.float32)


@pytest.mark.parametrize("seed", range(10))
def test_every_box_is_owned_by_a_tile_that_contains_it(seed):
    rng = np.random.default_rng(seed)
    size, tile_size = tuple(rng.integers(40, 3000, 2).tolist()), int(rng.integers(128, 700))
    boxes = create_random_boxes(rng, size, 500, max(size))
    is_owned = np.zeros(len(boxes), bool)
    for tile in generate_tiles(size, tile_size):
        left, top, right, bottom = tile.corners
        assert 0 <= left < right <= size[0] and 0 <= top < bottom <= size[1]
        is_inside = (boxes[:, :2] >= (left, top)) & (boxes[:, 2:] - 0.01 <= (right, bottom))
        is_owned |= tile.compute_ownership_mask(boxes) & is_inside.all(1)
    assert is_owned.all()


@pytest.mark.parametrize("seed", range(4))
def test_tile_merging_equals_nms_of_untiled_prediction(seed):
    rng, tiles = np.random.default_rng(seed), generate_tiles((500, 300), 128)
    tile_detections, candidates = [], []
    for tile in tiles:
        boxes = create_random_boxes(rng, tile.size, 60, 90)
        boxes = np.vstack([boxes, boxes + rng.random((60, 4), np.float32) * [0, 0, 4, 4]])
        detections = Detections(boxes, rng.random((120, 3)), ("a", "b", "c"))
        tile_detections.append(detections)
        shifted = detections.with_boxes(boxes + np.tile(tile.corners[:2], 2))
        candidates.append(shifted[tile.compute_ownership_mask(shifted.boxes)])
    joined = Detections.concatenate_rows(candidates)
    boxes, scores, class_ids = (
        torch.from_numpy(array)[None] for array in (joined.boxes, joined.scores, joined.class_ids)
    )
    kept = apply_nms(boxes.double(), scores, 0.7, 0, class_ids)[1].numpy()
    assert 0 < len(kept) < len(joined)
    np.testing.assert_array_equal(
        merge_tile_detections(tiles, tile_detections).boxes, joined.boxes[kept]
    )


@pytest.mark.parametrize(
    ("height", "second_label", "expected_count"),
    [(12, "person", 2), (18, "person", 1), (18, "vest", 2), (24, "vest", 1)],
)
def test_nested_boxes_from_adjacent_tiles_follow_nms_rule(height, second_label, expected_count):
    tiles, classes = generate_tiles((224, 128), 128)[:2], ("person", "vest")
    scores = np.float32([[0.9, 0], [0.8 * (second_label == name) for name in classes]])
    outer, inner = [[102, 40, 122, 70]], [[6, 40, 26, 40 + height]]  # IoU = height / 30
    parts = [
        Detections(np.float32(outer), scores[:1], classes),
        Detections(np.float32(inner), scores[1:], classes),
    ]
    assert len(merge_tile_detections(tiles, parts)) == expected_count
