"""Disks and systems that differ from a local Linux one, for models and for outputs alike."""

import errno
import os
import stat
import sys
from pathlib import Path

import pytest
from store.tiny import learn, record_file, remove, state, tree

from bns.core.errors import ModelError
from bns.outputs.files import write_file

posix = pytest.mark.skipif(os.name != "posix", reason="needs fcntl and flushable directories")


def refusing(code, which=lambda mode: True):
    def call(descriptor, *rest):
        if which(os.fstat(descriptor).st_mode):
            raise OSError(code, os.strerror(code))

    return call


@pytest.mark.parametrize("which", [stat.S_ISDIR, lambda mode: True], ids=["directories", "all"])
@pytest.mark.parametrize("code", [errno.EINVAL, errno.ENOTSUP])
def test_a_drive_that_cannot_flush_is_still_written(store, tmp_path, monkeypatch, code, which):
    monkeypatch.setattr(os, "fsync", refusing(code, which))
    assert learn(store, "cats", 0, 3) is None
    assert state(store) == [("cats", 0, 3), ("dogs", 0, 2)]
    write_file(tmp_path / "out", b"whole")
    assert (tmp_path / "out").read_bytes() == b"whole"


@posix
def test_a_flush_that_fails_is_no_commit(store, monkeypatch):
    before = state(store)
    monkeypatch.setattr(os, "fsync", refusing(errno.EIO, stat.S_ISDIR))
    with pytest.raises(ModelError, match=os.strerror(errno.EIO)):
        learn(store, "cats", 0, 3)
    assert state(store) == before


@posix
@pytest.mark.parametrize("local", [True, False])
def test_macos_flushes_the_drives_cache_where_it_can(store, monkeypatch, local):
    full, plain = set(), set()

    def control(descriptor, command):
        if not local or command != 51:
            raise OSError(errno.ENOTSUP, "Operation not supported")
        full.add(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr("fcntl.F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr("fcntl.fcntl", control)
    monkeypatch.setattr(os, "fsync", lambda descriptor: plain.add(os.fstat(descriptor).st_ino))
    learn(store, "birds", 0, 3)
    used, unused = (full, plain) if local else (plain, full)
    assert {store.path.stat().st_ino, (store.path / "bns-model.json").stat().st_ino} <= used
    assert not unused


def test_two_writers_of_one_output_each_give_a_whole_file(tmp_path, monkeypatch):
    out, replace, seen = tmp_path / "out" / "report.html", os.replace, []

    def let_a_rival_in(source, target):
        monkeypatch.setattr(os, "replace", replace)
        write_file(out, b"the rival's")
        seen.append(out.read_bytes())
        replace(source, target)

    monkeypatch.setattr(os, "replace", let_a_rival_in)
    write_file(out, b"the first writer's")
    assert seen == [b"the rival's"]
    assert tree(out.parent) == {Path(out.name): b"the first writer's"}


def test_an_output_touches_no_other_file_and_may_have_the_longest_name(tmp_path):
    mine, longest = tmp_path / "out" / "page.partial", "n" * 255
    write_file(mine, b"mine")
    for name in "page", longest:
        write_file(mine.with_name(name), b"new")
    assert tree(mine.parent) == {
        Path(mine.name): b"mine",
        Path("page"): b"new",
        Path(longest): b"new",
    }


@pytest.fixture
def fill(store, monkeypatch):
    """Makes the disk hold no more than the model does now, less `short` bytes."""

    def used():
        return sum(map(len, tree(store.path).values()))

    def fill(short=0):
        size = used() - short

        def flush(descriptor):
            if stat.S_ISREG(os.fstat(descriptor).st_mode) and used() > size:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        monkeypatch.setattr(os, "fsync", flush)

    return fill


def test_a_task_can_be_removed_from_a_full_disk(store, fill):
    fill()
    with pytest.raises(ModelError, match="Free some disk space"):
        learn(store, "birds", 0, 1)
    assert remove(store, "cats") is None
    assert state(store) == [("dogs", 0, 2)]
    assert len(list(store.path.glob("*/*"))) == 3


def test_a_removal_that_frees_too_little_harms_no_other_task_and_can_be_repeated(store, fill):
    fill(short=10_000)
    with pytest.raises(ModelError, match=r"Free some disk space.*repeating it"):
        remove(store, "cats")
    with store.reading() as snapshot:
        assert list(snapshot.damage()) == ["cats"]
    fill(short=-10_000)
    assert remove(store, "cats") is None
    assert state(store) == [("dogs", 0, 2)]


def test_a_full_disk_takes_no_file_from_a_reader(store, fill):
    fill()
    with store.reading() as snapshot:
        with pytest.raises(ModelError, match="another program is reading"):
            remove(store, "cats")
        assert snapshot.damage() == {}


def test_a_full_disk_takes_no_file_that_a_damaged_record_may_need(store, fill):
    record = record_file(store, "dogs")
    content = record.read_bytes()
    record.write_bytes(content[::-1])
    fill()
    remove(store, "cats")
    record.write_bytes(content)
    assert state(store) == [("dogs", 0, 2)]
