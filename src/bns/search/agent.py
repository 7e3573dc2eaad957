"""The agent: an LSTM that builds plans, and its training by REINFORCE.

It scores a source from that source's own features, so one agent serves any number of tasks.
Its output layers start at zero, and leave a prior that learning then corrects.
"""

from collections.abc import Sequence
from dataclasses import fields
from typing import Protocol

import torch
from torch import Tensor, nn

from bns.core.plan import Action, Choice, Plan
from bns.search.actions import Space
from bns.search.state import Similarity
from bns.training.hardware import seeded

_ACTIONS = tuple(Action)
_FEATURES = len(fields(Similarity))
_HIDDEN = 32
_RATE = 0.01
"""The paper has 1e-4 and 200 updates a task; here a task has a few."""

_ACTION_PRIOR = {Action.NEW: -2.0, Action.FUSE: -2.0, Action.ADAPT: -2.0}
_SOURCE_PRIOR = Similarity(cosine=0.5, probe=1.5)
_STAY_PRIOR = 3.0
"""Layers from unrelated networks seldom fit together."""
_MASK_PRIOR = -2.0
"""The priors are logits. They favour taking layers whole from the source with the best probe."""


class Sampler(Protocol):
    def sample(self, count: int) -> list[Plan]: ...

    def reinforce(self, rewards: Sequence[float]) -> None:
        """Hears what the plans of the last sample earned."""


class Policy(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed_choice = nn.Embedding(2 * len(_ACTIONS) + 1, _HIDDEN, padding_idx=0)
        self.embed_source = nn.Linear(2 * _FEATURES, _HIDDEN)
        self.lstm = nn.LSTMCell(2 * _HIDDEN + 2, _HIDDEN)
        self.action = _biased([_ACTION_PRIOR.get(action, 0.0) for action in _ACTIONS])
        self.pointer = _biased([*_SOURCE_PRIOR.features(), *[0.0] * _FEATURES, _STAY_PRIOR])
        self.mask = _biased([0.0, _MASK_PRIOR])
        self.inherit = _biased([0.0, 1.0])

    def sample(self, space: Space, generator: torch.Generator) -> tuple[Plan, Tensor]:
        """One episode: a plan, and the logarithm of its probability."""
        log_probabilities = []

        def draw(logits: Tensor) -> int:
            index = int(torch.multinomial(logits.detach().softmax(0), 1, generator=generator))
            log_probabilities.append(logits.log_softmax(0)[index])
            return index

        names = tuple(space.state)
        state_KF = _state(space)
        sources_KH = self.embed_source(state_KF).tanh()
        context_H = sources_KH.sum(0) / max(1, len(names))
        previous_H = self.embed_choice.weight[0]
        memory, source, choices = None, None, []
        for depth, step in enumerate(space.steps):
            where_2 = torch.tensor([depth / len(space.steps), step.share])
            memory = self.lstm(torch.cat([context_H, previous_H, where_2]), memory)
            hidden_H = memory[0]
            offered = [_ACTIONS.index(action) for action in step.actions]
            action = step.actions[draw(self.action(hidden_H)[offered])]
            taken: tuple[str, ...] = names if action is Action.FUSE else ()
            if action not in (Action.NEW, Action.FUSE):
                stay_K1 = torch.tensor([[float(k == source)] for k in range(len(names))])
                source = draw(torch.cat([state_KF, stay_K1], 1) @ self.pointer(hidden_H))
                taken, context_H = (names[source],), sources_KH[source]
            masked = draw(self.mask(hidden_H))
            choices.append(Choice(action, taken, bool(masked)))
            previous_H = self.embed_choice.weight[1 + 2 * _ACTIONS.index(action) + masked]
        head = None
        if source is not None and names[source] in space.heads:
            memory = self.lstm(torch.cat([context_H, previous_H, torch.tensor([1.0, 0.0])]), memory)
            head = names[source] if draw(self.inherit(memory[0])) else None
        return space.plan(choices, head), torch.stack(log_probabilities).sum()


def new_policy(*, priors: bool = True, seed: int = 0) -> Policy:
    """Without its priors, a policy starts by drawing every choice evenly."""
    with seeded(seed):
        policy = Policy()
    for layer in () if priors else (policy.action, policy.pointer, policy.mask, policy.inherit):
        nn.init.zeros_(layer.bias)
    return policy


def policy_loss(log_probabilities_E: Tensor, rewards_E: Tensor) -> Tensor:
    """Eq. 8, REINFORCE, over E episodes."""
    return -(rewards_E.float() * log_probabilities_E).mean()


class Agent:
    """A policy at work on one task. At a rate of 0 it only samples."""

    def __init__(
        self, policy: Policy, space: Space, seed: int, rate: float = _RATE, baseline: bool = True
    ) -> None:
        self._policy, self._space, self._baseline = policy, space, baseline
        self._generator = torch.Generator().manual_seed(seed)
        self._optimiser = torch.optim.Adam(policy.parameters(), rate)
        self._rewards: list[float] = []

    def sample(self, count: int) -> list[Plan]:
        episodes = [self._policy.sample(self._space, self._generator) for _ in range(count)]
        plans, self._log_probabilities = zip(*episodes, strict=True)
        return list(plans)

    def reinforce(self, rewards: Sequence[float]) -> None:
        """The baseline and the scale are those of the task's rewards so far: all can be near 1."""
        self._rewards += rewards
        known = torch.tensor(self._rewards, dtype=torch.float64)
        rewards_E = known[-len(rewards) :]
        if self._baseline:
            rewards_E = (rewards_E - known.mean()) / (known.std(correction=0) + 1e-9)
        self._optimiser.zero_grad()
        policy_loss(torch.stack(self._log_probabilities), rewards_E).backward()
        self._optimiser.step()


def _state(space: Space) -> Tensor:
    """Each source's features twice: beside the other sources', and on a fixed scale."""
    rows = [one.features() for one in space.state.values()]
    raw_KF = torch.tensor(rows).reshape(-1, _FEATURES)
    centred_KF = raw_KF - raw_KF.mean(0)
    relative_KF = centred_KF / (centred_KF.square().mean(0).sqrt() + 0.01)
    return torch.cat([relative_KF, raw_KF.asinh()], 1)


def _biased(prior: Sequence[float]) -> nn.Linear:
    layer = nn.Linear(_HIDDEN, len(prior))
    nn.init.zeros_(layer.weight)
    layer.bias = nn.Parameter(torch.tensor(prior))
    return layer
