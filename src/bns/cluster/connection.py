"""From the address after --ray to a connection, or to the reason why there is none."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import ray
from ray._private import services
from ray.exceptions import AuthenticationError

from bns.cluster.driver import driving, start
from bns.cluster.local import local_cluster
from bns.core.errors import BnsError

_PATIENCE_SECONDS = 10
_HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_SETTINGS_FRAME = b"\x04"


@contextmanager
def connect(address: str) -> Iterator[None]:
    """A connection that the caller's program made is used as it is, and stays open."""
    if ray.is_initialized():
        _require_connected_to(address)
        yield
    elif address == "local":
        with local_cluster():
            yield
    else:
        with driving():
            _join(_find() if address == "auto" else address)
            yield


def _require_connected_to(address: str) -> None:
    current = ray.get_runtime_context().gcs_address
    if address not in ("auto", current) and not (address == "local" and len(ray.nodes()) == 1):
        raise BnsError(
            f"This program is connected to the Ray cluster at {current}, and can have only one. "
            'Pass ray="auto" to use it, or call ray.shutdown() first.'
        )


def _find() -> str:
    try:
        return services.get_ray_address_from_environment("auto", None)
    except ConnectionError:
        raise BnsError(
            "No Ray cluster runs on this machine. Give its address, or start one with --ray local."
        ) from None


def _join(address: str) -> None:
    """Ray itself would retry for minutes in the first two cases."""
    try:
        _knock(*_host_and_port(address))
    except (OSError, UnicodeError) as error:
        raise BnsError(
            f"No Ray cluster answers at {address} ({error}). Check the address, or use --ray local."
        ) from error
    if not services.find_node_ids():
        raise BnsError(
            f"This machine is no node of a Ray cluster. Join it with `ray start --address "
            f"{address}`, adding --num-cpus 0 --num-gpus 0 to keep the training off it."
        )
    try:
        start(address)
    except AuthenticationError as error:
        raise BnsError(
            f"The Ray cluster at {address} needs its token. Set RAY_AUTH_TOKEN to it, "
            "or RAY_AUTH_MODE=disabled if the cluster has none."
        ) from error
    except (ConnectionError, RuntimeError) as error:
        raise BnsError(
            f"Cannot use the Ray cluster at {address}: {error}\n"
            "Give the address of its head, and run the same Ray and Python as it does."
        ) from error


def _knock(host: str, port: int) -> None:
    """A head speaks HTTP/2, and its dashboard, whose port is easily given instead, does not."""
    with socket.create_connection((host, port), _PATIENCE_SECONDS) as head:
        if not os.environ.get("RAY_USE_TLS"):
            head.sendall(_HTTP2_PREFACE)
            if head.recv(4)[3:] != _SETTINGS_FRAME:
                raise ConnectionError("that is another kind of server")


def _host_and_port(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port and parts.netloc == address:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise BnsError(f"--ray takes local, auto or a head node's HOST:PORT, not {address!r}.")
