"""On a real cluster of two nodes with one CPU each, which the tests here share."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import closing
from ipaddress import ip_address
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import ray
from benches import ARCHITECTURES, Bench
from loopback import loopback_cluster
from ray._common.usage import usage_lib
from ray._private import services
from ray._private.worker import global_worker
from shapes import QUICK, pictures, weights, write_folders

import bns
from bns.bench import Experiment, bench
from bns.cluster import actors
from bns.cluster import pool as pools
from bns.cluster.connection import connect
from bns.cluster.trials import PoolExecutor
from bns.core.events import Note, Progress, ignore
from bns.core.plan import Action
from bns.search.executor import Executor

psutil = services.psutil  # Ray brings its own.
OWN_METHOD = """
from bns.baselines.sgd import Sgd

class Mine(Sgd):
    grid = ({"pace": 1e-9}, {"pace": 1.0})
"""


@pytest.fixture(scope="module", autouse=True)
def home(tmp_path_factory):
    """Starts the cluster as a user with an empty home, and with no encoder for the workers."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setattr(services, "node_ip_address_from_perspective", mock.Mock(side_effect=OSError))
        encoder = os.environ["BNS_ENCODER"]
        patch.delenv("BNS_ENCODER")
        with loopback_cluster():
            patch.setenv("BNS_ENCODER", encoder)
            yield home
            started = processes()
    assert not psutil.wait_procs(started, timeout=20)[1]
    assert not list(home.iterdir())


def processes(word="ray"):
    children = psutil.Process().children(recursive=True)
    return [child for child in children if word in " ".join(unless_ended(child.cmdline))]


def unless_ended(question):
    """Ray retires workers at any moment, even between a listing and a question."""
    try:
        return question()
    except psutil.NoSuchProcess:
        return []


class Notebook(dict):
    put = dict.__setitem__

    def __bool__(self):
        return True


@pytest.fixture(scope="class")
def heard():
    return []


@pytest.fixture(scope="class")
def pool(heard):
    with closing(pools.Pool(actors.Actors(), 1, heard.append, gpus=True)) as pool:
        yield pool


class TestOnePool:
    @pytest.fixture
    def workers(self, pool):
        """Each node's worker, once both run."""

        def place(state):
            time.sleep(0.2)
            return ray.get_runtime_context().get_node_id(), os.getpid()

        state, found = pool.share(dict), {}
        while len(found) < 2:
            found.update(reply for _, reply in pool.map(place, state, [(), ()]))
        return found

    def test_nothing_listens_or_talks_beyond_loopback(self, workers):
        ours = [psutil.Process(), *processes()]
        assert set(workers.values()) < {process.pid for process in ours}
        sockets = [one for process in ours[1:] for one in unless_ended(process.net_connections)]
        sockets += [one for one in ours[0].net_connections("inet") if one.status == "LISTEN"]
        assert sum(one.status == "LISTEN" for one in sockets) >= 7
        for end in (end for one in sockets for end in (one.laddr, one.raddr) if end):
            assert ip_address(end.ip.removeprefix("::ffff:")).is_loopback, end

    def test_a_worker_builds_its_state_once(self, pool, workers):
        def count(state):
            state.append(None)
            return os.getpid(), len(state)

        state = pool.share(list)
        replies = [reply for _ in range(3) for _, reply in pool.map(count, state, [(), ()])]
        assert sorted(replies) == sorted((pid, n) for pid in workers.values() for n in (1, 2, 3))

    def test_a_worker_killed_in_mid_round_loses_nothing(self, pool, workers, heard):
        shop = Bench(ARCHITECTURES["convnet"])
        shop.add("old")
        trainer = shop.trainer(seed=1)
        plans = [shop.uniform(action, "old") for action in (Action.REUSE, Action.ADAPT)]
        trials = [shop.trial(trainer, plan, seed=seed) for plan in plans for seed in range(3)]
        journal, journalled = Notebook(), []

        def kill_after_the_first(done):
            journalled.append(len(journal))
            if len(journalled) == 1:
                psutil.Process(min(workers.values())).kill()

        spread = PoolExecutor(trainer, journal, pool).run(trials, kill_after_the_first)
        alone = Executor(trainer).run(trials, ignore)
        assert Note("A worker was lost. Another takes over its work.") in heard
        assert journalled == [1, 2, 3, 4, 5, 6]
        for ours, theirs in zip(spread, alone, strict=True):
            assert ours.route == theirs.route
            assert ours.logits_NC.tobytes() == theirs.logits_NC.tobytes()
        with mock.patch.object(trainer, "run", side_effect=AssertionError("trained again")):
            resumed = Executor(trainer, journal).run(trials, ignore)
        np.testing.assert_equal([*map(vars, resumed)], [*map(vars, spread)])

    def test_a_workers_refusal_arrives_as_it_was_worded(self, pool):
        def refuse(state):
            raise bns.DataError("No. Do this instead.")

        with pytest.raises(bns.DataError, match=r"\ANo\. Do this instead\.\Z"):
            list(pool.map(refuse, pool.share(dict), [()]))


