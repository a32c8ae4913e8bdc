"""Concurrent requests share batches, and no result depends on another request."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from servers import GatedRuntime, encode_squares, serve_detector, wait_until
from stored_models import YOLO, assert_same_boxes

from yolight import Detector
from yolight.inference.runtimes.torch_runtime import TorchRuntime
from yolight.serving.batching import BatchingRuntime


@pytest.mark.parametrize("tile", [False, True])
def test_batched_requests_match_separate_calls(tile):
    reference = Detector(TorchRuntime(YOLO), tile=tile)
    runtime = GatedRuntime(reference.runtime, batch_size=16)
    bodies = [encode_squares(seed, size=(144, 96)) for seed in range(500, 510)]
    with serve_detector(Detector(runtime, tile=tile)) as client, ThreadPoolExecutor(10) as pool:
        futures = [pool.submit(client.post_image, body) for body in bodies]
        wait_until(lambda: client.get_json("/health")["queue_length"] == len(bodies))
        invalid_status = client.post_image(bodies[0][:2000]).status
        runtime.gate.set()
        replies = [future.result() for future in futures]

    assert invalid_status == 400
    assert 1 < max(shape[0] for shape in runtime.batch_shapes) <= runtime.batch_size
    for body, reply in zip(bodies, replies, strict=True):
        boxes = [detection["box"] for detection in reply.json["detections"]]
        assert_same_boxes(boxes, reference(body).boxes, tolerance=0.05)


class EchoRuntime:
    """Returns one row per image, in reverse order: its pixel value, and the threshold as score."""

    metadata = None

    def __call__(self, images, score_threshold):
        indices = np.arange(len(images))[::-1]
        return [images[indices, 0, 0], np.full((len(images), 1), score_threshold), indices]


@pytest.mark.parametrize("seed", range(5))
def test_random_calls_get_only_the_rows_of_their_images(seed):
    generator, runtime = np.random.default_rng(seed), GatedRuntime(EchoRuntime(), batch_size=6)
    batching = BatchingRuntime(runtime)
    shapes = [(generator.integers(1, 4), generator.integers(1, 3), 2, 3) for _ in range(24)]
    calls = [
        (generator.integers(0, 256, shape, np.uint8), generator.choice([0.1, 0.5]))
        for shape in shapes
    ]
    with ThreadPoolExecutor(len(calls)) as executor:
        futures = [executor.submit(batching, *call) for call in calls]
        wait_until(lambda: all(future.running() for future in futures))
        runtime.gate.set()

    assert len(runtime.batch_shapes) < len(calls)
    assert max(shape[0] for shape in runtime.batch_shapes) <= runtime.batch_size
    for (images, threshold), future in zip(calls, futures, strict=True):
        pixel_values, scores, indices = future.result()
        assert sorted(indices) == list(range(len(images)))
        assert (pixel_values == images[indices, 0, 0]).all() and (scores == threshold).all()
