"""The tracker's motion model, and the box geometry and linear assignment that its costs share."""

import numpy as np
from scipy.optimize import linear_sum_assignment

# Lengths are in units of the box's short side, which makes the model independent of object scale.
MEASUREMENT_STD = 0.13  # of a detected box's centre
INITIAL_VELOCITY_STD = 7.0  # per second
PROCESS_NOISE_STD = 1.5  # of the change in velocity over one second
SIZE_TIME_CONSTANT_SECONDS = 0.2  # of the exponential moving average
WIDTH_STD_FACTOR = 3.5  # rotation and occlusion change a box's width more than its height
MIN_BOX_SIDE = 1.0  # pixels


def compute_centres(boxes: np.ndarray) -> np.ndarray:
    """Return the centres [..., 2] of xyxy `boxes` [..., 4]."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def compute_sizes(boxes: np.ndarray) -> np.ndarray:
    """Return the (width, height) [..., 2] of xyxy `boxes` [..., 4], at least `MIN_BOX_SIDE`."""
    return np.maximum(boxes[..., 2:] - boxes[..., :2], MIN_BOX_SIDE)


def compute_short_sides(sizes: np.ndarray) -> np.ndarray:
    """Return the short side [..., 1] of `sizes` [..., 2]: the unit of all distances."""
    return sizes.min(axis=-1, keepdims=True)


def compute_size_costs(old_sizes: np.ndarray, new_sizes: np.ndarray, std: float) -> np.ndarray:
    """Return the negative log-likelihood [...] of a change between two sizes [..., 2].

    `std` is the standard deviation of the logarithm of the height ratio.
    """
    z_scores = np.log(new_sizes / old_sizes) / (std * np.array([WIDTH_STD_FACTOR, 1]))
    return (z_scores**2).sum(axis=-1) / 2


class KalmanFilter:
    """A constant-velocity Kalman filter on a box's centre, with a variable time step in seconds.

    Both axes have the same noise, so they share one 2x2 covariance. The box's size is an
    exponential moving average.
    """

    def __init__(self, time: float, box: np.ndarray) -> None:
        self.time, self.centre, self.size = time, compute_centres(box), compute_sizes(box)
        self.velocity = np.zeros(2)
        # (position variance, covariance of position and velocity, velocity variance)
        self._covariance = (MEASUREMENT_STD**2, 0.0, INITIAL_VELOCITY_STD**2)

    def predict_centre(self, time: float) -> tuple[np.ndarray, float]:
        """Return the expected centre [2] of a detection at `time`, and the innovation variance."""
        centre = self.centre + self.velocity * (time - self.time)
        return centre, self._predict_covariance(time)[0] + MEASUREMENT_STD**2

    def update(self, time: float, box: np.ndarray) -> None:
        """Correct the state with `box` [4], detected at `time`."""
        predicted_centre, innovation_variance = self.predict_centre(time)
        position_variance, covariance, velocity_variance = self._predict_covariance(time)
        position_gain = position_variance / innovation_variance
        velocity_gain = covariance / innovation_variance
        innovation = compute_centres(box) - predicted_centre
        self.centre = predicted_centre + position_gain * innovation
        self.velocity = self.velocity + velocity_gain * innovation
        self._covariance = (
            position_variance * (1 - position_gain),
            covariance * (1 - position_gain),
            velocity_variance - covariance * velocity_gain,
        )
        decay = np.exp((self.time - time) / SIZE_TIME_CONSTANT_SECONDS)
        self.size = decay * self.size + (1 - decay) * compute_sizes(box)
        self.time = time

    def _predict_covariance(self, time: float) -> tuple[float, float, float]:
        position_variance, covariance, velocity_variance = self._covariance
        dt, noise = time - self.time, PROCESS_NOISE_STD**2
        return (
            position_variance + 2 * dt * covariance + dt**2 * velocity_variance + noise * dt**3 / 3,
            covariance + dt * velocity_variance + noise * dt**2 / 2,
            velocity_variance + noise * dt,
        )


def solve_assignment(costs: np.ndarray, max_cost: float) -> list[tuple[int, int]]:
    """Return the (row, column) pairs of the minimum-cost matching of `costs` [rows, columns].

    Leaving a row unmatched costs `max_cost`, so each returned pair costs less.
    """
    rows, columns = linear_sum_assignment(np.minimum(costs, max_cost))
    pairs = zip(rows.tolist(), columns.tolist(), strict=True)
    return [pair for pair in pairs if costs[pair] < max_cost]
