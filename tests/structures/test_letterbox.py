import numpy as np
import pytest

from yolight.structures.letterbox import Letterbox, resize_image


@pytest.mark.parametrize("seed", range(20))
def test_content_is_centred_in_the_smallest_padded_input(seed):
    source_size = tuple(np.random.default_rng(seed).integers(1, 900, 2).tolist())
    letterbox = Letterbox.from_sizes(source_size, (150, 128), 32)
    padded = letterbox.transform_image(np.full((*source_size[::-1], 3), 255, np.uint8), 7)
    rows, columns = np.nonzero(padded[..., 0] == 255)
    assert set(np.unique(padded)) <= {7, 255}
    assert np.ptp(columns) + 1 == 150 or np.ptp(rows) + 1 == 128
    for positions, side, limit in ((columns, padded.shape[1], 150), (rows, padded.shape[0], 128)):
        before, after = positions.min(), side - 1 - positions.max()
        assert after - before in (0, 1) and before + after < 32
        assert side == limit or side % 32 == 0


def test_large_downscale_does_not_alias():
    stripes = np.zeros((900, 1200, 3), np.uint8)
    stripes[:, ::3] = 255
    assert np.abs(resize_image(stripes, (100, 75)).astype(int) - 85).max() < 25


@pytest.mark.parametrize("seed", range(5))
def test_letterbox_transforms_boxes_consistently_with_pixels(seed):
    width, height = np.random.default_rng(seed).integers(200, 1500, 2).tolist()
    pixels, box = (
        np.zeros((height, width, 3), np.uint8),
        np.array([[width // 4, height // 3, width // 2, height - 20]]),
    )
    pixels[box[0, 1] : box[0, 3], box[0, 0] : box[0, 2]] = 255
    letterbox = Letterbox.from_sizes((width, height), (256, 192))
    rows, columns = np.nonzero(letterbox.transform_image(pixels, 0)[..., 0] > 127)
    expected = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    np.testing.assert_allclose(letterbox.map_boxes_to_input(box)[0], expected, atol=0.9)
    np.testing.assert_allclose(
        letterbox.map_boxes_to_source(letterbox.map_boxes_to_input(box)), box, atol=1e-2
    )


def test_non_square_input_is_padded_only_to_next_span():
    assert Letterbox.from_sizes((1280, 720), (416, 416), 32).input_size == (416, 256)
