import sys

import numpy as np
import pytest
import torch
from PIL import Image

from yolight import Detections, UserError

DETECTIONS = Detections(
    np.array([[0, 0, 10, 10], [20, 20, 40, 40], [50, 0, 60, 10]], np.float32),
    np.array([[0.9, 0.6], [0.1, 0.7], [0.4, 0.0]], np.float32),
    ("cat", "dog"),
    np.array([7, 8, 9]),
)


def create_crowd(count):
    corners = np.array(
        [[20 + 30 * (index % 20), 30 + 50 * (index // 20)] for index in range(count)]
    )
    boxes = np.hstack([corners, corners + 12]).astype(np.float32)
    return Detections(boxes, np.full((count, 1), 0.9), ("without_mask",), np.arange(count) + 10)


def test_selection_keeps_fields_aligned():
    assert DETECTIONS.above({"cat": 0.4, "dog": 0.8}).tracks.tolist() == [7, 9]
    assert DETECTIONS.of_classes(["dog"]).to_list() == [
        {
            "box": [20, 20, 40, 40],
            "label": "dog",
            "score": 0.7,
            "scores": {"cat": 0.1, "dog": 0.7},
            "track": 8,
        }
    ]
    assert DETECTIONS.names(0.5) == [["cat", "dog"], ["dog"], []]
    assert DETECTIONS.with_scores(DETECTIONS.class_scores[:, 1:], ["dog"]).tracks.tolist() == [
        8,
        7,
        9,
    ]
    assert len(Detections.create_empty(["cat"]).of_classes(["cat"])) == 0


def test_draw_does_not_modify_the_input_image():
    image = Image.new("RGB", (100, 80))
    assert np.asarray(DETECTIONS.draw(image)).any() and not np.asarray(image).any()


def test_caption_area_is_limited_in_a_crowd():
    def compute_caption_fraction(detections):
        with_captions, without_captions = (
            detections.draw_in_place(np.zeros((360, 640, 3), np.uint8), captions)
            for captions in (True, False)
        )
        return (with_captions != without_captions).any(axis=2).mean()

    fractions = {count: compute_caption_fraction(create_crowd(count)) for count in (1, 16, 120)}
    assert 0 < fractions[16] / 16 < fractions[1] / 2  # shortened
    assert max(fractions.values()) < 0.04


def test_labels_compare_elementwise():
    assert DETECTIONS[DETECTIONS.labels == "cat"].tracks.tolist() == [7, 9]
    assert DETECTIONS[(DETECTIONS.labels != "cat") | (DETECTIONS.scores > 0.8)].tracks.tolist() == [
        7,
        8,
    ]
    assert DETECTIONS[np.isin(DETECTIONS.labels, ["dog", "bird"])].tracks.tolist() == [8]
    assert DETECTIONS.labels[DETECTIONS.scores < 0.8].tolist() == ["dog", "cat"]
    assert type(DETECTIONS.labels[0]) is str and "dog" in DETECTIONS and "dog" not in DETECTIONS[0]
    empty = DETECTIONS[:0]
    assert len(empty[empty.labels == "cat"]) == 0


@pytest.mark.parametrize("seed", range(3))
def test_indexing_matches_numpy(seed):
    rng, detections = np.random.default_rng(seed), create_crowd(12)
    mask, indices = rng.random(12) < 0.5, rng.integers(-12, 12, 5)
    keys = [mask, mask.tolist(), np.nonzero(mask), indices, indices[0], [], slice(None, None, -2)]
    for key in keys:
        assert detections[key].tracks.tolist() == np.atleast_1d(detections.tracks[key]).tolist()
    assert [row.tracks.item() for row in detections] == detections.tracks.tolist()
    assert len(detections[0][torch.tensor([False])]) == 0


@pytest.mark.parametrize(
    "key", [True, np.False_, None, "cat", 0.5, [0.0], [True], [[0], [1]], (slice(None), 0), 3]
)
def test_invalid_index_is_refused(key):
    with pytest.raises((TypeError, IndexError)):
        DETECTIONS[key]


def test_class_names_match_exactly():
    detections = DETECTIONS.with_scores(DETECTIONS.class_scores, ["vest", "no-vest"])
    for names in (
        "no-vest",
        np.str_("no-vest"),
        {"no-vest"},
        np.array(["no-vest"]),
        iter(["no-vest"]),
    ):
        assert detections.of_classes(names).tracks.tolist() == [8]
    for names in ("vests", ["vest", "no"], 0):
        with pytest.raises(UserError, match="is not a class name"):
            detections.of_classes(names)


def test_above_accepts_partial_mapping_and_refuses_unknown_class():
    assert DETECTIONS.above({"cat": 0.5}).tracks.tolist() == [7, 8]
    with pytest.raises(UserError, match="Did you mean 'cat'"):
        DETECTIONS.above({"cats": 0.5})


def test_to_pandas_has_one_row_per_object():
    table = DETECTIONS.to_pandas()
    assert list(table) == ["x1", "y1", "x2", "y2", "label", "class_id", "score", "track"]
    assert table.iloc[1].tolist() == [20, 20, 40, 40, "dog", 1, np.float32(0.7), 8]
    empty_table = Detections.create_empty(["cat"]).to_pandas()
    assert len(empty_table) == 0 and empty_table.dtypes.equals(table.dtypes[:-1])


def test_to_supervision_copies_every_field():
    converted = DETECTIONS.to_supervision()
    assert converted.area.tolist() == [100, 400, 100]
    assert converted.confidence == pytest.approx([0.9, 0.7, 0.4])
    assert converted.class_id.tolist() == [0, 1, 0]
    assert converted[converted["class_name"] == "cat"].tracker_id.tolist() == [7, 9]
    assert not np.shares_memory(converted.xyxy, DETECTIONS.boxes)
    assert Detections.create_empty(["cat"]).to_supervision().is_empty()


@pytest.mark.parametrize("package", ["pandas", "supervision"])
def test_missing_package_names_extra(monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(UserError, match=rf"\[{package}\]"):
        getattr(DETECTIONS, f"to_{package}")()
