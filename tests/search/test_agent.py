from collections import Counter

import numpy as np
import pytest

from bns.core.plan import Action
from bns.search.actions import ACTIONS, Space, Step
from bns.search.agent import Agent
from bns.search.policy import new_policy
from bns.search.state import Needs, Similarity, similarity

NAMES = "abcd"


def puzzle(rng, blind):
    """Four sources. The right one has the least divergence."""
    measures = rng.random((len(NAMES), 3))
    right = NAMES[measures[:, 1].argmin()]
    sources = {
        name: Similarity() if blind else Similarity(cosine=cosine, divergence=kl, distance=distance)
        for name, (cosine, kl, distance) in zip(NAMES, measures.tolist(), strict=True)
    }
    return Space(steps=(Step((Action.REUSE,), 0.5),) * 2, state=sources, mixes=True), right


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
    space = Space(
        steps=steps, state={"a": Similarity(), "b": Similarity()}, heads=frozenset("a"), mixes=True
    )
    plans = Agent(new_policy(), space, 0).sample(300)
    for depth, step in enumerate(steps):
        assert {plan.choices[depth].action for plan in plans} == set(step.actions)
    assert {plan.head_source for plan in plans} == {None, "a"}
    assert {plan.choices[0].masked for plan in plans} == {False, True}


def usual_space(**changes):
    state = {name: Similarity(head=0.9, probes=(0.3, 0.2), experience=100) for name in "ab"}
    fields = {"heads": frozenset("a"), "lenders": ("a",), "needs": Needs(probe=0.4)} | changes
    return Space(steps=(Step(ACTIONS, 0.5),) * 2, state=state, **fields)


def test_in_the_default_mode_a_plan_has_one_source_and_no_mask():
    plans = set(Agent(new_policy(), usual_space(), 0).sample(2000))
    assert not any(choice.masked for plan in plans for choice in plan.choices)
    assert {plan.sources for plan in plans} == {(), ("a",), ("b",)}
    assert not any(plan.lenders and not plan.trains_layers for plan in plans)
    assert {(Action.NEW, Action.SHARE), (Action.SHARE, Action.NEW)} <= {
        tuple(choice.action for choice in plan.choices) for plan in plans
    }


def test_a_plans_probability_is_how_often_it_is_drawn():
    agent = Agent(new_policy(), usual_space(), 0)
    drawn, ranked = Counter(agent.sample(20_000)), agent.ranked()
    assert len(ranked) > 40
    for plan, probability in ranked.items():
        if plan.choices[0].sources:  # A network that is all new can be reached from any source.
            assert drawn[plan] / 20_000 == pytest.approx(probability, abs=0.004)


def test_it_tries_other_plans_only_where_it_is_in_doubt():
    policy, space = new_policy(), usual_space(heads=frozenset(), lenders=())
    policy.pointer.bias.data[9] = 20  # Any source is better than none, and both are alike.
    policy.action.bias.data[list(Action).index(Action.REUSE)] = 20
    (plan,) = Agent(policy, space, 0).propose(effort=1)
    assert plan == space.taking(*plan.sources, [Action.REUSE] * 2, head=False)
    policy.action.bias.data[list(Action).index(Action.SHARE)] = 20
    first, second = Agent(policy, space, 0).propose(effort=1)
    assert [one.action for one in first.choices] != [one.action for one in second.choices]


def test_it_goes_on_learning_in_step_with_the_evidence():
    space = usual_space()
    good, bad = (space.taking("a", [one] * 2, True) for one in (Action.SHARE, Action.REUSE))

    def odds_after(images):
        agent = Agent(new_policy(), space, 0)
        agent.learn({good: 1.0, bad: 0.5}, images)
        return agent.ranked()[good] / agent.ranked()[bad]

    assert odds_after(0) < odds_after(20) < odds_after(500)


def test_similarity_is_eq_1():
    found = similarity(np.array([np.log(3), 0.0]), np.array([0.0, np.log(3)]))
    assert found.cosine == 0
    assert found.divergence == pytest.approx(0.5 * np.log(3))
    assert found.distance == pytest.approx(np.sqrt(2) * np.log(3))
    assert similarity(np.ones(2), 2 * np.ones(2), "cosine") == Similarity(cosine=pytest.approx(1))
    assert similarity(np.ones(2), 2 * np.ones(2), "none") == Similarity()
