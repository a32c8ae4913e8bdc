from dataclasses import replace

import numpy as np
import pytest
from PIL import ImageDraw
from support import create_sample, create_texture_image

from yolight.training.flip_sensitivity import find_mirrored_class_pair

RIGHT, LEFT = [(0, 0), (1, 0.5), (0, 1)], [(1, 0), (0, 0.5), (1, 1)]
UP = [(0, 1), (0.5, 0), (1, 1)]


@pytest.mark.parametrize(
    ("shapes", "names", "expected_pair"),
    [
        ((RIGHT, LEFT), ("play", "back"), ("play", "back")),
        ((RIGHT, UP), ("play", "eject"), None),
        ((UP, UP), ("leftHand", "right_hand"), ("leftHand", "right_hand")),
        ((UP, UP), ("l", "r"), None),
    ],
)
def test_mirrored_class_pair_is_detected_by_appearance_or_name(
    shapes, names, expected_pair, tmp_path
):
    rng, samples = np.random.default_rng(0), []
    for index in range(24):
        image = create_texture_image(index).point(lambda level: 90 + level // 4)
        side, corner = rng.integers(30, 60), rng.integers(5, 15, 2)
        points = (corner + side * np.array(shapes[index % 2])).ravel().tolist()
        ImageDraw.Draw(image).polygon(points, tuple(255 * rng.integers(2, size=3)))
        image.save(file := tmp_path / f"{index}.png")
        sample = create_sample([[*corner, *corner + side]], [index % 2], file=file, group=index)
        samples.append(replace(sample, size=image.size))
    assert find_mirrored_class_pair(samples, names) == expected_pair
