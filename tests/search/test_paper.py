from dataclasses import replace

import numpy as np
import pytest
import torch
from benches import ARCHITECTURES, RECIPE, Bench

from bns.core.plan import Action
from bns.networks.build import load_network
from bns.search import paper
from bns.search.state import Similarity


def after_a_first_task(network, **changes):
    bench = Bench(ARCHITECTURES[network])
    first = bench.run(bench.uniform(Action.NEW, masked=True), protects=True, **changes).route
    bench.sources = (paper.trunk_of("first", first),)
    return bench, first


def open_units(bench, route):
    return np.concatenate([bench.weights[one.gate.digest]["embedding"] > 0 for one in route.layers])


def test_the_sparsity_penalty_leaves_units_to_later_tasks():
    def claimed(sparsity):
        recipe = replace(RECIPE, epochs=8, rate=0.2, sparsity=sparsity)
        return open_units(*after_a_first_task("mlp", recipe=recipe)).mean()

    assert claimed(100.0) < 0.8 * claimed(0.0)


def test_a_task_starts_with_every_claimed_unit_and_half_of_the_others():
    bench, first = after_a_first_task("mlp")
    plan = bench.uniform(Action.REUSE, "first", masked=True)
    second = bench.run(plan, "cd", protects=True, recipe=replace(RECIPE, rate=0.0), seed=2).route
    claimed, now = open_units(bench, first), open_units(bench, second)
    assert now[claimed].all() and 0.4 < now[~claimed].mean() < 0.6


@pytest.mark.parametrize(("masked", "pace"), [(False, 1), (True, 2)])
def test_only_gates_raise_the_rate(masked, pace):
    bench = Bench(ARCHITECTURES["mlp"])
    plan = bench.uniform(Action.NEW, masked=masked)
    recipes = replace(RECIPE, gated_pace=2), replace(RECIPE, rate=RECIPE.rate * pace)
    ours, expected = (bench.run(plan, protects=True, recipe=one).route for one in recipes)
    assert ours == expected


def test_the_incumbent_adapts_the_convolutions_and_harms_no_old_task():
    bench, first = after_a_first_task("alexnet")
    space = paper.space(bench.materials(), {"first": Similarity(latest=True)})
    incumbent = paper.default_plans(space)[0]
    assert [choice.action for choice in incumbent.choices] == ["adapt"] * 3 + ["reuse"] * 2
    second, x = bench.run(incumbent, "cd", protects=True).route, torch.rand(2, 3, 32, 32)
    before, after = (
        load_network(route, bench.weights.__getitem__)(x)
        for route in (first, first.on_trunk_of(second))
    )
    assert torch.equal(before, after)


@pytest.mark.parametrize("network", ["mlp", "convnet"])
def test_old_tasks_are_scored_on_each_candidates_own_layers(network, fp32):
    bench, first = after_a_first_task(network, recipe=replace(RECIPE, epochs=10))
    trainer, old = bench.trainer("cd"), bench.trainer("ab", seed=3).data.train
    trainer.data, scores = replace(trainer.data, old_tasks={"first": old}), []
    for plan in bench.uniform(Action.REUSE, "first", masked=True), bench.uniform(Action.NEW):
        trial = bench.trial(trainer, plan, protects=True, old_tasks=(("first", first),))
        outcome = trainer.run(trial)
        moved = load_network(first.on_trunk_of(outcome.route), (bench.weights | outcome.fresh).get)
        answers = moved(torch.from_numpy(old.pixels) / 255).argmax(1).numpy()
        assert outcome.retained == (tuple(answers == old.targets("ab")),)
        scores.append(np.mean(outcome.retained))
    assert scores[0] > scores[1]
