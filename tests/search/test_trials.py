from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from benches import ARCHITECTURES, RECIPE, Bench, images

from bns.core.plan import Action, Choice, Plan, Source
from bns.networks.build import load_network
from bns.search import trainer as trainer_module
from bns.search.executor import Executor
from bns.search.trial import TaskData
from bns.training.objective import Objective
from bns.training.recipe import Augmentation


@pytest.fixture(scope="module")
def bench():
    bench = Bench(ARCHITECTURES["convnet"])
    bench.add("one")
    return bench


def partly_shared(depth):
    actions = [Action.SHARE] * depth + [Action.REUSE] * (4 - depth)
    return Plan(tuple(Choice(action, ("one",)) for action in actions))


def test_an_outcome_does_not_depend_on_earlier_trials_or_the_cache(bench):
    recipe = replace(RECIPE, augmentation=Augmentation(2, flip=True))
    fresh, used = bench.trainer(), bench.trainer()
    for depth in (1, 4, 2, 0):
        used.run(bench.trial(used, partly_shared(depth), recipe=recipe, seed=5))
    torch.manual_seed(123)
    trial = bench.trial(fresh, partly_shared(2), recipe=recipe)
    assert used.run(trial).route == fresh.run(trial).route
    assert fresh.run(replace(trial, seed=2)).route != fresh.run(trial).route


def test_a_shared_prefix_is_computed_once(bench):
    trainer = bench.trainer()
    trial = bench.trial(trainer, partly_shared(2), final=False)
    first_layer_calls = []

    def count(module, inputs, output):
        if isinstance(module, torch.nn.Conv2d) and module.in_channels == 3:
            first_layer_calls.append(len(output))

    with torch.nn.modules.module.register_module_forward_hook(count):
        trainer.run(trial)
        trainer.run(replace(trial, seed=2, plan=partly_shared(3)))
    assert first_layer_calls == [len(trainer.data.train), len(trainer.data.held_out)]


def test_a_head_alone_reports_the_progress_of_its_features(bench, monkeypatch):
    monkeypatch.setattr("bns.training.features.chunk_rows", lambda size: 4)
    monkeypatch.setattr("bns.training.batches.chunk_rows", lambda size: 4)
    trainer, done = bench.trainer(), []
    trainer.run(bench.trial(trainer, bench.uniform(Action.SHARE, "one")), done.append)
    assert done == [0.25, 0.5, 0.75, 1.0]


def test_a_prefix_too_large_for_the_cache_runs_in_the_step(bench, monkeypatch):
    cached = bench.run(partly_shared(2))
    monkeypatch.setattr(trainer_module, "fits", lambda size, device: False)
    uncached = bench.run(partly_shared(2))
    assert uncached.route.layers[:2] == bench.routes["one"].layers[:2]
    np.testing.assert_allclose(uncached.logits_NC, cached.logits_NC, atol=0.05)


def test_a_fold_is_judged_by_a_network_that_never_trained_on_it(bench, monkeypatch):
    # As in a training of usual length.
    monkeypatch.setattr("bns.training.statistics._STEPS_TO_SETTLE", 0)
    trainer = bench.trainer()
    train, in_fold = trainer.data.train, trainer.data.folds(2) == 1
    trial = bench.trial(trainer, partly_shared(0), fold=(1, 2))
    alone = bench.trainer_on(train.take(~in_fold), train.take(in_fold))
    expected, found = alone.run(bench.trial(alone, partly_shared(0))), trainer.run(trial)
    np.testing.assert_equal(found.logits_NC, expected.logits_NC)
    np.testing.assert_equal(found.targets_N, expected.targets_N)


def test_a_short_fold_is_not_judged_by_stale_batch_statistics(bench):
    trainer = bench.trainer()
    outcome = trainer.run(bench.trial(trainer, partly_shared(0), fold=(1, 2)))
    assert outcome.accuracy == 1 and np.abs(outcome.logits_NC).min() > 0.3


def test_folds_halve_each_class_and_keep_groups_whole():
    train = images(ARCHITECTURES["mlp"], "ab", 12, seed=0)
    objective = Objective.of("ab", train.labels)
    folds = TaskData(train, train, objective).folds(2)
    assert [folds[train.labels == name].sum() for name in "ab"] == [6, 6]
    groups = np.arange(24) % 5
    folds = TaskData(replace(train, groups=groups), train, objective).folds(2)
    assert [len(set(folds[groups == group])) for group in range(5)] == [1] * 5
    assert set(folds) == {0, 1}


def test_a_fold_of_cached_features_is_never_copied_whole(bench, monkeypatch):
    monkeypatch.setattr(trainer_module, "chunk_rows", lambda size: 2)
    monkeypatch.setattr("bns.training.batches._AUGMENT_VALUES", 1)
    trainer, copies = bench.trainer(), []

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            if function.__name__ in ("__getitem__", "index_select") and result.ndim == 4:
                copies.extend([len(result)] * (result._base is None))
            return result

    with Watch():
        trainer.run(
            bench.trial(trainer, partly_shared(2), fold=(0, 2), recipe=replace(RECIPE, batch=2))
        )
    assert max(copies) == 2


def test_an_outcome_survives_the_journal(bench):
    trainer, entries = bench.trainer(), {}
    journal = SimpleNamespace(get=entries.get, put=entries.__setitem__)
    trials = [bench.trial(trainer, partly_shared(2))]
    (outcome,) = Executor(trainer, journal).run(trials, lambda done: None)
    trainer.run = None
    (back,) = Executor(trainer, journal).run(trials, lambda done: None)
    np.testing.assert_equal(vars(back), vars(outcome))


def test_the_anchor_holds_reused_layers_near_their_start(bench):
    def drift(eta):
        layer = bench.run(partly_shared(0), recipe=replace(RECIPE, epochs=16, anchor=eta))
        now, start = (
            bench.weights[route.layers[3].body.digest]["0.weight"]
            for route in (layer.route, bench.routes["one"])
        )
        return np.linalg.norm(now - start)

    assert drift(0.3) < 0.7 * drift(0.0)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_in_paper_mode_masks_protect_every_earlier_task(name):
    bench = Bench(ARCHITECTURES[name])
    x = torch.from_numpy(images(bench.architecture, "ab", 2, seed=7).pixels) / 255

    def logits(route):
        return load_network(route, bench.weights.__getitem__)(x)

    def learn(task, plan, classes):
        route = bench.run(plan, classes, protects=True).route
        bodies = tuple(replace(layer, gate=None) for layer in route.layers)
        bench.sources += (Source(task, bodies, None),)
        return route

    first = learn("first", bench.uniform(Action.NEW, masked=True), "ab")
    second = learn("second", bench.uniform(Action.REUSE, "first", masked=True), "cd")
    third = learn("third", bench.uniform(Action.REUSE, "second", masked=True), "bc")
    unmasked = learn("unmasked", bench.uniform(Action.REUSE, "first"), "cd")
    assert all(a.body != b.body for a, b in zip(first.layers[1:], second.layers[1:], strict=True))
    assert torch.equal(logits(first.on_trunk_of(third)), logits(first))
    assert torch.equal(logits(second.on_trunk_of(third)), logits(second))
    assert not torch.equal(logits(first.on_trunk_of(unmasked)), logits(first))
