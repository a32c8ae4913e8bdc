"""Anchor configuration, and fitting anchors to a dataset.

A *span* (or stride) is the distance between grid cells in pixels, an *aspect* is an anchor's width
and height in spans, and a *scale* multiplies an aspect. This module does not import torch, so
invalid settings are rejected quickly.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from yolight.errors import require

SPANS = (4, 8, 16, 32, 64, 128)

MAX_FITTED_BOXES = 20_000
KMEANS_ITERATIONS = 20
INITIAL_ANCHOR_SIDE = 1.5  # in spans; the initial k-means centroids have this side
MIN_ANCHOR_SIDE = 0.05  # in spans
COVERAGE_IOU_THRESHOLD = 0.5


@dataclass
class Anchors:
    """The anchors of a model. Weights files store these field names."""

    spans: list[int]
    aspects: list[Any]  # [width, height] pairs
    scales: list[float] = field(default_factory=lambda: [1.0])
    clip: bool = False  # clip anchors to the image

    def __post_init__(self) -> None:
        require(
            self.spans
            and set(self.spans) <= set(SPANS)
            and list(self.spans) == sorted(set(self.spans)),
            f"anchors.spans={self.spans} is invalid. Use increasing powers of two from 4 to 128, "
            "such as [8,16].",
        )
        require(
            self.aspects
            and all(
                isinstance(pair, list | tuple) and len(pair) == 2 and _are_positive_numbers(pair)
                for pair in self.aspects
            ),
            f"anchors.aspects={self.aspects} is invalid. Use positive [width,height] pairs, such "
            "as [[1,1],[1,2]].",
        )
        require(
            self.scales and _are_positive_numbers(self.scales),
            f"anchors.scales={self.scales} is invalid. Use positive numbers, such as [1,2].",
        )

    @property
    def shapes(self) -> list[tuple[float, float]]:
        """The (width, height) of each anchor of a cell, in spans."""
        return [
            (scale * width, scale * height)
            for scale in self.scales
            for width, height in self.aspects
        ]

    def get_grid_sizes(self, input_size: tuple[int, int]) -> list[tuple[int, int]]:
        """Return the (columns, rows) of each span's grid for `input_size` (width, height)."""
        return [
            (math.ceil(input_size[0] / span), math.ceil(input_size[1] / span))
            for span in self.spans
        ]

    def count_anchors(self, input_size: tuple[int, int]) -> int:
        """Return the total number of anchors for `input_size` (width, height)."""
        cell_count = sum(columns * rows for columns, rows in self.get_grid_sizes(input_size))
        return len(self.shapes) * cell_count


def compute_anchor_sizes(anchors: Anchors) -> np.ndarray:
    """Return each anchor's (width, height) in pixels, [spans * shapes, 2]."""
    return (np.array(anchors.spans)[:, None, None] * np.array(anchors.shapes)).reshape(-1, 2)


def fit_anchors(box_sizes: np.ndarray, shape_count: int = 3) -> Anchors:
    """Select spans that cover the range of box sizes, and fit aspects by k-means on log sizes.

    Args:
        box_sizes: Widths and heights [N, 2], in pixels of the network input.
        shape_count: The number of clusters. Empty and duplicate clusters are dropped.
    """
    require(len(box_sizes), "anchors=auto needs at least one ground-truth box.")
    spans = _select_spans(box_sizes)
    sampled_sizes = box_sizes[:: 1 + len(box_sizes) // MAX_FITTED_BOXES].clip(min=1)
    # Sizes in units of each span, [N, spans, 2].
    log_sizes = np.log(sampled_sizes)[:, None] - np.log(spans)[:, None]
    log_aspect_ratios = log_sizes[:, 0, 0] - log_sizes[:, 0, 1]
    quantiles = (np.arange(shape_count) + 0.5) / shape_count
    initial_log_ratios = np.quantile(log_aspect_ratios, quantiles)[:, None]
    centroids = np.log(INITIAL_ANCHOR_SIDE) + initial_log_ratios * [0.5, -0.5]  # [shapes, 2]
    for _ in range(KMEANS_ITERATIONS):
        distances = np.abs(log_sizes[:, :, None] - centroids).sum(-1)  # [N, spans, shapes]
        nearest_indices = distances.reshape(len(log_sizes), -1).argmin(1)
        span_indices, shape_indices = np.divmod(nearest_indices, shape_count)
        assigned_log_sizes = log_sizes[np.arange(len(log_sizes)), span_indices]
        for shape_index in np.unique(shape_indices):
            centroids[shape_index] = assigned_log_sizes[shape_indices == shape_index].mean(0)
    aspects = np.exp(centroids[np.unique(shape_indices)]).clip(MIN_ANCHOR_SIDE).round(2)
    return Anchors(spans, np.unique(aspects, axis=0).tolist())


def describe_coverage(anchors: Anchors, box_sizes: np.ndarray) -> str:
    """Return a log line on anchor coverage, with a fix if most boxes are out of range.

    Args:
        anchors: The anchors to evaluate.
        box_sizes: Widths and heights [N, 2], in pixels of the network input.
    """
    if not len(box_sizes):
        return "Anchor coverage is undefined: there are no ground-truth boxes."
    anchor_sizes, box_areas = compute_anchor_sizes(anchors), box_sizes.prod(1)
    best_ious = np.zeros(len(box_sizes))
    for anchor_size in anchor_sizes:
        intersections = np.minimum(box_sizes, anchor_size).prod(1)
        unions = box_areas + anchor_size.prod() - intersections
        best_ious = np.maximum(best_ious, intersections / unions)
    covered_fraction = np.mean(best_ious >= COVERAGE_IOU_THRESHOLD)
    message = (
        f"Anchors cover {covered_fraction:.0%} of the boxes at IoU {COVERAGE_IOU_THRESHOLD} "
        f"(mean best IoU {best_ious.mean():.2f})."
    )
    if np.median(box_areas) < anchor_sizes.prod(1).min() * COVERAGE_IOU_THRESHOLD:
        message += " Most boxes are too small for them: raise image_size, or use anchors=auto."
    elif np.median(box_areas) > anchor_sizes.prod(1).max() / COVERAGE_IOU_THRESHOLD:
        message += " Most boxes are too large for them: lower image_size, or use anchors=auto."
    return message


def _are_positive_numbers(values: Any) -> bool:
    return all(isinstance(value, int | float) and 0 < value < math.inf for value in values)


def _select_spans(box_sizes: np.ndarray) -> list[int]:
    """Return the spans for `box_sizes`. A span suits boxes of about 1 to 4 times its length."""
    side_p5, side_p25, side_p90 = np.percentile(np.sqrt(box_sizes.prod(1)), [5, 25, 90])
    min_span = 4 if side_p25 < 8 else 8 if side_p5 < 32 else 16
    max_span = 128 if side_p90 > 256 else 64
    return [span for span in SPANS if min_span <= span <= max_span]
