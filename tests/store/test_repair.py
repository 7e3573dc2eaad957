"""Rebuilding a lost or damaged manifest."""

import json
import os
import re
import shutil
from dataclasses import replace
from datetime import timedelta

import pytest
from shapes import QUICK, answers, pictures
from store.test_interruptions import raising
from store.tiny import (
    array_file,
    digest,
    forge_record,
    learn,
    make_task,
    numbered,
    record_file,
    remove,
    state,
    tree,
)

import bns
from bns.core.errors import ModelError
from bns.core.plan import PRETRAINED, Action
from bns.core.records import Settings
from bns.store import Store

BOTH = [("cats", 0, 1), ("dogs", 0, 2)]


def manifest(store):
    return store.path / "bns-model.json"


def said(repaired, words):
    return any(re.search(words, note) for note in repaired.notes)


def commit_on_day(store, day, name, head, **commit):
    task = make_task(name, 0, head)
    version = replace(task.version, created=task.version.created + timedelta(days=day))
    with store.writing(create=True) as change:
        for number in 0, head, 9:
            change.put(numbered(number))
        change.commit(tasks=[replace(task, versions=(version,))], **commit)


@pytest.fixture
def store(tmp_path):
    """As elsewhere, but learned a day apart, and with an agent in array 9."""
    store = Store(tmp_path / "model")
    commit_on_day(store, 0, "cats", 1)
    commit_on_day(store, 1, "dogs", 2, settings=Settings(policy=digest(9)))
    return store


def test_a_lost_manifest_is_rebuilt_and_no_file_is_ever_lost_by_it(store):
    manifest(store).unlink()
    before = set(tree(store.path).values())
    repaired = store.repair()
    assert (repaired.tasks, state(store)) == (("cats", "dogs"), BOTH)
    for words in "order of the tasks", "was removed", "agent starts afresh", "set-aside-":
        assert said(repaired, words)
    assert all(note.endswith(".") for note in repaired.notes)
    learn(store, "birds", 0, 3)
    assert before <= set(tree(store.path).values())


def test_a_sound_model_is_left_untouched(store):
    (store.path / "writer.lock").unlink()
    record_file(store, "cats").unlink()
    before = tree(store.path)
    assert store.repair().tasks == ()
    assert tree(store.path) == before


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_reformatted_manifest_is_restored_exactly(store, encoding):
    learn(store, "猫", 0, 3)
    before = tree(store.path)
    pretty = json.dumps(json.loads(manifest(store).read_bytes()), indent=2)
    manifest(store).write_text(pretty + "\n", encoding=encoding)
    assert store.repair().tasks == ("cats", "dogs", "猫")
    assert tree(store.path) == before


def test_any_altered_byte_of_the_manifest_is_mended(store):
    content, pristine = manifest(store).read_bytes(), store.path
    for index in range(0, len(content), 7):
        copy = Store(shutil.copytree(pristine, pristine.with_name(str(index))))
        manifest(copy).write_bytes(content[:index] + b"\xff" + content[index + 1 :])
        copy.repair()
        assert sorted(state(copy)) == BOTH


def test_what_is_left_of_a_manifest_outranks_the_dates(store):
    with store.reading():  # Keeps the replaced record on disk.
        commit_on_day(store, -1, "dogs", 3)
    manifest(store).write_bytes(manifest(store).read_bytes()[:-5])
    repaired = store.repair()
    assert state(store) == [("cats", 0, 1), ("dogs", 0, 3)]
    with store.reading() as snapshot:
        assert snapshot.settings.policy == digest(9)
    assert len(repaired.notes) == 1


def test_the_newest_of_several_records_is_taken_and_a_removed_task_is_warned_of(store):
    with store.reading():
        commit_on_day(store, 2, "dogs", 3)
        remove(store, "cats")
    manifest(store).unlink()
    repaired = store.repair()
    assert state(store) == [("cats", 0, 1), ("dogs", 0, 3)]
    assert said(repaired, "'dogs' had several records")
    assert not said(repaired, "'cats' had several records")
    assert "set-aside-" in remove(store, "dogs")


def test_a_manifest_from_an_old_backup_gives_way_to_the_newer_records(store):
    old = manifest(store).read_bytes()
    commit_on_day(store, 2, "dogs", 3)
    manifest(store).write_bytes(old)
    with store.writing():  # Any writer tidies up, and must spare the only record of "dogs".
        pass
    store.repair()
    assert state(store) == [("cats", 0, 1), ("dogs", 0, 3)]


