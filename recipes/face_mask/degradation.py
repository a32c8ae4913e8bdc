"""Camera degradations that the training augmentation lacks: blur, underexposure and noise."""

import cv2
import numpy as np

BLUR_PROBABILITY, UNDEREXPOSURE_PROBABILITY, NOISE_PROBABILITY = 0.25, 0.15, 0.25
BLUR_SIGMA_RANGE = (0.4, 1.5)  # pixels
GAIN_RANGE, GAMMA_RANGE = (0.4, 0.9), (1, 1.7)
NOISE_STD_RANGE = (2, 10)  # gray levels


def degrade_image(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply each degradation, with its probability, to uint8 `image` [height, width, 3]."""
    if rng.random() < BLUR_PROBABILITY:
        sigma_x, sigma_y = rng.uniform(*BLUR_SIGMA_RANGE, 2)
        image = cv2.GaussianBlur(image, (0, 0), sigmaX=sigma_x, sigmaY=sigma_y)
    if rng.random() < UNDEREXPOSURE_PROBABILITY:
        curve = rng.uniform(*GAIN_RANGE) * np.linspace(0, 1, 256) ** rng.uniform(*GAMMA_RANGE)
        image = cv2.LUT(image, (255 * curve).astype(np.uint8))
    if rng.random() < NOISE_PROBABILITY:
        noise = rng.uniform(*NOISE_STD_RANGE) * rng.standard_normal(image.shape, np.float32)
        image = (image + noise).clip(0, 255).astype(np.uint8)
    return image
