"""MOTChallenge text files. Workers import this module, so it must not import yolight."""

from pathlib import Path

import numpy as np


def read_mot_file(path: Path) -> np.ndarray:
    """Return [N, 7]: frame number (from 1), track id, x1, y1, x2, y2, score."""
    rows = np.loadtxt(path, delimiter=",")[:, :7]
    rows[:, 4:6] += rows[:, 2:4]
    return rows


def split_by_frame(rows: np.ndarray) -> list[np.ndarray]:
    """Return the rows of each frame, including those of frames without any."""
    return [rows[rows[:, 0] == number] for number in range(1, int(rows[:, 0].max()) + 1)]
