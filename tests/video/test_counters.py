import numpy as np
import pytest

from yolight import Detections, UserError
from yolight.video.counters import LineCounter, ZoneCounter


def create_detections(*centres):
    """Return one 20x20 box of class "a" at each centre, with track ids from 1."""
    centres = np.reshape(centres, (-1, 2)).astype(np.float32)
    boxes, track_ids = np.hstack([centres - 10, centres + 10]), np.arange(len(centres)) + 1
    return Detections(boxes, np.ones((len(boxes), 1), np.float32), ("a",), track_ids)


def count_crossings(line, path, **options):
    counter = LineCounter(line, **options)
    for centre in path:
        counter.update(create_detections(centre))
    return {direction: counts["a"] for direction, counts in counter.counts.items() if counts["a"]}


@pytest.mark.parametrize("line", [[0, 50, 100, 50], [100, 50, 0, 50], [[0, 49], [100, 51]]])
def test_crossing_direction_is_independent_of_the_endpoint_order(line):
    assert count_crossings(line, [(50, 0), (50, 90)]) == {"down": 1}
    assert count_crossings(line, [(50, 0), (50, 90), (50, 0), (50, 90)]) == {"down": 2, "up": 1}
    assert count_crossings(line, [(150, 0), (150, 90), (50, 90)]) == {}  # around an endpoint


def test_box_that_jitters_on_the_line_counts_once():
    jitter = [(50 + 3 * (-1) ** index, 9) for index in range(41)]
    line = [50, 0, 50, 100]
    assert count_crossings(line, [(0, 9), *jitter, (90, 9)]) == {"right": 1}
    assert count_crossings(line, [(0, 9), *jitter]) == {"right": 1}
    assert count_crossings(line, [(0, 9), *jitter, (0, 9)]) == {}


def test_anchor_point_selects_the_point_that_crosses():
    path = [(50, 20), (50, 46)]  # the bottom edge ends at y=56
    assert count_crossings([0, 50, 100, 50], path) == {}
    assert count_crossings([0, 50, 100, 50], path, anchor_point="bottom") == {"down": 1}
    with pytest.raises(UserError, match="anchor_point=top"):
        LineCounter([0, 50, 100, 50], anchor_point="top")


@pytest.mark.parametrize("seed", range(5))
def test_net_crossings_of_a_random_walk_equal_the_change_of_side(seed):
    path = 50 + np.random.default_rng(seed).normal(0, 6, (200, 2)).cumsum(axis=0)
    counts = count_crossings([-1000, 50, 1000, 50], path)
    expected = int(path[-1, 1] >= 50) - int(path[0, 1] >= 50)
    assert counts.get("down", 0) - counts.get("up", 0) == expected


def test_zone_counter_keeps_totals_and_releases_ended_tracks():
    counter = ZoneCounter([(0, 0), (100, 0), (0, 100)], frame_rate=10)
    for x in [200] * 5 + [20] * 30:
        counter.update(create_detections((x, 20), (90, 90)))
    assert counter.inside_count == 1
    for _ in range(60):
        counter.update(Detections.create_empty(["a"]))
    assert (counter.counts, counter.inside_count, counter.states) == ({"a": 1}, 0, {})
    assert counter.seconds == {"a": pytest.approx(3)}


def test_counter_rejects_detections_without_track_ids():
    detections = Detections(np.array([[0, 0, 9, 9.0]]), np.ones((1, 1)), ("a",))
    with pytest.raises(UserError, match=r"Tracker\.update"):
        LineCounter([0, 50, 100, 50]).update(detections)
