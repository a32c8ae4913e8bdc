"""IDF1 of yolight's tracker on MOT15 sequences, against those of the `trackers` package.

Each sequence is a subdirectory with the public detections, det.txt, and the ground truth, gt.txt.
There are no images, so yolight uses no appearance, scene cuts or camera motion. `trackers` needs
its own environment, because its OpenCV package conflicts with yolight's.
"""

import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

from benchmarks.common.console import add_baseline_argument, create_parser, format_table
from benchmarks.common.mot import read_mot_file, split_by_frame
from benchmarks.common.processes import build_worker_command, build_worker_environment, run_process
from yolight import Detections, Detector
from yolight.geometry.box_ops_numpy import compute_pairwise_iou
from yolight.video.camera_motion import FrameContext
from yolight.video.pipeline import FILE_DELAY_SECONDS
from yolight.video.tracker import STREAM_DELAY_SECONDS, Tracker

FRAME_RATE, FRAME_SIZE = 25, (640, 480)  # of the TUD sequences
BASELINE_TRACKERS = ("SORTTracker", "ByteTrackTracker", "OCSORTTracker")
IOU_THRESHOLD = 0.5


def run_yolight_tracker(detection_file: Path, threshold: float, delay_seconds: float) -> np.ndarray:
    """Return the tracked boxes, [N, 6]: frame number, track id, x1, y1, x2, y2."""
    tracker = Tracker({"person": threshold}, delay_seconds)
    frames = split_by_frame(read_mot_file(detection_file))
    contexts = [
        FrameContext(index / FRAME_RATE, bool(index) / FRAME_RATE, FRAME_SIZE)
        for index in range(len(frames))
    ]
    delay_frames, tracked_rows = round(delay_seconds * FRAME_RATE), []
    for index in range(len(frames) + delay_frames):
        if index < len(frames):
            detections = Detections(frames[index][:, 2:6], frames[index][:, 6:], ("person",))
            descriptors = np.zeros((len(detections), 0))
            tracker.add_detections(contexts[index], detections, descriptors=descriptors)
        if (final_index := index - delay_frames) >= 0:
            tracked = tracker.finalize_frame(contexts[final_index]).detections
            assert tracked.tracks is not None
            for track_id, box in zip(tracked.tracks, tracked.boxes, strict=True):
                tracked_rows.append([final_index + 1, track_id, *box])
    return np.array(tracked_rows)


def run_baseline_tracker(python: str, name: str, detection_file: Path) -> np.ndarray:
    """Return the tracked boxes of the class `name` of `trackers`, as `run_yolight_tracker` does."""
    command = build_worker_command(python, "baseline_tracker", name, detection_file)
    with tempfile.TemporaryDirectory() as directory:
        environment = build_worker_environment(Path(directory))
        result = run_process(command, Path(directory, "tracker.log"), environment)
    return np.array(result.parse_last_line())


def compute_idf1(ground_truth: np.ndarray, tracked: np.ndarray) -> float:
    """Return IDF1 (Ristani et al., 2016), which matches each identity to one track throughout.

    Both arguments have one row per box: frame number, id, x1, y1, x2, y2.
    """
    match_counts = np.zeros((int(ground_truth[:, 1].max()) + 1, int(tracked[:, 1].max()) + 1))
    for frame_number in np.unique(ground_truth[:, 0]):
        true_rows = ground_truth[ground_truth[:, 0] == frame_number]
        tracked_rows = tracked[tracked[:, 0] == frame_number]
        ious = compute_pairwise_iou(true_rows[:, 2:6], tracked_rows[:, 2:6])
        true_indices, tracked_indices = np.nonzero(ious >= IOU_THRESHOLD)
        true_ids, track_ids = true_rows[true_indices, 1], tracked_rows[tracked_indices, 1]
        match_counts[true_ids.astype(int), track_ids.astype(int)] += 1
    true_positive_count = match_counts[linear_sum_assignment(match_counts, maximize=True)].sum()
    return 2 * true_positive_count / (len(ground_truth) + len(tracked))


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("sequences", type=Path, help="the parent of the sequence directories")
    add_baseline_argument(parser, "trackers")
    options = parser.parse_args()

    threshold = Detector.load(device="cpu").thresholds["with_mask"]
    header, cells_by_tracker = ["IDF1 (tracks)"], defaultdict(list)
    for directory in sorted(file.parent for file in options.sequences.glob("*/gt.txt")):
        ground_truth, detection_file = read_mot_file(directory / "gt.txt"), directory / "det.txt"
        header.append(f"{directory.name}, {len(np.unique(ground_truth[:, 1]))} people")
        results = {
            "yolight, file": run_yolight_tracker(detection_file, threshold, FILE_DELAY_SECONDS),
            "yolight, live": run_yolight_tracker(detection_file, threshold, STREAM_DELAY_SECONDS),
        }
        for name in BASELINE_TRACKERS if options.baseline else ():
            results[name] = run_baseline_tracker(options.baseline, name, detection_file)
        for name, tracked in results.items():
            idf1, track_count = compute_idf1(ground_truth, tracked), len(np.unique(tracked[:, 1]))
            cells_by_tracker[name].append(f"{idf1:.3f} ({track_count})")
    print(format_table(header, ([name, *cells] for name, cells in cells_by_tracker.items())))


if __name__ == "__main__":
    main()
