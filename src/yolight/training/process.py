"""The training process: library configuration, thread affinity, signals and error translation."""

import ctypes
import logging
import multiprocessing
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import cv2
import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import SLURMEnvironment
from pytorch_lightning.trainer.connectors.signal_connector import _SignalConnector
from pytorch_lightning.utilities.exceptions import SIGTERMException
from pytorch_lightning.utilities.warnings import PossibleUserWarning
from torch.multiprocessing import ProcessRaisedException

from yolight.errors import UserError
from yolight.system.process import reuse_freed_memory

LIGHTNING_LOGGER_NAMES = ("pytorch_lightning", "lightning_fabric")
SIGTERM_EXIT_STATUS = 128 + signal.SIGTERM
# With more, OpenMP recreates threads as teams shrink and grow, and they would inherit one core.
PINNED_THREAD_COUNT = 2


def configure_process() -> None:
    """Configure threads and the allocator, and hide Lightning's hints, which do not apply."""
    for name in LIGHTNING_LOGGER_NAMES:
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    # Lightning 2.6 calls a torch function that is deprecated.
    deprecation_message = r"`isinstance\(treespec, LeafSpec\)`"
    warnings.filterwarnings("ignore", deprecation_message, module="pytorch_lightning")
    cv2.setNumThreads(1)  # its thread pool would contend with torch's
    reuse_freed_memory()


class RankSetup(pl.Callback):
    """Calls `configure_process` in each rank, which may be a newly spawned process."""

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        configure_process()


@contextmanager
def configure_process_temporarily() -> Iterator[None]:
    """Call `configure_process`, and restore log levels, warning filters and threads on exit."""
    log_levels = {name: logging.getLogger(name).level for name in LIGHTNING_LOGGER_NAMES}
    thread_count = cv2.getNumThreads()
    try:
        with warnings.catch_warnings():
            configure_process()
            yield
    finally:
        cv2.setNumThreads(thread_count)
        for name, level in log_levels.items():
            logging.getLogger(name).setLevel(level)


@contextmanager
def pin_threads() -> Iterator[None]:
    """Pin torch's threads to disjoint cores for the block, if it has two and this is Linux.

    The backward pass of a convolution spin-waits for its other thread. Under load from other
    programs, Linux tends to schedule both on one core, where each uses up the other's time slice.
    """
    if sys.platform != "linux" or torch.get_num_threads() != PINNED_THREAD_COUNT:
        yield
        return
    cpus = sorted(os.sched_getaffinity(0))
    cpus_by_thread = [cpus[index::PINNED_THREAD_COUNT] for index in range(PINNED_THREAD_COUNT)]
    _set_thread_affinities([thread_cpus or cpus for thread_cpus in cpus_by_thread])
    try:
        yield
    finally:  # threads that start later would inherit the affinity
        _set_thread_affinities([cpus] * PINNED_THREAD_COUNT)


def _set_thread_affinities(cpus_by_thread: Sequence[list[int]]) -> None:
    openmp = ctypes.CDLL(None)  # torch has loaded its symbols globally

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    def set_affinity(_: int) -> None:
        os.sched_setaffinity(0, cpus_by_thread[openmp.omp_get_thread_num()])

    if hasattr(openmp, "GOMP_parallel"):
        openmp.GOMP_parallel(set_affinity, None, PINNED_THREAD_COUNT, 0)


class _NoOpSignalConnector(_SignalConnector):
    def register_signal_handlers(self) -> None:
        pass


def disable_signal_handlers(trainer: pl.Trainer) -> None:
    """Keep `trainer` from installing signal handlers, except under SLURM, where one requeues.

    Files are replaced atomically, so the process can be terminated at any time.
    """
    if not isinstance(trainer._accelerator_connector.cluster_environment, SLURMEnvironment):
        trainer._signal_connector = _NoOpSignalConnector(trainer)


@contextmanager
def translate_training_errors(batch_size: int) -> Iterator[None]:
    """Convert the exceptions of Lightning and torch into those that yolight documents.

    Args:
        batch_size: The run's, of which the out-of-memory message suggests half.

    Raises:
        UserError: The device ran out of memory, or a spawned rank raised `UserError`.
        KeyboardInterrupt: On Ctrl-C.
        SystemExit: On SIGTERM, with status 143.
    """
    sigint_handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SIGTERMException:  # Lightning would exit with status 0
        raise SystemExit(SIGTERM_EXIT_STATUS) from None
    except SystemExit as system_exit:
        for rank in multiprocessing.active_children():  # Python would wait for them to finish
            rank.kill()
        if isinstance(system_exit.__context__, KeyboardInterrupt):
            # Lightning exits on Ctrl-C, and leaves SIGINT ignored.
            signal.signal(signal.SIGINT, sigint_handler)
            raise system_exit.__context__ from None
        raise
    except (RuntimeError, MemoryError, ProcessRaisedException) as error:
        message = str(error)
        is_allocation_error = "out of memory" in message or "allocate memory" in message
        if isinstance(error, MemoryError) or is_allocation_error:
            raise UserError(
                f"The device ran out of memory. Try batch_size={max(1, batch_size // 2)}, "
                "a smaller image_size, or a smaller model."
            ) from error
        if "UserError: " in message:  # the traceback of a spawned rank
            raise UserError(message.rpartition("UserError: ")[2].strip()) from error
        raise
