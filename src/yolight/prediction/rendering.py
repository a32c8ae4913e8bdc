"""Names and renders the annotated or blurred copy of each source."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from yolight.prediction.settings import PredictionSettings
from yolight.structures.detections import Detections
from yolight.system.drawing import blur_boxes, draw_outline
from yolight.video.sources import JPEG_SUFFIXES, Source

if TYPE_CHECKING:
    from yolight.video.counting import TrackCounter
    from yolight.video.pipeline import TrackedFrame

# The copy of an image with any other suffix is a JPEG.
WRITABLE_SUFFIXES = {
    *JPEG_SUFFIXES,
    ".jfif",
    ".png",
    ".bmp",
    ".webp",
    ".tif",
    ".tiff",
    ".gif",
    ".avif",
}


def assign_copy_names(sources: Sequence[Source]) -> dict[Source, Path]:
    """Return a unique relative path for the copy of each source.

    A source keeps its name if its format is writable; `a.avi` becomes `a.avi.mp4`.
    """
    copy_names: dict[Source, Path] = {}
    used_names: set[str] = set()  # case-folded, as many file systems are case-insensitive
    for source in sorted(sources, key=lambda source: bool(_get_extra_suffix(source))):
        preferred = source.name.with_name(source.name.name + _get_extra_suffix(source))
        numbered = (
            preferred.with_stem(f"{preferred.stem}_{index}") for index in itertools.count(2)
        )
        candidates = itertools.chain([preferred], numbered)
        copy_name = next(name for name in candidates if str(name).casefold() not in used_names)
        copy_names[source] = copy_name
        used_names.add(str(copy_name).casefold())
    return copy_names


def _get_extra_suffix(source: Source) -> str:
    suffix = source.name.suffix.lower()
    if source.is_image:
        return "" if suffix in WRITABLE_SUFFIXES else ".jpg"
    return "" if suffix == ".mp4" else ".mp4"


def render_image(
    pixels: np.ndarray,
    detections: Detections,
    redaction_boxes: np.ndarray,
    settings: PredictionSettings,
) -> np.ndarray:
    """Draw or blur an image's objects and outline the zones, in place, and return `pixels`.

    Args:
        pixels: uint8 [height, width, 3].
        detections: Drawn unless `settings.draw` is "blur".
        redaction_boxes: [N, 4], blurred if `settings.draw` is "blur".
        settings: What to draw.
    """
    _render_objects(pixels, detections, redaction_boxes, settings)
    for zone in settings.zone_regions:
        draw_outline(pixels, zone.points, (zone.name or "") if settings.captions else "")
    return pixels


def render_frame(
    frame: TrackedFrame, track_counter: TrackCounter, settings: PredictionSettings
) -> np.ndarray:
    """Draw or blur the objects, and draw each line and zone with its count, in `frame.pixels`."""
    _render_objects(frame.pixels, frame.detections, frame.redaction_boxes, settings)
    outlines = []  # (name, points, counts as text)
    for line in track_counter.line_counters:
        totals = (f"{sum(counts.values())} {name}" for name, counts in line.counts.items())
        outlines.append((line.region.name, line.points, ", ".join(totals)))
    for zone in track_counter.zone_counters:
        outlines.append((zone.region.name, zone.points, f"{zone.inside_count} inside"))
    for name, points, text in outlines:
        caption = text if name is None else f"{name}: {text}"
        draw_outline(frame.pixels, points, caption if settings.captions else "")
    return frame.pixels


def _render_objects(
    pixels: np.ndarray,
    detections: Detections,
    redaction_boxes: np.ndarray,
    settings: PredictionSettings,
) -> None:
    if settings.draw == "blur":
        blur_boxes(pixels, redaction_boxes)
    else:
        detections.draw_in_place(pixels, settings.captions)


def save_image(pixels: np.ndarray, path: Path) -> None:
    """Save only the pixels, so that no EXIF thumbnail, GPS position or further page is copied."""
    Image.fromarray(pixels).save(path, quality=90, compress_level=1)
