"""The one loop, on a trainer whose plans make as many mistakes as each test says."""

import math
import time

import numpy as np
import pytest
from benches import ARCHITECTURES, RECIPE, Bench, images

from bns.core.events import Progress
from bns.core.plan import Action
from bns.core.route import Architecture
from bns.search import paper
from bns.search.executor import Executor
from bns.search.reward import Reward
from bns.search.search import Search
from bns.search.trial import Outcome
from bns.training.budget import Budget

EPOCHS = 40
SMALL, PRETRAINED = Bench(ARCHITECTURES["convnet"]), Bench(Architecture("test_vit", 3, 32))


class Sampler:
    def __init__(self, plan):
        self.plan, self.heard = plan, []

    def sample(self, count):
        return [self.plan] * count

    def reinforce(self, rewards):
        self.heard += rewards


def run(bench, plans, error_rate, sampler=None, budget=None):
    """`error_rate` takes a trial. Gives the winner, the trials and the events."""
    train, held_out = (images(bench.architecture, "ab", each, each) for each in (100, 50))
    trainer, trials, events = bench.trainer_on(train, held_out), [], []

    def scripted(trial, report):
        trials.append(trial)
        rows = trainer.data.rows(trial.plan, trial.fold)[1]
        logits = np.float32([[2, 0], [0, 2]])[targets := trainer.data.targets_N[rows]]
        logits[rows % 100 < 100 * error_rate(trial)] *= -1
        return Outcome(rows, targets, logits)

    trainer.run = scripted
    full = bench.trial(trainer, plans[0], recipe=RECIPE.with_epochs(EPOCHS), final=False)
    reward = Reward(trainer.data.objective)
    search = Search(Executor(trainer), reward, full, events.append, budget=budget or Budget())
    schedule = paper.schedule(2) if bench is SMALL else trainer.backbone.schedule(3)
    return search.run(plans, schedule, sampler), trials, events


def reusing(*names):
    return [SMALL.uniform(Action.REUSE, name) for name in names]


def by_source(rates):
    return lambda trial: rates[trial.plan.sources[-1]]


def test_the_best_plan_wins_and_few_are_trained_in_full():
    rates = {"a": 0.3, "b": 0.4, "c": 0.1, "d": 0.2, "e": 0.5}
    winner, trials, events = run(SMALL, reusing(*rates), by_source(rates))
    assert winner.plan.sources == ("c",)
    assert {t.plan.sources[0] for t in trials if t.recipe.epochs == EPOCHS} == {"a", "c"}
    done = [event.done for event in events if isinstance(event, Progress)]
    assert np.diff(done).min() >= 0


def test_a_plan_that_only_starts_well_does_not_replace_the_incumbent():
    def rate(trial):
        return 0.2 if trial.plan.sources == ("a",) else 0.3 if trial.final else 0.05

    assert run(SMALL, reusing("a", "b"), rate)[0].plan.sources == ("a",)


@pytest.mark.parametrize(("rate", "source"), [(0.05, "agent"), (0.4, "a")])
def test_the_agents_plan_wins_on_its_merits_and_it_hears_how_it_did(rate, source):
    sampler = Sampler(*reusing("agent"))
    winner, _, _ = run(SMALL, reusing("a"), by_source({"a": 0.2, "agent": rate}), sampler)
    assert winner.plan.sources == (source,)
    assert (min(sampler.heard) > -math.log(0.2)) == (source == "agent")


def test_a_lone_plan_is_trained_once():
    assert len(run(SMALL, reusing("a"), lambda trial: 0.1)[1]) == 1


@pytest.mark.parametrize("trainings", [0.5, 1.2, 2.5])
def test_a_budget_drops_the_search_before_the_training(trainings):
    budget = Budget(time.monotonic() + trainings * EPOCHS * 200, training=1.0)
    rates = {"a": 0.3, "b": 0.2, "c": 0.2, "d": 0.2, "e": 0.1}
    winner, trials, _ = run(SMALL, reusing(*rates), by_source(rates), budget=budget)
    assert winner.plan.sources == (("e",) if trainings > 2 else ("a",))
    assert sum(trial.final for trial in trials) == max(1, int(trainings))


@pytest.mark.parametrize(
    ("head", "adapted", "tried", "kept"),
    [(0.01, 0.0, False, False), (0.2, 0.1, True, True), (0.1, 0.2, True, False)],
)
def test_adapters_are_tried_where_a_head_leaves_room_and_kept_unless_worse(
    head, adapted, tried, kept
):
    plans = [PRETRAINED.uniform(Action.SHARE, "a")]
    winner, trials, _ = run(PRETRAINED, plans, lambda t: adapted if t.plan.trains_layers else head)
    assert any(trial.plan.trains_layers for trial in trials) == tried
    assert winner.plan.trains_layers == kept
    assert len(winner.outcome.rows_N) == 300, "the folds judge too"


@pytest.mark.parametrize(("rate", "source"), [(0.3, "a"), (0.1, "b")])
def test_adapters_start_from_the_layers_with_the_better_head(rate, source):
    def error_rate(trial):
        return 0.0 if trial.plan.trains_layers else by_source({"a": 0.2, "b": rate})(trial)

    plans = [PRETRAINED.uniform(Action.SHARE, name) for name in "ab"]
    top = run(PRETRAINED, plans, error_rate)[0].plan.choices[-1]
    assert (top.action, top.sources) == (Action.SHARE_ADAPT, (source,))
