"""The agent: a policy at work on one task."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import torch

from bns.core.plan import Action, Plan
from bns.search.actions import Space
from bns.search.observation import as_decisions, as_plan, observe
from bns.search.policy import Policy, listed_loss, policy_loss

_RATE = 0.01
"""The paper has 1e-4 and 200 updates a task; here a task has a few."""
_DRAWS = 512
"""Enough to meet every plan that is likely."""
_DOUBT = 0.8
"""At the usual effort, a plan is tried too if it is at least this likely beside the first."""
_LESSON_RATE, _LESSON_IMAGES = 0.1, 500
"""A task with this many held-out images teaches a trained policy in full."""


class Sampler(Protocol):
    def sample(self, count: int) -> list[Plan]: ...

    def reinforce(self, rewards: Sequence[float]) -> None:
        """Hears what the plans of the last sample earned."""


class Agent:
    """At a rate of 0 it only samples."""

    def __init__(
        self, policy: Policy, space: Space, seed: int, rate: float = _RATE, baseline: bool = True
    ) -> None:
        self._policy, self._space, self._baseline = policy, space, baseline
        self._seen, self._generator = observe(space), torch.Generator().manual_seed(seed)
        self._optimiser = torch.optim.Adam(policy.parameters(), rate)
        self._rewards: list[float] = []

    def sample(self, count: int) -> list[Plan]:
        seen, space = self._seen.repeated(count), self._space
        decisions_ET, self._log_probabilities_E = self._policy(seen, self._generator, space.mixes)
        return [as_plan(space, row) for row in decisions_ET.tolist()]

    def reinforce(self, rewards: Sequence[float]) -> None:
        """The baseline and the scale are those of the task's rewards so far: all can be near 1."""
        self._rewards += rewards
        known = torch.tensor(self._rewards, dtype=torch.float64)
        rewards_E = known[-len(rewards) :]
        if self._baseline:
            rewards_E = (rewards_E - known.mean()) / (known.std(correction=0) + 1e-9)
        self._optimiser.zero_grad()
        policy_loss(self._log_probabilities_E, rewards_E).backward()
        self._optimiser.step()

    @torch.no_grad()
    def ranked(self) -> dict[Plan, float]:
        """The likely plans with their probabilities, from the most likely on."""
        plans = list(dict.fromkeys(self.sample(_DRAWS)))
        pairs = zip(plans, self.log_probabilities(plans).exp().tolist(), strict=True)
        return dict(sorted(pairs, key=lambda pair: -pair[1]))

    def propose(self, effort: float) -> dict[Plan, float]:
        """The most likely plan, and then any of another kind that it is not sure to beat."""
        ranked = self.ranked()
        least = max(ranked.values()) * _DOUBT / max(1, effort) ** 2
        # Two sources are about as likely where they are alike, and so would their networks be.
        kinds: dict[tuple[Action, ...], Plan] = {}
        for plan in (plan for plan in ranked if ranked[plan] >= least):
            kinds.setdefault(tuple(choice.action for choice in plan.choices), plan)
        return {plan: ranked[plan] for plan in [*kinds.values()][: 1 + max(1, int(effort))]}

    def learn(self, rewards: Mapping[Plan, float], images: int) -> None:
        """From plans that were judged on this many images."""
        log_p_E = self.log_probabilities(list(rewards))
        self._policy.zero_grad()
        listed_loss(log_p_E, torch.tensor(list(rewards.values()))).backward()
        rate = _LESSON_RATE * min(1, images / _LESSON_IMAGES)
        torch.optim.SGD(self._policy.parameters(), rate).step()

    def log_probabilities(self, plans: Sequence[Plan]) -> torch.Tensor:
        decisions_ET = torch.tensor([as_decisions(self._space, plan) for plan in plans])
        return self._policy(self._seen.repeated(len(plans)), decisions_ET)[1]
