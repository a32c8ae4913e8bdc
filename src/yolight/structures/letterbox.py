"""Letterboxing: maps images and boxes to the network input, and boxes back."""

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from PIL import Image

Size = tuple[int, int]  # width, height


def repeat_for_corners(pair: tuple[float, float]) -> np.ndarray:
    """Return (x, y) as [x, y, x, y], to scale, translate or clip boxes [..., 4]."""
    x, y = pair
    return np.array([x, y, x, y])


def resize_image(pixels: np.ndarray, size: Size) -> np.ndarray:
    """Resize `pixels` [height, width, channels] to `size`, a (width, height).

    Large reductions halve repeatedly, which averages every pixel, whereas a single bilinear step
    would alias. Both operations are fast paths in OpenCV.
    """
    width, height = size
    while pixels.shape[1] >= 2 * width and pixels.shape[0] >= 2 * height:
        pixels = cv2.resize(pixels, (pixels.shape[1] // 2, pixels.shape[0] // 2))
    return pixels if pixels.shape[:2] == (height, width) else cv2.resize(pixels, size)


@dataclass(frozen=True)
class Letterbox:
    """An image of `source_size`, resized to `content_size` and centred in `input_size`."""

    source_size: Size
    content_size: Size
    input_size: Size

    @classmethod
    def from_sizes(cls, source_size: Size, input_size: Size, span: int | None = None) -> Letterbox:
        """Return the letterbox that fits `source_size` into `input_size` at its aspect ratio.

        Args:
            source_size: The (width, height) of the image.
            input_size: The maximum (width, height) of the network input.
            span: If set, pad each side only to the next multiple of this.
        """
        scale = min(input_size[0] / source_size[0], input_size[1] / source_size[1])
        width, height = (max(1, round(side * scale)) for side in source_size)
        if span:
            padded_width = math.ceil(width / span) * span
            padded_height = math.ceil(height / span) * span
            input_size = (min(input_size[0], padded_width), min(input_size[1], padded_height))
        return cls(source_size, (width, height), input_size)

    @cached_property
    def offset(self) -> Size:
        """The (x, y) of the top-left corner of the content in the network input."""
        (input_width, input_height), (width, height) = self.input_size, self.content_size
        return (input_width - width) // 2, (input_height - height) // 2

    def transform_image(self, image: Image.Image | np.ndarray, fill: int) -> np.ndarray:
        """Return the network input, uint8 [height, width, 3].

        Args:
            image: The RGB source image, or a downscaled copy of it.
            fill: The grey level of the padding.
        """
        (left, top), (width, height) = self.offset, self.content_size
        padded = np.full((self.input_size[1], self.input_size[0], 3), fill, np.uint8)
        content = resize_image(np.asarray(image), self.content_size)
        padded[top : top + height, left : left + width] = content
        return padded

    def map_boxes_to_input(self, boxes: np.ndarray) -> np.ndarray:
        """Map `boxes` [N, 4] from source pixels to input pixels, as float32."""
        return (boxes * self._scale + repeat_for_corners(self.offset)).astype(np.float32)

    def map_boxes_to_source(self, boxes: np.ndarray) -> np.ndarray:
        """Map `boxes` [N, 4] from input pixels to source pixels, as clipped float32."""
        source_boxes = (boxes - repeat_for_corners(self.offset)) / self._scale
        return source_boxes.clip(0, repeat_for_corners(self.source_size)).astype(np.float32)

    @cached_property
    def _scale(self) -> np.ndarray:
        return repeat_for_corners(self.content_size) / repeat_for_corners(self.source_size)