def test_the_head_has_no_cause_to_report_or_to_ask_for_metadata(monkeypatch):
    """The process that would is absent. Were it there, Ray's own decisions would stop it."""
    logs = {file.name for file in Path(global_worker.node.get_logs_dir_path()).iterdir()}
    assert "gcs_server.out" in logs and not logs & {"dashboard.log", "dashboard.out"}
    (head,) = processes("/gcs_server ")
    settings = head.environ()
    monkeypatch.setattr(usage_lib, "requests", mock.Mock())
    monkeypatch.setattr(usage_lib, "get_cloud_from_metadata_requests", ask := mock.Mock())
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", settings["RAY_USAGE_STATS_ENABLED"])
    usage_lib.get_cluster_config_to_report(f"{settings['HOME']}/ray_bootstrap_config.yaml")
    assert not ask.called
    usage_lib.get_cluster_config_to_report(f"{settings['HOME']}/absent.yaml")
    assert ask.called
    assert not usage_lib.usage_stats_enabled()
    assert usage_lib.is_ray_init_cluster(global_worker.gcs_client)
    assert settings["RAY_AUTH_MODE"] == "token"


def test_the_command_stores_the_weights_that_one_process_does(taught, taught_folder, tmp_path):
    data = write_folders(tmp_path / "second", *pictures("abc", 12, seed=3))
    alone = bns.Model(shutil.copytree(taught_folder, tmp_path / "alone"))
    alone.learn(data, **QUICK)
    options = [f"--{name.replace('_', '-')}={value}" for name, value in QUICK.items()]
    address = ray.get_runtime_context().gcs_address
    learn = [sys.executable, "-m", "bns", "learn", taught.path, data, "--ray", address, *options]
    done = subprocess.run([*learn, "--json"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Ray has room for 2 at a time, with 1 thread each." in done.stderr
    assert json.loads(done.stdout)["task"] == "second"
    assert weights(taught) == weights(alone) != weights(bns.Model(taught_folder))


def test_bench_gives_the_same_runs(tmp_path):
    for name, classes in ("1", "ab"), ("2", "cd"):
        write_folders(tmp_path / "stream" / name / "train", *pictures(classes, 8))
        write_folders(tmp_path / "stream" / name / "test", *pictures(classes, 4, seed=50))
    (tmp_path / "mine.py").write_text(OWN_METHOD)
    methods = [f"{tmp_path / 'mine.py'}:Mine", "bns"]
    stream = str(tmp_path / "stream")
    experiment = Experiment(stream=stream, methods=methods, network="mlp", effort=0.03)
    bench(experiment, tmp_path / "alone")

    def remove_the_method(event):
        if event == Progress("finding workers"):
            (tmp_path / "mine.py").unlink()

    with mock.patch.object(Executor, "run", side_effect=AssertionError("trained here")):
        bench(experiment, tmp_path / "spread", ray="auto", listener=remove_the_method)
    assert figures(tmp_path / "spread") == figures(tmp_path / "alone")
    made = {(line.get("method"), line.get("tuning")) for line in figures(tmp_path / "spread")}
    assert {("mine", 2), ("bns", None)} < made
    assert "mine" in (tmp_path / "spread/results.md").read_text()
    assert ray.is_initialized() and not (tmp_path / "mine.py").exists()


def figures(out):
    measured = dict.fromkeys(("seconds", "cpu_seconds", "peak_memory", "commit", "dirty"))
    lines = (json.loads(line) | measured for line in (out / "runs.jsonl").read_text().splitlines())
    return sorted(lines, key=str)


def test_another_release_on_a_worker_is_refused(monkeypatch):
    monkeypatch.setattr(actors, "version", lambda name: "99.0")
    with (
        pytest.raises(bns.BnsError, match=r"127\.0\.0\.1 has bns .* Install bns 99\.0"),
        pools.open_pool("auto", ignore, gpus=True) as pool,
    ):
        list(pool.map(len, pool.share(dict), [()]))


def test_the_callers_connection_is_never_swapped_for_another():
    with pytest.raises(bns.BnsError, match='Pass ray="auto"'), connect("127.0.0.1:1"):
        pass
    assert ray.get(ray.put(1)) == 1


def test_predict_gives_the_same_answers_when_a_worker_is_killed(taught, tmp_path, monkeypatch):
    monkeypatch.setattr("bns.tasks.spread.rows_to_hand_over", lambda side: 1)
    images, heard = write_folders(tmp_path / "images", *pictures("ab", 30, seed=7)), []
    pieces = bns.Model(taught.path, listener=heard.append).predict_batches(images, ray="auto")
    first = next(pieces)
    for worker in processes("ray::Worker"):
        worker.kill()
    rows = [row for piece in (first, *pieces) for row in piece]
    assert Note("A worker was lost. Another takes over its work.") in heard
    assert rows == list(taught.predict(images))
