"""Readers and writers at the same time."""

import io
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from store.tiny import array_file, contents, learn, remove, state, tree

from bns.core.errors import ModelError
from bns.store import Store

HOLD = """
import sys
from bns.store import Store
with getattr(Store(sys.argv[1]), sys.argv[2])():
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def other_process(store):
    with ExitStack() as stack:

        def start(verb):
            command = [sys.executable, "-c", HOLD, store.path, verb]
            child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            assert stack.enter_context(child).stdout.readline()
            return child

        yield start


def test_a_second_writer_is_refused_until_the_first_dies(store, other_process):
    writer = other_process("writing")
    with pytest.raises(ModelError, match="Another bns command"):
        remove(store, "cats")
    assert state(store) == [("cats", 0, 1), ("dogs", 0, 2)]
    writer.kill()
    writer.wait()
    assert remove(store, "cats") is None


def test_a_refused_writer_leaves_a_new_folder_to_the_first(tmp_path):
    store = Store(tmp_path / "model")
    with store.writing(create=True) as change:
        with pytest.raises(ModelError, match="Another bns command"):
            learn(store, "cats", 0, 1)
        change.commit()
    assert state(store) == []


def test_removal_reports_a_reader_and_the_next_writer_collects(store, other_process):
    reader = other_process("reading")
    assert "Another program is reading" in remove(store, "cats")
    assert array_file(store, 1).exists()
    reader.kill()
    reader.wait()
    with store.writing():
        assert not array_file(store, 1).exists()


def test_removal_waits_for_a_reader(store, monkeypatch):
    monkeypatch.setattr("bns.store.change.READER_PATIENCE_SECONDS", 60)
    with ExitStack() as reader:
        reader.enter_context(store.reading())
        monkeypatch.setattr("time.sleep", lambda seconds: reader.close())
        assert remove(store, "cats") is None
    assert not array_file(store, 1).exists()


def test_learning_neither_waits_for_a_reader_nor_disturbs_it(store, monkeypatch):
    monkeypatch.setattr("bns.store.change.READER_PATIENCE_SECONDS", 60)
    monkeypatch.setattr("time.sleep", lambda seconds: pytest.fail("the writer waited"))
    with store.reading() as snapshot:
        learn(store, "cats", 3, 4)
        assert contents(snapshot) == [("cats", 0, 1), ("dogs", 0, 2)]
        assert state(store) == [("cats", 3, 4), ("dogs", 0, 2)]


def test_a_reader_racing_a_writer_sees_whole_models_in_order(store):
    with ThreadPoolExecutor() as pool:
        writes = pool.submit(lambda: [learn(store, "cats", n, n + 1) for n in range(1, 30)])
        seen = [state(store)[0]]
        while not writes.done():
            seen.append(state(store)[0])
        writes.result()
    assert seen == sorted(seen)
    assert all(head == body + 1 for _, body, head in seen)


@pytest.mark.parametrize("lock_files_copied", [True, False])
def test_reading_needs_no_right_to_write(store, monkeypatch, lock_files_copied):
    if not lock_files_copied:
        for lock in store.path.glob("*.lock"):
            lock.unlink()
    before, modes, real_open = tree(store.path), set(), io.open

    def spy(file, mode="r", *args, **kwargs):
        modes.add(mode)
        return real_open(file, mode, *args, **kwargs)

    # Permissions would not stop a test that runs as root.
    monkeypatch.setattr("io.open", spy)
    monkeypatch.setattr("builtins.open", spy)
    os.utime(store.path, (0, 0))
    assert state(store) == [("cats", 0, 1), ("dogs", 0, 2)]
    assert modes == {"rb"}
    assert store.path.stat().st_mtime == 0
    assert tree(store.path) == before
