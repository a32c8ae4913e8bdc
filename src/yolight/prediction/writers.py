"""Writes detections as JSON Lines, CSV, Parquet, COCO or label files, and tracks as CSV."""

import csv
import json
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from yolight.prediction.settings import LABEL_FORMATS, PredictionSettings
from yolight.structures.detections import Detections
from yolight.structures.letterbox import Size
from yolight.structures.model_metadata import ModelMetadata
from yolight.structures.result_rows import build_result_row
from yolight.structures.samples import Sample, complete_category_ids
from yolight.system.output_directory import OutputDirectory
from yolight.video.sources import Source, escape_unprintable

if TYPE_CHECKING:
    from yolight.video.counting import TrackSummary

JSONL_FILE, CSV_FILE, TRACKS_FILE = "detections.jsonl", "detections.csv", "tracks.csv"
COCO_FILES = ("coco_results.json", "coco_images.json")
PARQUET_FILE = "detections.parquet"
FILES_BY_FORMAT = {"csv": (CSV_FILE,), "parquet": (PARQUET_FILE,), "coco": COCO_FILES}
CSV_COLUMNS = ["filename", "frame", "width", "height", "class", "score"]
CSV_COLUMNS += ["xmin", "ymin", "xmax", "ymax", "track", "time"]
TRACK_COLUMNS = ["source", "track", "label", "confidence", "first_time", "last_time"]
TRACK_COLUMNS += ["first_frame", "last_frame", "other_labels"]


def escape_csv_cell(cell: str) -> str:
    """Return `cell`, with a leading apostrophe if a spreadsheet would run it as a formula."""
    return f"'{cell}" if cell.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")) else cell


class ResultWriter(ExitStack):
    """Writes each result immediately, so memory use is constant and an interruption loses none.

    Args:
        output_directory: Receives the files.
        formats: The formats to write in addition to JSON Lines.
        metadata: The model's classes and category ids.
    """

    def __init__(
        self, output_directory: OutputDirectory, formats: Sequence[str], metadata: ModelMetadata
    ) -> None:
        super().__init__()
        self._output, self._formats, self._classes = output_directory, formats, metadata.classes
        self._declared_classes = list(complete_category_ids(metadata.category_ids, self._classes))
        self._jsonl_file = self._open_file(JSONL_FILE)
        self._label_paths: set[Path] = set()
        if "csv" in formats:
            self._csv_writer = csv.writer(self._open_file(CSV_FILE))
            self._csv_writer.writerow(CSV_COLUMNS)
        if "parquet" in formats:
            from yolight.prediction.parquet import ParquetRowWriter  # an optional extra

            parquet_path = output_directory.prepare_file(PARQUET_FILE)
            self._parquet_writer = ParquetRowWriter(parquet_path, self._classes)
            self.callback(self._parquet_writer.close)
        if "coco" in formats:
            results_file, images_file = map(self._open_file, COCO_FILES)
            self._coco_writer = CocoResultWriter(results_file, images_file, metadata)
            self.callback(self._coco_writer.write_footers)
        if "yolo" in formats:
            names = "".join(f"{name}\n" for name in self._declared_classes)
            self._write_label_file(Path("yolo", "classes.txt"), names)

    def write_image(self, source: Source, size: Size, detections: Detections) -> None:
        """Write the rows and label files of an image of `size`, (width, height)."""
        self._write_rows(source, size, detections, {})
        if any(name in self._formats for name in LABEL_FORMATS):
            self._write_labels(source, size, detections)

    def write_frame(
        self, source: Source, size: Size, detections: Detections, frame_index: int, time: float
    ) -> None:
        """Write the rows of a video frame at `time`, in seconds."""
        self._write_rows(source, size, detections, {"frame": frame_index, "time": round(time, 3)})

    def _write_rows(
        self, source: Source, size: Size, detections: Detections, frame_fields: dict
    ) -> None:
        result_row = build_result_row(str(source), size, detections, **frame_fields)
        self._jsonl_file.write(json.dumps(result_row) + "\n")
        if "parquet" in self._formats:
            self._parquet_writer.write_row(result_row)
        rows = result_row["detections"]
        if "csv" in self._formats:
            image_cells = [escape_csv_cell(source.display_name), frame_fields.get("frame"), *size]
            detection_cells = [
                [escape_csv_cell(row["label"]), row["score"], *row["box"], row.get("track")]
                for row in rows
            ]
            # An image without detections has a row too, which records that it was processed.
            empty_cells: list[Any] = [None] * (len(CSV_COLUMNS) - len(image_cells) - 1)
            self._csv_writer.writerows(
                [*image_cells, *cells, frame_fields.get("time")]
                for cells in detection_cells or [empty_cells]
            )
        if "coco" in self._formats:
            image = {"file_name": source.name.as_posix(), **frame_fields}
            self._coco_writer.write_image(image | {"width": size[0], "height": size[1]}, rows)

    def _write_labels(self, source: Source, size: Size, detections: Detections) -> None:
        from yolight.datasets.formats import voc, yolo  # a minimal install lacks their dependencies

        sample = Sample.from_detections(escape_unprintable(source.name.name), size, detections)
        sample = sample.reindex_classes(self._classes, self._declared_classes)
        serializers = (
            ("voc", ".xml", voc.serialize_sample),
            ("yolo", ".txt", yolo.serialize_sample),
        )
        for format_name, suffix, serialize_sample in serializers:
            if format_name in self._formats:
                path = format_name / source.name.with_suffix(suffix)
                if path in self._label_paths:  # two images with one stem: a.jpg and a.png
                    path = path.with_name(source.name.name + suffix)
                self._write_label_file(path, serialize_sample(sample, self._declared_classes))

    def _write_label_file(self, relative_path: Path, text: str) -> None:
        self._label_paths.add(relative_path)
        self._output.prepare_file(relative_path).write_text(text, encoding="utf-8")

    def _open_file(self, name: str) -> TextIO:
        return self.enter_context(_open_line_buffered(self._output.prepare_file(name)))


