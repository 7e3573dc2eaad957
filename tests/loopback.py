"""A Ray cluster for tests and benchmarks: on loopback, behind a token, and silent to the outside.

Start Ray in no other way. By default it listens on every interface, reports its use, and asks the
clouds' metadata addresses where it runs. The guards against that rest on its private API.
"""

import os
import secrets
import site
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import ray
from ray._private.authentication_test_utils import reset_auth_token_state
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._private.utils import psutil
from ray._raylet import persist_port

from bns.cluster.connection import join, quiet_driver
from bns.cluster.variables import environment

CHECKED_RELEASE = "2.61."
_LOOPBACK = "127.0.0.1"
"""Ray's servers bind to all interfaces unless the node's address is this one."""
_UNUSED_PORTS = ("metrics_agent_port", "metrics_export_port", "dashboard_agent_listen_port")
_LONGEST_TEMP = 28
"""Ray's sockets lie below, and a socket's path is limited to about a hundred bytes."""


@contextmanager
def loopback_cluster(nodes: int = 2) -> Iterator[None]:
    """Starts it and connects. Each node has one CPU."""
    if not ray.__version__.startswith(CHECKED_RELEASE):
        raise RuntimeError(f"The guards hold for Ray {CHECKED_RELEASE}x, not {ray.__version__}.")
    short = os.name == "nt" or len(tempfile.gettempdir()) <= _LONGEST_TEMP
    with ExitStack() as stack:
        scratch = stack.enter_context(
            tempfile.TemporaryDirectory("", "bns-", None if short else "/tmp", True)
        )
        stack.callback(reset_auth_token_state)  # Ray caches the token for the whole process.
        stack.enter_context(environment(_private_settings()))
        reset_auth_token_state()
        stack.callback(_stop_processes, scratch)
        stack.enter_context(quiet_driver())
        with environment(_stand_in_home(Path(scratch))):
            address = _start_node(scratch, None).gcs_address
            for _ in range(nodes - 1):
                _start_node(scratch, address)
        join(address)
        yield


class _QuietNode(Node):
    def start_api_server(self, **options: object) -> None:
        """Even with no dashboard, that process reports usage and asks for cloud metadata."""

    def start_raylet(self, *arguments: Any, **options: Any) -> None:
        """It would wait for its helpers to name their ports, and a busy machine has only 15 s."""
        for name in _UNUSED_PORTS:
            persist_port(self.get_session_dir_path(), self.node_id, name, -1)
        super().start_raylet(*arguments, **options)


def _start_node(scratch: str, head: str | None) -> Node:
    with socket.create_server((_LOOPBACK, 0)) as free:
        port = free.getsockname()[1]
    parameters = RayParams(
        gcs_address=head,
        node_ip_address=_LOOPBACK,
        temp_dir=scratch,
        num_cpus=1,
        num_gpus=0,
        resources={"TPU": 0},  # Where Ray finds one, it asks a metadata server about it.
        include_dashboard=False,
        include_log_monitor=False,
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
