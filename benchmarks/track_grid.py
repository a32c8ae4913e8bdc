"""Write image grids with one row of crops per track of a video, to check identities visually."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from benchmarks.common.console import add_output_argument, create_parser
from yolight import Detector
from yolight.reports.thumbnails import build_image_grid
from yolight.video.crops import crop_object

CROPS_PER_TRACK, CROP_SIDE, TRACKS_PER_GRID = 8, 64, 32


class Crop(NamedTuple):
    """One detection of a track."""

    frame_number: int
    image: Image.Image


def collect_crops(detector: Detector, video: str) -> dict[int, list[Crop]]:
    """Return the crops by track id, without those of interpolated boxes."""
    crops_by_track = defaultdict(list)
    for frame in detector.track(video):
        detections = frame.detections[frame.detector_scores > 0]
        assert detections.tracks is not None
        for track_id, box in zip(detections.tracks.tolist(), detections.boxes, strict=True):
            image = Image.fromarray(crop_object(frame.pixels, box)).resize((CROP_SIDE, CROP_SIDE))
            crops_by_track[track_id].append(Crop(frame.number, image))
    return crops_by_track


def draw_track_row(track_id: int, crops: Sequence[Crop]) -> np.ndarray:
    """Return a caption followed by `CROPS_PER_TRACK` evenly spaced crops."""
    row = Image.new("RGB", (CROP_SIDE * (CROPS_PER_TRACK + 1), CROP_SIDE), "white")
    caption = f"#{track_id}\n{crops[0].frame_number} to\n{crops[-1].frame_number}"
    ImageDraw.Draw(row).text((2, 2), caption, "black")
    crop_indices = np.linspace(0, len(crops) - 1, CROPS_PER_TRACK).astype(int)
    for column_index, crop_index in enumerate(crop_indices, 1):
        row.paste(crops[crop_index].image, (column_index * CROP_SIDE, 0))
    return np.asarray(row)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("video")
    parser.add_argument("--weights", default="packaged")
    add_output_argument(parser, "track_grid")
    options = parser.parse_args()

    crops_by_track = collect_crops(Detector.load(options.weights, threads=1), options.video)
    rows = [draw_track_row(track, crops_by_track[track]) for track in sorted(crops_by_track)]
    options.output_directory.mkdir(parents=True, exist_ok=True)
    for number, grid_rows in enumerate(batched(rows, TRACKS_PER_GRID, strict=False), 1):
        grid = build_image_grid(grid_rows, column_count=2)
        Image.fromarray(grid).save(options.output_directory / f"{number}.png")
    print(f"Wrote {len(rows)} tracks to {options.output_directory}")


if __name__ == "__main__":
    main()
