"""Draws boxes, captions and outlines on images, with system fonts for non-ASCII text.

The `draw_*` and `blur_*` functions modify `pixels`, uint8 RGB [height, width, 3], in place and
return it. Boxes are [N, 4] as (x1, y1, x2, y2) in pixels.
"""

import colorsys
import logging
import os
import re
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

log = logging.getLogger(__name__)


FONT_DIRECTORIES = (
    "/usr/share/fonts",
    "/usr/local/share/fonts",
    "~/.local/share/fonts",
    "~/.fonts",
    "/System/Library/Fonts",
    "/Library/Fonts",
    Path(os.environ.get("WINDIR", "C:/Windows"), "Fonts"),
)
SANS_SERIF_FONT_PATTERN = re.compile(r"sans|arial|segoeui|helvetica|gothic", re.IGNORECASE)
STYLED_FONT_PATTERN = re.compile(
    r"bold|italic|oblique|mono|condensed|light|thin|black", re.IGNORECASE
)
MISSING_GLYPH = "\U0010ffff"  # in no font, so it renders as the missing-glyph symbol
# A single-script font may lack Latin letters and digits, so each phrase gets a separate font.
NON_ASCII_PHRASE_PATTERN = re.compile(
    r"([A-Za-z]*[^\x00-\x7f][^\W\d_]*(?: ?[A-Za-z]*[^\x00-\x7f][^\W\d_]*)*)"
)
LINE_HEIGHT, BASELINE = 1.25, 0.96  # in font sizes

Font = ImageFont.FreeTypeFont


Colour = tuple[int, int, int]
BLACK, GREY, WHITE = (0, 0, 0), (190, 190, 190), (255, 255, 255)
# A colour-blind-safe palette (after Okabe and Ito), light enough for black text.
PALETTE = [
    (240, 228, 66),
    (86, 180, 233),
    (255, 130, 60),
    (0, 200, 145),
    (224, 141, 187),
    (230, 159, 0),
]
GOLDEN_RATIO = 0.618  # as a hue step, it keeps successive colours far apart

PIXELS_PER_LINE_WIDTH = 500  # pixels of the image's long side per pixel of line thickness
MIN_FONT_SIZE = 11  # pixels
MEAN_CHARACTER_WIDTH = 0.55  # in font sizes
MAX_CAPTION_AREA_FRACTION = 0.035  # of the image area
ALWAYS_FITTING_CAPTION_COUNT = 3
MAX_LEGEND_CLASSES = 8

BLUR_MARGIN = 0.15  # fraction of the box size, on each side
BLUR_CELLS = (4, 4)


def get_class_colour(index: int) -> Colour:
    """Return the RGB colour of the class with `index`."""
    if index < len(PALETTE):
        return PALETTE[index]
    channels = colorsys.hls_to_rgb(index * GOLDEN_RATIO % 1, 0.68, 0.9)
    red, green, blue = (round(255 * channel) for channel in channels)
    return red, green, blue


def draw_boxes(
    pixels: np.ndarray,
    boxes: np.ndarray,
    colours: Sequence[Colour],
    captions: Sequence[str] = (),
    min_thickness: int = 2,
) -> np.ndarray:
    """Draw box outlines and captions, with line width and font size scaled to the image.

    Args:
        pixels: The image to modify.
        boxes: The boxes [N, 4].
        colours: One colour per box.
        captions: Texts for the first boxes. One that would cover an object or a caption is omitted.
        min_thickness: The minimum line width in pixels.
    """
    corners = boxes.round().astype(int).tolist()
    for (x1, y1, x2, y2), colour in zip(corners, colours, strict=True):
        for offset in range(_compute_thickness(pixels, min_thickness)):
            cv2.rectangle(pixels, (x1 - offset, y1 - offset), (x2 + offset, y2 + offset), colour)

    quarter_sizes = (boxes[:, 2:] - boxes[:, :2]) / 4
    # The regions that captions must avoid: the centre of each box, and each drawn caption.
    occupied = boxes + np.hstack([quarter_sizes, -quarter_sizes])
    for box, colour, caption in zip(corners, colours, captions, strict=False):
        patch = render_text(caption, colour, _compute_font_size(pixels, box[2] - box[0]))
        caption_box = _find_caption_box(pixels, patch, box, occupied)
        if caption_box is not None:
            _paste_patch(pixels, patch, caption_box[0], caption_box[1])
            occupied = np.vstack([occupied, caption_box])
    return pixels


