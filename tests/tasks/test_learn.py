import shutil
import subprocess
import sys
from dataclasses import replace

import huggingface_hub
import numpy as np
import pytest
import torch
from shapes import QUICK, answers, digits, files, pictures, weights, write_folders

import bns
from bns.core.plan import Action
from bns.networks import encoder
from bns.options import Ablation
from bns.search.agent import Agent
from bns.search.trainer import Trainer
from bns.store import Store


def test_no_action_changes_an_earlier_tasks_answers(taught, force_plan):
    force_plan(Action.NEW)
    taught.learn(pictures("cd", seed=1), "second", **QUICK)
    expected = {name: answers(taught, name) for name in ("first", "second")}
    source = "first"
    for seed, (masked, action) in enumerate(((m, a) for m in (False, True) for a in Action), 2):
        sources = {Action.NEW: (), Action.FUSE: ("first", "second")}.get(action, (source,))
        force_plan(action, *sources, masked=masked)
        name = f"task {seed}"
        result = taught.learn(pictures("ab", 8, seed), name, sources=sources, **QUICK)
        assert {(choice.action, choice.masked) for choice in result.plan.choices} == {
            (action, masked)
        }
        assert {earlier: answers(taught, earlier) for earlier in expected} == expected
        expected[name], source = answers(taught, name), name


def test_a_task_is_learned_and_named_by_its_classes(taught, tmp_path):
    folder = write_folders(tmp_path / "légumes", *pictures(["007", "NA", "c é"], 30, seed=1))
    result = taught.learn(folder, **QUICK | {"effort": 0.3})
    assert (result.task, result.classes, result.images) == ("légumes", ("007", "c é", "NA"), 90)
    shutil.rmtree(folder)
    images, labels = pictures(["007", "NA", "c é"], 5, seed=2)
    assert bns.Model(taught.path).predict(images, "légumes").labels == labels


def test_a_shared_layer_is_stored_once(taught, force_plan):
    before = taught.inspect()
    force_plan(Action.SHARE, "first")
    result = taught.learn(pictures("cd", seed=1), "second", **QUICK)
    after = taught.inspect()
    head = 2 * (1024 + 1)
    assert result.added_parameters == after.stored_parameters - before.stored_parameters == head
    assert after.tasks[1].shared_parameters == result.parameters - head
    assert after.disk_bytes - before.disk_bytes < before.live_bytes / 10


def test_the_folder_is_plain_data_without_paths(taught_folder):
    stored = files(taught_folder)
    assert {name.rpartition(".")[2] for name in stored} == {"json", "safetensors", "lock"}
    assert not any(taught_folder.parent.name.encode() in content for content in stored.values())


def test_one_process_or_several_give_the_same_model(tmp_path):
    folders = [
        write_folders(tmp_path / name, *pictures(name, seed=seed))
        for seed, name in enumerate(["ab", "bc", "ad"])
    ]
    together, apart, reseeded = (bns.Model(tmp_path / name) for name in "xyz")
    for folder in folders:
        together.learn(folder, seed=3, **QUICK)
        options = ["--seed=3", "--network=convnet", "--image-size=16", "--effort=0.1"]
        subprocess.run(
            [sys.executable, "-m", "bns", "learn", apart.path, folder, *options], check=True
        )
    assert weights(together) == weights(apart)
    assert answers(together, "ad") == answers(apart, "ad")
    reseeded.learn(folders[0], seed=4, **QUICK)
    assert answers(reseeded, "ab") != answers(together, "ab")


def test_folders_arrays_and_datasets_give_the_same_model(taught, tmp_path):
    images, labels = pictures("ab", 40)
    dataset = torch.utils.data.TensorDataset(
        torch.from_numpy(images)[:, None] / 255,
        torch.tensor([label == "b" for label in labels]).long(),
    )
    dataset.classes = ["a", "b"]
    reversed_folders = write_folders(tmp_path / "folders", images[::-1], labels[::-1])
    for number, data in enumerate([dataset, reversed_folders]):
        model = bns.Model(tmp_path / str(number))
        model.learn(data, "first", **QUICK)
        assert weights(model) == weights(taught)


