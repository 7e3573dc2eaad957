"""The process that takes a pool's calls."""

from collections.abc import Callable
from typing import Any

import ray


def worker_class() -> Any:
    """A local class travels by value, so it runs even where bns is missing, and can say so."""

    class Worker:
        def __init__(self) -> None:
            self._resident: Any = None
            self._state: Any = None

        def greet(self, release: str, threads: int, gpu: bool) -> str | None:
            """What is wrong with this node, and the remedy, if anything is."""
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

        def call(self, resident: list[Any], function: Callable[..., Any], *arguments: Any) -> Any:
            """Inside a list, a reference arrives as such, and is fetched only if it is new."""
            if resident != self._resident:
                self._resident = self._state = None
                build, parts = ray.get(resident[0])
                self._resident, self._state = resident, build(*parts)
            return function(self._state, *arguments)

    return ray.remote(Worker)