def can_fit_captions(pixels: np.ndarray, boxes: np.ndarray, captions: Sequence[str]) -> bool:
    """Return whether `captions`, one per box, are few or cover a small fraction of the image."""
    font_sizes = [_compute_font_size(pixels, round(width)) for width in boxes[:, 2] - boxes[:, 0]]
    character_area = sum(
        len(text) * size**2 for text, size in zip(captions, font_sizes, strict=True)
    )
    area_fraction = (
        character_area * MEAN_CHARACTER_WIDTH * LINE_HEIGHT / (pixels.shape[0] * pixels.shape[1])
    )
    return (
        len(captions) <= ALWAYS_FITTING_CAPTION_COUNT or area_fraction <= MAX_CAPTION_AREA_FRACTION
    )


def draw_legend(pixels: np.ndarray, colours: Mapping[str, Colour]) -> np.ndarray:
    """Draw each class name on its colour, in the bottom-left corner."""
    top = pixels.shape[0]
    for name, colour in list(colours.items())[:MAX_LEGEND_CLASSES]:
        patch = render_text(name, colour, _compute_font_size(pixels))
        top -= len(patch)
        _paste_patch(pixels, patch, 0, top)
    return pixels


def draw_outline(pixels: np.ndarray, points: np.ndarray, caption: str = "") -> np.ndarray:
    """Draw a line (N = 2) or polygon through `points` [N, 2], in white with a black border."""
    path, thickness = points.round().astype(np.int32), _compute_thickness(pixels, 2)
    for colour, width in ((BLACK, thickness + 2), (WHITE, thickness)):
        cv2.polylines(pixels, [path], len(path) > 2, colour, width, cv2.LINE_AA)
    if caption:
        _paste_patch(
            pixels, render_text(caption, WHITE, _compute_font_size(pixels)), *path[0].tolist()
        )
    return pixels


def draw_ground_truth(
    pixels: np.ndarray, boxes: np.ndarray, labels: np.ndarray, ignored: np.ndarray
) -> np.ndarray:
    """Draw `boxes` in the colour of their `labels` [N, classes], or in grey if `ignored` [N]."""
    colours = [
        GREY if is_ignored else get_class_colour(int(row.argmax()))
        for row, is_ignored in zip(labels, ignored, strict=True)
    ]
    return draw_boxes(pixels, boxes, colours)