def stored_policy(model):
    with Store(model.path).reading() as snapshot:
        return snapshot.settings.policy


def test_the_agent_goes_on_learning_from_the_shipped_policy(taught, in_doubt):
    assert stored_policy(taught) is None, "one plan teaches nothing"
    taught.learn(pictures("cd", seed=1), "secret", private=True, **QUICK)
    assert stored_policy(taught) is None
    taught.learn(pictures("cd", seed=2), "second", **QUICK)
    trained = stored_policy(taught)
    taught.learn(pictures("cd", seed=3), "unsearched", sources=[], **QUICK)
    assert trained and stored_policy(taught) == trained


def test_a_policy_of_another_design_gives_way_with_one_note(taught):
    with Store(taught.path).writing() as change:
        other = change.put({"action.bias": np.zeros(3, "f")})
        change.commit(settings=replace(change.settings, policy=other))
    notes = [taught.learn(pictures("cd", seed=n), str(n), **QUICK).notes for n in (1, 2)]
    assert [any("replaces the stored one" in note for note in one) for one in notes] == [
        True,
        False,
    ]


def test_a_plan_that_fails_gives_way_to_one_that_cannot(taught, monkeypatch):
    def propose(self, effort):
        return {self._space.taking("first", [Action.REUSE] * 4, head=False): 1.0}

    def ruined(self, trial, report):
        if trial.plan.choices[0].action is Action.REUSE:
            trial = replace(trial, recipe=replace(trial.recipe, rate=0.0))
        return run(self, trial, report)

    run = Trainer.run
    monkeypatch.setattr(Agent, "propose", propose)
    monkeypatch.setattr(Trainer, "run", ruined)
    result = taught.learn(pictures("cd", 50, seed=1), "second", **QUICK)
    assert result.held_out_accuracy == 1 and "beat the agent's first choice" in result.why


