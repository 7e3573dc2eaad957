"""Folders that were damaged, or written by a stranger."""

import json
import os
import shutil

import pytest
from store.tiny import (
    KEY,
    array_file,
    digest,
    forge_manifest,
    forge_record,
    learn,
    numbered,
    record_file,
    remove,
    state,
    tree,
)

from bns.core.arrays import digest_of
from bns.core.errors import DamagedFileError, ModelError
from bns.core.records import Settings
from bns.store import WHOLE_MODEL

posix = pytest.mark.skipif(os.name != "posix", reason="needs links, pipes or sparse files")
DEEP = b"[" * 100_000 + b"]" * 100_000


def flips(content):
    for index, byte in enumerate(content):
        yield content[:index] + bytes([byte ^ 1]) + content[index + 1 :]


def link_out(path):
    path.symlink_to(shutil.move(path, path.parent.parent.parent / "outside"))


def make_pipe(path):
    path.unlink()
    os.mkfifo(path)


def damage(store):
    with store.reading() as snapshot:
        return snapshot.damage()


@pytest.mark.parametrize(
    ("harm", "problem"),
    [
        (os.unlink, "is missing"),
        (lambda path: os.truncate(path, 10), "checksum"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1] + b"x"), "checksum"),
        pytest.param(lambda path: os.truncate(path, 5 << 30), "larger", marks=posix),
        pytest.param(link_out, "link", marks=posix),
        pytest.param(make_pipe, "not a regular file", marks=posix),
    ],
)
@pytest.mark.parametrize(("find", "which"), [(array_file, 1), (record_file, "cats")])
def test_a_damaged_file_is_named_and_heals_when_stored_again(store, harm, problem, find, which):
    harm(file := find(store, which))
    with pytest.raises(DamagedFileError, match=f"{file.name}.*{problem}") as raised:
        state(store)
    assert damage(store) == {"cats": [str(raised.value)]}
    learn(store, "cats", 0, 1)
    assert damage(store) == {}


def test_shared_damage_is_reported_for_all_who_share_it(store):
    learn(store, "birds", 3, 4, settings=Settings(policy=digest(0)))
    array_file(store, 0).unlink()
    assert set(damage(store)) == {WHOLE_MODEL, "cats", "dogs"}


def test_a_task_with_a_lost_file_can_still_be_committed(store):
    array_file(store, 1).unlink()
    with store.writing() as change:
        assert change.commit(tasks=[change.task("cats")]) is None


def test_arrays_stay_while_a_record_is_unreadable(store):
    record_file(store, "cats").write_text("{")
    assert "'cats' is damaged" in remove(store, "dogs")
    assert len(list(store.path.glob("arrays/*"))) == 3
    assert len(list(store.path.glob("tasks/*"))) == 1
    assert remove(store, "cats") is None
    assert list(store.path.glob("*/*")) == []


def test_a_model_without_its_manifest_is_not_taken_for_a_new_one(store):
    (store.path / "bns-model.json").unlink()
    before = tree(store.path)
    with pytest.raises(DamagedFileError, match=r"bns-model\.json is missing.*`bns repair`"):
        learn(store, "birds", 3, 4)
    assert tree(store.path) == before


def test_any_altered_byte_of_the_manifest_is_found(store):
    manifest = store.path / "bns-model.json"
    content = manifest.read_bytes()
    for altered in *flips(content), content + b" ", b"":
        manifest.write_bytes(altered)
        with pytest.raises(ModelError, match=r"bns-model\.json.*`bns repair`|of format 3"):
            store.exists()


def test_a_newer_format_is_refused(store):
    (store.path / "bns-model.json").write_text('{"format": 3, "model": "anything"}')
    for opening in store.reading, store.writing, store.repair:
        with pytest.raises(ModelError, match=r"format 3.*Upgrade"), opening():
            pass


@pytest.mark.parametrize(
    "model",
    [
        b'{"tasks":{"cats":"../../outside"},"settings":{}}',
        b'{"tasks":{"cats":"%b\\n"},"settings":{}}' % KEY.encode(),
        b'{"tasks":{"\xff":"%b"},"settings":{}}' % KEY.encode(),
        pytest.param(b'{"tasks":{},"settings":{},"more":%b}' % DEEP, id="deep"),
        b"null",
    ],
)
def test_a_forged_manifest_is_damage(store, model):
    forge_manifest(store, model)
    with pytest.raises(DamagedFileError, match="not a valid record"):
        store.exists()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"cats"', b'"dogs"'),
        (b'"current":1', b'"current":2'),
        (digest(1).encode(), b"/outside"),
        (b'"temperature":1.0', b'"temperature":1e999'),
        pytest.param(b'"private"', b'"more":%b,"private"' % DEEP, id="deep"),
    ],
)
def test_a_forged_record_is_damage(store, old, new):
    forge_record(store, "cats", record_file(store, "cats").read_bytes().replace(old, new))
    assert list(damage(store)) == ["cats"]


@pytest.mark.parametrize(
    "entry",
    [
        {"dtype": "BF16", "shape": [1], "data_offsets": [0, 2]},
        {"dtype": "U8", "shape": [2] + [1] * 100, "data_offsets": [0, 2]},
        {"dtype": "U8", "shape": [10**12], "data_offsets": [0, 10**12]},
    ],
)
def test_forged_arrays_are_damage(store, entry):
    header = json.dumps({"weight": entry}).encode()
    content = len(header).to_bytes(8, "little") + header + bytes(2)
    (store.path / "arrays" / f"{digest_of(content)}.safetensors").write_bytes(content)
    with store.reading() as snapshot, pytest.raises(DamagedFileError, match="no readable arrays"):
        snapshot.arrays(digest_of(content))


@posix
@pytest.mark.parametrize(
    "name", ["arrays", "tasks", "journal", "bns-model.json", "writer.lock", "readers.lock"]
)
def test_nothing_is_written_or_deleted_through_a_link(store, tmp_path, name):
    (store.path / "journal").mkdir()
    (outside := tmp_path / "outside").mkdir()
    (store.path / name).symlink_to(shutil.move(store.path / name, outside))
    before = tree(outside)
    with pytest.raises(DamagedFileError, match="link"):
        remove(store, "cats")
        with store.writing() as change:
            change.journal.put(KEY, numbered(3))
        learn(store, "birds", 3, 4)
    assert tree(outside) == before


def test_a_damaged_journal_entry_is_never_believed(store):
    with store.writing() as change:
        change.journal.put(KEY, numbered(3))
        (entry,) = store.path.glob("journal/*")
        content = entry.read_bytes()
        for altered in *flips(content), content[:-1], b"":
            entry.write_bytes(altered)
            assert change.journal.get(KEY) is None
