import pytest
import torch
from support import compose_run_settings

from yolight.geometry.anchor_generator import AnchorGenerator
from yolight.geometry.anchors import Anchors


@pytest.mark.parametrize("clip", [False, True])
@pytest.mark.parametrize("size", [(96, 64), (33, 250), (1, 1), (417, 95)])
def test_generate_by_index_equals_full_grid(size, clip):
    generator = AnchorGenerator(Anchors([4, 16, 128], [[1, 1], [0.37, 2.9]], [1, 1.3], clip))
    all_anchors = generator(*size)
    indices = torch.arange(len(all_anchors)).flip(0).expand(2, -1)
    assert torch.equal(generator.generate_by_index(indices, *size), all_anchors[indices])


@pytest.mark.parametrize(
    ("name", "size", "expected_count"),
    [
        ("classic", (256, 256), 1008),
        ("classic_face", (256, 256), 672),
        ("rpn", (256, 192), 16128),
        ("face", (416, 416), 7196),
        ("general", (416, 416), 10794),
    ],
)
def test_anchor_counts(name, size, expected_count):
    anchors = compose_run_settings(f"anchors={name}").anchors
    assert anchors.count_anchors(size) == len(AnchorGenerator(anchors)(*size)) == expected_count


def test_clipped_anchors_are_shifted_at_top_and_clipped_at_bottom():
    boxes = AnchorGenerator(compose_run_settings("anchors=classic").anchors)(256, 256)
    assert boxes[1].tolist() == [0, 0, 16, 32]
    assert boxes[766].tolist() == [240, 232, 256, 256]
