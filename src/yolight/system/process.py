"""The current process: its launcher (torchrun or SLURM), memory allocator and threads."""

import ctypes
import os
import platform
import zlib
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor

GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # glibc's `mallopt` parameter numbers


MAX_WORKERS = 16  # more threads would only contend for the GIL
OPENMP_SPIN_COUNT = 10_000  # 1/30 of OpenMP's default; still spans the gap between two operators


def is_first_rank() -> bool:
    """Return whether this process has global rank 0, or is not part of a distributed job."""
    return os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0")) == "0"


def get_slurm_job_id() -> str | None:
    """Return the SLURM job id, or None outside SLURM."""
    return os.environ.get("SLURM_JOB_ID")


def is_requeued() -> bool:
    """Return whether SLURM has requeued this job, which reruns the same command line."""
    return os.environ.get("SLURM_RESTART_COUNT", "0") != "0"


def compute_job_key(invocation: str) -> str | None:
    """Identify one training command within one SLURM job. The key is stable across requeues.

    Args:
        invocation: The command's arguments or config, as text. One job may run several commands.

    Returns:
        A key such as `slurm77_1a2b3c4d` that is valid in a file name, or None outside SLURM.
    """
    if not (job_id := get_slurm_job_id()):
        return None
    cluster_name = os.environ.get("SLURM_CLUSTER_NAME", "")
    checksum = zlib.crc32(os.fsencode(f"{cluster_name} {invocation}"))
    return f"slurm{job_id}_{checksum:08x}"


def is_slurm_batch_step() -> bool:
    """Return whether an `sbatch` script started this process directly, without `srun`."""
    return os.environ.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in os.environ


def reuse_freed_memory() -> None:
    """Make glibc keep freed blocks for reuse.

    By default, each large array gets a new `mmap`, which can take as long as the computation on it.
    """
    if GLIBC:
        for option in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):
            GLIBC.mallopt(option, 2**30)


def release_freed_memory() -> None:
    """Make glibc return free heap pages to the operating system.

    Small, long-lived results fragment the heap, so that freed blocks accumulate unused.
    """
    if GLIBC:
        GLIBC.malloc_trim(0)


def limit_openmp_spinning() -> None:
    """Shorten OpenMP's busy-wait, unless the user configured it. Call before importing torch.

    On a loaded machine, a spinning thread takes the core from the thread that it is waiting for.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", str(OPENMP_SPIN_COUNT))


def get_cpu_count() -> int:
    """Return the number of logical CPUs that this process may use."""
    return os.process_cpu_count() or 1


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Generator[Result]:
    """Yield `function(item)` for each of `items`, in order, computed in a thread pool.

    Only two items per thread are prefetched, which bounds memory. Decoding, resizing and inference
    all release the GIL.
    """
    worker_count = min(get_cpu_count(), MAX_WORKERS)
    pool = ThreadPoolExecutor(worker_count)
    try:
        yield from pool.map(function, items, buffersize=2 * worker_count)
    finally:
        pool.shutdown(cancel_futures=True)
