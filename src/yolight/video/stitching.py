"""Track stitching: matches the fragments of one object's track across an occlusion.

The tail (end) of each fragment is matched to the head (start) of a later one by linear assignment.
The cost combines motion, size and appearance.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from yolight.geometry.box_ops_numpy import compute_pairwise_iou
from yolight.video.appearance import compress_tail, compute_descriptor_distances
from yolight.video.motion import (
    compute_centres,
    compute_short_sides,
    compute_size_costs,
    compute_sizes,
    solve_assignment,
)
from yolight.video.tracks import HISTORY_SECONDS, MAX_GAP_SECONDS, Observation, Track

VELOCITY_WINDOW_SECONDS = 1.5  # at an endpoint, over which the velocity is fitted
VELOCITY_RIDGE_PENALTY = 0.003  # in squared seconds; shrinks the velocity of a very short track
MIN_OCCLUDER_IOU = 0.2  # with the occluded object's box, at both ends of its gap
# Behind a narrow occluder, an object is detected on both sides at once, so two fragments overlap.
MAX_OVERLAP_SECONDS = 0.75
MAX_PARTS_FRACTION = 0.8  # of the object's area, for the two fragments' endpoint boxes together
MIN_EMERGING_RATE = 1.5  # growth of a box's width, in widths per second
FULL_SIZE_QUANTILE = 0.8  # of a fragment's box sizes; the smaller ones may be partly occluded
# The direction (x, y) in which an object passes behind an occluder; (0, 0) is without occlusion.
OCCLUSION_DIRECTIONS = np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])
SCENE, FRAME = 0, 1  # coordinate systems: with and without camera motion compensation

# Standard deviations between a tail and its true head. Lengths are in box short sides.
POSITION_STD = 0.35
POSITION_STD_PER_SECOND = 0.35  # added per second of the gap
POSITION_STD_PER_DISTANCE = 0.1  # added per unit of predicted displacement
VELOCITY_STD = 0.7
LOG_SIZE_STD = 0.12
APPEARANCE_STD = 0.02

NEUTRAL_APPEARANCE_DISTANCE = 0.045  # equally likely for one object and for two nearby objects
OCCLUSION_COST = 0.5
GAP_COST_WEIGHT = 1.0  # penalises a gap that is long relative to the shorter fragment
MAX_STITCHING_COST = 5.0


class Endpoints(NamedTuple):
    """The heads or the tails of N tracks, each estimated from `HISTORY_SECONDS` of observations."""

    shot_index: np.ndarray  # [N]
    time: np.ndarray  # [N]
    duration: np.ndarray  # [N] the summed duration of the observations
    box: np.ndarray  # [N, 2, 4] fitted at the endpoint, in SCENE and FRAME coordinates
    velocity: np.ndarray  # [N, 2, 4] of each box edge
    size: np.ndarray  # [N, 2] the median
    full_size: np.ndarray  # [N, 2] when least occluded
    area: np.ndarray  # [N] of the box observed at the endpoint
    time_range: np.ndarray  # [N, 2] of the first and last observation
    descriptor: np.ndarray  # [N, length]


def match_fragments(
    predecessors: Sequence[Track], successors: Sequence[Track]
) -> list[tuple[Track, Track]]:
    """Return the minimum-cost set of (predecessor, successor) pairs that are the same object."""
    if not (predecessors and successors):
        return []
    tails = _stack_endpoints(_estimate_tail(track, track.end_time) for track in predecessors)
    heads = _stack_endpoints(_estimate_head(track, track.start_time) for track in successors)
    pairs = solve_assignment(_compute_costs(tails, heads), MAX_STITCHING_COST)
    return [(predecessors[tail_index], successors[head_index]) for tail_index, head_index in pairs]


def find_identity_switch(
    predecessor: Track, successor: Track, tracks: Iterable[Track]
) -> Track | None:
    """Return the one of `tracks` that occluded an object during its gap, and switched to it.

    While two objects share one detection, association cannot tell which of them the track should
    follow afterwards. Their motion and appearance before and after the gap can.

    Args:
        predecessor: The fragment before the gap.
        successor: The fragment that was matched to it, after the gap.
        tracks: The possible occluders.
    """
    gap_start, gap_end = predecessor.observations[-1], successor.observations[0]
    for occluder in tracks:
        if (
            occluder.shot_index != predecessor.shot_index
            or not occluder.start_time < gap_start.time < gap_end.time < occluder.end_time
        ):
            continue
        track_boxes = np.array([gap_start.box, gap_end.box])
        occluder_boxes = np.array(
            [occluder.interpolate_box(gap_start.time), occluder.interpolate_box(gap_end.time)]
        )
        if compute_pairwise_iou(track_boxes, occluder_boxes).diagonal().min() < MIN_OCCLUDER_IOU:
            continue
        before = occluder.get_adjacent_observations(gap_start.time)[0]
        after = occluder.get_adjacent_observations(gap_end.time)[1]
        tails = _stack_endpoints(
            [_estimate_tail(predecessor, gap_start.time), _estimate_tail(occluder, before.time)]
        )
        heads = _stack_endpoints(
            [_estimate_head(successor, gap_end.time), _estimate_head(occluder, after.time)]
        )
        costs = _compute_costs(tails, heads)  # [2, 2]; the diagonal is the current assignment
        if costs[0, 1] + costs[1, 0] < costs[0, 0] + costs[1, 1]:
            return occluder
    return None


def _compute_costs(tails: Endpoints, heads: Endpoints) -> np.ndarray:
    """Return the approximate negative log-likelihood [tails, heads] of each match."""
    gap = heads.time - tails.time[:, None]
    is_in_order = (heads.time_range > tails.time_range[:, None]).all(axis=2)
    is_valid = (
        is_in_order & (gap <= MAX_GAP_SECONDS) & (heads.shot_index == tails.shot_index[:, None])
    )
    is_valid &= (gap > 0) | ((gap >= -MAX_OVERLAP_SECONDS) & _are_parts(tails, heads))
    min_duration = np.minimum(tails.duration[:, None], heads.duration)
    # On a textureless background, camera motion is detected in only some frames: try both systems.
    motion_costs = [
        _compute_motion_costs(tails, heads, direction, system) + OCCLUSION_COST * direction.any()
        for direction in OCCLUSION_DIRECTIONS
        for system in (SCENE, FRAME)
    ]
    costs = (
        np.min(motion_costs, axis=0)
        + GAP_COST_WEIGHT * np.log1p(gap.clip(min=0) / min_duration)
        + _compute_appearance_costs(tails, heads)
    )
    return np.where(is_valid, costs, np.inf)


def _are_parts(tails: Endpoints, heads: Endpoints) -> np.ndarray:
    """Return whether a tail's box and a head's [tails, heads] can be parts of one object."""
    full_size = np.maximum(tails.full_size[:, None], heads.full_size)
    return tails.area[:, None] + heads.area <= MAX_PARTS_FRACTION * full_size.prod(axis=2)


def _compute_motion_costs(
    tails: Endpoints, heads: Endpoints, direction: np.ndarray, system: int
) -> np.ndarray:
    """Return the cost [tails, heads] of the gap, if an occluder was passed in `direction` [2].

    An occluder stops one edge of a box, which halves the speed of its centre. The other edge shows
    the true motion: the trailing one before the gap, and the leading one after it.
    """
    gap = heads.time - tails.time[:, None]
    full_size = np.maximum(tails.full_size[:, None], heads.full_size)  # [tails, heads, 2]
    unit = compute_short_sides((tails.size[:, None] + heads.size) / 2)  # [tails, heads, 1]
    tail_position = _select_edge(tails.box[:, system], -direction)
    tail_velocity = _select_edge(tails.velocity[:, system], -direction)
    head_position = _select_edge(heads.box[:, system], direction)
    head_velocity = _select_edge(heads.velocity[:, system], direction)
    displacement = (head_position - tail_position[:, None] - direction * full_size) / unit
    predicted_displacement = (tail_velocity[:, None] + head_velocity) / 2 * gap[..., None] / unit
    position_error = np.linalg.norm(displacement - predicted_displacement, axis=2)
    position_std = (
        POSITION_STD
        + POSITION_STD_PER_SECOND * gap.clip(min=0)
        + POSITION_STD_PER_DISTANCE * np.linalg.norm(predicted_displacement, axis=2)
    )
    velocity_error = np.linalg.norm((head_velocity - tail_velocity[:, None]) / unit, axis=2)
    min_duration = np.minimum(tails.duration[:, None], heads.duration)
    velocity_std = VELOCITY_STD + POSITION_STD / min_duration  # a short track's estimate is noisy
    # A box that is still widening is emerging from the occluder, so a smaller width has no cost.
    widening_rate = (heads.velocity[:, system, 2] - heads.velocity[:, system, 0]) / heads.size[:, 0]
    is_emerging = (widening_rate > MIN_EMERGING_RATE) & (direction[0] != 0)  # [heads]
    min_head_size = tails.size[:, None] * is_emerging[:, None] * [1, 0]
    head_size = np.maximum(heads.size, min_head_size)
    return (
        (position_error / position_std) ** 2 / 2
        + 2 * np.log(position_std / POSITION_STD)
        + np.log1p((velocity_error / velocity_std) ** 2) / 2  # heavy-tailed: people stop and turn
        + compute_size_costs(tails.size[:, None], head_size, LOG_SIZE_STD)
    )


def _select_edge(boxes: np.ndarray, side: np.ndarray) -> np.ndarray:
    """Return per axis [N, 2] the lower edge, centre or upper edge, for `side` [2] of -1, 0 or 1."""
    return compute_centres(boxes) + side * (boxes[:, 2:] - boxes[:, :2]) / 2


def _compute_appearance_costs(tails: Endpoints, heads: Endpoints) -> np.ndarray:
    """Return costs [tails, heads]: negative for similar endpoints, which allows a longer gap."""
    if not tails.descriptor.size:
        return np.zeros((len(tails.time), len(heads.time)))
    distances = compute_descriptor_distances(tails.descriptor, heads.descriptor)
    costs = (distances**2 - NEUTRAL_APPEARANCE_DISTANCE**2) / APPEARANCE_STD**2 / 2
    # A mismatch is weak evidence if one endpoint is only a part of the object, as in a live source.
    tail_areas, head_areas = tails.size.prod(axis=1)[:, None], heads.size.prod(axis=1)
    visible_fraction = np.minimum(tail_areas, head_areas) / np.maximum(tail_areas, head_areas)
    return compress_tail(np.minimum(costs, costs * visible_fraction**2), 0)


def _estimate_tail(track: Track, time: float) -> tuple:
    observations = track.get_observations(time - HISTORY_SECONDS, time)
    return _estimate_endpoint(track.shot_index, observations, time)


def _estimate_head(track: Track, time: float) -> tuple:
    observations = track.get_observations(time, time + HISTORY_SECONDS)
    return _estimate_endpoint(track.shot_index, observations, time)


def _estimate_endpoint(shot_index: int, observations: Sequence[Observation], time: float) -> tuple:
    """Return one row of `Endpoints`."""
    window = [item for item in observations if abs(item.time - time) <= VELOCITY_WINDOW_SECONDS]
    boxes = np.array([[item.box, item.frame_box] for item in window])  # [observations, 2, 4]
    times = np.array([item.time - time for item in window])
    box, velocity = np.reshape(_fit_linear_motion(times, boxes.reshape(-1, 8)), (2, 2, 4))
    duration = sum(item.duration for item in observations)
    size, full_size = np.quantile(compute_sizes(boxes[:, SCENE]), [0.5, FULL_SIZE_QUANTILE], axis=0)
    area = compute_sizes(boxes[np.abs(times).argmin(), SCENE]).prod()
    time_range = observations[0].time, observations[-1].time
    descriptor = _compute_mean_descriptor(observations)
    return shot_index, time, duration, box, velocity, size, full_size, area, time_range, descriptor


def _stack_endpoints(rows: Iterable[tuple]) -> Endpoints:
    return Endpoints(*map(np.array, zip(*rows, strict=True)))


def _fit_linear_motion(times: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the position [D] at time 0 and the velocity [D], by ridge regression on [T, D]."""
    centred_times = times - times.mean()
    velocity = centred_times @ positions / (centred_times @ centred_times + VELOCITY_RIDGE_PENALTY)
    return positions.mean(axis=0) - velocity * times.mean(), velocity


def _compute_mean_descriptor(observations: Sequence[Observation]) -> np.ndarray:
    """Return the mean weighted by area and score, as an object is partly occluded at a gap."""
    areas = compute_sizes(np.array([item.box for item in observations])).prod(axis=1)
    weights = (areas * [item.score_ratio for item in observations]) ** 2
    return weights @ np.array([item.descriptor for item in observations]) / weights.sum()
