import itertools

import numpy as np
import pytest

from yolight.video.tracks import smooth_class_ids


def test_smoothed_class_ids_equal_the_brute_force_optimum():
    def compute_objective(class_ids, votes):
        return votes[np.arange(6), class_ids].sum() - 0.7 * np.count_nonzero(np.diff(class_ids))

    for votes in np.random.default_rng(0).random((10, 6, 3)):
        sequences = itertools.product(range(3), repeat=6)
        expected = max(compute_objective(class_ids, votes) for class_ids in sequences)
        assert compute_objective(smooth_class_ids(votes, 0.7), votes) == pytest.approx(expected)
