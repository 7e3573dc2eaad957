"""The search on a pretrained network, with scripted outcomes."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from bns.core.events import ignore
from bns.core.plan import PRETRAINED, Action
from bns.search.agent import Proposer
from bns.search.effort import Effort
from bns.search.modes import DefaultMode
from bns.search.rounds import Rounds
from bns.search.search import search
from bns.search.space import Space, Step
from bns.search.state import Kinship
from bns.search.trial import Outcome
from bns.training.recipe import Recipe


def run(probe_mistakes, adapted_mistakes):
    """Each fold has 100 images, and both plans get all 20 held-out ones right."""
    trained = []

    def outcome(trial):
        adapts = trial.plan.choices[0].action is Action.SHARE_ADAPT
        trained.extend([trial] * adapts)
        logits = np.tile([2.0, 0.0], (20 if trial.fold is None else 100, 1))
        if trial.fold is not None:
            logits[: adapted_mistakes if adapts else probe_mistakes] *= -1
        targets = np.zeros(len(logits), np.int64)
        facts = {"growth": 1 + 9 * adapts, "retained": (), "seconds": 0}
        return Outcome(logits_NC=logits, targets_N=targets, mirrored_NC=logits[:0], **facts)

    lesson = SimpleNamespace(held_out=range(20))
    workbench = SimpleNamespace(lesson=lesson, materials=None, folds_N=torch.arange(200) % 2)
    executor = SimpleNamespace(workbench=workbench, run=lambda trials, _: [*map(outcome, trials)])
    rounds = Rounds(executor, DefaultMode(1e-5, np.ones(2)), 0, ignore)
    space = Space(steps=(Step(tuple(Action), 1.0),), sources={PRETRAINED: Kinship()})
    effort = Effort(recipe=Recipe(epochs=4, batch=8, rate=1e-3), rows=200, rounds=1)
    return search(space, Proposer(), rounds, effort), len(trained)


@pytest.mark.parametrize(
    ("probe", "adapted", "action", "trainings"),
    [
        (1, 0, Action.SHARE, 0),
        (10, 12, Action.SHARE, 1),
        (10, 4, Action.SHARE_ADAPT, 3),
    ],
)
def test_the_probe_gives_way_only_to_cross_validated_evidence(probe, adapted, action, trainings):
    winner, trained = run(probe, adapted)
    assert (winner.plan.choices[0].action, trained) == (action, trainings)
    assert len(winner.cross_validated.targets_N) == 200
