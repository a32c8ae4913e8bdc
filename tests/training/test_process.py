import os
import sys
from pathlib import Path

import pytest
import torch

from yolight.system.process import get_cpu_count
from yolight.training.process import pin_threads


def get_thread_affinities():
    return [os.sched_getaffinity(int(task.name)) for task in Path("/proc/self/task").iterdir()]


@pytest.mark.skipif(
    sys.platform != "linux" or get_cpu_count() < 2, reason="needs Linux and two cores"
)
@pytest.mark.parametrize(("thread_count", "pinned_count"), [(1, 0), (2, 2), (3, 0)])
def test_two_threads_are_pinned_to_disjoint_cores_and_restored(thread_count, pinned_count):
    previous_count, all_cpus = torch.get_num_threads(), os.sched_getaffinity(0)
    torch.set_num_threads(thread_count)
    try:
        with pin_threads():
            pinned_cpus = [cpus for cpus in get_thread_affinities() if cpus != all_cpus]
    finally:
        torch.set_num_threads(previous_count)
    assert len(pinned_cpus) == pinned_count
    assert not pinned_cpus or sorted([*pinned_cpus[0], *pinned_cpus[1]]) == sorted(all_cpus)
    assert all(cpus == all_cpus for cpus in get_thread_affinities())
