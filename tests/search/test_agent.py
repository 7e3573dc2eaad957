import numpy as np
import pytest

from bns.core.plan import Action
from bns.search.actions import Space, Step
from bns.search.agent import Agent, new_policy
from bns.search.state import Similarity, similarity

NAMES = "abcd"


def puzzle(rng, blind):
    """Four sources. The right one has the least divergence, of which the prior knows nothing."""
    measures = rng.random((len(NAMES), 3))
    right = NAMES[measures[:, 1].argmin()]
    sources = {
        name: Similarity() if blind else Similarity(cosine=cosine, divergence=kl, distance=distance)
        for name, (cosine, kl, distance) in zip(NAMES, measures.tolist(), strict=True)
    }
    return Space(steps=(Step((Action.REUSE,), 0.5),) * 2, state=sources), right


def share_right(plan, right):
    return np.mean([choice.sources == (right,) for choice in plan.choices])


def skill(policy, rng, blind):
    puzzles = enumerate(puzzle(rng, blind) for _ in range(200))
    return np.mean(
        [share_right(*Agent(policy, s, n).sample(1), right) for n, (s, right) in puzzles]
    )


@pytest.mark.parametrize(("blind", "least", "most"), [(False, 0.6, 1.0), (True, 0.0, 0.35)])
def test_the_agent_learns_the_right_source_from_a_few_updates_on_each_task(blind, least, most):
    policy, rng = new_policy(), np.random.default_rng(0)
    assert skill(policy, rng, blind) < 0.35
    for task in range(100):
        space, right = puzzle(rng, blind)
        agent = Agent(policy, space, task)
        for _ in range(3):
            agent.reinforce([share_right(plan, right) for plan in agent.sample(4)])
    assert least <= skill(policy, rng, blind) <= most


def test_the_agent_proposes_every_offered_action_and_no_other():
    steps = (Step(tuple(Action), 0.5), Step((Action.NEW, Action.REUSE), 0.5))
    space = Space(steps=steps, state={"a": Similarity(), "b": Similarity()}, heads=frozenset("a"))
    plans = Agent(new_policy(), space, 0).sample(300)
    for depth, step in enumerate(steps):
        assert {plan.choices[depth].action for plan in plans} == set(step.actions)
    assert {plan.head_source for plan in plans} == {None, "a"}
    assert {plan.choices[0].masked for plan in plans} == {False, True}


def test_similarity_is_eq_1():
    found = similarity(np.array([np.log(3), 0.0]), np.array([0.0, np.log(3)]))
    assert found.cosine == 0
    assert found.divergence == pytest.approx(0.5 * np.log(3))
    assert found.distance == pytest.approx(np.sqrt(2) * np.log(3))
    assert similarity(np.ones(2), 2 * np.ones(2), "cosine").features() == pytest.approx(
        Similarity(cosine=1).features()
    )
    assert similarity(np.ones(2), 2 * np.ones(2), "none") == Similarity()
