"""Makes this process a Ray driver for a while, and puts back what that changes."""

import logging
import os
import signal
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

import ray
from ray._private import ray_constants, worker


@contextmanager
def environment(values: Mapping[str, str | None]) -> Iterator[None]:
    """None unsets a variable."""

    def assign(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in values}
    assign(values)
    try:
        yield
    finally:
        assign(before)


@contextmanager
def driving() -> Iterator[None]:
    """Call `start` inside. Ray reads these settings on import, which may have happened already."""
    with ExitStack() as undo:
        for module, name, value in (
            # Else it finds this machine's address with a socket aimed at a public DNS server.
            (ray_constants, "ENABLE_RAY_CLUSTER", False),
            # Else, under `uv run`, it uploads the working directory.
            (ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
            # Else it reports a lost worker on standard output, in the middle of --json.
            (worker, "_worker_logs_enabled", False),
        ):
            undo.callback(setattr, module, name, getattr(module, name))
            setattr(module, name, value)
        undo.enter_context(environment({"PYTHONBREAKPOINT": os.environ.get("PYTHONBREAKPOINT")}))
        undo.callback(ray.shutdown)
        yield


def start(address: str) -> None:
    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    finally:
        with suppress(ValueError, TypeError):  # Not the main thread, or no handler of Python's.
            signal.signal(signal.SIGTERM, on_terminate)
