"""What goes wrong before a cluster is reached. No test here starts Ray."""

import os
import socket
import subprocess
import sys
import threading
from pathlib import Path
from unittest import mock

import pytest
import ray
from ray._private import ray_constants, services
from shapes import QUICK, files, pictures

from bns import BnsError
from bns.cluster import local
from bns.cluster import pool as pools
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


def test_a_missing_extra_is_named_and_changes_nothing(taught, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("bns.cluster")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "ray", None)
    before = files(taught.path)
    with pytest.raises(BnsError, match=r"pip install 'bns\[ray\]'"):
        taught.learn(pictures("cd"), "second", ray="local", **QUICK)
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
    monkeypatch.setattr(services, "find_node_ids", set)
    with pytest.raises(BnsError, match="ray start --address 127"), connect(address_of(port)):
        pass


def test_joining_never_asks_a_public_address_for_our_own(port, monkeypatch):
    answer(port, HTTP2_SETTINGS)
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr(services, "find_node_ids", lambda: {"a node"})
    monkeypatch.setattr(services, "node_ip_address_from_perspective", ask := mock.Mock())
    with connect(address_of(port)):
        assert services.canonicalize_bootstrap_address(address_of(port)) == address_of(port)
    assert not ask.called
    assert ray_constants.ENABLE_RAY_CLUSTER


def test_a_failed_local_start_leaves_nothing_behind(monkeypatch):
    before, left = dict(os.environ), {}

    def fail(folder, *arguments):
        waits = [sys.executable, "-c", "input()", f"--log-dir={folder}{os.sep}session_1"]
        left.update(folder=folder, process=subprocess.Popen(waits, stdin=subprocess.PIPE))
        raise Exception("no room")

    monkeypatch.setattr(local, "_start_node", fail)
    with pytest.raises(BnsError, match=r"did not start \(no room\)"), connect("local"):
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
    pool = pools.Pool(threads, ignore, gpus=gpus)
    assert (pool.device.type, pool.capacity()) == (device, capacity)
    with pytest.raises(BnsError, match="room for 32 threads"):
        pools.Pool(32, ignore, gpus=gpus)


def test_a_class_travels_without_its_module(tmp_path, monkeypatch):
    (tmp_path / "only_here.py").write_text("SIX = 6\nclass Mine:\n    def six(self): return SIX")
    monkeypatch.syspath_prepend(tmp_path)
    kind = __import__("only_here").Mine
    packed = pack(kind(), kind)
    (tmp_path / "only_here.py").unlink()
    del sys.modules["only_here"]
    assert ray.cloudpickle.loads(packed).six() == 6


def test_a_class_that_cannot_travel_is_named():
    class Mine:
        lock = threading.Lock()

    with pytest.raises(BnsError, match="Mine cannot be sent"):
        pack(Mine, Mine)