def test_damaged_records_and_missing_files_are_told(store):
    manifest(store).unlink()
    (record := record_file(store, "cats")).write_text("{")
    array_file(store, 2).unlink()
    repaired = store.repair()
    assert repaired.tasks == ("dogs",)
    assert said(repaired, f"{record.name} is damaged")
    assert said(repaired, "'dogs' are missing")
    (aside,) = store.path.glob("set-aside-*")
    assert {record.name, array_file(store, 1).name} <= {path.name for path in aside.glob("*/*")}


def test_a_newer_releases_records_are_not_misread(store):
    record = record_file(store, "cats").read_bytes()
    forge_record(store, "cats", record.replace(b'"classes"', b'"novelty":1,"classes"'))
    manifest(store).unlink()
    before = tree(store.path)
    with pytest.raises(ModelError, match="Upgrade bns"):
        store.repair()
    assert tree(store.path) == before


def test_without_records_or_a_model_nothing_is_changed(store, tmp_path):
    manifest(store).unlink()
    shutil.rmtree(store.path / "tasks")
    before = tree(tmp_path)
    for path, words in [("model", "no sound record"), ("none", "no model"), (".", "not a bns")]:
        with pytest.raises(ModelError, match=words):
            Store(tmp_path / path).repair()
    assert tree(tmp_path) == before


@pytest.mark.skipif(os.name != "posix", reason="Windows deletes no file that may be open")
def test_a_repair_waits_its_turn(store):
    with store.writing():
        manifest(store).unlink()
        with pytest.raises(ModelError, match="Another bns command"):
            store.repair()


def test_an_interrupted_repair_can_be_run_again(store):
    manifest(store).write_bytes(b"")
    before, interrupt = (
        set(tree(store.path).values()),
        raising(KeyboardInterrupt, KeyboardInterrupt),
    )
    for step in range(1000):
        victim = Store(shutil.copytree(store.path, store.path.with_name(str(step))))
        if not interrupt(Store.repair, victim, step):
            break
        victim.repair()
        assert state(victim) == BOTH
        assert before <= set(tree(victim.path).values())
    assert 10 < step < 999


def settings_of(model):
    with Store(model.path).reading() as snapshot:
        return snapshot.settings


@pytest.mark.parametrize("kind", ["default", "paper", "pretrained"])
def test_a_repaired_model_answers_as_before_and_goes_on_learning(tmp_path, timm_folder, kind):
    model, side, options = bns.Model(tmp_path / "model"), 16, QUICK | {"mode": kind}
    if kind == "pretrained":
        side, options = 32, {"network": timm_folder("test_vit"), "image_size": 32, "effort": 0.1}

    def everything():
        routed = model.predict(pictures("abcd", 2, seed=9)[0], "auto").tasks
        return answers(model, "z"), answers(model, "y"), routed

    model.learn(pictures("ab", side=side), "z", **options)
    model.learn(pictures("cd", seed=1, side=side), "y", **options)
    before, settings = everything(), settings_of(model)
    (model.path / "bns-model.json").unlink()
    with pytest.raises(bns.DamagedFileError, match="`bns repair`"):
        everything()

    assert Store(model.path).repair().tasks == ("z", "y")
    assert settings_of(model) == replace(settings, policy=None)
    assert everything() == before
    model.learn(pictures("ac", seed=2, side=side), "x", **options)
    if kind != "paper":
        assert model.update(pictures("ab", seed=3, side=side), "z", effort=0.1, force=True).accepted
    assert model.inspect().damage == {}


def test_a_pretrained_network_that_the_records_do_not_show_is_told_and_done_without(
    tmp_path, timm_folder, force_plan
):
    model = bns.Model(tmp_path / "model")
    options = {"network": timm_folder("test_vit"), "image_size": 32, "effort": 0.1}
    force_plan(Action.SHARE_ADAPT, PRETRAINED)
    for seed, name in enumerate(["ab", "cd"]):
        model.learn(pictures(name, seed=seed, side=32), name, **options)
        model.update(pictures(name, seed=seed + 2, side=32), name, effort=0.1, force=True)
    store = Store(model.path)
    with store.writing() as change:  # As after many updates, the first versions are gone.
        tasks = map(change.task, change.names)
        change.commit(tasks=[replace(task, versions=task.versions[1:]) for task in tasks])
    manifest(store).unlink()
    assert said(store.repair(), "which layers are the unchanged test_vit")
    images = pictures("ac", 1, side=32)[0]
    every, routed = model.predict(images, "all"), model.predict(images, "auto")
    assert list(routed) == [every[task][row] for row, task in enumerate(routed.tasks)]
    model.learn(pictures("ac", seed=9, side=32), "ac", **options)
    assert len(settings_of(model).pretrained) == 1
