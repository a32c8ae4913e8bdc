"""Timing of function calls. Workers import this module, so it uses only the standard library."""

import statistics
import time
from collections.abc import Callable

MIN_CALL_COUNT = 3


def measure_median_milliseconds(
    function: Callable[[], object], seconds: float = 2.0, warmup_count: int = 5
) -> float:
    """Return the median duration of `function`, over calls that total at least `seconds`."""
    for _ in range(warmup_count):
        function()
    durations: list[float] = []
    while sum(durations) < seconds or len(durations) < MIN_CALL_COUNT:
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return 1000 * statistics.median(durations)
