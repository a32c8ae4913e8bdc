"""Settings for what `predict` draws and writes. `conf/predict.yaml` has the defaults."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from yolight.errors import require
from yolight.structures.letterbox import Size
from yolight.system.extras import require_extra
from yolight.video.regions import Line, Region, Zone, require_anchor_point

if TYPE_CHECKING:
    from yolight.video.counting import TrackCounter

DRAW_MODES = ("boxes", "blur", "none")
LABEL_FORMATS = ("voc", "yolo")  # each is a directory with one file per image
FORMATS = ("csv", "parquet", "coco", *LABEL_FORMATS)


@dataclass
class PredictionSettings:
    """The validated keys of the same names in `conf/predict.yaml`, and the parsed regions."""

    draw: str
    formats: Sequence[str]
    classes: Sequence[str] | None  # None is all of the model's
    line: Line | None
    zone: Zone | None
    captions: bool
    sound: bool | None  # None keeps the audio unless `draw` is "blur"
    reconnect: float  # seconds
    lines: Mapping[str, Any] = field(default_factory=dict)  # coordinates by name
    zones: Mapping[str, Any] = field(default_factory=dict)
    anchor_point: str = "centre"
    model_name: str = "packaged"  # as `weights` names it
    line_regions: list[Line] = field(init=False)  # `line`, then `lines`
    zone_regions: list[Zone] = field(init=False)

    def __post_init__(self) -> None:
        require(
            self.draw in DRAW_MODES,
            f"draw={self.draw} is unknown. Choose from: {', '.join(DRAW_MODES)}.",
        )
        for name in self.formats:
            require(
                name in FORMATS, f"formats: {name} is unknown. Choose from: {', '.join(FORMATS)}."
            )
        if "parquet" in self.formats:
            require_extra("parquet", "formats=[parquet]", "pyarrow")
        require(self.reconnect >= 0, f"reconnect={self.reconnect:g} must be 0 or more seconds.")
        require_anchor_point(self.anchor_point)
        if self.sound is None:
            self.sound = self.draw != "blur"  # a voice identifies a person
        self.line_regions = self._parse_regions(Line, self.line, self.lines)
        self.zone_regions = self._parse_regions(Zone, self.zone, self.zones)

    @property
    def region_columns(self) -> list[str]:
        """The columns of `tracks.csv` for all lines and zones."""
        columns: list[tuple[Region, str]] = [
            (line, f"crossed_{direction}")
            for line in self.line_regions
            for direction in line.directions
        ]
        columns += [(zone, "zone_seconds") for zone in self.zone_regions]
        return [
            name if region.name is None else f"{name}_{region.name}" for region, name in columns
        ]

    def require_regions_in_frame(self, frame_size: Size, source_name: str) -> None:
        """Raise `UserError` if a line or zone is outside a frame of (width, height)."""
        for region in (*self.line_regions, *self.zone_regions):
            region.require_in_frame(frame_size, source_name)

    def create_track_counter(
        self, classes: Sequence[str], frame_size: Size, source_name: str
    ) -> TrackCounter:
        """Return the track counter for a video whose first frame has `frame_size`."""
        from yolight.video.counting import TrackCounter  # PyAV and SciPy are slow to import

        self.require_regions_in_frame(frame_size, source_name)
        return TrackCounter(classes, [*self.line_regions, *self.zone_regions])

    def _parse_regions[T: Region](
        self, region_class: type[T], unnamed: T | None, named: Mapping[str, Any]
    ) -> list[T]:
        regions = [
            region_class(coordinates, self.anchor_point, str(name))
            for name, coordinates in named.items()
        ]
        if unnamed is not None:
            unnamed.anchor_point = self.anchor_point
            regions.insert(0, unnamed)
        return regions

    def select_classes(self, model_classes: Sequence[str]) -> tuple[str, ...]:
        """Return the classes to report, in the model's order. Raise `UserError` for others."""
        for name in self.classes or ():
            require(
                name in model_classes,
                f"classes: the model has no {name}, only {', '.join(model_classes)}.",
            )
        return tuple(name for name in model_classes if not self.classes or name in self.classes)
