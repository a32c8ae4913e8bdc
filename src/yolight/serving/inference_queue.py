"""The bounded queue between the event loop and the threads that decode and detect."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

from yolight.detector import Detector
from yolight.serving.batching import BatchingRuntime
from yolight.serving.decoding import ImageDecoder
from yolight.serving.limits import ServerLimits
from yolight.serving.schemas import PredictQuery, create_overload_error
from yolight.structures.result_rows import build_result_row
from yolight.system.process import MAX_WORKERS, get_cpu_count


class InferenceQueue:
    """Runs requests in arrival order: one per core, or in batches if the runtime prefers them."""

    def __init__(self, detector: Detector, limits: ServerLimits) -> None:
        self.length = 0  # requests that are waiting or running; only the event loop changes it
        self._limits = limits
        self._decoder = ImageDecoder(limits, detector.decode_long_side)
        thread_count = min(get_cpu_count(), MAX_WORKERS)
        if detector.runtime.batch_size > 1:
            thread_count += detector.runtime.batch_size  # these wait for their batch's result
            runtime = BatchingRuntime(detector.runtime)
            detector = Detector(runtime, detector.thresholds, detector.image_size, detector.tile)
        self._detector = detector
        self._executor = ThreadPoolExecutor(thread_count, "yolight-inference")

    def require_capacity(self) -> None:
        """Raise a 503 `HTTPException` if the queue is full."""
        if self.length >= self._limits.queue_size:
            raise create_overload_error(f"The queue is full: queue_size={self._limits.queue_size}.")

    async def predict_image(self, body: bytes, query: PredictQuery) -> str:
        """Return the result row of the encoded image `body` as JSON, or raise `HTTPException`."""
        self.require_capacity()
        self.length += 1
        try:
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._executor, self._run_request, body, query)
        finally:
            self.length -= 1

    def _run_request(self, body: bytes, query: PredictQuery) -> str:
        detector = self._detector
        if query.threshold is not None:
            detector = detector.with_settings(query.threshold)
        with self._decoder.decode_image(body) as (pixels, size):
            detections = detector.detect_pixels(pixels, size)
        if query.classes is not None:
            detections = detections.of_classes(query.classes)
        return json.dumps(build_result_row(query.name, size, detections))
