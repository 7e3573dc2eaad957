"""What a pool needs of its workers, whether they are processes here or actors on a cluster."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, Protocol

Worker = Any
Reply = Hashable
"""Stands for a call's result, which may not have come yet."""


class LostWorkerError(Exception):
    """The worker died, or its node did."""


class Node(NamedTuple):
    cpus: float
    gpus: float


class Shared(Hashable, Protocol):
    """A small, hashable stand-in for a value that each node holds once."""

    def get(self) -> Any:
        """Its arrays are read-only."""


class Workers(Protocol):
    name: str
    """Where they run, for messages."""

    def nodes(self) -> list[Node]: ...

    def put(self, value: object) -> Shared: ...

    def start(self, threads: int, gpu: bool) -> tuple[Worker, Reply]:
        """The reply comes once the worker runs: None, or what is wrong with it and the remedy."""

    def call(self, worker: Worker, function: Callable[..., Any], *arguments: Any) -> Reply: ...

    def wait(self, replies: Sequence[Reply], seconds: float) -> Reply | None:
        """One that has come, if any does in time."""

    def fetch(self, reply: Any) -> Any:
        """The call's result. It raises what the call raised, or `LostWorkerError`."""

    def stop(self, worker: Worker) -> None:
        """At once, even in mid-call."""
