"""Kills `learn` outright. `pytest tests/model/test_kills.py --kills 200 -s` is the full check."""

import itertools
import multiprocessing
import os
import random
import shutil
import signal
import time
from collections import Counter

import pytest
from shapes import QUICK, answers, pictures, weights

import bns
from bns.store import Change

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def learn(model):
    model.learn(pictures("cd", 10, seed=1), "second", **QUICK | {"effort": 0.02})


def watch_the_commit(patch, at_call):
    """Calls `at_call(name)` before each thing that the commit asks of the file system."""
    commit = Change.commit

    def wrap(name, function):
        def wrapped(*arguments, **options):
            at_call(name)
            return function(*arguments, **options)

        return wrapped

    def watched(self, **changes):
        for name in ("fsync", "replace", "unlink"):
            patch.setattr(os, name, wrap(name, getattr(os, name)))
        return commit(self, **changes)

    patch.setattr(Change, "commit", watched)


def die_in_the_commit(model, step):
    calls = itertools.count()

    def at_call(name):
        if next(calls) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    watch_the_commit(pytest.MonkeyPatch(), at_call)
    learn(model)


def test_a_killed_learn_leaves_the_model_before_or_after_and_resumes(taught, tmp_path, request):
    def copy(name):
        return bns.Model(shutil.copytree(taught.path, tmp_path / name))

    first, whole, steps = answers(taught, "first"), copy("whole"), []
    learn(copy("warm-up"))
    with pytest.MonkeyPatch.context() as patch:
        watch_the_commit(patch, steps.append)
        start = time.monotonic()
        learn(whole)
        duration = time.monotonic() - start

    kills, rng, found = request.config.getoption("--kills"), random.Random(0), Counter()
    commit_steps = itertools.cycle(rng.sample(range(len(steps)), len(steps)))
    fork = multiprocessing.get_context("fork")
    while found.total() < kills:
        model, in_commit = copy("victim"), found.total() % 2
        job = (die_in_the_commit, (model, next(commit_steps))) if in_commit else (learn, (model,))
        victim = fork.Process(target=job[0], args=job[1])
        victim.start()
        victim.join(None if in_commit else rng.uniform(0, duration))
        victim.kill()
        victim.join()
        assert victim.exitcode in (-signal.SIGKILL, *([] if in_commit else [0]))

        summary = model.inspect()
        names = [task.name for task in summary.tasks]
        assert names in (["first"], ["first", "second"])
        assert not summary.damage
        assert answers(model, "first") == first
        if names == ["first"]:
            learn(model)
        else:
            model.rollback("second", to=1)  # Any writer clears up after the last.
        assert weights(model) == weights(whole)
        assert answers(model, "second") == answers(whole, "second")
        if victim.exitcode:
            state = "after" if len(names) == 2 else "before"
            found["in the commit" if in_commit else "at random", state] += 1
        shutil.rmtree(model.path)
    print(f"{len(steps)} steps in the commit; {sorted(found.items())}")
