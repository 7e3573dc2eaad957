"""Where a task's learning may go: sources, removal and export."""

import pytest
from shapes import QUICK, answers, files, pictures, write_folders

import bns
from bns.core.plan import Action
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


def test_an_exported_folder_predicts_alike_and_holds_only_weights(taught, tmp_path):
    taught.export(tmp_path / "out")
    exported = bns.Model(tmp_path / "out")
    assert answers(exported, None) == answers(taught, "first")
    assert len(list((tmp_path / "out/arrays").iterdir())) == 4 + 1  # The layers and the head.
    assert exported.evaluate(pictures("ab")).trained_on is None
    with pytest.raises(bns.ModelError, match="prediction only"):
        exported.update(pictures("ab", seed=1))
    for taken in (tmp_path / "out", taught.path / "inside.onnx"):
        with pytest.raises(bns.ModelError, match="Write to"):
            taught.export(taken)
