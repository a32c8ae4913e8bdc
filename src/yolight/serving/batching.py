"""Combines concurrent calls of a runtime into batches."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from threading import Lock

import numpy as np

from yolight.inference.runtimes import Runtime


@dataclass(eq=False)
class _Call:
    images: np.ndarray  # uint8 [batch, height, width, 3]
    score_threshold: float
    outputs: Future[list[np.ndarray]] = field(default_factory=Future)

    @property
    def batch_key(self) -> tuple:
        """Only calls with equal keys share a batch, so no result depends on another request."""
        return self.images.shape[1:], self.score_threshold


class BatchingRuntime:
    """A `Runtime` for many threads. Calls that arrive while one batch runs form the next.

    No call waits for a batch to fill.
    """

    def __init__(self, runtime: Runtime) -> None:
        self.metadata, self.batch_size = runtime.metadata, runtime.batch_size
        self._runtime = runtime
        self._pending_calls: list[_Call] = []
        self._pending_lock = Lock()
        self._executor = ThreadPoolExecutor(1, "yolight-batch")

    def __call__(self, images: np.ndarray, score_threshold: float) -> list[np.ndarray]:
        call = _Call(images, score_threshold)
        with self._pending_lock:
            self._pending_calls.append(call)
        # One task per call: each completes at least the oldest pending call, if there is one.
        self._executor.submit(self._run_next_batch)
        return call.outputs.result()

    def _take_batch(self) -> list[_Call]:
        """Remove and return the oldest call, with the compatible calls that fit in its batch."""
        with self._pending_lock:
            batch = self._pending_calls[:1]
            image_count = sum(len(call.images) for call in batch)
            for call in self._pending_calls[1:]:
                has_capacity = image_count + len(call.images) <= self.batch_size
                if has_capacity and call.batch_key == batch[0].batch_key:
                    batch.append(call)
                    image_count += len(call.images)
            self._pending_calls = [call for call in self._pending_calls if call not in batch]
        return batch

    def _run_next_batch(self) -> None:
        if not (batch := self._take_batch()):
            return
        try:
            images = np.concatenate([call.images for call in batch])
            boxes, scores, image_indices = self._runtime(images, batch[0].score_threshold)
        except Exception as error:  # raised again in each caller's thread
            for call in batch:
                call.outputs.set_exception(error)
            return
        start = 0
        for call in batch:
            end = start + len(call.images)
            mask = (start <= image_indices) & (image_indices < end)
            call.outputs.set_result([boxes[mask], scores[mask], image_indices[mask] - start])
            start = end
