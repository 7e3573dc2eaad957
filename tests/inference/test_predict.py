import io
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from shapes import QUICK, answers, digits, pictures, write_folders

import bns
from bns.core.plan import Action
from bns.store import Store


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(rows=st.lists(st.integers(0, 139), min_size=1, max_size=70))
def test_an_answer_does_not_depend_on_its_neighbours(taught, rows):
    images = pictures("abcd", 35, seed=4)[0]
    together = taught.predict(images).probabilities
    assert np.array_equal(taught.predict(list(images[rows])).probabilities, together[rows])


def test_learn_evaluate_and_predict_see_an_image_alike(tmp_path):
    images, _ = pictures("a", 50, side=41)
    labels = list("ab") * 25  # Unlearnable, so that any difference in preparation would show.
    write_folders(tmp_path / "data/train", images[:20], labels[:20])
    val = write_folders(tmp_path / "data/val", images[20:], labels[20:])
    model = bns.Model(tmp_path / "model")
    learned = model.learn(tmp_path / "data", **QUICK)
    predicted = np.mean([row.label == Path(row.path).parent.name for row in model.predict(val)])
    assert learned.held_out_accuracy == model.evaluate(val).accuracy == predicted < 1


def test_evaluate_counts_confusions_and_unknown_classes(taught):
    images, _ = pictures("ab", 4, seed=3)
    result = taught.evaluate((images, list("aaabbbbz")))
    assert (result.images, result.accuracy, result.trained_on) == (8, 0.75, 0)
    assert [(c.name, c.recall, c.precision) for c in result.per_class] == [
        ("a", 1, 0.75),
        ("b", 0.75, 0.75),
        ("z", 0, None),
    ]
    assert [(c.label, c.predicted) for c in result.confusions] == [("b", "a"), ("z", "b")]
    assert taught.evaluate(pictures("ab", 40)).trained_on == 72


def test_a_task_is_a_plain_module(taught):
    images = pictures("ab", 2, seed=3)[0]
    logits = taught.module()(torch.from_numpy(images)[:, None].expand(-1, 3, -1, -1) / 255)
    np.testing.assert_allclose(logits.softmax(1), taught.predict(images).probabilities, atol=1e-5)


def test_a_moved_model_answers_alike(taught, tmp_path):
    expected = answers(taught, "first")
    assert (
        answers(bns.Model(shutil.move(taught.path, tmp_path / "ailleurs é")), "first") == expected
    )


@pytest.mark.parametrize("part", ["body", "ledger", "record", "policy"])
def test_damage_is_named_and_spares_the_other_tasks(taught, force_plan, monkeypatch, part):
    force_plan(Action.NEW)
    taught.learn(pictures("cd", seed=1), "second", **QUICK)
    monkeypatch.undo()
    if part == "policy":  # A model stores one only once its agent has compared two plans.
        taught.learn(pictures("cd", seed=3), "lesson", sources=["first"], **QUICK)
        taught.remove("lesson")
    expected = answers(taught, "second")
    with Store(taught.path).reading() as snapshot:
        version = snapshot.task("first").version
        manifest = json.loads((taught.path / "bns-model.json").read_text())
        digest = {
            "body": version.route.layers[1].body.digest,
            "ledger": version.memory.ledger,
            "record": manifest["model"]["tasks"]["first"],
            "policy": snapshot.settings.policy,
        }[part]
    (file,) = taught.path.glob(f"*/{digest}.*")
    file.write_bytes(file.read_bytes()[:-1])

    assert digest in str(taught.inspect().damage)
    if part in ("body", "record"):
        with pytest.raises(bns.DamagedFileError, match=digest):
            answers(taught, "first")
    assert answers(taught, "second") == expected
    assert digest in str(taught.learn(pictures("ab", seed=2), "third", **QUICK).notes)
    assert len(taught.refresh(dry_run=True)) >= 2
    taught.remove("first")
    assert not taught.inspect().damage


def craft(model, change_version):
    with Store(model.path).writing() as change:
        task = change.task("first")
        change.commit(tasks=[replace(task, versions=(change_version(task.version, change),))])


@pytest.mark.parametrize("network", ["mlp", "hf-hub:someone/thing", "local-dir:..", "resnet18"])
def test_a_record_that_names_another_network_is_refused(taught, network):
    def rename(version, change):
        architecture = replace(version.route.architecture, network=network)
        return replace(version, route=replace(version.route, architecture=architecture))

    craft(taught, rename)
    with pytest.raises(bns.BnsError, match=r"do not fit|no network"):
        answers(taught, "first")


@pytest.mark.parametrize("part", ["ledger", "signature"])
def test_a_record_that_points_at_the_wrong_arrays_is_damage(taught, part):
    def misdirect(version, change):
        wrong = {part: version.route.head.weights.digest}
        return replace(version, memory=replace(version.memory, **wrong))

    craft(taught, misdirect)
    notes = taught.learn(pictures("cd", seed=1), "second", **QUICK).notes
    assert any("cannot serve as a source" in note for note in notes)


def test_a_task_whose_layers_do_not_fit_is_no_source(taught):
    def shuffle(version, change):
        return replace(version, route=replace(version.route, layers=version.route.layers[::-1]))

    craft(taught, shuffle)
    assert taught.learn(pictures("cd", seed=1), "second", **QUICK).plan.sources == ()


def test_damaged_exemplars_cost_the_source_its_replay_but_not_the_search(taught):
    with Store(taught.path).reading() as snapshot:
        (pack,) = snapshot.task("first").version.memory.packs
    next(taught.path.glob(f"arrays/{pack}.*")).write_bytes(b"lost")
    result = taught.learn(pictures("ab", seed=1), "second", **QUICK)
    assert pack in " ".join(result.notes)
    assert (result.plan.lenders, taught.evaluate(pictures("ab", seed=2), "second").accuracy) == (
        (),
        1,
    )


def test_evaluate_knows_resaved_copies_and_an_ancestors_images(tmp_path, force_plan):
    def resaved(image):
        Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=90)
        return np.asarray(Image.open(file))

    model, (images, labels) = bns.Model(tmp_path / "model"), digits([3, 8], 30)
    model.learn((images, labels), "parent", **QUICK)
    force_plan(Action.REUSE, "parent")
    model.learn(digits([3, 8], 20, start=30), "child", **QUICK)
    for task in "parent", "child":
        for shown in images, [*map(resaved, images)]:
            result = model.evaluate((shown, labels), task)
            assert (result.trained_on, result.held_out) == (54, 6)
    unseen = model.evaluate(digits([3, 8], 20, start=100), "child")
    assert (unseen.trained_on, unseen.held_out, unseen.fully_checked) == (0, 0, True)
    model.remove("parent")
    assert not model.evaluate((images, labels), "child").fully_checked
