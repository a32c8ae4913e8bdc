"""The tracker, including its association and stitching stages, on synthetic detections."""

import itertools

import numpy as np
import pytest

from yolight import Detections, UserError
from yolight.video.appearance import DESCRIPTOR_LENGTH
from yolight.video.camera_motion import FrameContext
from yolight.video.counters import LineCounter
from yolight.video.pipeline import FILE_DELAY_SECONDS
from yolight.video.tracker import STREAM_DELAY_SECONDS, Tracker

HIGH_A, HIGH_B, LOW_A = (0.9, 0.0), (0.0, 0.9), (0.2, 0.0)  # scores of the classes (a, b)


def run_tracker(
    get_objects, duration, frame_rate=25, delay=FILE_DELAY_SECONDS, get_shot_index=lambda time: 0
):
    """Return each frame's tracked detections.

    `get_objects(time)` returns the (x, y, class scores, descriptor value) of each 30x30 box.
    """
    tracker = Tracker({"a": 0.4, "b": 0.4}, delay)
    times = np.arange(round(duration * frame_rate)) / frame_rate
    contexts = [
        FrameContext(time, bool(time) / frame_rate, (2000, 2000), get_shot_index(time))
        for time in times
    ]
    delay_frames, outputs = round(delay * frame_rate), []
    for index in range(len(contexts) + delay_frames):
        if index < len(contexts):
            objects = get_objects(times[index])
            boxes = np.reshape([[x, y, x + 30, y + 30] for x, y, *_ in objects], (-1, 4))
            scores = np.reshape([item[2] for item in objects], (-1, 2))
            detections = Detections(boxes, scores, ("a", "b"))
            descriptors = create_descriptors([item[3] for item in objects])
            tracker.add_detections(contexts[index], detections, descriptors)
        if index >= delay_frames:
            outputs.append(tracker.finalize_frame(contexts[index - delay_frames]).detections)
    return outputs


def create_descriptors(values):
    """Return one constant descriptor per value."""
    return np.repeat(values, DESCRIPTOR_LENGTH).reshape(-1, DESCRIPTOR_LENGTH)


def create_detections(boxes, class_ids):
    scores = 0.9 * np.eye(2)[np.array(class_ids, int)]
    return Detections(np.reshape(boxes, (-1, 4)).astype(float), scores, ("a", "b"))


def get_x_by_track(detections):
    left_edges = detections.boxes[:, 0].round().tolist()
    return dict(zip(detections.tracks.tolist(), left_edges, strict=True))


def get_track_ids(outputs):
    return {track_id for detections in outputs for track_id in detections.tracks.tolist()}


@pytest.mark.parametrize("frame_rate", [5, 25, 60])
@pytest.mark.parametrize("delay", [FILE_DELAY_SECONDS, STREAM_DELAY_SECONDS])
def test_crossing_objects_keep_their_track_ids(frame_rate, delay):
    def get_objects(time):
        objects = [(100 * time, 50, HIGH_A, 0.5), (300 - 100 * time, 52, HIGH_A, 0.5)]
        return objects[:1] if abs(time - 1.5) < 0.15 else objects

    outputs = run_tracker(get_objects, 3, frame_rate, delay)
    last_x = round(100 * (3 - 1 / frame_rate))
    assert get_x_by_track(outputs[0]) == {1: 0, 2: 300}
    assert get_x_by_track(outputs[-1]) == {1: last_x, 2: 300 - last_x}


def test_identity_switch_after_a_merged_detection_is_corrected():
    def get_objects(time):
        moving_x, static_x = 30 * time, 90
        if 2.5 < time < 3.6:  # one box for both, which ends on the static object
            return [(min(moving_x, static_x), 50, HIGH_A, 0.5)]
        return [(moving_x, 50, HIGH_A, 0.5), (static_x, 50, HIGH_A, 0.5)]

    outputs = run_tracker(get_objects, 6)
    assert get_x_by_track(outputs[0]) == {1: 0, 2: 90}
    assert get_x_by_track(outputs[-1]) == {1: 179, 2: 90}


@pytest.mark.parametrize("frame_rate", [5, 25, 60])
def test_gap_of_three_seconds_is_interpolated(frame_rate):
    def get_objects(time):
        return [] if 2 < time < 5 else [(20 * time, 9, HIGH_A, 0.5)]

    outputs = run_tracker(get_objects, 7, frame_rate)
    assert get_track_ids(outputs) == {1}
    expected = 20 * np.arange(7 * frame_rate) / frame_rate
    assert [detections.boxes[0, 0] for detections in outputs] == pytest.approx(expected, abs=0.01)


def test_appearance_reidentifies_objects_after_a_gap():
    def get_objects(time):
        if 2 < time < 3.5:
            return []
        descriptor_values = (0.3, 0.7) if time <= 2 else (0.7, 0.3)
        return [(100, 9, HIGH_A, descriptor_values[0]), (135, 9, HIGH_A, descriptor_values[1])]

    outputs = run_tracker(get_objects, 5)
    assert get_x_by_track(outputs[0]) == {1: 100, 2: 135}
    assert get_x_by_track(outputs[-1]) == {1: 135, 2: 100}


def test_low_score_detection_continues_a_track_and_starts_none():
    def get_objects(time):
        return [(9, 9, HIGH_A if time < 1 else LOW_A, 0.5), (200, 9, LOW_A, 0.5)]

    outputs = run_tracker(get_objects, 3)
    assert [get_x_by_track(detections) for detections in outputs] == [{1: 9}] * 75


