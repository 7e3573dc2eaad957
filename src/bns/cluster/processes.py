"""The workers of `--ray local`: processes of the standard library, which open no port."""

import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from multiprocessing import Pipe, get_context
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import Any

import joblib

from bns.cluster.variables import environment
from bns.cluster.workers import LostWorkerError, Node
from bns.core.machine import usable_cpus
from bns.core.spill import NoRoomError, spill_folder

_starting = threading.Lock()


@dataclass(frozen=True)
class _File:
    path: Path

    def get(self) -> Any:
        return joblib.load(self.path, mmap_mode="r")  # So all workers share one copy of an array.


@dataclass(frozen=True)
class _Process:
    executor: ProcessPoolExecutor
    """Of one process, since an executor gives up all its calls when any of its processes dies."""
    lifeline: Connection
    gpu: int | None


@contextmanager
def open_processes() -> Iterator["Processes"]:
    with tempfile.TemporaryDirectory("", "bns-", spill_folder(), True) as folder:
        yield Processes(Path(folder))


class Processes:
    name = "This machine"

    def __init__(self, folder: Path) -> None:
        import torch

        self._folder, self._numbers = folder, count()
        self._node = Node(usable_cpus(), torch.cuda.device_count())
        self._free_gpus = list(range(int(self._node.gpus)))

    def nodes(self) -> list[Node]:
        return [self._node]

    def put(self, value: object) -> _File:
        path = self._folder / f"{next(self._numbers)}.shared"
        try:
            joblib.dump(value, path)
        except OSError as error:
            raise NoRoomError(
                f"Cannot put the workers' data in {self._folder.parent}: {error.strerror}. "
                "Set BNS_SPILL_DIR to a folder with room."
            ) from error
        return _File(path)

    def start(self, threads: int, gpu: bool) -> tuple[_Process, Future[Any]]:
        theirs, ours = Pipe(duplex=False)
        executor = ProcessPoolExecutor(1, get_context("spawn"), _begin, (theirs, self._folder))
        worker = _Process(executor, ours, self._free_gpus.pop(0) if gpu else None)
        with _starting, theirs, _without_main(), environment({"OMP_NUM_THREADS": str(threads)}):
            return worker, executor.submit(_greet, threads, worker.gpu)

    def call(self, worker: _Process, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        try:
            return worker.executor.submit(function, *arguments)
        except BrokenProcessPool as error:  # It died while idle.
            reply: Future[Any] = Future()
            reply.set_exception(error)
            return reply

    def wait(self, replies: Sequence[Any], seconds: float) -> Future[Any] | None:
        return next(iter(wait(replies, seconds, FIRST_COMPLETED).done), None)

    def fetch(self, reply: Future[Any]) -> Any:
        try:
            return reply.result()
        except BrokenProcessPool as error:
            raise LostWorkerError from error

    def stop(self, worker: _Process) -> None:
        with worker.lifeline, suppress(OSError):
            worker.lifeline.send("stop")
        worker.executor.shutdown()
        if worker.gpu is not None:
            self._free_gpus.append(worker.gpu)


@contextmanager
def _without_main() -> Iterator[None]:
    """A spawned process would run the caller's script again, and workers need nothing from it."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def _begin(lifeline: Connection, folder: Path) -> None:
    """An executor cannot end a process in mid-call, and its process would outlive a killed bns."""

    def end_when_told() -> None:
        try:
            lifeline.recv()
        except (EOFError, OSError):
            shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the command to handle.
    sys.stdout = sys.stderr  # Standard output may hold CSV or JSON.
    tempfile.tempdir = str(folder)  # What a killed worker leaves behind goes with the pool.
    threading.Thread(target=end_when_told, daemon=True).start()


def _greet(threads: int, gpu: int | None) -> None:
    import torch

    import bns.search.trial  # noqa: F401 (Slow, so no call should wait for it.)

    torch.set_num_threads(threads)
    if gpu is not None:
        torch.cuda.set_device(gpu)
