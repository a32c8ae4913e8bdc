import itertools

import pytest
from clips import create_texture

from yolight.video.camera_motion import CameraMotionEstimator, create_thumbnail


def test_pan_is_measured_flash_is_ignored_and_cut_is_detected():
    first_scene, second_scene = (create_texture(seed, (900, 240), cell_size=24) for seed in (0, 1))
    frames = [first_scene[:, 12 * index : 12 * index + 400] for index in range(10)]
    frames += [second_scene[:, :400]] * 2
    frames[5] = frames[5] + 70
    estimator = CameraMotionEstimator()
    contexts = [
        estimator.add_frame(index / 25, (400, 240), create_thumbnail(pixels))
        for index, pixels in enumerate(frames)
    ]
    assert [context.shot_index for context in contexts] == [0] * 10 + [1] * 2
    assert contexts[4].camera_offset == pytest.approx([48, 0, 48, 0], abs=2)


def test_fast_objects_that_fill_a_third_of_the_frame_are_no_cut():
    background = create_texture(0, (400, 240), cell_size=24)
    texture = 255 - 2 * create_texture(1, (44, 44), cell_size=4)
    estimator = CameraMotionEstimator()
    for index in range(6):
        frame = background.copy()
        for x, y in itertools.product(range(15, 330, 100), range(18, 200, 80)):
            offset = 20 * max(index - 3, 0) * (1 if y == 98 else -1) % 40
            frame[y : y + 44, x + offset : x + offset + 44] = texture
        assert estimator.add_frame(index / 5, (400, 240), create_thumbnail(frame)).shot_index == 0
