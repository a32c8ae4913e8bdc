"""The result for one image or frame: a line of `detections.jsonl`, and the server's response."""

from typing import Any

from yolight.structures.detections import Detections
from yolight.structures.letterbox import Size


def build_result_row(
    source: str, size: Size, detections: Detections, **frame_fields: float
) -> dict[str, Any]:
    """Return one result as JSON-serialisable data.

    Args:
        source: The name of the image or video.
        size: The (width, height) of the orientation-corrected image.
        detections: The objects in it.
        frame_fields: `frame` and `time`, for a video frame.
    """
    width, height = size
    return {
        "source": source,
        **frame_fields,
        "width": width,
        "height": height,
        "detections": detections.to_list(),
    }
