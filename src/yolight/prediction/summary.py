"""Accumulates the content of `summary.json`: class counts, region counts and review items."""

import heapq
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from yolight.prediction.settings import PredictionSettings
from yolight.structures.detections import Detections
from yolight.video.regions import Region
from yolight.video.sources import Source

if TYPE_CHECKING:
    from yolight.video.counting import TrackCounter, TrackSummary

Z_95 = 1.96  # the standard normal quantile of a two-sided 95% interval
MAX_REVIEW_ITEMS = 10


class ReviewItem(NamedTuple):
    """An image, or a time in a video, whose blurred copy may show an unblurred object."""

    object_size: float  # pixels; a larger object is easier to recognise, so it has priority
    source: str
    time: float | None  # seconds; None for an image
    reason: str


@dataclass
class VideoSummary:
    """The counts of one video."""

    source: Source
    track_counter: TrackCounter
    finished_track_counts: Counter[str] = field(default_factory=Counter)  # by class name


class PredictionSummary:
    """The counts over all sources. A detection in an image counts once, and so does a track."""

    def __init__(self, classes: Sequence[str], settings: PredictionSettings) -> None:
        self.classes, self.settings = classes, settings
        self.image_count = 0
        self.videos: list[VideoSummary] = []
        self.failures: list[str] = []  # error messages
        self.skipped: list[str] = []  # files that are neither images nor videos
        self.notes: dict[str, list[str]] = {}  # by source
        self._object_counts: Counter[str] = Counter()  # in images, by class name
        self._zone_object_counts = [Counter[str]() for _ in settings.zone_regions]
        self._review_items: list[ReviewItem] = []

    def add_image(self, source: Source, detections: Detections) -> None:
        """Count the detections of one image."""
        self.image_count += 1
        self._object_counts.update(detections.labels)
        for zone, counts in zip(self.settings.zone_regions, self._zone_object_counts, strict=True):
            rows = zip(detections.labels, zone.get_anchor_points(detections.boxes), strict=True)
            counts.update(label for label, point in rows if zone.contains(point))
        if not len(detections):
            reason = "no detection reached the score threshold"
            self._add_review_items([ReviewItem(0, source.display_name, None, reason)])

    def add_tracks(self, tracks: Iterable[TrackSummary]) -> None:
        """Count finished tracks of the last of `videos`."""
        video = self.videos[-1]
        for track in tracks:
            video.finished_track_counts[track.label] += 1
            self._add_review_items(_list_review_items(video.source, track))

    def to_json(self) -> dict[str, Any]:
        """Return the content of `summary.json`. It includes the active tracks."""
        videos = [self._summarize_video(video) for video in self.videos]
        track_counts: Counter[str] = sum((Counter(video["tracks"]) for video in videos), Counter())
        summary = {
            "model": self.settings.model_name,
            **self._summarize_counts(self._object_counts + track_counts),
            "pictures": self.image_count,
            "objects_in_pictures": self._order_by_class(self._object_counts),
            "frames": sum(video.track_counter.frame_count for video in self.videos),
            "tracks": self._order_by_class(track_counts),
            "videos": videos,
        }
        for index, line in enumerate(self.settings.line_regions):
            _store_region_summary(summary, line, self._summarize_line(index))
        for index, zone in enumerate(self.settings.zone_regions):
            _store_region_summary(summary, zone, self._summarize_zone(index))
        if self.settings.draw == "blur":
            items = sorted(self._review_items, key=lambda item: (item.source, item.time or 0))
            summary["review"] = [
                {"source": item.source, "time": item.time, "reason": item.reason} for item in items
            ]
        return summary | {"notes": self.notes, "failed": self.failures, "skipped": self.skipped}

    def _summarize_video(self, video: VideoSummary) -> dict[str, Any]:
        track_counter = video.track_counter
        active_counts = Counter(track.label for track in track_counter.active_tracks.values())
        return {
            "source": video.source.display_name,
            "frames": track_counter.frame_count,
            "seconds": round(track_counter.last_time, 3),
            "shots": track_counter.shot_count,
            "tracks": self._order_by_class(video.finished_track_counts + active_counts),
        }

    def _summarize_line(self, index: int) -> dict[str, Any]:
        totals = {name: Counter[str]() for name in self.settings.line_regions[index].directions}
        for video in self.videos:
            for direction, counts in video.track_counter.line_counters[index].counts.items():
                totals[direction].update(counts)
        return {direction: self._order_by_class(counts) for direction, counts in totals.items()}

    def _summarize_zone(self, index: int) -> dict[str, Any]:
        counts = self._zone_object_counts[index].copy()
        seconds = dict.fromkeys(self.classes, 0.0)
        for video in self.videos:
            counter = video.track_counter.zone_counters[index]
            counts.update(counter.counts)
            video_seconds = counter.seconds
            seconds = {name: total + video_seconds.get(name, 0) for name, total in seconds.items()}
        rounded_seconds = {name: round(total, 2) for name, total in seconds.items()}
        return {**self._summarize_counts(counts), "seconds": rounded_seconds}

    def _summarize_counts(self, counts: Counter[str]) -> dict[str, Any]:
        """Return the total, and each class's count, fraction and the interval of its fraction."""
        total, by_class = counts.total(), self._order_by_class(counts)
        return {
            "total": total,
            "counts": by_class,
            "shares": {
                name: round(count / total, 4) if total else None for name, count in by_class.items()
            },
            "intervals": {
                name: compute_wilson_interval(count, total) for name, count in by_class.items()
            },
        }

    def _order_by_class(self, counts: Counter[str]) -> dict[str, int]:
        return {name: counts[name] for name in self.classes}

    def _add_review_items(self, items: list[ReviewItem]) -> None:
        self._review_items = heapq.nlargest(
            MAX_REVIEW_ITEMS, self._review_items + items, key=lambda item: item.object_size
        )


def compute_wilson_interval(count: int, total: int) -> list[float]:
    """Return the 95% score interval of `count / total` (Wilson, 1927).

    It is valid for small totals, and for fractions near 0 or 1. `scipy.stats.binomtest` gives the
    same interval, but its import would slow down every prediction.
    """
    if not total:
        return [0.0, 1.0]
    centre = (count + Z_95**2 / 2) / (total + Z_95**2)
    margin = Z_95 * math.sqrt(count * (total - count) / total + Z_95**2 / 4) / (total + Z_95**2)
    return [round(max(0.0, centre - margin), 4), round(min(1.0, centre + margin), 4)]


def _store_region_summary(summary: dict[str, Any], region: Region, values: dict[str, Any]) -> None:
    """Store `values` under the region's key: `line`, `zone`, `lines.NAME` or `zones.NAME`."""
    if region.name is None:
        summary[region.kind] = values
    else:
        summary.setdefault(f"{region.kind}s", {})[region.name] = values


def _list_review_items(source: Source, track: TrackSummary) -> list[ReviewItem]:
    """Flag each end of `track` in mid-frame: the object was probably visible before or after it."""
    ends = [
        (track.appeared_mid_frame, track.first, "appears"),
        (track.disappeared_mid_frame, track.last, "is lost"),
    ]
    return [
        ReviewItem(
            observation.long_side,
            source.display_name,
            round(observation.time, 2),
            f"track {track.track_id}, of {observation.long_side:.0f} px, {event} in mid-frame",
        )
        for is_mid_frame, observation, event in ends
        if is_mid_frame
    ]
