"""Keeps PyTorch's threads from fighting over CPUs that other programs or a quota have taken.

The bits of a result depend on the number of threads, so the load never changes that number. It
changes only how a thread waits for the others: spinning on an idle machine, asleep on a busy one.
"""

import ctypes
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

from bns.core.machine import usable_cpus

_COUNT_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_WAIT_VARIABLES = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT")
_WATCH_SECONDS = 0.2
_NOISE_CPUS = 0.25
"""The kernel counts idle time in hundredths of a second, and no machine is quite idle."""
_OMP_PAUSE_SOFT = 1


@contextmanager
def within_quota() -> Iterator[None]:
    """Lowers the calling thread's default number of threads to a container's CPU quota."""
    threads = torch.get_num_threads()
    if threads <= (usable := usable_cpus()) or _user_chose(threads):
        yield
        return
    with threadpool_limits(usable, "blas"):
        torch.set_num_threads(usable)
        try:
            yield
        finally:
            torch.set_num_threads(threads)


def _user_chose(threads: int) -> bool:
    """PyTorch does not record `set_num_threads`, but its own choice is a count of cores."""
    if sys.platform != "linux" or any(map(os.environ.get, _COUNT_VARIABLES)):
        return True
    cpus = os.sched_getaffinity(0)
    topology = Path("/sys/devices/system/cpu")
    siblings = (topology / f"cpu{cpu}/topology/thread_siblings_list" for cpu in cpus)
    cores = {file.read_text() for file in siblings if file.exists()}
    return threads not in (len(cpus), len(cores), torch.get_num_interop_threads())


class Load:
    """How many of the CPUs that this process may run on are left to it by other programs."""

    def __init__(self) -> None:
        self._last: tuple[float, float] | None = None
        self.spare_cpus = 0.0

    def measure(self) -> None:
        """Over the time since the last measurement, unless that is too short to tell."""
        now = time.monotonic()
        if self._last and now - self._last[0] < _WATCH_SECONDS:
            return
        spare = _idle_seconds() + time.process_time()
        if self._last:
            self.spare_cpus = (spare - self._last[1]) / (now - self._last[0])
        self._last = now, spare


def _idle_seconds() -> float:
    names = {f"cpu{cpu}" for cpu in os.sched_getaffinity(0)}
    rows = map(str.split, Path("/proc/stat").read_text().splitlines())
    # The columns are idle, and idle while waiting for a disk.
    ticks = sum(int(row[4]) + int(row[5]) for row in rows if row and row[0] in names)
    return ticks / os.sysconf("SC_CLK_TCK")


_load = Load()


@contextmanager
def sleeping_when_busy() -> Iterator[None]:
    """Stops waiting threads from spinning while other programs need their CPUs.

    A thread that spins for one without a CPU wastes a time slice, hundreds of times in a step.
    """
    threads, openmp = torch.get_num_threads(), _gnu_openmp()
    if threads == 1 or openmp is None or any(map(os.environ.get, _WAIT_VARIABLES)):
        yield
        return
    done = threading.Event()
    watcher = threading.Thread(target=_watch, args=(openmp, threads, done), daemon=True)
    watcher.start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def _gnu_openmp() -> ctypes.CDLL | None:
    """PyTorch's OpenMP on Linux, whose symbols it makes global."""
    if sys.platform != "linux" or not os.access("/proc/stat", os.R_OK):
        return None
    process = ctypes.CDLL(None)
    needed = ("GOMP_parallel", "omp_pause_resource_all")
    return process if all(hasattr(process, name) for name in needed) else None


def _watch(openmp: ctypes.CDLL, threads: int, done: threading.Event) -> None:
    """libgomp reads its wait policy only as it loads, but hardly spins while it has more threads
    than CPUs (see GOMP_SPINCOUNT in its manual). So a team that does nothing is the switch."""
    crowd, crowded = len(os.sched_getaffinity(0)) + 1, False
    while not done.is_set():
        _load.measure()
        busy = _load.spare_cpus < threads - _NOISE_CPUS
        if busy and not crowded:
            openmp.GOMP_parallel(openmp.getpid, None, crowd, 0)
        elif crowded and not busy:
            openmp.omp_pause_resource_all(_OMP_PAUSE_SOFT)  # Ends this thread's team alone.
        crowded = busy
        done.wait(_WATCH_SECONDS)
    if crowded:
        openmp.omp_pause_resource_all(_OMP_PAUSE_SOFT)
