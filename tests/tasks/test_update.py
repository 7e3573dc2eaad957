import shutil

import numpy as np
import pytest
from shapes import QUICK, answers, files, pictures

import bns
from bns.core.plan import Action
from bns.store import Store, replay

EFFORT = {"effort": 0.3}


def remembered(model, name="first"):
    with Store(model.path).reading() as snapshot:
        task = snapshot.task(name)
        buffer = replay.ReplayBuffer(snapshot)
        return buffer.index(task), *buffer.images(task)


def test_an_update_adds_a_class_and_changes_no_other_task(taught, force_plan):
    force_plan(Action.SHARE, "first")
    taught.learn(pictures("cd", seed=1), "heir", **QUICK)
    expected = answers(taught, "heir")
    result = taught.update(pictures("bc", 30, seed=2), "first", **EFFORT)
    assert (result.accepted, result.version, result.new_classes) == (True, 2, ("c",))
    assert [(c.name, c.correct_before, c.correct_after) for c in result.comparison] == [
        ("a", 4, 4),
        ("b", 7, 7),
        ("c", 0, 3),
    ]
    assert taught.evaluate(pictures("abc", seed=3), "first").accuracy == 1
    assert answers(taught, "heir") == expected


def test_only_the_new_images_or_all_of_them_give_the_same_task(taught, tmp_path, taught_folder):
    (old, old_labels), (new, new_labels) = pictures("ab", 40), pictures("ab", 10, seed=1)
    other = bns.Model(shutil.copytree(taught_folder, tmp_path / "other"))
    some = taught.update((new, new_labels), **EFFORT)
    everything = other.update((np.concatenate([old, new]), old_labels + new_labels), **EFFORT)
    assert (some.new_images, some.images) == (20, 20)
    assert (everything.new_images, everything.images) == (20, 100)
    assert answers(taught, "first") == answers(other, "first")


def test_images_that_it_already_has_make_no_version(taught):
    before = files(taught.path)
    result = taught.update(pictures("ab", 40))
    assert (result.accepted, result.version, result.new_images) == (False, 1, 0)
    assert files(taught.path) == before


def test_weeks_of_one_class_do_not_erode_the_others_and_memory_stays_bounded(taught, monkeypatch):
    monkeypatch.setattr(replay, "EXEMPLARS", 20)
    for week in range(1, 5):
        assert taught.update(pictures("a", 40, seed=week), **EFFORT).accepted
    index, exemplars, held_out = remembered(taught)
    assert (len(index.hashes), len(held_out)) == (240, 24)
    assert 20 <= len(exemplars) <= 2 * 20 + len(held_out)
    assert taught.evaluate(pictures("ab", seed=9)).accuracy == 1


def test_a_single_image_can_correct_a_label(taught):
    before = remembered(taught)[0]
    result = taught.update((pictures("ab", 40)[0][:1], ["b"]), **EFFORT)
    after = remembered(taught)[0]
    assert (result.accepted, result.new_images, result.corrected_labels) == (True, 0, 1)
    assert (before.labels != after.labels).sum() == 1
    assert np.array_equal(before.held_out, after.held_out)


def test_a_class_goes_only_when_all_its_images_are_relabelled_and_it_says_so(taught):
    images, labels = pictures("ab", 40)
    result = taught.update((images, [label.replace("b", "f") for label in labels]), **EFFORT)
    assert result.classes == ("a", "f")
    assert any("class b" in note for note in result.notes)


def test_history_and_rollback(taught, monkeypatch):
    monkeypatch.setattr("bns.tasks.versions.KEPT_VERSIONS", 3)
    expected = {1: answers(taught, "first")}

    def update(seed):
        version = taught.update(pictures("ab", 5, seed), seed=seed, effort=0.1).version
        expected[version] = answers(taught, "first")

    update(1)
    update(2)
    assert len(set(expected.values())) == 3
    assert [(v.version, v.command, v.images, v.seed, v.current) for v in taught.history()] == [
        (1, "learn", 80, 0, False),
        (2, "update", 10, 1, False),
        (3, "update", 10, 2, True),
    ]
    for version in (2, 1):
        assert taught.rollback().version == version
        assert answers(taught, "first") == expected[version]
    assert len(remembered(taught)[0].hashes) == 80
    with pytest.raises(bns.ModelError, match="no version before 1"):
        taught.rollback()
    update(3)
    assert [version.version for version in taught.history()] == [1, 3, 4]
    assert taught.rollback().version == 1
    taught.rollback(to=3)
    assert answers(taught, "first") == expected[3]
    assert taught.predict(pictures("a", 1)[0]).version == 3