class CocoResultWriter:
    """Streams a COCO results file, and the list of images that its image ids refer to."""

    def __init__(self, results_file: TextIO, images_file: TextIO, metadata: ModelMetadata) -> None:
        self._results_file, self._images_file = results_file, images_file
        self._image_count, self._box_count = 0, 0
        # The training dataset's ids, so that the results can be evaluated against its annotations.
        self._category_ids = complete_category_ids(metadata.category_ids, metadata.classes)
        categories = [
            {"id": category_id, "name": name} for name, category_id in self._category_ids.items()
        ]
        results_file.write("[")
        images_file.write(f'{{"categories": {json.dumps(categories)}, "images": [')

    def write_image(self, image: dict[str, Any], detection_rows: list[dict[str, Any]]) -> None:
        """Append a COCO image record without its id, and its rows of `Detections.to_list`."""
        separator = ",\n" if self._image_count else ""
        self._image_count += 1
        self._images_file.write(separator + json.dumps({"id": self._image_count, **image}))
        for row in detection_rows:
            x1, y1, x2, y2 = row["box"]
            result = {
                "image_id": self._image_count,
                "category_id": self._category_ids[row["label"]],
                "bbox": [x1, y1, round(x2 - x1, 2), round(y2 - y1, 2)],
                "score": row["score"],
            }
            self._results_file.write((",\n" if self._box_count else "") + json.dumps(result))
            self._box_count += 1

    def write_footers(self) -> None:
        """End the JSON document in both files."""
        self._results_file.write("]")
        self._images_file.write("]}")


class TrackTableWriter:
    """Writes `tracks.csv`. The rows of active tracks come last, and each call replaces them."""

    def __init__(self, output_directory: OutputDirectory, settings: PredictionSettings) -> None:
        self._file = _open_line_buffered(output_directory.prepare_file(TRACKS_FILE))
        self._csv_writer = csv.writer(self._file)
        self._csv_writer.writerow(TRACK_COLUMNS + settings.region_columns)
        self._active_rows_offset = self._file.tell()

    def write_tracks(
        self,
        source: Source,
        finished_tracks: Iterable[TrackSummary],
        active_tracks: Iterable[TrackSummary],
    ) -> None:
        """Append the tracks that finished since the last call, and rewrite the active ones."""
        self._file.seek(self._active_rows_offset)
        self._csv_writer.writerows(_build_track_row(source, track) for track in finished_tracks)
        self._active_rows_offset = self._file.tell()
        self._csv_writer.writerows(_build_track_row(source, track) for track in active_tracks)
        self._file.truncate()

    def close(self) -> None:
        """Close the file."""
        self._file.close()


def _build_track_row(source: Source, track: TrackSummary) -> list[Any]:
    first, last = track.first, track.last
    other_labels = " ".join(label for label in track.label_counts if label != track.label)
    row: list[Any] = [
        escape_csv_cell(source.display_name),
        track.track_id,
        escape_csv_cell(track.label),
    ]
    row += [round(track.mean_score, 4), round(first.time, 3), round(last.time, 3)]
    row += [first.frame_index, last.frame_index, escape_csv_cell(other_labels)]
    return [*row, *track.get_region_values()]


def _open_line_buffered(path: Path) -> TextIO:
    return path.open("w", encoding="utf-8", newline="", buffering=1)
