"""A change is cut short at each of its file system calls in turn."""

import errno
import io
import itertools
import os
import shutil
import signal
from contextlib import suppress

import pytest
from store.tiny import KEY, learn, make_task, numbered, remove, state, tree

from bns.core.errors import ModelError
from bns.store import Store

CALLS = [(io, "open"), *((os, name) for name in ("fsync", "replace", "unlink", "mkdir", "rmdir"))]


def search_and_learn(store):
    with store.writing(create=True) as change:
        change.journal.put(KEY, numbered(9))
        change.put(numbered(3))
        change.put(numbered(4))
        change.commit(tasks=[make_task("cats", 3, 4)])


def give_up(store):
    with store.writing(create=True) as change:
        change.put(numbered(3))


def erase_cats(store):
    with store.writing() as change:
        change.journal.put(KEY, numbered(9))
        change.commit(remove={"cats"} & set(change.names))


def fail_at(patch, step, failure):
    """Runs `failure` just before or just after one call. Returns the count of such moments."""
    moments = itertools.count()

    def wrap(function):
        def wrapped(*args, **kwargs):
            if function is real_open and args[1] == "rb":
                return function(*args, **kwargs)
            if next(moments) == step:
                failure()
            result = function(*args, **kwargs)
            if next(moments) == step:
                failure()
            return result

        return wrapped

    real_open = io.open
    for module, name in CALLS:
        patch.setattr(module, name, wrap(getattr(module, name)))
    return moments


def raising(error, expected):
    def interrupt(command, store, step):
        def failure():
            raise error

        with pytest.MonkeyPatch.context() as patch, suppress(expected):
            moments = fail_at(patch, step, failure)
            command(store)
        return next(moments) > step

    return interrupt


def killing(command, store, step):
    if not hasattr(os, "fork"):
        pytest.skip("needs fork")
    if (child := os.fork()) == 0:
        try:
            fail_at(pytest.MonkeyPatch(), step, lambda: os.kill(os.getpid(), signal.SIGKILL))
            command(store)
            os._exit(0)
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return code != 0


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize(
    "interrupt",
    [
        pytest.param(killing, id="kill"),
        pytest.param(raising(KeyboardInterrupt, KeyboardInterrupt), id="ctrl-c"),
        pytest.param(raising(OSError(errno.ENOSPC, "No space"), ModelError), id="full-disk"),
    ],
)
@pytest.mark.parametrize(
    ("command", "first"),
    [(search_and_learn, True), (give_up, True), (search_and_learn, False), (erase_cats, False)],
)
def test_the_model_is_as_before_or_as_after(store, tmp_path, interrupt, command, first):
    def start(name):
        return Store(tmp_path / name if first else shutil.copytree(store.path, tmp_path / name))

    finished = start("finished")
    before = state(finished)
    command(finished)
    after, seen = state(finished), set()
    for step in itertools.count():
        victim = start(str(step))
        if not interrupt(command, victim, step):
            break
        found = state(victim)
        assert found in (before, after), step
        seen.add(found == after)
        # Past the swap, any writer tidies up. Before it, the same command finishes the job.
        (give_up if found == after else command)(victim)
        assert tree(victim.path) == tree(finished.path), step
    assert seen == {True, before == after}


@pytest.mark.parametrize(
    ("code", "remedy"), [(errno.ENOSPC, "Free some disk space"), (errno.EACCES, "permissions")]
)
def test_a_failed_write_names_cause_and_remedy(store, monkeypatch, code, remedy):
    def refuse(descriptor):
        raise OSError(code, os.strerror(code))

    before = tree(store.path)
    monkeypatch.setattr(os, "fsync", refuse)
    with pytest.raises(ModelError, match=f"{os.strerror(code)}.*{remedy}"):
        learn(store, "birds", 0, 3)
    assert tree(store.path) == before


def test_a_file_that_windows_briefly_holds_is_still_replaced(store, monkeypatch):
    replace = os.replace

    def refuse_once(source, target):
        monkeypatch.setattr(os, "replace", replace)
        raise PermissionError

    monkeypatch.setattr(os, "replace", refuse_once)
    remove(store, "cats")
    assert state(store) == [("dogs", 0, 2)]


@pytest.mark.skipif(os.name != "posix", reason="Windows flushes no directories")
def test_each_step_is_on_disk_before_the_next(store, monkeypatch):
    events = []

    def log(name, describe):
        def logged(*args, function=getattr(os, name)):  # noqa: B008
            events.append(describe(*args))
            return function(*args)

        monkeypatch.setattr(os, name, logged)

    log("fsync", lambda descriptor: os.fstat(descriptor).st_ino)
    log("replace", lambda source, target: target.name)
    log("unlink", lambda path: "unlink")
    before = tree(store.path)
    learn(store, "cats", 0, 3)

    swap = events.index("bns-model.json")
    new = [store.path / file for file in tree(store.path).keys() - before]
    assert len(new) == 2
    for file in *new, store.path / "bns-model.json":
        assert file.stat().st_ino in events[: events.index(file.name)]
    for file in new:
        assert file.parent.stat().st_ino in events[events.index(file.name) : swap]
    assert store.path.stat().st_ino in events[swap : events.index("unlink")]
