"""Where a task's learning may go: sources, refresh, removal and export."""

import numpy as np
import pytest
from shapes import QUICK, answers, files, pictures, write_folders

import bns
from bns.core.plan import Action
from bns.model import offers
from bns.store import Store


def test_removing_a_private_task_leaves_the_folder_as_if_it_had_never_been(taught, tmp_path):
    before = files(taught.path)
    classes = ["alpha-secret", "beta-secret"]
    taught.learn(pictures(classes, seed=1), "patient-scans", private=True, **QUICK)
    taught.update(pictures(classes, seed=2), "patient-scans", effort=0.1)
    assert taught.remove("patient-scans").heirs == ()
    assert files(taught.path) == before


def test_nothing_of_a_private_task_stays_after_others_were_learned_beside_it(taught, tmp_path):
    classes = ["alpha-secret", "beta-secret"]
    folder = write_folders(tmp_path / "patient-scans", *pictures(classes, seed=1))
    taught.learn(folder, private=True, **QUICK)
    with Store(taught.path).reading() as snapshot:
        version = snapshot.task("patient-scans").version
        hashes = [row.tobytes() for row in snapshot.arrays(version.memory.ledger)["hashes"]]
        images = snapshot.arrays(version.memory.packs[0])["sheets"].tobytes()[100:164]
    traces = [b"patient-scans", b"-secret", version.data_hash.encode(), images, *hashes]

    def present():
        everything = b"".join(name.encode() + data for name, data in files(taught.path).items())
        return [trace in everything for trace in traces]

    later = taught.learn(pictures("ab", seed=3), "later", **QUICK)
    taught.refresh()
    assert "patient-scans" not in later.plan.sources
    assert all(present())
    taught.remove("patient-scans")
    assert not any(present())


def test_removal_names_every_heir_and_changes_none(taught, force_plan):
    for seed, (name, source) in enumerate([("child", "first"), ("grandchild", "child")], 1):
        force_plan(Action.REUSE if name == "grandchild" else Action.SHARE_ADAPT, source)
        taught.learn(pictures("cd", seed=seed), name, **QUICK)
    force_plan(Action.NEW)
    taught.learn(pictures("cd", seed=3), "stranger", **QUICK)
    expected = {name: answers(taught, name) for name in ("child", "grandchild", "stranger")}
    assert taught.remove("first").heirs == ("child", "grandchild")
    assert {name: answers(taught, name) for name in expected} == expected

    taught.learn(pictures("ab", seed=4), "first", **QUICK)
    assert taught.heirs("first") == ()
    exported = taught.export(taught.path.parent / "out", "grandchild")
    assert exported.ancestors == ("child", "first (removed)")


def test_sources_limit_what_the_search_tries(taught):
    taught.learn(pictures("cd", seed=1), "second", **QUICK)
    taught.learn(pictures("cd", seed=2), "hidden", private=True, **QUICK)
    for number, allowed in enumerate([["first"], []]):
        events = []
        model = bns.Model(taught.path, listener=events.append)
        model.learn(pictures("cd", seed=3), f"task {number}", sources=allowed, **QUICK)
        plans = [event.plan for event in events if isinstance(event, bns.Candidate)]
        assert {name for plan in plans for name in plan.sources} == set(allowed)
    with pytest.raises(bns.ModelError, match="'hidden' is private"):
        taught.learn(pictures("cd"), "other", sources=["hidden"], **QUICK)


def faint(each, seed):
    images, labels = pictures("abcd", each, seed)
    noise = np.random.default_rng(seed).integers(0, 230, images.shape, np.uint8)
    return noise + (images > 128).astype(np.uint8) * np.uint8(25), labels


@pytest.mark.parametrize(
    ("old", "new", "gains"),
    [({}, {}, True), ({"sources": []}, {}, False), ({}, {"private": True}, False)],
)
def test_refresh_moves_a_weak_task_only_where_it_is_allowed_to(
    tmp_path, force_plan, old, new, gains
):
    write_folders(tmp_path / "weak/train", *faint(3, seed=0))
    write_folders(tmp_path / "weak/val", *faint(25, seed=1))
    model = bns.Model(tmp_path / "model")
    force_plan(Action.NEW)
    model.learn(tmp_path / "weak", **QUICK, **old)
    learned = model.learn(faint(150, seed=2), "strong", **QUICK, **new)
    assert learned.would_gain == (("weak",) if gains else ())
    weak, strong, before = answers(model, "weak"), answers(model, "strong"), files(model.path)

    assert [task.gains for task in model.refresh(dry_run=True)] == [gains, False]
    assert files(model.path) == before
    accuracy = model.evaluate(faint(50, seed=3), "weak").accuracy
    model.refresh()
    assert answers(model, "strong") == strong
    assert (answers(model, "weak") != weak) == gains
    if gains:
        assert model.evaluate(faint(50, seed=3), "weak").accuracy > accuracy + 0.1
        assert model.heirs("strong") == ("weak",)
        model.rollback("weak")
        assert answers(model, "weak") == weak


@pytest.mark.parametrize("thrift", [1, 100])
def test_thrifty_tasks_that_are_alike_end_on_the_newer_trunk(
    tmp_path, force_plan, monkeypatch, thrift
):
    monkeypatch.setattr(offers, "is_justified", lambda *evidence: False)
    model = bns.Model(tmp_path / "model")
    force_plan(Action.NEW)
    model.learn(pictures("ab"), "old", thrift=thrift, **QUICK)
    learned = model.learn(pictures("ab", seed=1), "new", thrift=thrift, **QUICK)
    assert learned.would_gain == (("old",) if thrift > 1 else ())
    assert [task.gains for task in model.refresh()] == [thrift > 1, False]
    assert not any(task.gains for task in model.refresh())


@pytest.mark.parametrize("seen", [False, True])
def test_refresh_never_judges_layers_by_images_that_shaped_them(tmp_path, force_plan, seen):
    write_folders(tmp_path / "old/train", *faint(3, seed=0))
    write_folders(tmp_path / "old/val", *faint(5, seed=1))
    write_folders(tmp_path / "parent/train", *faint(5, seed=1 if seen else 2))
    write_folders(tmp_path / "parent/val", *faint(2, seed=3))
    model = bns.Model(tmp_path / "model")
    force_plan(Action.NEW)
    # A private task's images do not keep their side in later tasks.
    model.learn(tmp_path / "old", private=True, **QUICK)
    model.learn(tmp_path / "parent", **QUICK)
    force_plan(Action.REUSE, "parent")
    model.learn(faint(5, seed=4), "child", **QUICK)
    (old,) = model.refresh("old", dry_run=True)
    assert (old.source is None) == seen


def test_an_exported_folder_predicts_alike_and_holds_only_weights(taught, tmp_path):
    taught.export(tmp_path / "out")
    exported = bns.Model(tmp_path / "out")
    assert answers(exported, None) == answers(taught, "first")
    assert len(list((tmp_path / "out/arrays").iterdir())) == 4 + 1
    assert exported.evaluate(pictures("ab")).trained_on is None
    with pytest.raises(bns.ModelError, match="prediction only"):
        exported.update(pictures("ab", seed=1))
    for taken in (tmp_path / "out", taught.path / "inside.onnx"):
        with pytest.raises(bns.ModelError, match="Write to"):
            taught.export(taken)
