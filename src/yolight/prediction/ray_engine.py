"""`engine=ray`: runs an `ImageProcessor` on Ray Data, and returns the outcomes to the driver."""

import itertools
import json
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from yolight.errors import UserError, require
from yolight.prediction.checkpoint import ImageResult
from yolight.prediction.image_index import ImageReference
from yolight.prediction.image_processor import ImageOutcome, ImageProcessor

BATCHES_PER_WORKER = 512  # in one Ray dataset, which bounds the driver's memory
RAY_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DATA_USAGE_CLUSTER_METRICS_DISABLED": "1",  # it would poll a Prometheus server
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # it would upload the working directory
}


class RayWorker:
    """A Ray Data actor. Each input row is a JSON list of `ImageReference`."""

    def __init__(self, processor: ImageProcessor) -> None:
        self._processor = processor

    def __call__(self, tasks: Any) -> Any:
        """Return an Arrow table with one outcome per image of the table `tasks`."""
        import pyarrow

        batches = map(json.loads, tasks["item"].to_pylist())
        references = [ImageReference(*fields) for batch in batches for fields in batch]
        rows = [
            {
                **outcome.result._asdict(),
                "copy_name": os.fsencode(outcome.copy_name),
                "copy": outcome.copy,
                "error": outcome.error,
            }
            for outcome in self._processor.process_images(references, thread_count=1)
        ]
        return pyarrow.Table.from_pylist(rows)


@contextmanager
def isolate_local_ray() -> Iterator[None]:
    """Make a Ray node that starts in the block use loopback only, without an API server.

    Ray has no option for the latter: with the dashboard and usage statistics off, its API server
    still starts and queries the cloud providers' metadata addresses.
    """
    with (
        patch.dict(os.environ, RAY_ENVIRONMENT, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0"),
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch("ray._private.node.Node.start_api_server"),
    ):
        yield


@contextmanager
def connect_to_ray() -> Iterator[Any]:
    """Yield `ray`, connected to the caller's cluster, to RAY_ADDRESS, or to a new local node."""
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, RAY_ENVIRONMENT))
        import ray

        if not ray.is_initialized():
            address = os.environ.get("RAY_ADDRESS") or "local"
            options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
            if address == "local":
                stack.enter_context(isolate_local_ray())
                options["include_dashboard"] = False
            try:
                ray.init(address, **options)
            except ConnectionError as error:
                raise UserError(f"No Ray cluster answers at RAY_ADDRESS ({error}).") from error
            stack.callback(ray.shutdown)
        yield ray


def process_on_ray(
    processor: ImageProcessor,
    references: Iterable[ImageReference],
    batch_size: int,
    worker_count: int | None,
    uses_gpu: bool,
) -> Iterator[ImageOutcome]:
    """Yield one outcome for each of `references`, in any order.

    Args:
        processor: What each worker runs.
        references: The images. Their paths or URLs must be readable on every node.
        batch_size: The number of images in a task.
        worker_count: The number of actors; None is one for each CPU or GPU of the cluster.
        uses_gpu: Whether each actor reserves a GPU.
    """
    tasks = map(json.dumps, itertools.batched(references, batch_size, strict=False))
    if (first_task := next(tasks, None)) is None:
        return
    tasks_with_first = itertools.chain([first_task], tasks)
    with connect_to_ray() as ray:
        resource = "GPU" if uses_gpu else "CPU"
        capacity = int(ray.cluster_resources().get(resource, 0))
        require(capacity, f"engine=ray: the cluster has no {resource}. Add a node that has one.")
        worker_count = worker_count or capacity
        chunk_size = BATCHES_PER_WORKER * worker_count
        for chunk in itertools.batched(tasks_with_first, chunk_size, strict=False):
            dataset = ray.data.from_items(list(chunk), override_num_blocks=len(chunk))
            dataset.context.enable_progress_bars = False
            pool_size = min(worker_count, len(chunk))
            dataset = dataset.map_batches(
                RayWorker,
                fn_constructor_args=[processor],
                batch_size=1,
                batch_format="pyarrow",
                compute=ray.data.ActorPoolStrategy(
                    min_size=1, max_size=pool_size, initial_size=min(pool_size, capacity)
                ),
                num_cpus=1,
                num_gpus=int(uses_gpu),
            )
            try:
                for table in dataset.iter_batches(batch_size=None, batch_format="pyarrow"):
                    yield from map(_parse_outcome, table.to_pylist())
            except ray.exceptions.RayError as error:
                raise UserError(f"Ray failed. Continue with resume=true.\n{error}") from error


def _parse_outcome(row: dict[str, Any]) -> ImageOutcome:
    result = ImageResult(*(row[field] for field in ImageResult._fields))
    return ImageOutcome(result, os.fsdecode(row["copy_name"]), row["copy"], row["error"])
