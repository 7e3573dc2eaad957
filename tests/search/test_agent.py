import numpy as np
import pytest

from bns.core.plan import Action
from bns.search.agent import Agent, Policy
from bns.search.space import Space, Step
from bns.search.state import Kinship, similarity
from bns.training.hardware import seeded

NAMES = "abcd"


def puzzle(rng, blind):
    """Four sources. The right one has the least divergence, of which the prior knows nothing."""
    measures = rng.random((len(NAMES), 3))
    right = NAMES[measures[:, 1].argmin()]
    sources = {
        name: Kinship() if blind else Kinship(cosine=cosine, divergence=kl, distance=distance)
        for name, (cosine, kl, distance) in zip(NAMES, measures.tolist(), strict=True)
    }
    return Space(steps=(Step((Action.REUSE,), 0.5),) * 2, sources=sources), right


def share_right(episode, right):
    return np.mean([choice.sources == (right,) for choice in episode.plan.choices])


def skill(agent, rng, blind):
    puzzles = (puzzle(rng, blind) for _ in range(200))
    return np.mean([share_right(*agent.propose(space, 1), right) for space, right in puzzles])


def new_agent():
    with seeded(0):
        return Agent(Policy(), seed=0)


@pytest.mark.parametrize(("blind", "least", "most"), [(False, 0.75, 1.0), (True, 0.0, 0.35)])
def test_the_agent_learns_the_right_source_from_the_state_alone(blind, least, most):
    agent, rng = new_agent(), np.random.default_rng(0)
    assert skill(agent, rng, blind) < 0.35
    for _ in range(250):
        space, right = puzzle(rng, blind)
        episodes = agent.propose(space, 4)
        agent.reinforce(episodes, [share_right(episode, right) for episode in episodes])
    assert least <= skill(agent, rng, blind) <= most


def test_the_agent_proposes_every_offered_action_and_no_other():
    steps = (Step(tuple(Action), 0.5), Step((Action.NEW, Action.REUSE), 0.5))
    space = Space(steps=steps, sources={"a": Kinship(), "b": Kinship()}, heads=frozenset("a"))
    plans = [episode.plan for episode in new_agent().propose(space, 300)]
    for depth, step in enumerate(steps):
        assert {plan.choices[depth].action for plan in plans} == set(step.actions)
    assert {plan.head_source for plan in plans} == {None, "a"}
    assert {plan.choices[0].masked for plan in plans} == {False, True}


def test_similarity_is_eq_1():
    kinship = similarity(np.array([np.log(3), 0.0]), np.array([0.0, np.log(3)]))
    assert kinship.cosine == 0
    assert kinship.divergence == pytest.approx(0.5 * np.log(3))
    assert kinship.distance == pytest.approx(np.sqrt(2) * np.log(3))
    assert similarity(np.ones(2), 2 * np.ones(2), "cosine").features() == pytest.approx(
        Kinship(cosine=1).features()
    )
    assert similarity(np.ones(2), 2 * np.ones(2), "none") == Kinship()
