"""The paper's own form: five actions, and one trunk that serves every task and so can forget."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from bns.core.plan import Action, Choice, Materials, Plan, Source
from bns.core.route import Route
from bns.core.schedule import COMPARE, TRY, Rung, Schedule
from bns.search.actions import Space, make_space
from bns.search.observation import ALL_ACTIONS
from bns.search.policy import Policy, new_policy
from bns.search.reward import Comparison, Result, Reward
from bns.search.state import State
from bns.search.trial import Outcome
from bns.training.objective import Floats, are_right
from bns.training.recipe import Recipe

ACTIONS = (Action.NEW, Action.FUSE, Action.REUSE, Action.ADAPT)
"""Each may be masked, which is the fifth."""
BETA = 0.003
"""The paper's."""
_SPARSITY, _PACE = 0.1, 2.5
"""The penalty and the multiple of the usual rate that tuning most often gives our HAT."""


def trunk_of(name: str, route: Route) -> Source:
    """A task as a source. Its gates, adapters and head stay its own."""
    return Source(name, tuple(replace(one, adapter=None, gate=None) for one in route.layers), None)


def space(materials: Materials, state: State) -> Space:
    return replace(make_space(materials, state, ACTIONS), mixes=True)


def first_policy() -> Policy:
    """With few updates a task, it needs priors: unmasked reuse of one similar source."""
    policy = new_policy()
    policy.action.bias.data[ALL_ACTIONS.index(Action.REUSE)] = 2.0
    policy.pointer.bias.data[[0, -1]] = 3.0
    policy.mask.bias.data[1] = -2.0
    return policy


def recipe(usual: Recipe) -> Recipe:
    return replace(usual, gated_pace=_PACE, sparsity=_SPARSITY)


def schedule(effort: float) -> Schedule:
    trying = replace(TRY, keep=3, updates=max(1, round(3 * min(effort, 1))), episodes=4)
    return trying, replace(COMPARE, keep=1), Rung("training")


def default_plans(space: Space) -> list[Plan]:
    """The incumbent masks every layer, as HAT does, unless the task continues the earlier ones.

    What such tasks gain from each other is too little for one task's held-out images to show.
    A first task is not searched.
    """
    state = space.state
    if not state:
        return [space.uniform(Choice(Action.NEW, masked=True))]
    latest = tuple(name for name in state if state[name].latest)[:1] or tuple(state)[:1]
    nearest = (max(state, key=lambda name: state[name].cosine),)
    # Once old tasks have claimed a layer, an adapter is all that a new one can train there.
    adapted = [
        Choice(Action.ADAPT if Action.ADAPT in step.actions else Action.REUSE, latest, masked=True)
        for step in space.steps
    ]
    free = Choice(Action.REUSE, latest)
    by_masks = [space.plan(adapted), space.plan([*adapted[:-1], free]), space.uniform(free)]
    others = map(space.uniform, (Choice(Action.REUSE, nearest), Choice(Action.NEW)))
    return [*(reversed(by_masks) if space.continues else by_masks), *others]


def reward(
    retained: Iterable[float], learned: Iterable[float], now: float, previous: float, least: float
) -> float:
    """Eq. 3 to 5, from held-out accuracies. No ratio divides by less than `least`.

    Old tasks' are `retained` on the candidate's trunk, and were `learned` at first. The new task's
    is `now`, and was `previous` with the candidate before.
    """
    shares = [new / max(old, least) for new, old in zip(retained, learned, strict=True)]
    return float(np.mean(shares or [1.0]) + BETA * now / max(previous, least))


@dataclass
class PaperReward(Reward):
    learned: tuple[float, ...] = ()
    literal: bool = False
    """Any lead in the reward itself wins. Otherwise it takes one in the tasks' mean accuracy."""
    _previous: float | None = None

    def __call__(self, outcome: Outcome) -> float:
        now = outcome.accuracy
        previous, self._previous = now if self._previous is None else self._previous, now
        retained = map(fmean, outcome.retained)
        return reward(retained, self.learned, now, previous, 1 / len(outcome.targets_N))

    def compare(self, challenger: Result, incumbent: Result) -> Comparison:
        if self.literal:
            return Comparison(np.array([challenger.reward - incumbent.reward]))
        return Comparison(_credits(challenger.outcome) - _credits(incumbent.outcome))


def _credits(outcome: Outcome) -> Floats:
    """One for each held-out image of every task. Their mean is the tasks' mean accuracy."""
    tasks = [*map(np.array, outcome.retained), are_right(outcome.logits_NC, outcome.targets_N)]
    shares_M = np.concatenate([right / len(right) for right in tasks])
    return shares_M * (len(shares_M) / len(tasks))
