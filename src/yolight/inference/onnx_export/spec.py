"""Export options. This module does not import torch, so invalid values are rejected quickly."""

from dataclasses import dataclass

from yolight.errors import require


@dataclass
class ExportSpec:
    """`conf/export.yaml` documents each field."""

    int8: bool = False
    raw: bool = False
    threshold: float | None = None

    def __post_init__(self) -> None:
        require(
            self.threshold is None or 0 <= self.threshold <= 1,
            f"threshold={self.threshold} must be between 0 and 1.",
        )
        require(
            self.threshold is None or not self.raw,
            f"threshold={self.threshold} cannot be used with raw=true, which leaves the threshold "
            "to the caller. Omit threshold=.",
        )
