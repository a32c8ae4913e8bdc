"""The image types that the Python API accepts, converted to uint8 RGB arrays."""

import sys
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from yolight.errors import require
from yolight.system.image_io import ImageSource, read_image, to_rgb_array

if TYPE_CHECKING:
    from torch import Tensor

type EncodedImage = bytes | bytearray | memoryview
type ImageInput = ImageSource | EncodedImage | Tensor
type ChannelOrder = Literal["rgb", "bgr"]

CHANNEL_ORDERS = ("rgb", "bgr")
BATCH_DIMENSION_COUNT = 4
FLOAT_RANGE_TOLERANCE = 0.01  # interpolation can leave a float image slightly outside 0 to 1


def validate_channel_order(channel_order: str) -> None:
    """Raise `UserError` unless `channel_order` is one of `CHANNEL_ORDERS`."""
    require(
        channel_order in CHANNEL_ORDERS,
        f"channel_order={channel_order!r} must be 'rgb', or 'bgr' for OpenCV arrays.",
    )


def is_image_batch(images: object) -> bool:
    """Return whether `images` is a list, a tuple, or an array or tensor with a batch axis."""
    return isinstance(images, list | tuple) or getattr(images, "ndim", 0) == BATCH_DIMENSION_COUNT


def load_rgb_image(
    image: ImageInput, long_side: int | None = None, channel_order: ChannelOrder = "rgb"
) -> tuple[np.ndarray, tuple[int, int]]:
    """Convert one image to RGB pixels.

    Args:
        image: A path, the bytes of an image file, a Pillow image, a uint8 array
            [height, width, 3], or a tensor [3, height, width] or [height, width, 3] that is uint8
            or float from 0 to 1.
        long_side: A JPEG may be decoded at a reduced size whose long side is at least this.
        channel_order: The channel order of an array or a tensor. Other types define their own.

    Returns:
        The pixels, uint8 [height, width, 3], and the image's full (width, height).
    """
    validate_channel_order(channel_order)
    if isinstance(image, bytes | bytearray | memoryview):
        decoded_image, size = read_image(bytes(image), long_side)
        return np.asarray(decoded_image), size
    torch = sys.modules.get("torch")  # a caller that has a tensor has already imported it
    source: Any = _convert_tensor(image) if torch and torch.is_tensor(image) else image
    pixels, size = to_rgb_array(source, long_side)
    if channel_order == "bgr" and isinstance(source, np.ndarray):
        import cv2

        pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
    return pixels, size


def _convert_tensor(tensor: Any) -> np.ndarray:
    """Return `tensor` as a channels-last array, with float values scaled to uint8."""
    require(
        tensor.ndim == 3 and 3 in (tensor.shape[0], tensor.shape[2]) and tensor.numel(),
        "An image tensor must have shape [3, height, width] or [height, width, 3], "
        f"not {list(tensor.shape)}.",
    )
    tensor = tensor.detach()
    if tensor.is_floating_point():
        minimum, maximum = float(tensor.min()), float(tensor.max())
        require(
            minimum >= -FLOAT_RANGE_TOLERANCE and maximum <= 1 + FLOAT_RANGE_TOLERANCE,
            f"A float image tensor must have values from 0 to 1, not {minimum:g} to {maximum:g}. "
            "Pass it without mean and standard deviation normalisation, or as uint8.",
        )
        tensor = (tensor.float().clamp(0, 1) * 255).round().byte()
    if tensor.shape[0] == 3:
        tensor = tensor.permute(1, 2, 0)
    return tensor.contiguous().cpu().numpy()
