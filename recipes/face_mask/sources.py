"""The sources that the training split is composed of, and how many images each contributes."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from recipes.face_mask.annotations import BARE, LabelledFile, LabelledImage
from recipes.face_mask.crowds import Sprite, create_crowd, extract_sprites
from recipes.face_mask.face_swap import swap_faces
from recipes.face_mask.inputs import LabelledInputs

log = logging.getLogger(__name__)

PERCENTAGES = {
    "faces": 30,
    "faces_degraded": 7,
    "background": 10,
    "hard_background": 7,
    "people": 8,
    "portraits": 2,
    "masks": 12,
    "masks_degraded": 5,
    "swapped": 10,
    "closeups": 6,
    "crowds": 3,
}
# The height of an image's tallest bare face, as a fraction of the image's longer side.
MIN_SWAP_HEIGHT, MIN_CLOSEUP_HEIGHT = 0.045, 0.14
CLOSEUP_PORTRAIT_REPEATS = 3
# The most images that sprites are extracted from. Every sprite stays in memory.
SPRITE_FACE_IMAGE_COUNT, SPRITE_SWAPPED_IMAGE_COUNT, SPRITE_MASK_IMAGE_COUNT = 800, 200, 240

type Transform = Callable[[LabelledImage, np.random.Generator], LabelledImage]


@dataclass(frozen=True)
class Source:
    """A group of training images: `files`, optionally transformed and then degraded."""

    name: str
    files: Sequence[LabelledFile]
    transform: Transform | None = None
    is_degraded: bool = False
    is_model_labelled: bool = True


def create_sources(inputs: LabelledInputs, rng: np.random.Generator) -> list[Source]:
    """Return the sources of `PERCENTAGES`. One without images is omitted, with a warning."""

    def swap_with_crops(labelled: LabelledImage, rng: np.random.Generator) -> LabelledImage:
        return swap_faces(labelled, inputs.crops, rng)

    swap_files = _filter_by_face_height(inputs.faces, MIN_SWAP_HEIGHT)
    closeup_files = _filter_by_face_height(inputs.faces, MIN_CLOSEUP_HEIGHT)
    closeup_files += inputs.portraits * CLOSEUP_PORTRAIT_REPEATS
    sprites = [
        *_sample_sprites(inputs.faces, SPRITE_FACE_IMAGE_COUNT, None, rng),
        *_sample_sprites(swap_files, SPRITE_SWAPPED_IMAGE_COUNT, swap_with_crops, rng),
        *_sample_sprites(inputs.masks, SPRITE_MASK_IMAGE_COUNT, None, rng),
    ]
    sprites.sort(key=lambda sprite: sprite.face_height)
    crowd_files = inputs.faces + inputs.background + inputs.hard_background if sprites else []

    def add_crowd(labelled: LabelledImage, rng: np.random.Generator) -> LabelledImage:
        return create_crowd(labelled, sprites, rng)

    degraded_source = partial(Source, is_degraded=True)
    sources = [
        Source("faces", inputs.faces),
        degraded_source("faces_degraded", inputs.faces),
        Source("background", inputs.background),
        Source("hard_background", inputs.hard_background),
        Source("people", inputs.people),
        Source("portraits", inputs.portraits),
        Source("masks", inputs.masks, is_model_labelled=False),
        degraded_source("masks_degraded", inputs.masks, is_model_labelled=False),
        degraded_source("swapped", swap_files, swap_with_crops),
        degraded_source("closeups", closeup_files, swap_with_crops),
        degraded_source("crowds", crowd_files, add_crowd),
    ]
    for source in sources:
        if not source.files:
            log.warning(f"The source '{source.name}' is omitted: the inputs have no image for it.")
    return [source for source in sources if source.files]


def sample_files(source: Source, image_count: int, rng: np.random.Generator) -> list[LabelledFile]:
    """Return the source's percentage of `image_count` files, and at least one.

    Sampling is without replacement until every file is used, so repeat counts differ by at most 1.
    """
    count = max(1, round(image_count * PERCENTAGES[source.name] / 100))
    indices = np.resize(rng.permutation(len(source.files)), count).tolist()
    return [source.files[index] for index in indices]


def _filter_by_face_height(files: list[LabelledFile], min_fraction: float) -> list[LabelledFile]:
    def get_max_height(file: LabelledFile) -> float:
        return file.annotations.heights[file.annotations.class_ids == BARE].max(initial=0)

    return [file for file in files if get_max_height(file) >= min_fraction * max(file.size)]


def _sample_sprites(
    files: list[LabelledFile],
    image_count: int,
    transform: Transform | None,
    rng: np.random.Generator,
) -> list[Sprite]:
    sprites = []
    for index in rng.permutation(len(files))[:image_count]:
        labelled = files[index].load_image()
        sprites += extract_sprites(transform(labelled, rng) if transform else labelled)
    return sprites
