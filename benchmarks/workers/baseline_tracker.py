"""Run a tracker of the `trackers` package on a MOTChallenge file, for `benchmarks.tracking`.

It prints a JSON list with one row per box: frame number, track id, x1, y1, x2, y2.
"""

import argparse
import json
from pathlib import Path

from benchmarks.common.mot import read_mot_file, split_by_frame


def track_detections(tracker_name: str, detection_file: Path) -> list[list[float]]:
    """Return the boxes that the tracker assigns to a track."""
    import supervision
    import trackers

    tracker, tracked_rows = getattr(trackers, tracker_name)(), []
    for frame_number, rows in enumerate(split_by_frame(read_mot_file(detection_file)), 1):
        tracked = tracker.update(supervision.Detections(xyxy=rows[:, 2:6], confidence=rows[:, 6]))
        for track_id, box in zip(tracked.tracker_id.tolist(), tracked.xyxy.tolist(), strict=True):
            if track_id >= 0:
                tracked_rows.append([frame_number, track_id, *box])
    return tracked_rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tracker_name", help="such as SORTTracker")
    parser.add_argument("detection_file", type=Path)
    options = parser.parse_args()
    print(json.dumps(track_detections(options.tracker_name, options.detection_file)))


if __name__ == "__main__":
    main()
