"""Workers that keep a state between calls. The call of a lost worker goes to another."""

import os
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from copy import deepcopy
from importlib.metadata import version
from typing import Any, TypeVar

import ray
import torch
from ray.exceptions import ObjectLostError, OutOfMemoryError, RayActorError, RayTaskError

from bns.cluster.connection import connect
from bns.cluster.worker import worker_class
from bns.core.errors import BnsError
from bns.core.events import Listener, Note, Progress

T = TypeVar("T")
_LOSSES = (RayActorError, OutOfMemoryError, ObjectLostError)
_ATTEMPTS = 3
_SILENCE_SECONDS = 30


@contextmanager
def open_pool(address: str, listener: Listener, *, gpus: bool) -> Iterator["Pool"]:
    # Sums depend on the number of threads, so the cluster's shape must not choose it.
    threads = torch.get_num_threads() if os.environ.get("OMP_NUM_THREADS") else 1
    listener(Progress("connecting to Ray"))
    with connect(address), closing(Pool(threads, listener, gpus=gpus)) as pool:
        each = "a GPU" if pool.device.type == "cuda" else f"{threads} thread{'s' * (threads > 1)}"
        listener(Note(f"Ray has room for {pool.capacity()} at a time, with {each} each."))
        yield pool


class Pool:
    def __init__(self, threads: int, listener: Listener, *, gpus: bool) -> None:
        """With `gpus`, a cluster that has any uses only those, so that all results are alike."""
        self.threads, self._listener = threads, listener
        self._gpu = gpus and any(node.get("GPU") and node.get("CPU") for node in _nodes())
        self.device = torch.device("cuda" if self._gpu else "cpu")
        self._class = worker_class().options(num_cpus=threads, num_gpus=int(self._gpu))
        self._idle: list[Any] = []
        self._starting: dict[ray.ObjectRef, Any] = {}
        self._false_starts = 0
        if not self.capacity():
            raise BnsError(
                f"No node of the Ray cluster has room for {threads} threads"
                f"{' beside a GPU' * self._gpu}. Lower OMP_NUM_THREADS, or add a node with CPUs."
            )

    def capacity(self) -> int:
        total = 0
        for node in _nodes():
            room = node.get("CPU", 0) // self.threads
            total += int(min(room, node.get("GPU", 0)) if self._gpu else room)
        return total

    def share(self, build: Callable[..., object], *parts: object) -> ray.ObjectRef:
        """A state for `map`. Each node fetches `parts` once, and each worker builds it once."""
        return ray.put((build, parts))

    def map(
        self, function: Callable[..., T], state: ray.ObjectRef, calls: Sequence[tuple[Any, ...]]
    ) -> Iterator[tuple[int, T]]:
        """Each call's position with `function(state, *call)`, in the order that they finish."""
        waiting = deque(range(len(calls)))
        running: dict[ray.ObjectRef, tuple[Any, int]] = {}
        losses: Counter[int] = Counter()
        finished: list[tuple[int, T]] = []
        try:
            while waiting or running:
                while waiting and self._idle:
                    worker, index = self._idle.pop(), waiting.popleft()
                    running[worker.call.remote([state], function, *calls[index])] = worker, index
                if len(waiting) > len(self._starting):
                    self._grow(min(len(waiting), max(1, self.capacity()) - len(running)))
                yield from finished  # Only now, so that no worker waits while the caller stores.
                finished = []
                reply = self._next_reply(list(running))
                if reply in self._starting:
                    self._admit(reply)
                    continue
                worker, index = running[reply]
                try:
                    finished.append((index, _fetch(reply)))
                    self._idle.append(worker)
                except _LOSSES as error:
                    ray.kill(worker)
                    losses[index] += 1
                    self._bear_loss(losses[index], error)
                    waiting.appendleft(index)
                del running[reply]
            yield from finished
        finally:
            for worker, _ in running.values():
                ray.kill(worker)

    def close(self) -> None:
        for worker in (*self._idle, *self._starting.values()):
            ray.kill(worker)

    def _grow(self, starting: int) -> None:
        """A worker gets calls only once it runs, so none waits for a node that is busy or gone."""
        for _ in range(starting - len(self._starting)):
            worker = self._class.remote()
            self._starting[worker.greet.remote(version("bns"), self.threads, self._gpu)] = worker

    def _next_reply(self, running: list[ray.ObjectRef]) -> ray.ObjectRef:
        while not (ready := ray.wait([*self._starting, *running], timeout=_SILENCE_SECONDS)[0]):
            if not running:
                self._listener(Progress("waiting for a Ray worker"))
        return ready[0]

    def _admit(self, greeting: ray.ObjectRef) -> None:
        worker = self._starting.pop(greeting)
        try:
            complaint = _fetch(greeting)
        except _LOSSES as error:
            ray.kill(worker)
            self._false_starts += 1
            # One lost node takes all its starting workers along.
            return self._bear_loss(self._false_starts // max(1, self.capacity()), error)
        self._idle.append(worker)
        if complaint:
            raise BnsError(complaint)

    def _bear_loss(self, count: int, error: Exception) -> None:
        if count >= _ATTEMPTS:
            raise BnsError(
                f"Ray workers died {count} times at the same work, as they do when memory runs "
                "out. Raise OMP_NUM_THREADS to run fewer at once; finished work is kept."
            ) from error
        self._listener(Note("A Ray worker was lost. Another takes over its work."))


def _nodes() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _fetch(reply: ray.ObjectRef) -> Any:
    try:
        # Arrays arrive as read-only views of memory that goes with the connection.
        return deepcopy(ray.get(reply))
    except RayTaskError as error:
        if isinstance(error.cause, BnsError):
            raise error.cause from None
        if isinstance(error.cause, ImportError | OSError):
            raise BnsError(
                f"The Ray node {error.ip} failed: {error.cause}. Every node needs the same "
                "packages as this machine, and room in its temporary folder."
            ) from error
        raise
