"""`detections.parquet`: the rows of `detections.jsonl`, with a fixed schema."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from yolight.video.sources import escape_unprintable

MAX_BUFFERED_VALUES = 100_000  # a row group ends at about this many numbers
VALUES_PER_RECORD = 10  # of a row or a detection, apart from its class scores


class ParquetRowWriter:
    """Writes result rows in row groups of bounded size."""

    def __init__(self, path: Path, classes: Sequence[str]) -> None:
        detection = pa.struct(
            {
                "box": pa.list_(pa.float64()),
                "label": pa.string(),
                "score": pa.float64(),
                "scores": pa.struct(dict.fromkeys(classes, pa.float64())),
                "track": pa.int64(),
            }
        )
        self._schema = pa.schema(
            {
                "source": pa.string(),
                "frame": pa.int64(),
                "time": pa.float64(),
                "width": pa.int32(),
                "height": pa.int32(),
                "detections": pa.list_(detection),
            }
        )
        self._file = path.open("wb")
        self._writer = pq.ParquetWriter(self._file, self._schema)
        self._values_per_detection = VALUES_PER_RECORD + len(classes)
        self._rows: list[dict[str, Any]] = []
        self._value_count = 0

    def write_row(self, row: dict[str, Any]) -> None:
        """Append a result of `build_result_row`."""
        self._rows.append(row | {"source": escape_unprintable(row["source"])})
        self._value_count += VALUES_PER_RECORD + len(row["detections"]) * self._values_per_detection
        if self._value_count >= MAX_BUFFERED_VALUES:
            self._write_row_group()

    def close(self) -> None:
        """Write the remaining rows and the footer."""
        with self._file, self._writer:
            self._write_row_group()

    def _write_row_group(self) -> None:
        if self._rows:
            self._writer.write_table(pa.Table.from_pylist(self._rows, self._schema))
        self._rows, self._value_count = [], 0
