"""Moving old tasks onto newer layers."""

import numpy as np
import pytest
from shapes import QUICK, answers, digits, files, pictures, write_folders

import bns
from bns.core.plan import Action
from bns.search.agent import Agent
from bns.store import Store
from bns.tasks.refresh import Refresh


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


@pytest.mark.parametrize("thrift", [0, 100])
def test_a_thrifty_task_takes_a_newer_trunk_that_is_a_little_worse(tmp_path, force_plan, thrift):
    write_folders(tmp_path / "old/train", *digits(range(10), 40))
    write_folders(tmp_path / "old/val", *digits(range(10), 40, start=100))
    model = bns.Model(tmp_path / "model")
    force_plan(Action.NEW)
    model.learn(tmp_path / "old", thrift=thrift, **QUICK | {"effort": 0.3})
    learned = model.learn(digits(range(10), 15, start=40), "new", **QUICK)
    assert learned.would_gain == (("old",) if thrift else ())
    (old,) = model.refresh("old")
    assert (old.gains, old.accuracy_after < old.accuracy_before) == (thrift > 0, True)
    assert not model.refresh("old")[0].gains


def test_a_task_also_moves_to_free_a_small_part_of_its_trunk(taught, monkeypatch):
    def propose(agent, effort):
        actions = [Action.REUSE] + [Action.SHARE] * 3
        return {agent._space.taking("first", actions, head=True, replays=True): 1.0}

    monkeypatch.setattr(Agent, "propose", propose)
    taught.learn(pictures("ab", 100, seed=1), "second", **QUICK)
    # No evidence is enough, so only the space can be the reason.
    monkeypatch.setattr("bns.tasks.refresh.stdtrit", lambda *level: np.inf)
    before = taught.inspect().stored_parameters
    assert [task.gains for task in taught.refresh()] == [True, False]
    assert taught.inspect().stored_parameters < before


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


@pytest.mark.parametrize("part", ["ledger", "signature", "body"])
def test_no_task_moves_onto_a_damaged_one(taught, force_plan, monkeypatch, part):
    force_plan(Action.NEW)
    taught.learn(pictures("ab", seed=1), "sound", **QUICK)
    taught.learn(pictures("ab", seed=2), "damaged", **QUICK)
    with Store(taught.path).reading() as snapshot:
        version = snapshot.task("damaged").version
    digest = {"body": version.route.layers[1].body.digest, **vars(version.memory)}[part]
    (file,) = taught.path.glob(f"*/{digest}.*")
    file.write_bytes(file.read_bytes()[:-1])

    monkeypatch.setattr(Refresh, "_gains", lambda *evidence: True)
    assert [result.source for result in taught.refresh("first")] == ["sound"]
    assert "damaged" not in [result.source for result in taught.refresh()]
    assert taught.heirs("damaged") == ()


def test_each_move_is_judged_after_those_before_it(taught, force_plan, monkeypatch):
    """Judged at once, two tasks would each take the trunk that the other leaves."""
    force_plan(Action.NEW)
    taught.learn(pictures("ab", seed=1), "second", **QUICK)
    before = taught.inspect().stored_parameters
    monkeypatch.setattr(Refresh, "_gains", lambda *evidence: True)
    assert [task.gains for task in taught.refresh()] == [True, False]
    assert taught.inspect().stored_parameters < 0.6 * before


@pytest.mark.parametrize("private_heir", [False, True])
def test_a_move_that_answers_no_better_must_free_storage(taught, force_plan, private_heir):
    if private_heir:
        force_plan(Action.SHARE, "first")
        taught.learn(pictures("cd", seed=2), "heir", private=True, **QUICK)
    force_plan(Action.NEW)
    taught.learn(pictures("ab", 100, seed=1), "second", **QUICK)
    assert taught.refresh("first", dry_run=True)[0].gains != private_heir


def test_a_dry_run_needs_no_right_to_write(taught):
    with Store(taught.path).writing():
        assert [task.task for task in taught.refresh(dry_run=True)] == ["first"]
