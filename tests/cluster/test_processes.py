"""`--ray local`, on two real processes."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import closing
from itertools import count, islice
from pathlib import Path

import numpy as np
import pytest
from shapes import QUICK, pictures, weights

import bns
from bns.cluster import processes
from bns.cluster.pool import Pool
from bns.core.events import Note

LOST = Note("A worker was lost. Another takes over its work.")


@pytest.fixture(scope="module")
def heard():
    return []


@pytest.fixture(scope="module")
def pool(heard):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(processes, "usable_cpus", lambda: 2)
        with (
            processes.open_processes() as workers,
            closing(Pool(workers, 1, heard.append, gpus=False)) as pool,
        ):
            yield pool


def run(pool, calls, **options):
    """Each call is an expression, as workers cannot import a test's functions."""
    return pool.map(eval, pool.share(str, "eval(code)"), ([{"code": c}] for c in calls), **options)


def both_workers(pool):
    found = set()
    while len(found) < 2:
        asking = ["__import__('time').sleep(0.1) or __import__('os').getpid()"] * 2
        found.update(pid for _, pid in run(pool, asking))
    return found


def test_an_endless_stream_comes_in_order_and_runs_only_a_little_ahead(pool):
    both_workers(pool)
    taken = count()
    calls = (f"__import__('time').sleep({0.5 * (n == 0)}) or {n}" for n in taken)
    with closing(run(pool, calls, in_order=True)) as answers:
        assert next(answers) == (0, 0)
        assert next(taken) == 6


def test_the_calls_of_killed_workers_are_made_again(pool, heard):
    victims = both_workers(pool)
    answers = run(pool, [f"__import__('time').sleep(0.05) or {n}" for n in range(9)], in_order=True)
    first = list(islice(answers, 2))
    os.kill(min(victims), signal.SIGKILL)
    assert [*first, *answers] == [(n, n) for n in range(9)]
    assert heard.count(LOST) == 1


def test_workers_share_an_array_that_none_can_change(pool):
    state = pool.share(np.asarray, np.arange(5))
    assert list(pool.map(np.sum, state, [()])) == [(0, 10)]
    with pytest.raises(ValueError, match="read-only"):
        list(pool.map(np.copyto, state, [(0,)]))


def test_a_script_without_a_main_guard_and_without_ray_learns_the_same_weights(
    taught, taught_folder, tmp_path
):
    (script := tmp_path / "script.py").write_text(f"""
import sys
sys.modules["ray"] = None
sys.path.append({str(Path(__file__).parents[1])!r})
import bns, shapes
from bns.cluster import processes
processes.usable_cpus = lambda: 1
print("began")
bns.Model(sys.argv[1]).learn(shapes.pictures("abc", 12), "second", ray="local", **shapes.QUICK)
""")
    done = subprocess.run([sys.executable, script, taught.path], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("began\n", "")
    alone = bns.Model(shutil.copytree(taught_folder, tmp_path / "alone"))
    alone.learn(pictures("abc", 12), "second", **QUICK)
    assert weights(taught) == weights(alone) != weights(bns.Model(taught_folder))


def test_a_killed_command_leaves_no_worker_and_no_images(tmp_path):
    program = """
import os, pathlib, sys
from bns.cluster.processes import Processes
workers = Processes(pathlib.Path(sys.argv[1]))
workers.put("images")
worker = workers.start(1, False)
os._exit(0)
"""
    (folder := tmp_path / "shared").mkdir()
    # The worker inherits the pipes, so this returns only when it has ended too.
    subprocess.run([sys.executable, "-c", program, folder], capture_output=True, timeout=120)
    assert not folder.exists()
