"""Workers that keep a state between calls. The call of a lost worker goes to another."""

import os
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import lru_cache
from itertools import islice
from typing import Any, TypeVar

import torch

from bns.cluster import LOCAL, require_ray_for
from bns.cluster.connection import connect
from bns.cluster.processes import open_processes
from bns.cluster.workers import LostWorkerError, Reply, Shared, Worker, Workers
from bns.core.errors import BnsError
from bns.core.events import Listener, Note, Progress

T = TypeVar("T")
Call = tuple[Any, ...]
_ATTEMPTS = 3
_SILENCE_SECONDS = 30
_AHEAD = 3
"""How many calls for each worker a stream may run ahead of the oldest one that is unanswered."""


@contextmanager
def open_pool(address: str, listener: Listener, *, gpus: bool) -> Iterator["Pool"]:
    require_ray_for(address)
    # Sums depend on the number of threads, so the cluster's shape must not choose it.
    threads = torch.get_num_threads() if os.environ.get("OMP_NUM_THREADS") else 1
    listener(Progress("finding workers"))
    with ExitStack() as stack:
        if address == LOCAL:
            workers: Workers = stack.enter_context(open_processes())
        else:
            stack.enter_context(connect(address))
            from bns.cluster.actors import Actors

            workers = Actors()
        pool = stack.enter_context(closing(Pool(workers, threads, listener, gpus=gpus)))
        each = "a GPU" if pool.device.type == "cuda" else f"{threads} thread{'s' * (threads > 1)}"
        room = f"{workers.name} has room for {pool.capacity()} at a time, with {each} each."
        listener(Note(room))
        yield pool


class Pool:
    def __init__(self, workers: Workers, threads: int, listener: Listener, *, gpus: bool) -> None:
        """With `gpus`, a cluster that has any uses only those, so that all results are alike."""
        self.threads, self._workers, self._listener = threads, workers, listener
        self._gpu = gpus and any(node.gpus and node.cpus for node in workers.nodes())
        self.device = torch.device("cuda" if self._gpu else "cpu")
        self._idle: list[Worker] = []
        self._starting: dict[Reply, Worker] = {}
        self._running: dict[Reply, tuple[Worker, int, Call]] = {}
        self._false_starts = 0
        if not self.capacity():
            raise BnsError(
                f"No machine has room for {threads} threads{' beside a GPU' * self._gpu}. "
                "Lower OMP_NUM_THREADS, or add a node with CPUs."
            )

    def capacity(self) -> int:
        rooms = ((node.cpus // self.threads, node.gpus) for node in self._workers.nodes())
        return sum(int(min(room, gpus) if self._gpu else room) for room, gpus in rooms)

    def put(self, value: object) -> Shared:
        """A node fetches the value when one of its workers first gets it."""
        return self._workers.put(value)

    def share(self, build: Callable[..., object], *parts: object) -> Shared:
        """A state for `map`. Each node fetches `parts` once, and each worker builds it once."""
        return self.put((build, parts))

    def map(
        self,
        function: Callable[..., T],
        state: Shared,
        calls: Iterable[Call],
        *,
        in_order: bool = False,
    ) -> Iterator[tuple[int, T]]:
        """Each call's position with `function(state, *call)`, as they finish or else in order.

        Calls are taken only as there is room for them, so they may be endless.
        """
        coming, running = enumerate(calls), self._running
        waiting: deque[tuple[int, Call]] = deque()
        finished: dict[int, T] = {}
        losses: Counter[int] = Counter()
        given = 0
        try:
            while True:
                self._hand_out(waiting, function, state)
                # Only now, so that no worker waits while the caller stores, or the next are read.
                while finished and (not in_order or given in finished):
                    index = given if in_order else next(iter(finished))
                    yield index, finished.pop(index)
                    given += 1
                capacity = max(1, self.capacity())
                room = _AHEAD * capacity - len(running) - len(finished)
                for call in islice(coming, max(0, min(capacity, room) - len(waiting))):
                    waiting.append(call)
                    self._hand_out(waiting, function, state)
                if not (waiting or running):
                    return
                self._grow(min(len(waiting), capacity - len(running)))
                if (reply := self._next_reply()) in self._starting:
                    self._admit(reply)
                    continue
                worker, index, arguments = running[reply]
                try:
                    finished[index] = self._workers.fetch(reply)
                    self._idle.append(worker)
                except LostWorkerError as error:
                    losses[index] += 1
                    self._bear_loss(losses[index], error)
                    self._workers.stop(worker)
                    waiting.appendleft((index, arguments))
                    self._check_idle()
                del running[reply]
        finally:
            self._stop_running()

    def close(self) -> None:
        self._stop_running()
        for worker in (*self._idle, *self._starting.values()):
            self._workers.stop(worker)

    def _stop_running(self) -> None:
        while self._running:
            self._workers.stop(self._running.popitem()[1][0])

    def _hand_out(
        self, waiting: deque[tuple[int, Call]], function: Callable[..., Any], state: Shared
    ) -> None:
        while waiting and self._idle:
            worker, (index, call) = self._idle.pop(), waiting.popleft()
            reply = self._workers.call(worker, _on_state, state, function, *call)
            self._running[reply] = worker, index, call

    def _grow(self, starting: int) -> None:
        """A worker gets calls only once it runs, so none waits for a node that is busy or gone."""
        for _ in range(starting - len(self._starting)):
            worker, greeting = self._workers.start(self.threads, self._gpu)
            self._starting[greeting] = worker

    def _check_idle(self) -> None:
        """Those that died with the lost one must not count against its call."""
        while self._idle:
            worker = self._idle.pop()
            self._starting[self._workers.call(worker, _no_complaint)] = worker

    def _next_reply(self) -> Reply:
        replies = [*self._starting, *self._running]
        while (reply := self._workers.wait(replies, _SILENCE_SECONDS)) is None:
            if not self._running:
                self._listener(Progress("waiting for a worker"))
        return reply

    def _admit(self, greeting: Reply) -> None:
        self._idle.append(self._starting.pop(greeting))
        try:
            if complaint := self._workers.fetch(greeting):
                raise BnsError(complaint)
        except LostWorkerError as error:
            self._workers.stop(self._idle.pop())
            self._false_starts += 1
            # One lost node takes all its starting workers along.
            self._bear_loss(self._false_starts // max(1, self.capacity()), error)

    def _bear_loss(self, count: int, error: Exception) -> None:
        if count >= _ATTEMPTS:
            raise BnsError(
                f"Workers died {count} times at the same work, as they do when memory runs out. "
                "Raise OMP_NUM_THREADS to run fewer at once; finished work is kept."
            ) from error
        self._listener(Note("A worker was lost. Another takes over its work."))


def _no_complaint() -> None:
    pass


def _on_state(state: Shared, function: Callable[..., T], *arguments: Any) -> T:
    return function(_built(state), *arguments)


@lru_cache(maxsize=1)
def _built(state: Shared) -> object:
    build, parts = state.get()
    return build(*parts)
