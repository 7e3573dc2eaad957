"""From the address after --ray to a connection, or to the reason why there is none.

bns never starts a cluster, and contacts nothing but the one that it is given.
"""

import logging
import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import urlsplit

from bns.cluster.variables import environment
from bns.core.errors import BnsError

_SWITCHES = {
    # Else Ray finds this machine's address with a socket aimed at a public DNS server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "ENABLE_RAY_CLUSTER",
    # Else, under `uv run`, it uploads the working directory.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "RAY_ENABLE_UV_RUN_RUNTIME_ENV",
}
"""The variables that are turned off, and the constants into which Ray reads them on import."""
_PATIENCE_SECONDS = 10
_HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_SETTINGS_FRAME = b"\x04"


@contextmanager
def connect(address: str) -> Iterator[None]:
    """A connection that the caller's program made is used as it is, and stays open."""
    if (ray := sys.modules.get("ray")) and ray.is_initialized():
        current = ray.get_runtime_context().gcs_address
        if address not in ("auto", current):
            raise BnsError(
                f"This program is connected to the Ray cluster at {current}, and can have only "
                'one. Pass ray="auto" to use it, or call ray.shutdown() first.'
            )
        yield
        return
    # Ray would read the variable itself, and start a cluster if it said "local".
    address = (os.environ.get("RAY_ADDRESS") or address) if address == "auto" else address
    if address != "auto":
        _knock(address)
    with quiet_driver():
        _require_node(address)
        join(address)
        yield


@contextmanager
def quiet_driver() -> Iterator[None]:
    """Imports Ray with the switches off. Call `join` inside."""
    with ExitStack() as undo:

        def turn_off(module: str, name: str) -> bool:
            if known := hasattr(owner := sys.modules.get(f"ray._private.{module}"), name):
                undo.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, False)
            return known

        # For a program that has imported Ray already, the variables come too late.
        if "ray" in sys.modules and not all(
            turn_off("ray_constants", name) for name in _SWITCHES.values()
        ):
            raise BnsError(
                "This program has imported a release of Ray whose settings bns cannot change. "
                'Connect with ray.init first, and pass ray="auto".'
            )
        kept = {"PYTHONBREAKPOINT": os.environ.get("PYTHONBREAKPOINT")}  # Ray overwrites it.
        undo.enter_context(environment(kept | dict.fromkeys(_SWITCHES, "0")))
        import ray

        # No switch keeps it from reporting a lost worker on standard output, amid CSV or JSON.
        turn_off("worker", "_worker_logs_enabled")
        undo.callback(ray.shutdown)
        yield


def join(address: str) -> None:
    import ray

    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except ray.exceptions.AuthenticationError as error:
        raise BnsError(
            f"The Ray cluster at {address} needs its token. Set RAY_AUTH_TOKEN to it, "
            "or RAY_AUTH_MODE=disabled if the cluster has none."
        ) from error
    except (ConnectionError, RuntimeError) as error:
        raise BnsError(
            f"Cannot use the Ray cluster at {address}: {error}\n"
            "Give the address of its head, and run the same Ray and Python as it does."
        ) from error
    finally:
        with suppress(ValueError, TypeError):  # Not the main thread, or no handler of Python's.
            signal.signal(signal.SIGTERM, on_terminate)


def _require_node(address: str) -> None:
    """Ray would wait a minute for one to appear."""
    if _runs_a_node():
        return
    if address == "auto":
        raise BnsError(
            "No Ray cluster runs on this machine. Give its address, or use --ray 'local'."
        )
    raise BnsError(
        f"This machine is no node of a Ray cluster. Join it with `ray start --address "
        f"{address}`, adding --num-cpus 0 --num-gpus 0 to keep the work off it."
    )


def _runs_a_node() -> bool:
    import psutil

    return any("raylet" in (one.info["name"] or "") for one in psutil.process_iter(["name"]))


def _knock(address: str) -> None:
    """Ray would retry for minutes. A head speaks HTTP/2, and its dashboard, whose port is easily
    given instead, does not."""
    try:
        with socket.create_connection(_host_and_port(address), _PATIENCE_SECONDS) as head:
            if not os.environ.get("RAY_USE_TLS"):
                head.sendall(_HTTP2_PREFACE)
                if head.recv(4)[3:] != _SETTINGS_FRAME:
                    raise ConnectionError("that is another kind of server")
    except (OSError, UnicodeError) as error:
        raise BnsError(
            f"No Ray cluster answers at {address} ({error}). Check the address, or use "
            "--ray 'local'."
        ) from error


def _host_and_port(address: str) -> tuple[str, int]:
    with suppress(ValueError):
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port and parts.netloc == address:
            return parts.hostname, parts.port
    raise BnsError(f"A Ray cluster's address is its head node's HOST:PORT, not {address!r}.")
