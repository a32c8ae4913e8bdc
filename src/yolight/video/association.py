"""Frame-to-frame association of observations with tracks, and the IoA duplicate-track filter."""

from collections.abc import Sequence

import numpy as np

from yolight.geometry.box_ops_numpy import compute_pairwise_iou
from yolight.video.appearance import compress_tail, compute_descriptor_distances
from yolight.video.motion import (
    MEASUREMENT_STD,
    compute_centres,
    compute_short_sides,
    compute_size_costs,
    compute_sizes,
    solve_assignment,
)
from yolight.video.tracks import Observation, Track

# Standard deviations from one frame to the next.
LOG_SIZE_STD = 0.12
APPEARANCE_STD = 0.02
APPEARANCE_TAIL_COST = 3.0  # where the appearance cost changes from quadratic to logarithmic

# A box duplicates a tracked box of its class above both thresholds. The IoU threshold keeps a
# much smaller object in front of a large one.
DUPLICATE_IOA_THRESHOLD = 0.6
DUPLICATE_IOU_THRESHOLD = 0.3
DUPLICATE_WINDOW_SECONDS = 0.25  # on each side of an observation


def link_observations(
    tracks: list[Track], observations: list[Observation], max_cost: float
) -> list[Observation]:
    """Add `observations` to the `tracks` that they continue, and return the unmatched ones."""
    if not (tracks and observations):
        return observations
    pairs = solve_assignment(_compute_link_costs(tracks, observations), max_cost)
    for track_index, observation_index in pairs:
        tracks[track_index].add_observation(observations[observation_index])
    matched_indices = {index for _, index in pairs}
    return [item for index, item in enumerate(observations) if index not in matched_indices]


def is_duplicate_by_ioa(observation: Observation, others: Sequence[Observation]) -> bool:
    """Return whether `observation` is a partial box of one of `others` that has its class.

    A box of another class is a nested object, such as a vest on a person, and is no duplicate.
    """
    class_id = observation.class_id
    boxes = np.reshape([other.box for other in others if other.class_id == class_id], (-1, 4))
    ioa = compute_pairwise_iou(observation.box[None], boxes, use_ioa=True)[0]
    iou = compute_pairwise_iou(observation.box[None], boxes)[0]
    return bool(((ioa > DUPLICATE_IOA_THRESHOLD) & (iou > DUPLICATE_IOU_THRESHOLD)).any())


def is_duplicate_track(track: Track, other: Track) -> bool:
    """Return whether every observation of `track` duplicates the better supported track `other`.

    Partial boxes of an object, at the frame's edge or an occluder's, can be stitched into a track.
    """
    if other.shot_index != track.shot_index or other.evidence <= track.evidence:
        return False
    window = DUPLICATE_WINDOW_SECONDS
    return all(
        is_duplicate_by_ioa(item, other.get_observations(item.time - window, item.time + window))
        for item in track.observations
    )


def _compute_link_costs(tracks: list[Track], observations: list[Observation]) -> np.ndarray:
    """Return the approximate negative log-likelihood [tracks, observations] of each link."""
    boxes = np.array([observation.box for observation in observations])
    predictions = [track.kalman_filter.predict_centre(observations[0].time) for track in tracks]
    predicted_centres = np.array([centre for centre, _ in predictions])[:, None]  # [tracks, 1, 2]
    variances = np.array([variance for _, variance in predictions])[:, None]
    track_sizes = np.array([track.kalman_filter.size for track in tracks])[:, None]
    errors = (compute_centres(boxes) - predicted_centres) / compute_short_sides(track_sizes)
    appearance_distances = compute_descriptor_distances(
        np.array([track.descriptor for track in tracks]),
        np.array([observation.descriptor for observation in observations]),
    )
    appearance_costs = (appearance_distances / APPEARANCE_STD) ** 2 / 2
    return (
        (errors**2).sum(axis=2) / variances / 2
        + np.log(variances / MEASUREMENT_STD**2) / 2
        + compute_size_costs(track_sizes, compute_sizes(boxes), LOG_SIZE_STD)
        + compress_tail(appearance_costs, APPEARANCE_TAIL_COST)
    )