@pytest.mark.parametrize("frame_rate", [5, 25, 60])
def test_brief_false_positive_neither_counts_nor_changes_a_label(frame_rate):
    def get_objects(time):
        if 1 <= time < 1.15:
            return [(9, 9, HIGH_B, 0.5), (200, 200, HIGH_A, 0.5)]
        return [(9, 9, (0.6, 0.1), 0.5)]

    outputs = run_tracker(get_objects, 3, frame_rate)
    assert [detections.labels for detections in outputs] == [["a"]] * 3 * frame_rate


@pytest.mark.parametrize(
    ("delay", "max_latency"), [(FILE_DELAY_SECONDS, 0), (STREAM_DELAY_SECONDS, 1.5)]
)
def test_persistent_class_change_changes_the_label_once(delay, max_latency):
    def get_objects(time):
        return [(9, 9, HIGH_A if time < 3 else HIGH_B, 0.5)]

    outputs = run_tracker(get_objects, 8, delay=delay)
    labels = [detections.labels[0] for detections in outputs]
    assert [label for label, _ in itertools.groupby(labels)] == ["a", "b"]
    assert 3 <= labels.index("b") / 25 <= 3 + max_latency and get_track_ids(outputs) == {1}


def test_no_track_crosses_a_cut():
    outputs = run_tracker(
        lambda time: [(9, 9, HIGH_A, 0.5)], 2, get_shot_index=lambda time: int(time >= 1)
    )
    assert [detections.tracks.tolist() for detections in outputs] == [[1]] * 25 + [[2]] * 25


@pytest.mark.parametrize(("inner_class_id", "expected_count"), [(1, 2), (0, 1)])
def test_nested_box_is_a_duplicate_only_within_one_class(inner_class_id, expected_count):
    tracker = Tracker(frame_rate=25)
    for x in range(25):
        boxes = [[x, 0, x + 30, 60], [x + 1, 15, x + 29, 45]]
        tracked = tracker.update(create_detections(boxes, [0, inner_class_id]))
    assert len(set(tracked.tracks)) == expected_count
    assert tracked.boxes[0].tolist() == boxes[0]  # of this frame, without a delay


def test_crossing_before_confirmation_is_counted():
    tracker, counter = Tracker(frame_rate=25), LineCounter([25, 0, 25, 100])
    for x in range(0, 100, 5):
        tracked = tracker.update(create_detections([x, 0, x + 30, 30], [0]))
        assert not len(tracked) or x + 15 > 25
        counter.update(tracked)
    assert counter.counts == {"right": {"a": 1, "b": 0}, "left": {"a": 0, "b": 0}}


def test_invalid_tracker_arguments_are_named():
    detections = create_detections([], [])
    for call, message in [
        (lambda: Tracker(25), "frame_rate="),
        (lambda: Tracker(frame_rate=0), "frame_rate=0"),
        (lambda: Tracker().update(detections), "time="),
        (lambda: Tracker(frame_rate=5).update(detections, np.zeros((9, 9))), "uint8"),
    ]:
        with pytest.raises(UserError, match=message):
            call()


@pytest.mark.parametrize("delay", [FILE_DELAY_SECONDS, STREAM_DELAY_SECONDS])
@pytest.mark.parametrize("seed", range(8))
def test_object_that_passes_behind_an_occluder_is_one_track(seed, delay):
    """Only visible parts are detected, on both sides at once if the occluder is narrow."""
    random = np.random.default_rng(seed)
    frame_rate, speed = random.choice([8, 15, 25]), random.uniform(50, 120)
    occluder_end = 150 + [8, 20, 50, 90][seed % 4]
    tracker = Tracker({"a": 0.4, "b": 0.4}, delay)
    times = np.arange(0, 300 / speed, 1 / frame_rate)
    contexts = [FrameContext(time, bool(time) / frame_rate, (400, 200)) for time in times]
    for context in contexts:
        left = speed * context.time
        parts = np.array([(left, min(left + 60, 150)), (max(left, occluder_end), left + 60)])
        parts = parts[parts[:, 1] - parts[:, 0] >= 15]
        boxes = np.reshape([[x1, 50, x2, 120] for x1, x2 in parts], (-1, 4))
        boxes = boxes + random.normal(0, 1, boxes.shape)
        # The occluder contributes more to the descriptor as the box narrows.
        values = 0.5 - 0.15 * (1 - (parts[:, 1] - parts[:, 0]) / 60) * np.sign(parts[:, 0] - 150)
        detections = create_detections(boxes, [0] * len(boxes))
        tracker.add_detections(context, detections, create_descriptors(values))
    outputs = [tracker.finalize_frame(context).detections for context in contexts]
    assert get_track_ids(outputs) == {1} and len(outputs[0]) == len(outputs[-1]) == 1


def test_two_partial_boxes_of_a_tracked_object_make_no_second_track():
    """The object enters at the frame's edge, and later emerges from behind an occluder."""
    full, partial_box = ([100, 80, 150, 140], 0.5), ([124, 80, 150, 140], 0.9)
    object_by_frame = {1: partial_box, 12: partial_box}
    object_by_frame |= dict.fromkeys([*range(2, 8), *range(13, 18)], full)
    tracker = Tracker({"a": 0.4}, FILE_DELAY_SECONDS)
    contexts = [FrameContext(index / 5, bool(index) / 5, (400, 200), 0) for index in range(18)]
    for index, context in enumerate(contexts):
        objects = [object_by_frame[index]] if index in object_by_frame else []
        boxes = np.reshape([box for box, _ in objects], (-1, 4)).astype(float)
        detections = Detections(boxes, np.full((len(boxes), 1), 0.9), ("a",))
        descriptors = create_descriptors([value for _, value in objects])
        tracker.add_detections(context, detections, descriptors)
    outputs = [tracker.finalize_frame(context).detections for context in contexts]
    assert get_track_ids(outputs) == {1}
