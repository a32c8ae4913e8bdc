"""Seeded random boxes, for the geometry tests."""

import torch


def create_random_boxes(seed, count):
    """Return `count` boxes [count, 4] with sides from 1 to 61."""
    corner, size = torch.rand(2, count, 2, generator=torch.Generator().manual_seed(seed))
    return torch.cat([corner * 100, corner * 100 + size * 60 + 1], 1)
