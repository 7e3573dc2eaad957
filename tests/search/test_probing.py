"""The search on a pretrained network, with scripted outcomes."""

import math
import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from bns.core.events import Progress, ignore
from bns.core.plan import PRETRAINED, Action, Choice
from bns.search.agent import Proposer
from bns.search.budget import UNLIMITED, Budget, Pace
from bns.search.effort import Effort
from bns.search.modes import DefaultMode
from bns.search.rounds import Rounds
from bns.search.search import search
from bns.search.space import Space, Step
from bns.search.state import Kinship
from bns.search.trial import Outcome
from bns.training.recipe import Recipe


def run(
    probe_mistakes,
    adapted_mistakes,
    longer_mistakes=0,
    held_out=20,
    budget=UNLIMITED,
    rival_mistakes=None,
    same_images=True,
    nearest_mistakes=None,
):
    """Each fold has 100 images. Of only 20 held-out ones, every plan gets all right.

    `rival_mistakes`, by epochs, are those of a plan from the agent, and `nearest_mistakes` those
    of a probe on an earlier task's layers.
    """
    trained, growth = [], {Action.SHARE: 1, Action.SHARE_ADAPT: 10, Action.REUSE: 100}

    def outcome(trial):
        adapts = trial.plan.choices[0].action is Action.SHARE_ADAPT
        trained.extend([trial.recipe.epochs] * adapts)
        logits = np.tile([2.0, 0.0], (held_out if trial.fold is None else 100, 1))
        mistakes = adapted_mistakes if trial.recipe.epochs == 4 else longer_mistakes
        if trial.plan.choices[0].action is Action.REUSE:
            mistakes = rival_mistakes[trial.recipe.epochs]
        if not trial.plan.trains_layers:
            on_earlier = trial.plan.choices[0].sources == ("earlier",)
            mistakes = nearest_mistakes if on_earlier else probe_mistakes
        if len(logits) > 20:
            logits[:mistakes] *= -1
        if adapts and not same_images:
            logits = logits[::-1]
        targets = np.zeros(len(logits), np.int64)
        facts = {"growth": growth[trial.plan.choices[0].action], "retained": (), "seconds": 0}
        return Outcome(logits_NC=logits, targets_N=targets, mirrored_NC=logits[:0], **facts)

    lesson = SimpleNamespace(held_out=range(held_out))
    workbench = SimpleNamespace(lesson=lesson, materials=None, folds_N=torch.arange(200) % 2)
    executor = SimpleNamespace(workbench=workbench, run=lambda trials, _: [*map(outcome, trials)])
    rounds = Rounds(executor, DefaultMode(1e-5, np.ones(2)), 0, ignore, budget=budget)
    sources = {PRETRAINED: Kinship()} | ({"earlier": Kinship(latest=1)} if nearest_mistakes else {})
    space = Space(steps=(Step(tuple(Action), 1.0),), sources=sources)
    effort = Effort(recipe=Recipe(epochs=4, batch=8, rate=1e-3), rows=200, rounds=1)
    agent = Proposer()
    if rival_mistakes:
        episode = SimpleNamespace(plan=space.from_source(PRETRAINED, [Action.REUSE]))
        agent.propose = lambda space, count: [episode]
    return search(space, agent, rounds, effort), trained


@pytest.mark.parametrize(
    ("probe", "adapted", "action", "trainings"),
    [
        (1, 0, Action.SHARE, []),
        (8, 10, Action.SHARE, [4]),
        (10, 4, Action.SHARE_ADAPT, [4, 4, 10]),
    ],
)
def test_the_probe_gives_way_only_to_cross_validated_evidence(probe, adapted, action, trainings):
    winner, trained = run(probe, adapted)
    assert (winner.plan.choices[0].action, trained) == (action, trainings)
    assert len(winner.cross_validated.targets_N) == 200


@pytest.mark.parametrize(
    ("adapted", "longer", "seconds", "trainings", "mistakes"),
    [
        (32, 0, 1e6, [4], 30),
        (15, 5, 1e6, [4, 10], 5),
        (15, 20, 1e6, [4, 10], 15),
        (15, 5, 1500, [4], 15),
    ],
)
def test_a_plan_that_beats_the_probe_is_trained_longer_if_that_helps_and_fits(
    adapted, longer, seconds, trainings, mistakes
):
    budget = Budget(time.monotonic() + seconds, Pace(training=1.0))
    winner, trained = run(30, adapted, longer, held_out=200, budget=budget)
    assert trained == trainings
    assert winner.outcome.logits_NC.argmax(1).sum() == mistakes


@pytest.mark.parametrize(
    ("probe", "in_folds", "in_full", "action", "trainings"),
    [
        (5, 5, 0, Action.SHARE, [4]),
        (20, 20, 19, Action.SHARE_ADAPT, [4, 4, 10]),
        (20, 35, 15, Action.SHARE_ADAPT, [4, 4, 10]),
        (20, 5, 21, Action.SHARE_ADAPT, [4, 4, 10]),
        (20, 20, 20, Action.SHARE, [4, 4, 10]),
        (20, 18, 21, Action.SHARE_ADAPT, [4, 4, 10]),
        (20, 19, 25, Action.SHARE, [4, 4, 10]),
    ],
)
def test_on_a_hard_task_the_folds_or_the_held_out_images_can_carry_a_plan(
    probe, in_folds, in_full, action, trainings
):
    winner, trained = run(probe, in_folds, in_full, held_out=100, same_images=False)
    assert (winner.plan.choices[0].action, trained) == (action, trainings)


@pytest.mark.parametrize(("at_length", "action"), [(6, Action.SHARE_ADAPT), (0, Action.REUSE)])
def test_the_agents_plan_must_keep_its_early_lead(at_length, action):
    winner, _ = run(20, 6, 6, rival_mistakes={2: 0, 4: at_length, 10: 0})
    assert winner.plan.choices[0].action is action


@pytest.mark.parametrize(("nearest", "start"), [(25, PRETRAINED), (15, "earlier")])
def test_adapters_start_from_the_layers_with_the_better_probe(nearest, start):
    winner, _ = run(20, 4, nearest_mistakes=nearest)
    assert winner.plan.choices == (Choice(Action.SHARE_ADAPT, (start,)),)


@pytest.mark.parametrize(("deadline", "done"), [(math.inf, 0.05), (200, 0.4), (120, 1.0)])
def test_progress_keeps_up_with_a_budget(deadline, done, monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 100)
    events = []
    executor = SimpleNamespace(workbench=None, run=lambda trials, report: report(0.5) or [])
    rounds = Rounds(executor, None, 0, events.append, budget=Budget(deadline))
    monkeypatch.setattr(time, "monotonic", lambda: 140)
    rounds.run("training", [], None, until=0.1)
    assert events == [Progress("training", done)]