def blur_boxes(pixels: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Downsample each box and its margin to `BLUR_CELLS`, so that no detail is recoverable."""
    margin = (boxes[:, 2:] - boxes[:, :2]) * BLUR_MARGIN + 1
    widened = (boxes + np.hstack([-margin, margin])).clip(min=0)
    for x1, y1, x2, y2 in widened.round().astype(int).tolist():
        region = pixels[y1:y2, x1:x2]
        if region.size:
            cells = cv2.resize(region, BLUR_CELLS, interpolation=cv2.INTER_AREA)
            region[:] = cv2.resize(cells, region.shape[1::-1])
    return pixels


def _compute_thickness(pixels: np.ndarray, min_thickness: int) -> int:
    return max(min_thickness, round(max(pixels.shape[:2]) / PIXELS_PER_LINE_WIDTH))


def _compute_font_size(pixels: np.ndarray, box_width: int | None = None) -> int:
    """Return a quarter of `box_width`, clamped to limits that scale with the image."""
    long_side = max(pixels.shape[:2])
    min_size, max_size = max(MIN_FONT_SIZE, long_side // 160), long_side // 70
    return max(min_size, max_size if box_width is None else min(max_size, box_width // 4))


def _find_caption_box(
    pixels: np.ndarray, patch: np.ndarray, box: list[int], occupied: np.ndarray
) -> list[int] | None:
    """Return an unoccupied caption box: above `box`, below it or, if it is tall, inside it."""
    (height, width), (patch_height, patch_width) = pixels.shape[:2], patch.shape[:2]
    x1, y1, _, y2 = box
    left = max(0, min(x1, width - patch_width))
    tops = [y1 - patch_height, y2, y1] if y2 - y1 > 4 * patch_height else [y1 - patch_height, y2]
    for top in tops:
        caption_box = [left, top, left + patch_width, top + patch_height]
        overlaps = ((occupied[:, 2:] > caption_box[:2]) & (occupied[:, :2] < caption_box[2:])).all(
            axis=1
        )
        if 0 <= top <= height - patch_height and not overlaps.any():
            return caption_box
    return None


def _paste_patch(pixels: np.ndarray, patch: np.ndarray, left: int, top: int) -> None:
    """Paste `patch` at (`left`, `top`), shifted and cropped to fit inside the image."""
    height, width = pixels.shape[:2]
    patch = patch[:height, :width]
    patch_height, patch_width = patch.shape[:2]
    left, top = min(max(left, 0), width - patch_width), min(max(top, 0), height - patch_height)
    pixels[top : top + patch_height, left : left + patch_width] = patch


@lru_cache(maxsize=256)
def render_text(text: str, colour: tuple[int, int, int], font_size: int) -> np.ndarray:
    """Return black `text` on a `colour` background, as uint8 [height, width, 3]."""
    phrases = [phrase for phrase in NON_ASCII_PHRASE_PATTERN.split(text) if phrase]
    fonts = [_load_font(_select_font_file(phrase), font_size) for phrase in phrases]
    lengths = [font.getlength(phrase) for phrase, font in zip(phrases, fonts, strict=True)]
    patch = Image.new(
        "RGB", (round(sum(lengths)) + font_size // 2, round(font_size * LINE_HEIGHT)), colour
    )
    draw, left = ImageDraw.Draw(patch), float(font_size // 4)
    for phrase, font, length in zip(phrases, fonts, lengths, strict=True):
        draw.text((left, round(font_size * BASELINE)), phrase, "black", font, anchor="ls")
        left += length
    return np.asarray(patch)


@lru_cache(maxsize=64)
def _load_font(file: Path | None, size: int) -> Font:
    font = ImageFont.load_default(size) if file is None else ImageFont.truetype(file, size)
    assert isinstance(font, Font)  # Pillow's wheels have FreeType
    return font


def _select_font_file(phrase: str) -> Path | None:
    """Return a font for `phrase`, or None for Pillow's default, which is mostly ASCII."""
    return None if phrase.isascii() else _find_installed_font(phrase)


@cache
def _find_installed_font(phrase: str) -> Path | None:
    characters = set(phrase) - {" "}
    for file in _list_installed_fonts():
        try:
            font = ImageFont.truetype(file, 12, layout_engine=ImageFont.Layout.BASIC)
            missing_glyph_mask = bytes(font.getmask(MISSING_GLYPH))
            if all(
                bytes(font.getmask(character)) != missing_glyph_mask for character in characters
            ):
                return file
        except OSError:  # a corrupt or bitmap-only font
            continue
    log.warning(f"No installed font can draw {phrase!r}. Install one, such as Noto Sans.")
    return None


@cache
def _list_installed_fonts() -> list[Path]:
    """Return the system's font files, regular sans-serif fonts first."""
    files = [
        file
        for directory in FONT_DIRECTORIES
        for file in Path(directory).expanduser().rglob("*")
        if file.suffix.lower() in (".ttf", ".ttc", ".otf") and "LastResort" not in file.name
    ]

    def rank_font(file: Path) -> tuple[bool, bool, Path]:
        return (
            bool(STYLED_FONT_PATTERN.search(file.name)),
            not SANS_SERIF_FONT_PATTERN.search(file.name),
            file,
        )

    return sorted(files, key=rank_font)
