"""Workers on a Ray cluster. Import this only within `connect`, which readies Ray's settings."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import ray
from ray.exceptions import ObjectLostError, OutOfMemoryError, RayActorError, RayTaskError

from bns.cluster.workers import LostWorkerError, Node
from bns.core.errors import BnsError


@dataclass(frozen=True)
class _Object:
    reference: ray.ObjectRef

    def get(self) -> Any:
        return ray.get(self.reference)


class Actors:
    name = "Ray"

    def __init__(self) -> None:
        self._class = _actor_class()

    def nodes(self) -> list[Node]:
        living = (node["Resources"] for node in ray.nodes() if node["Alive"])
        return [Node(has.get("CPU", 0), has.get("GPU", 0)) for has in living]

    def put(self, value: object) -> _Object:
        return _Object(ray.put(value))

    def start(self, threads: int, gpu: bool) -> tuple[Any, ray.ObjectRef]:
        actor = self._class.options(num_cpus=threads, num_gpus=int(gpu)).remote()
        return actor, actor.greet.remote(version("bns"), threads, gpu)

    def call(self, worker: Any, function: Callable[..., Any], *arguments: Any) -> ray.ObjectRef:
        return worker.call.remote(function, *arguments)

    def wait(self, replies: Sequence[Any], seconds: float) -> ray.ObjectRef | None:
        return next(iter(ray.wait(list(replies), timeout=seconds)[0]), None)

    def fetch(self, reply: ray.ObjectRef) -> Any:
        try:
            # Arrays arrive as read-only views of memory that goes with the connection.
            return deepcopy(ray.get(reply))
        except (RayActorError, OutOfMemoryError, ObjectLostError) as error:
            raise LostWorkerError from error
        except RayTaskError as error:
            if isinstance(error.cause, BnsError):
                raise error.cause from None
            if isinstance(error.cause, ImportError | OSError):
                raise BnsError(
                    f"The Ray node {error.ip} failed: {error.cause}. Every node needs the same "
                    "packages as this machine, and room in its temporary folder."
                ) from error
            raise

    def stop(self, worker: Any) -> None:
        ray.kill(worker)


def _actor_class() -> Any:
    """A local class travels by value, so it runs even where bns is missing, and can say so."""

    class Worker:
        def greet(self, release: str, threads: int, gpu: bool) -> str | None:
            from importlib import import_module, metadata

            node = f"The Ray node {ray.util.get_node_ip_address()}"
            try:
                if (found := metadata.version("bns")) != release:
                    return f"{node} has bns {found}. Install bns {release}, as here, on every node."
                import torch

                import_module("bns.search.trial")  # Slow, so no call should wait for it.
            except ImportError as error:
                return f"{node} cannot load bns ({error}). Install bns {release} on every node."
            if gpu and not torch.cuda.is_available():
                return f"{node} has a GPU that its PyTorch cannot use. Install a CUDA build there."
            torch.set_num_threads(threads)
            return None

        def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
            return function(*arguments)

    return ray.remote(Worker)