def test_a_reused_first_layer_takes_the_new_images_brightness(tmp_path, force_plan):
    """With the source's, these inputs would be eight deviations from zero."""
    model, options = bns.Model(tmp_path / "model"), QUICK | {"network": "mlp", "effort": 0.3}
    images, labels = digits(range(5), 30)
    model.learn((images // 4, labels), "dark", **options)
    force_plan(Action.REUSE, "dark")
    images, labels = digits(range(5), 60, start=30)
    assert model.learn((255 - images, labels), "light", **options).held_out_accuracy > 0.85


def test_a_small_task_finds_the_one_related_source_and_gains_from_it(tmp_path):
    events = []
    model, alone = (
        bns.Model(tmp_path / "model", listener=events.append),
        bns.Model(tmp_path / "alone"),
    )
    model.learn(digits(range(10), 60), "digits", **QUICK | {"effort": 0.2})
    model.learn(pictures("abcd", seed=1), "bands", sources=[], **QUICK)

    def parity(each, start):
        images, labels = digits(range(10), each, start)
        return images, [("even", "odd")[int(label) % 2] for label in labels]

    events.clear()
    result = model.learn(parity(2, 60), "parity", **QUICK | {"effort": 0.2})
    alone.learn(parity(2, 60), "parity", **QUICK | {"effort": 0.2})
    helped, unhelped = (one.evaluate(parity(40, 100), "parity").accuracy for one in (model, alone))
    assert "better on its source's layers" in result.why or "first choice" in result.why
    assert "digits" in result.plan.sources and helped > unhelped + 0.03
    done = [e.done for e in events if isinstance(e, bns.Progress) and e.done is not None]
    assert np.diff(done).min() > -1e-9 and done[-1] > 0.5
    state = next(event.state for event in events if isinstance(event, bns.Candidate))
    assert state["digits"]["probes"][-1] < state["bands"]["probes"][-1]


@pytest.mark.parametrize("kind", ["same", "swapped", "unrelated"])
def test_only_a_task_whose_classes_mean_the_same_gives_its_head_and_images(tmp_path, kind):
    def unbalanced(common, rare, start=0):
        images = np.concatenate([digits([common], 60, start)[0], digits([rare], 8, start)[0]])
        return images, ["ok"] * 60 + ["bad"] * 8

    events = []
    model = bns.Model(tmp_path / "model", listener=events.append)
    model.learn(unbalanced(0, 1), "first", **QUICK)
    # The first head calls all the unrelated images "ok", which is right on 88% of them.
    pair = {"same": (0, 1), "swapped": (1, 0), "unrelated": (0, 0)}[kind]
    images, labels = unbalanced(*pair, start=60)
    if kind == "unrelated":
        images = digits([0], 68, start=60)[0]
    events.clear()
    model.learn((images, labels), "second", advise=False, ablation=Ablation(plans="fixed"), **QUICK)
    plan = next(event.plan for event in events if isinstance(event, bns.Candidate))
    expected = ("first", ("first",)) if kind == "same" else (None, ())
    assert (plan.head_source, plan.lenders) == expected


def test_an_image_keeps_its_side_across_tasks(taught):
    images, _ = pictures("ab", 40)
    relabelled = ["x", "y"] * 40
    taught.learn((images, relabelled), "second", seed=5, **QUICK)
    with Store(taught.path).reading() as snapshot:
        first, second = (
            snapshot.arrays(snapshot.task(n).version.memory.ledger) for n in snapshot.names
        )
    assert first["held_out"].sum() == 8
    assert np.array_equal(first["held_out"], second["held_out"])


def test_val_replaces_the_tenth_and_test_is_never_opened(taught, tmp_path):
    write_folders(tmp_path / "data/train", *pictures("cd", 20, seed=1))
    write_folders(tmp_path / "data/val", *pictures("cd", 7, seed=2))
    (tmp_path / "data/test/c").mkdir(parents=True)
    (tmp_path / "data/test/c/broken.png").write_text("no image")
    result = taught.learn(tmp_path / "data", **QUICK)
    assert (result.images, result.held_out_images) == (54, 14)
    assert not any("broken" in note for note in result.notes)
    shutil.rmtree(tmp_path / "data/test")
    evaluation = taught.evaluate(tmp_path / "data", "data")
    assert (evaluation.part, evaluation.trained_on, evaluation.held_out) == ("val", 0, 14)


@pytest.mark.parametrize("sizes", [(1, 2), (2, 2), (1, 30), (3, 1, 1)])
def test_tiny_classes_are_learned(taught, sizes):
    parts = [
        pictures(name, size, seed=size + ord(name))
        for name, size in zip("abc", sizes, strict=False)
    ]
    data = (np.concatenate([part[0] for part in parts]), [x for part in parts for x in part[1]])
    assert len(taught.learn(data, "tiny", **QUICK).classes) == len(sizes)
    assert np.isfinite(taught.predict(list(data[0]), "tiny").probabilities).all()


@pytest.mark.parametrize("mirror_matters", [False, True])
def test_flips_are_used_only_where_left_and_right_mean_nothing(tmp_path, mirror_matters):
    images, labels = pictures("dc", 60)
    images = images.transpose(0, 2, 1) if mirror_matters else images
    model = bns.Model(tmp_path / "model")
    result = model.learn((images, labels), "bands", **QUICK | {"effort": 0.2})
    with Store(model.path).reading() as snapshot:
        assert snapshot.task("bands").version.flips != mirror_matters
    assert result.held_out_accuracy == 1


def test_an_interrupted_search_resumes_where_it_stopped(taught, tmp_path, monkeypatch, in_doubt):
    uninterrupted = bns.Model(shutil.copytree(taught.path, tmp_path / "other"))
    data, run, trials = pictures("cd", seed=1), Trainer.run, []

    def counted(self, trial, on_progress):
        trials.append(trial)
        if len(trials) == stop_at:
            raise KeyboardInterrupt
        return run(self, trial, on_progress)

    monkeypatch.setattr(Trainer, "run", counted)
    stop_at = 2
    with pytest.raises(KeyboardInterrupt):
        taught.learn(data, "second", **QUICK)
    assert [task.name for task in taught.inspect().tasks] == ["first"]
    taught.learn(data, "second", **QUICK)
    with_interruption, stop_at = len(trials), None
    trials.clear()
    uninterrupted.learn(data, "second", **QUICK)
    assert with_interruption == len(trials) + 1
    assert weights(taught) == weights(uninterrupted)


def test_without_the_encoder_learn_says_so_before_training(tmp_path, monkeypatch):
    monkeypatch.delenv("BNS_ENCODER")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(Trainer, "run", None)
    encoder._cached_encoder.cache_clear()
    with pytest.raises(bns.BnsError, match=r"could not be downloaded.*`encoder`"):
        bns.Model(tmp_path / "model").learn(pictures("ab"), "first", **QUICK)
    with pytest.raises(bns.BnsError, match=r"holds no model\.safetensors"):
        bns.Model(tmp_path / "model", encoder=tmp_path).learn(pictures("ab"), "first", **QUICK)
    assert not (tmp_path / "model").exists()


def test_a_preview_counts_without_writing(tmp_path):
    folder = write_folders(tmp_path / "data", *pictures("ab"))
    (folder / "a/broken.png").write_text("no image")
    preview = bns.Model(tmp_path / "model").preview(folder)
    assert (preview.training, preview.held_out) == ({"a": 18, "b": 18}, {"a": 2, "b": 2})
    assert [name.endswith("broken.png") for name in preview.skipped] == [True]
    assert (preview.network, preview.image_size) == ("convnet", 32)
    assert not (tmp_path / "model").exists()


def test_paper_mode_serves_every_task_from_the_newest_trunk(tmp_path):
    model = bns.Model(tmp_path / "model")
    options = {"network": "mlp", "image_size": 16, "effort": 0.3}
    first = model.learn(pictures("ab", 40), "first", mode="paper", **options)
    second = model.learn(pictures("cd", 40, seed=1), "second", **options)
    assert any("can change old answers" in note for note in first.notes)
    assert all(choice.action.trains_body for choice in second.plan.choices)
    with Store(model.path).reading() as snapshot:
        old, new = map(snapshot.task, snapshot.names)
    trunks = [
        [x.body for x in r.layers] for r in (old.origin.route, old.version.route, new.version.route)
    ]
    assert trunks[0] != trunks[1] == trunks[2]
    assert old.version.route.head == old.origin.route.head
    assert model.evaluate(pictures("ab", seed=2), "first").accuracy == 1
    with pytest.raises(bns.ModelError, match="created in paper mode"):
        model.learn(pictures("ab"), "third", mode="default", **options)
    for verb in (model.refresh, model.rollback, lambda task: model.update(pictures("ab"), task)):
        with pytest.raises(bns.ModelError, match="Paper mode has no"):
            verb("first")


def test_paper_mode_starts_without_masks_only_while_all_tasks_have_the_same_classes(tmp_path):
    events = []
    model = bns.Model(tmp_path / "model", listener=events.append)
    options = {"network": "mlp", "image_size": 16, "effort": 0.3, "mode": "paper"}
    pixels, labels = pictures("ab", 40, seed=2)
    swapped = pixels, [{"a": "b", "b": "a"}[label] for label in labels]
    tasks = [pictures("ab", 40), pictures("ab", 40, seed=1), swapped, pictures("ab", 40, seed=3)]
    masks = []
    for number, task in enumerate(tasks):
        events.clear()
        model.learn(task, str(number), **options)
        incumbent = next(event.plan for event in events if isinstance(event, bns.Candidate))
        masks.append({choice.masked for choice in incumbent.choices})
    assert masks == [{True}, {False}, {True}, {True}]


@pytest.mark.parametrize("replays", [False, True])
def test_a_head_alone_is_tried_too_unless_the_plan_replays(taught, monkeypatch, replays):
    def propose(agent, effort):
        space = agent._space
        return {space.taking("first", [Action.REUSE] * len(space.steps), True, replays): 1.0}

    monkeypatch.setattr(Agent, "propose", propose)
    events = []
    bns.Model(taught.path, listener=events.append).learn(pictures("ab", seed=3), "more", **QUICK)
    plans = [event.plan for event in events if isinstance(event, bns.Candidate)]
    assert bool(plans[0].lenders) == replays
    assert [plan.trains_layers for plan in plans] == [True] + [False] * (not replays)
