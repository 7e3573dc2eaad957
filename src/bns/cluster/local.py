"""A cluster of our own: on loopback, behind a token, and silent towards the outside."""

import os
import secrets
import site
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from ray._private.authentication_test_utils import reset_auth_token_state
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._private.utils import get_num_cpus, psutil
from ray._raylet import persist_port  # type: ignore[attr-defined]

from bns.cluster.driver import driving, environment, start
from bns.core.errors import BnsError

_LOOPBACK = "127.0.0.1"
"""Ray's servers bind to all interfaces unless the node's address is this one."""
_UNUSED_PORTS = ("metrics_agent_port", "metrics_export_port", "dashboard_agent_listen_port")
_LONGEST_TEMP = 28
"""Ray's sockets lie below, and a socket's path is limited to about a hundred bytes."""


@contextmanager
def local_cluster(cpus: int | None = None, nodes: int = 1) -> Iterator[None]:
    """Starts it and connects. Each node has `cpus`; more than one node is for tests and timings."""
    cpus = cpus or _usable_cpus()
    short = os.name == "nt" or len(tempfile.gettempdir()) <= _LONGEST_TEMP
    with ExitStack() as stack:
        scratch = stack.enter_context(
            tempfile.TemporaryDirectory("", "bns-", None if short else "/tmp", True)
        )
        stack.callback(reset_auth_token_state)  # Ray caches the token for the whole process.
        stack.enter_context(environment(_private_settings()))
        reset_auth_token_state()
        stack.callback(_stop_processes, scratch)
        stack.enter_context(driving())
        try:
            with environment(_stand_in_home(Path(scratch))):
                address = _start_node(scratch, cpus, torch.cuda.device_count(), None).gcs_address
                for _ in range(nodes - 1):
                    _start_node(scratch, cpus, 0, address)
            start(address)
        except Exception as error:  # Ray raises bare Exceptions.
            raise BnsError(f"Ray did not start ({error}). Try again, or omit --ray.") from error
        yield


class _QuietNode(Node):
    def start_api_server(self, **options: object) -> None:
        """Even with no dashboard, that process reports usage and asks for cloud metadata."""

    def start_raylet(self, *arguments: Any, **options: Any) -> None:
        """It would wait for its helpers to name their ports, and a busy machine has only 15 s."""
        for name in _UNUSED_PORTS:
            persist_port(self.get_session_dir_path(), self.node_id, name, -1)
        super().start_raylet(*arguments, **options)


def _start_node(scratch: str, cpus: int, gpus: int, head: str | None) -> Node:
    with socket.create_server((_LOOPBACK, 0)) as free:
        port = free.getsockname()[1]
    parameters = RayParams(
        gcs_address=head,
        node_ip_address=_LOOPBACK,
        temp_dir=scratch,
        num_cpus=cpus,
        num_gpus=gpus,
        resources={"TPU": 0},  # Where Ray finds one, it asks a metadata server about it.
        include_dashboard=False,
        include_log_monitor=False,  # type: ignore[arg-type]
        no_monitor=True,
        runtime_env_agent_port=port,  # Likewise, so that the raylet need not wait for it.
    )
    return _QuietNode(parameters, head=not head, shutdown_at_exit=False, ray_init_cluster=not head)


def _private_settings() -> dict[str, str | None]:
    return {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_PROMPT_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "nowhere",  # No URL, so a report would fail before it left.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Every process takes loopback for its address.
        "RAY_REDIS_ADDRESS": None,
        # Whoever reaches a Ray port can run code, and so could this machine's other users.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_enable_metrics_collection": "0",
        "RAY_worker_niceness": "0",
    }


def _stand_in_home(folder: Path) -> dict[str, str]:
    """A second guard: Ray asks for no cloud metadata if this file is in its home."""
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(folder),
        "USERPROFILE": str(folder),
        "TMPDIR": str(folder),  # What a killed worker leaves behind goes with the cluster.
        # Workers still need the user's packages and downloaded weights.
        "PYTHONUSERBASE": site.getuserbase(),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
    }


def _usable_cpus() -> int:
    """Ray heeds a container's quota, but not the affinity."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else get_num_cpus()
    return max(1, int(min(allowed, get_num_cpus())))


def _stop_processes(scratch: str) -> None:
    """Those that were given our folder, and theirs, even after a start that failed halfway."""
    ours = []
    for process in psutil.process_iter():  # Those whose parent died are no longer our descendants.
        with suppress(psutil.Error):
            if any(f"dir={scratch}{os.sep}session_" in word for word in process.cmdline()):
                ours += [process, *process.children(recursive=True)]
    for process in ours:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(set(ours), timeout=5)
