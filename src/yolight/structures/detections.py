"""The detections in one image."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from yolight.errors import UserError
from yolight.system.drawing import (
    blur_boxes,
    can_fit_captions,
    draw_boxes,
    draw_legend,
    get_class_colour,
)
from yolight.system.extras import require_extra
from yolight.system.image_inputs import ChannelOrder, ImageInput, load_rgb_image

if TYPE_CHECKING:
    import pandas
    import supervision

type ClassNames = str | Iterable[str]


def validate_class_names(
    names: ClassNames, classes: Sequence[str], parameter: str = "classes"
) -> list[str]:
    """Return `names` as a list, or raise `UserError` if one of them is not in `classes`.

    Args:
        names: One class name, or several.
        classes: The model's class names.
        parameter: The name of the caller's parameter, for the error message.
    """
    is_single_name = isinstance(names, str) or not isinstance(names, Iterable)
    name_list: list[Any] = [names] if is_single_name else list(names)
    known_names = set(classes)
    for name in name_list:
        if name not in known_names:
            matches = get_close_matches(str(name), classes, n=1)
            suggestion = f" Did you mean {matches[0]!r}?" if matches else ""
            raise UserError(
                f"{parameter}: {name!r} is not a class name of the model.{suggestion} "
                f"Its classes are: {', '.join(classes)}."
            )
    return name_list


@dataclass(frozen=True, eq=False)
class Detections:
    """One row per object, highest score first. Indexed like a one-dimensional NumPy array."""

    boxes: np.ndarray  # [N, 4] float32 (x1, y1, x2, y2), in orientation-corrected pixels
    class_scores: np.ndarray  # [N, classes] float32, 0 to 1
    classes: tuple[str, ...]
    tracks: np.ndarray | None = None  # [N] track ids, in video

    @classmethod
    def create_empty(cls, classes: Sequence[str]) -> Detections:
        """Return detections with no rows."""
        scores = np.zeros((0, len(classes)), np.float32)
        return cls(np.zeros((0, 4), np.float32), scores, tuple(classes))

    @classmethod
    def concatenate_rows(cls, parts: Sequence[Detections]) -> Detections:
        """Return the rows of all `parts`, in order and without track ids."""
        boxes = np.vstack([part.boxes for part in parts])
        return cls(boxes, np.vstack([part.class_scores for part in parts]), parts[0].classes)

    @property
    def scores(self) -> np.ndarray:
        """The highest class score of each row, as float32 [N]."""
        return self.class_scores.max(axis=1)

    @property
    def class_ids(self) -> np.ndarray:
        """The index of each row's highest-scoring class, as [N]."""
        return self.class_scores.argmax(axis=1)

    @property
    def labels(self) -> np.ndarray:
        """The name of each row's highest-scoring class, as an array [N] of `str`."""
        return np.array(self.classes, np.dtypes.StringDType())[self.class_ids]

    def __len__(self) -> int:
        return len(self.boxes)

    def __iter__(self) -> Iterator[Detections]:
        """Yield each row as a `Detections` of length 1."""
        return (self[index] for index in range(len(self)))

    def __contains__(self, name: str) -> bool:
        """Return whether any row has the label `name`."""
        return len(self.of_classes([name])) > 0

    def __getitem__(self, key: Any) -> Detections:
        """Return the rows that an integer, a slice, integer indices or a boolean mask selects."""
        if not isinstance(key, slice | tuple):
            key = _convert_index(key)
        rows = np.atleast_1d(np.arange(len(self))[key])
        if rows.ndim != 1:
            raise IndexError(f"Detections has one axis, and the index gives shape {rows.shape}.")
        tracks = None if self.tracks is None else self.tracks[rows]
        return replace(
            self, boxes=self.boxes[rows], class_scores=self.class_scores[rows], tracks=tracks
        )

    def with_boxes(self, boxes: np.ndarray) -> Detections:
        """Return a copy with the boxes replaced by `boxes` [N, 4]."""
        return replace(self, boxes=boxes.astype(np.float32))

    def with_scores(self, class_scores: np.ndarray, classes: Sequence[str]) -> Detections:
        """Return a copy with `class_scores` [N, len(classes)], sorted by the new scores."""
        scores = class_scores.astype(np.float32)
        return replace(self, class_scores=scores, classes=tuple(classes)).sort_by_score()

    def sort_by_score(self) -> Detections:
        """Return the rows in descending score order. The sort is stable."""
        return self[np.argsort(-self.scores, kind="stable")]

    def above(self, threshold: float | Mapping[str, float]) -> Detections:
        """Return the rows whose score is at least `threshold`.

        Args:
            threshold: One number, or numbers by class name. A class without one keeps its rows.
        """
        if not isinstance(threshold, Mapping):
            return self[self.scores >= np.float32(float(threshold))]
        validate_class_names(threshold, self.classes, "threshold")
        thresholds = np.array([threshold.get(name, 0) for name in self.classes], np.float32)
        return self[self.scores >= thresholds[self.class_ids]]

    def of_classes(self, names: ClassNames) -> Detections:
        """Return the rows whose label is `names`, or one of `names`."""
        selected_names = set(validate_class_names(names, self.classes))
        is_selected = np.array([name in selected_names for name in self.classes], bool)
        return self[is_selected[self.class_ids]]

    def names(self, threshold: float = 0.5) -> list[list[str]]:
        """Return, for each box, the name of every class whose score is at least `threshold`."""
        return [
            [self.classes[class_index] for class_index in np.flatnonzero(row >= threshold)]
            for row in self.class_scores
        ]

    def to_list(self) -> list[dict[str, Any]]:
        """Return one JSON-serialisable dict per row, as in `detections.jsonl`."""
        boxes = self.boxes.astype(float).round(2).tolist()
        scores = self.class_scores.astype(float).round(4).tolist()
        rows = [
            {
                "box": box,
                "label": label,
                "score": max(row_scores),
                "scores": dict(zip(self.classes, row_scores, strict=True)),
            }
            for box, label, row_scores in zip(boxes, self.labels, scores, strict=True)
        ]
        if self.tracks is None:
            return rows
        return [
            row | {"track": track} for row, track in zip(rows, self.tracks.tolist(), strict=True)
        ]

    def to_pandas(self) -> "pandas.DataFrame":
        """Return a table with one row per object. Needs the extra `pandas`.

        Its columns are x1, y1, x2, y2, label, class_id and score, and track if there are tracks.
        """
        columns = dict(zip(("x1", "y1", "x2", "y2"), self.boxes.T, strict=True))
        columns |= {"label": self.labels.astype(object), "class_id": self.class_ids}
        columns["score"] = self.scores
        if self.tracks is not None:
            columns["track"] = self.tracks
        return _import_extra("pandas").DataFrame(columns).astype({"label": str})

    def to_supervision(self) -> "supervision.Detections":
        """Return a copy for supervision's annotators and tools. Needs the extra `supervision`."""
        return _import_extra("supervision").Detections(
            xyxy=self.boxes.copy(),
            confidence=self.scores,
            class_id=self.class_ids,
            tracker_id=None if self.tracks is None else self.tracks.copy(),
            data={"class_name": np.array(self.labels.tolist(), str)},
        )

    def draw(
        self, image: ImageInput, blur: bool = False, channel_order: ChannelOrder = "rgb"
    ) -> Image.Image:
        """Return an RGB copy of the image with these boxes drawn on it.

        Args:
            image: The image that these detections are from.
            blur: Blur the boxes instead of outlining and captioning them.
            channel_order: The channel order of `image`, if it is an array or a tensor.
        """
        pixels = load_rgb_image(image, channel_order=channel_order)[0].copy()
        return Image.fromarray(
            blur_boxes(pixels, self.boxes) if blur else self.draw_in_place(pixels)
        )

    def draw_in_place(self, pixels: np.ndarray, captions: bool = True) -> np.ndarray:
        """Draw the boxes into `pixels`, uint8 RGB [height, width, 3], and return that array.

        If full `captions` would cover too much of the image, they are shortened to the track id or
        the score, or omitted, and a legend shows the class colours.
        """
        colours = [get_class_colour(index) for index in self.class_ids]
        if not captions:
            return draw_boxes(pixels, self.boxes, colours)
        scores = [f"{score:.0%}" for score in self.scores]
        full_captions = [
            f"{label} {score}" for label, score in zip(self.labels, scores, strict=True)
        ]
        short_captions = scores
        if self.tracks is not None:
            short_captions = [f"#{track}" for track in self.tracks]
            full_captions = [
                f"{track_caption} {caption}"
                for track_caption, caption in zip(short_captions, full_captions, strict=True)
            ]
        if can_fit_captions(pixels, self.boxes, full_captions):
            return draw_boxes(pixels, self.boxes, colours, full_captions)
        class_ids = np.unique(self.class_ids)
        draw_legend(pixels, {self.classes[index]: get_class_colour(index) for index in class_ids})
        fitting_captions = (
            short_captions if can_fit_captions(pixels, self.boxes, short_captions) else []
        )
        return draw_boxes(pixels, self.boxes, colours, fitting_captions)


def _convert_index(key: Any) -> np.ndarray:
    """Return `key` as an integer or boolean array, and refuse what NumPy would misinterpret."""
    index = np.asarray(key)
    if index.size == 0:
        return index if index.dtype == bool else index.astype(int)
    is_mask = index.dtype == bool and index.ndim > 0  # a lone bool would select all rows or none
    if not (is_mask or index.dtype.kind in "iu"):
        raise TypeError(
            f"Detections is indexed by integers, a slice or a boolean mask, not {key!r}. "
            "To select a class, use detections[detections.labels == name]."
        )
    return index


def _import_extra(name: str) -> Any:
    """Import the optional package `name`, which the extra of the same name installs."""
    require_extra(name, f"to_{name}()", name)
    return import_module(name)
