"""The results of an unfinished job, stored so that `resume=true` can continue it."""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from yolight.errors import UserError, require
from yolight.structures.detections import Detections
from yolight.structures.letterbox import Size

CHECKPOINT_FILE = ".yolight-predict.checkpoint"
DEFAULT_BATCH_SIZE = 64


class ImageResult(NamedTuple):
    """One image's unrounded detections, as values that SQLite and Arrow store natively."""

    key: str  # `ImageReference.key`
    width: int = 0
    height: int = 0
    page_count: int = 1
    boxes: bytes = b""  # little-endian float32 [N, 4]
    scores: bytes = b""  # little-endian float32 [N, classes]
    copy_digest: str = ""  # of the annotated copy

    @classmethod
    def from_detections(
        cls, key: str, size: Size, page_count: int, detections: Detections
    ) -> ImageResult:
        """Return the result for an image of `size`, (width, height)."""
        boxes, scores = detections.boxes.astype("<f4"), detections.class_scores.astype("<f4")
        return cls(key, *size, page_count, boxes.tobytes(), scores.tobytes())

    def to_detections(self, classes: tuple[str, ...]) -> Detections:
        """Return the detections; `classes` are all of the model's."""
        boxes = np.frombuffer(self.boxes, "<f4").reshape(-1, 4)
        return Detections(
            boxes, np.frombuffer(self.scores, "<f4").reshape(-1, len(classes)), classes
        )


def require_same_job(stored: Mapping[str, Any], job: Mapping[str, Any], directory: Path) -> None:
    """Refuse to resume the job `stored` in `directory` with the different settings `job`."""
    changed_keys = [key for key, value in job.items() if stored.get(key) != value]
    require(
        not changed_keys,
        f"resume=true: the job in out={directory} was started with other "
        f"{', '.join(f'{key}=' for key in changed_keys)}. Use the same, or choose another out=.",
    )


class Checkpoint:
    """One result for each image key. A kill loses only the results of the open transaction."""

    def __init__(self, database: sqlite3.Connection, batch_size: int) -> None:
        self._database, self._batch_size = database, batch_size
        self._uncommitted_count = 0

    def add_result(self, result: ImageResult) -> None:
        """Store `result`, and commit after each `batch_size` results."""
        self._database.execute("INSERT OR REPLACE INTO results VALUES (?,?,?,?,?,?,?)", result)
        self._uncommitted_count += 1
        if self._uncommitted_count >= self._batch_size:
            self._database.commit()
            self._uncommitted_count = 0

    def delete_result(self, key: str) -> None:
        """Delete the stored result of an image."""
        self._database.execute("DELETE FROM results WHERE key = ?", [key])

    def get_result(self, key: str) -> ImageResult | None:
        """Return the stored result of an image, or None."""
        row = self._database.execute("SELECT * FROM results WHERE key = ?", [key]).fetchone()
        return ImageResult(*row) if row else None


def delete_checkpoint(directory: Path) -> None:
    """Delete the checkpoint in `directory`, if there is one."""
    for name in (CHECKPOINT_FILE, f"{CHECKPOINT_FILE}-journal"):
        (directory / name).unlink(missing_ok=True)


@contextmanager
def open_checkpoint(
    directory: Path, job: Mapping[str, Any], resume: bool, batch_size: int = DEFAULT_BATCH_SIZE
) -> Iterator[Checkpoint]:
    """Open the checkpoint of a locked output directory.

    Args:
        directory: The output directory.
        job: The settings that determine the results, by configuration key.
        resume: Keep the stored results, which must be of the same `job`; otherwise delete them.
        batch_size: The number of results in a transaction.
    """
    path = directory / CHECKPOINT_FILE
    if not resume or path.is_symlink():
        delete_checkpoint(directory)
    database = sqlite3.connect(path, check_same_thread=False)
    try:
        database.executescript(
            "CREATE TABLE IF NOT EXISTS job (settings TEXT);"
            "CREATE TABLE IF NOT EXISTS results"
            " (key TEXT PRIMARY KEY, width, height, page_count, boxes, scores, copy_digest);"
        )
        if stored := database.execute("SELECT settings FROM job").fetchone():
            require_same_job(json.loads(stored[0]), job, directory)
        else:
            database.execute("INSERT INTO job VALUES (?)", [json.dumps(job)])
            database.commit()
        try:
            yield Checkpoint(database, batch_size)
        finally:
            database.commit()
    except sqlite3.DatabaseError as error:
        raise UserError(
            f"The checkpoint {path} cannot be used ({error}). If the disk is full, free some space "
            "and set resume=true; if the file is corrupt, leave resume= out to start again."
        ) from error
    finally:
        database.close()
