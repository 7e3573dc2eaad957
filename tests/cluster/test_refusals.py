"""What goes wrong before a cluster is reached. No test here starts Ray."""

import os
import pickle
import socket
import subprocess
import sys
import threading
from pathlib import Path
from unittest import mock

import loopback
import pytest
import ray
from ray._private import ray_constants, services, worker
from ray._private.runtime_env import uv_runtime_env_hook as uv_hook
from shapes import QUICK, files, pictures

from bns import BnsError
from bns.cluster import connection
from bns.cluster import pool as pools
from bns.cluster.actors import Actors
from bns.cluster.connection import connect
from bns.cluster.packing import pack
from bns.core.events import ignore

HTTP2_SETTINGS = bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])


@pytest.fixture(autouse=True)
def init(monkeypatch):
    monkeypatch.setattr(ray, "init", init := mock.Mock())
    return init


@pytest.fixture
def port():
    """Ours, and not listening yet."""
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        yield port


def answer(port, reply):
    def serve():
        with port.accept()[0] as client:
            client.recv(100)
            client.sendall(reply)

    port.listen()
    threading.Thread(target=serve, daemon=True).start()


def address_of(port):
    return "{}:{}".format(*port.getsockname())


def test_a_missing_extra_is_named_and_changes_nothing(taught, port, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    before = files(taught.path)
    with pytest.raises(BnsError, match=r"pip install 'bns\[ray\]'"):
        taught.learn(pictures("cd"), "second", ray=address_of(port), **QUICK)
    assert files(taught.path) == before


@pytest.mark.parametrize("address", ["", "head", "head:port", ":1", "ray://head:1", "[:1", "a:1/b"])
def test_what_is_no_address_is_refused_unresolved(address, monkeypatch):
    monkeypatch.setattr(socket, "create_connection", mock.Mock(side_effect=AssertionError))
    with pytest.raises(BnsError, match="HOST:PORT"), connect(address):
        pass


def test_an_address_where_nothing_answers(port, init):
    with pytest.raises(BnsError, match="No Ray cluster answers at"), connect(address_of(port)):
        pass
    assert not init.called


def test_an_address_where_something_else_answers(port):
    answer(port, b"HTTP/1.0 400 Bad Request\r\n\r\n")
    with pytest.raises(BnsError, match="another kind of server"), connect(address_of(port)):
        pass


def test_a_machine_outside_the_cluster_is_told_how_to_join(port, monkeypatch):
    answer(port, HTTP2_SETTINGS)
    monkeypatch.setattr(connection, "_runs_a_node", lambda: False)
    with pytest.raises(BnsError, match="ray start --address 127"), connect(address_of(port)):
        pass


def test_joining_never_asks_a_public_address_for_our_own(port, monkeypatch):
    answer(port, HTTP2_SETTINGS)
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr(connection, "_runs_a_node", lambda: True)
    monkeypatch.setattr(services, "node_ip_address_from_perspective", ask := mock.Mock())
    with connect(address_of(port)):
        assert services.canonicalize_bootstrap_address(address_of(port)) == address_of(port)
    assert not ask.called
    assert ray_constants.ENABLE_RAY_CLUSTER


def test_joining_uploads_no_working_directory(port, monkeypatch):
    answer(port, HTTP2_SETTINGS)
    monkeypatch.setattr(connection, "_runs_a_node", lambda: True)
    monkeypatch.setattr(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", True)
    monkeypatch.setattr(uv_hook, "_get_uv_run_cmdline", lambda: ["uv", "run", "mine.py"])
    monkeypatch.setattr(uv_hook, "hook", lambda given: {"working_dir": "."})
    with connect(address_of(port)):
        assert worker._maybe_modify_runtime_env(None, False) is None
    assert worker._maybe_modify_runtime_env(None, False) == {"working_dir": "."}


def test_the_switches_alone_do_both_where_bns_imports_ray():
    program = """
from bns.cluster.connection import quiet_driver
with quiet_driver():
    from ray._private import ray_constants as read
print(read.ENABLE_RAY_CLUSTER, read.RAY_ENABLE_UV_RUN_RUNTIME_ENV)
"""
    settings = os.environ | dict.fromkeys(connection._SWITCHES, "1")
    done = subprocess.run([sys.executable, "-c", program], env=settings, capture_output=True)
    assert done.stdout.split() == [b"False", b"False"], done.stderr


def test_an_imported_ray_whose_settings_have_moved_is_not_joined(port, init, monkeypatch):
    answer(port, HTTP2_SETTINGS)
    monkeypatch.delattr(ray_constants, "ENABLE_RAY_CLUSTER")
    with pytest.raises(BnsError, match=r"with ray\.init first"), connect(address_of(port)):
        pass
    assert not init.called


@pytest.mark.parametrize(("variable", "cause"), [("local", "HOST:PORT"), ("", "No Ray cluster")])
def test_auto_never_starts_a_cluster(variable, cause, init, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", variable)
    monkeypatch.setattr(connection, "_runs_a_node", lambda: False)
    with pytest.raises(BnsError, match=cause), connect("auto"):
        pass
    assert not init.called


def test_no_loopback_cluster_starts_on_a_release_that_was_not_checked(monkeypatch):
    monkeypatch.setattr(ray, "__version__", "2.62.0")
    monkeypatch.setattr(loopback, "_start_node", mock.Mock(side_effect=AssertionError))
    with pytest.raises(RuntimeError, match="guards hold for"), loopback.loopback_cluster():
        pass


def test_a_failed_start_on_loopback_leaves_nothing_behind(monkeypatch):
    before, left = dict(os.environ), {}

    def fail(folder, *arguments):
        waits = [sys.executable, "-c", "input()", f"--log-dir={folder}{os.sep}session_1"]
        left.update(folder=folder, process=subprocess.Popen(waits, stdin=subprocess.PIPE))
        raise OSError("no room")

    monkeypatch.setattr(loopback, "_start_node", fail)
    with pytest.raises(OSError, match="no room"), loopback.loopback_cluster():
        pass
    assert left["process"].poll() is not None
    assert not Path(left["folder"]).exists()
    assert dict(os.environ) == before


@pytest.mark.parametrize(
    ("threads", "gpus", "device", "capacity"),
    [(1, True, "cuda", 3), (4, True, "cuda", 2), (1, False, "cpu", 26), (4, False, "cpu", 6)],
)
def test_workers_fit_the_living_nodes(threads, gpus, device, capacity, monkeypatch):
    living = [{"CPU": 16.0}, {"CPU": 8.0, "GPU": 2.0}, {"CPU": 2.0, "GPU": 1.0}, {"GPU": 1.0}]
    nodes = [{"Alive": True, "Resources": resources} for resources in living]
    monkeypatch.setattr(ray, "nodes", lambda: [*nodes, {"Alive": False, "Resources": living[1]}])
    pool = pools.Pool(Actors(), threads, ignore, gpus=gpus)
    assert (pool.device.type, pool.capacity()) == (device, capacity)
    with pytest.raises(BnsError, match="room for 32 threads"):
        pools.Pool(Actors(), 32, ignore, gpus=gpus)


def test_a_class_travels_without_its_module(tmp_path, monkeypatch):
    (tmp_path / "only_here.py").write_text("SIX = 6\nclass Mine:\n    def six(self): return SIX")
    monkeypatch.syspath_prepend(tmp_path)
    kind = __import__("only_here").Mine
    packed = pack(kind(), kind)
    (tmp_path / "only_here.py").unlink()
    del sys.modules["only_here"]
    assert pickle.loads(packed).six() == 6


def test_a_class_that_cannot_travel_is_named():
    class Mine:
        lock = threading.Lock()

    with pytest.raises(BnsError, match="Mine cannot be sent"):
        pack(Mine, Mine)
