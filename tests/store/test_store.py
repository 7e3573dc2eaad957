"""Opening, committing and collecting, when nothing goes wrong with the disk."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from store.tiny import (
    KEY,
    array_file,
    contents,
    digest,
    learn,
    make_task,
    numbered,
    remove,
    state,
    tree,
)

from bns.core.errors import ModelError
from bns.core.records import Settings
from bns.store import Store


def test_a_moved_model_reads_back_what_was_committed(store, tmp_path):
    with Store(shutil.move(store.path, tmp_path / "moved")).reading() as snapshot:
        assert contents(snapshot) == [("cats", 0, 1), ("dogs", 0, 2)]
        assert snapshot.task("cats") == make_task("cats", 0, 1)
        assert snapshot.settings == Settings()
        assert snapshot.damage() == {}


def test_arrays_are_private_writable_copies(store):
    with store.reading() as snapshot:
        snapshot.arrays(digest(1))["weight"][:] = 9
        assert (snapshot.arrays(digest(1))["weight"] == 1).all()


def test_shared_arrays_are_stored_and_counted_once(store):
    assert len(list(store.path.glob("arrays/*"))) == 3
    with store.reading() as snapshot:
        files = [*snapshot.task("cats").files(), *snapshot.task("dogs").files()]
        assert snapshot.size(files) == 3 * array_file(store, 0).stat().st_size
        assert snapshot.size_on_disk() == sum(map(len, tree(store.path).values()))


def test_a_replaced_task_keeps_its_place_and_loses_its_old_files(store):
    assert learn(store, "cats", 0, 3) is None
    assert state(store) == [("cats", 0, 3), ("dogs", 0, 2)]
    assert not array_file(store, 1).exists()


def test_a_change_sees_its_own_arrays_and_commits(store):
    with store.writing() as change:
        assert change.arrays(change.put(numbered(7)))["weight"][0, 0] == 7
        change.commit(settings=Settings(mode="paper", policy=digest(7)))
        change.commit(remove=["cats"])
        assert change.names == ("dogs",)
        assert change.settings.mode == "paper"
    assert array_file(store, 7).exists()


def test_removal_leaves_no_trace(store):
    before = tree(store.path)
    learn(store, "secret", 0, 5)
    with store.writing() as change:
        change.journal.put(KEY, numbered(5))
        assert change.commit(remove=["secret"]) is None
        assert tree(store.path) == before


def test_a_model_outlives_its_last_task(store):
    remove(store, "cats", "dogs")
    assert state(store) == []


@pytest.mark.parametrize("name", ["../../escape", "/root", "CON", "猫\n\0"])
def test_a_task_name_is_never_a_path(store, name):
    learn(store, name, 0, 1)
    assert state(store)[-1] == (name, 0, 1)
    assert len(tree(store.path.parent)) == 9


def test_an_unknown_name_gets_a_suggestion(store):
    with store.reading() as snapshot, pytest.raises(ModelError, match=r"mean 'cats'.*'dogs'"):
        snapshot.task("cat")


@pytest.mark.parametrize(
    ("commit", "message"),
    [
        ({"remove": ["cats", "birds"]}, "no task 'birds'"),
        ({"tasks": [make_task("birds", 0, 8)]}, "is not stored"),
        ({"settings": Settings(policy=digest(8))}, "is not stored"),
        ({"tasks": [make_task("birds", 0, 1, classes=("one",))]}, "read back"),
        ({"tasks": [make_task("\udcff", 0, 1)]}, "read back"),
    ],
)
def test_a_refused_commit_changes_nothing(store, commit, message):
    before = tree(store.path)
    with pytest.raises(ModelError, match=message), store.writing() as change:
        change.put(numbered(7))
        change.commit(**commit)
    assert tree(store.path) == before


def test_collection_spares_the_users_files(store):
    mine = ["notes.txt", "a.bns-partial", "arrays/best.safetensors", f"tasks/{KEY}.json.bak"]
    for name in mine:
        (store.path / name).write_text("mine")
    (store.path / "arrays" / f"{KEY}.safetensors").mkdir()
    assert remove(store, "cats", "dogs") is None
    assert all((store.path / name).exists() for name in mine)


def test_missing_and_littered_folders_hold_no_model(tmp_path):
    (tmp_path / ".DS_Store").touch()
    for store in Store(tmp_path), Store(tmp_path / "missing"):
        assert not store.exists()
        for opening in store.reading, store.writing:
            with pytest.raises(ModelError, match="no model at"), opening():
                pass
    assert [path.name for path in tmp_path.iterdir()] == [".DS_Store"]


@pytest.mark.parametrize(
    ("path", "message"),
    [(".", "not a bns model"), ("photo.jpg", "is a file"), ("photo.jpg/model", "Cannot create")],
)
def test_other_things_are_refused_untouched(tmp_path, path, message):
    (tmp_path / "photo.jpg").touch()
    with pytest.raises(ModelError, match=message):
        learn(Store(tmp_path / path), "cats", 0, 1)
    assert [path.name for path in tmp_path.iterdir()] == ["photo.jpg"]


@pytest.mark.parametrize("path", [".", "new/model"])
def test_an_abandoned_first_change_leaves_only_what_was_there(tmp_path, path):
    with Store(tmp_path / path).writing(create=True) as change:
        change.put(numbered(0))
    assert list(tmp_path.iterdir()) == []


def test_the_journal_lasts_until_a_commit(tmp_path):
    store = Store(tmp_path / "model")
    with pytest.raises(KeyboardInterrupt), store.writing(create=True) as change:
        change.journal.put(KEY, {"loss": np.array(0.5)})
        raise KeyboardInterrupt
    assert not store.exists()
    with pytest.raises(ModelError, match="no tasks yet"), store.reading():
        pass
    with store.writing(create=True) as change:
        assert change.journal.get(KEY) == {"loss": 0.5}
        assert change.journal.get("cd" * 32) is None
        change.commit()
        assert change.journal.get(KEY) is None


def test_the_store_imports_no_torch():
    code = "import sys, bns.store; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
