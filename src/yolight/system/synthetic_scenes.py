"""Synthetic scenes of faces among distractors, for the demo dataset and int8 calibration."""

import random

from PIL import Image, ImageDraw

SKIN_COLOURS = [
    (255, 224, 196),
    (241, 194, 150),
    (214, 160, 112),
    (168, 114, 72),
    (120, 78, 50),
    (84, 54, 38),
]
HAIR_COLOURS = [
    (24, 20, 18),
    (70, 44, 24),
    (150, 104, 48),
    (214, 184, 110),
    (176, 176, 180),
    (150, 54, 30),
]
MASK_COLOURS = [(150, 205, 235), (245, 245, 248), (30, 32, 40), (120, 200, 170), (235, 160, 190)]

Box = tuple[int, int, int, int]


def draw_scene(rng: random.Random) -> tuple[Image.Image, list[tuple[str, Box]]]:
    """Return a random image, and the class name and (x1, y1, x2, y2) box of each face in it."""
    width, height = rng.choice([(416, 312), (416, 416), (312, 416), (480, 320)])
    image = Image.new("RGB", (width, height), _sample_colour(rng))
    draw = ImageDraw.Draw(image)
    for _ in range(rng.randint(12, 30)):
        x, y = rng.randrange(-30, width), rng.randrange(-30, height)
        corners = (x, y, x + rng.randint(8, 130), y + rng.randint(8, 130))
        # Distractors share the faces' colours, so that colour alone does not identify a face.
        colour = (
            rng.choice(SKIN_COLOURS + MASK_COLOURS) if rng.random() < 0.3 else _sample_colour(rng)
        )
        if rng.random() < 0.25:
            draw.line(corners, colour, rng.randint(1, 6))
        else:
            rng.choice([draw.rectangle, draw.ellipse])(corners, colour)
    faces: list[tuple[str, Box]] = []
    for _ in range(rng.randint(3, 14) if rng.random() > 0.04 else 0):
        face_width = round(24 * 4 ** rng.random())
        face_height = round(face_width * rng.uniform(1.1, 1.35))
        x, y = rng.randrange(width - face_width), rng.randrange(height - face_height)
        # Keep a margin between faces for the hair and shoulders.
        if all(
            abs(2 * x + face_width - x1 - x2) > 1.4 * (face_width + x2 - x1)
            or abs(2 * y + face_height - y1 - y2) > 1.6 * (face_height + y2 - y1)
            for _, (x1, y1, x2, y2) in faces
        ):
            box, has_mask = (x, y, x + face_width, y + face_height), rng.random() < 0.55
            draw_face(draw, box, has_mask, rng)
            faces.append(("with_mask" if has_mask else "without_mask", box))
    return image, faces


def draw_face(draw: ImageDraw.ImageDraw, box: Box, has_mask: bool, rng: random.Random) -> None:
    """Draw a face that fills `box`, with hair and shoulders around it."""

    def to_pixels(*coordinates: float) -> list[float]:
        """Convert alternating x and y coordinates, normalised to `box`, to pixels."""
        return [
            box[index % 2] + coordinate * (box[index % 2 + 2] - box[index % 2])
            for index, coordinate in enumerate(coordinates)
        ]

    skin_colour, hair_colour = rng.choice(SKIN_COLOURS), rng.choice(HAIR_COLOURS)
    gaze_offset = rng.uniform(-0.07, 0.07)  # horizontal shift of the facial features
    stroke_width = (box[2] - box[0]) // 20
    draw.pieslice(to_pixels(-0.3, 0.95, 1.3, 1.9), 180, 360, _sample_colour(rng))
    draw.ellipse(to_pixels(-0.08, -0.12, 1.08, rng.uniform(0.5, 1.05)), hair_colour)
    draw.ellipse(to_pixels(0, 0, 1, 1), skin_colour)
    for eye_x in (0.3 + gaze_offset, 0.7 + gaze_offset):
        draw.ellipse(to_pixels(eye_x - 0.09, 0.36, eye_x + 0.09, 0.44), (226, 220, 212))
        draw.ellipse(to_pixels(eye_x - 0.05, 0.35, eye_x + 0.05, 0.45), (30, 24, 22))
        draw.line(
            to_pixels(eye_x - 0.12, 0.28, eye_x + 0.12, rng.uniform(0.24, 0.31)),
            hair_colour,
            stroke_width,
        )
    if has_mask:
        mask_colour = rng.choice(MASK_COLOURS)
        draw.line(to_pixels(0, 0.45, 0.15, 0.6, 0.85, 0.6, 1, 0.45), mask_colour, stroke_width)
        draw.polygon(
            to_pixels(
                0.1, 0.57, 0.5 + gaze_offset, 0.5, 0.9, 0.57, 0.84, 0.84, 0.5, 0.99, 0.16, 0.84
            ),
            mask_colour,
        )
    else:
        shade_colour = tuple(value // 2 for value in skin_colour)
        draw.line(
            to_pixels(0.5 + gaze_offset, 0.46, 0.44 + gaze_offset, 0.63, 0.55 + gaze_offset, 0.63),
            shade_colour,
            stroke_width,
        )
        draw.arc(
            to_pixels(0.33 + gaze_offset, 0.66, 0.67 + gaze_offset, rng.uniform(0.78, 0.85)),
            15,
            165,
            shade_colour,
            stroke_width + 1,
        )


def _sample_colour(rng: random.Random) -> tuple[int, int, int]:
    return rng.randint(30, 230), rng.randint(30, 230), rng.randint(30, 230)
