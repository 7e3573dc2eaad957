"""The LSTM that builds plans, and its training by REINFORCE (Eq. 8).

It scores a source from that source's own features, so one agent serves any number of tasks.
Its output layers start at zero, and leave a prior that learning then corrects.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import torch
from torch import Tensor, nn

from bns.core.plan import Action, Choice, Plan
from bns.search.space import Space
from bns.search.state import Kinship

_ACTIONS = tuple(Action)
_FEATURES = len(fields(Kinship))
_HIDDEN = 32
_RATE = 0.01
"""The paper has 1e-4 and 200 updates a task; here a task has a few."""

_ACTION_PRIOR = {Action.NEW: -2.0, Action.FUSE: -2.0, Action.ADAPT: -2.0}
_SOURCE_PRIOR = Kinship(cosine=0.5, probe=1.5)
_STAY_PRIOR = 3.0
"""Layers from unrelated networks seldom fit together."""
_MASK_PRIOR = -2.0


@dataclass(frozen=True, eq=False)
class Episode:
    plan: Plan
    log_probability: Tensor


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

    def sample(self, space: Space, generator: torch.Generator) -> Episode:
        log_probabilities = []

        def draw(logits: Tensor) -> int:
            index = int(torch.multinomial(logits.detach().softmax(0), 1, generator=generator))
            log_probabilities.append(logits.log_softmax(0)[index])
            return index

        names = tuple(space.sources)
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
        return Episode(space.plan(tuple(choices), head), torch.stack(log_probabilities).sum())


class Proposer:
    """Proposes nothing, which leaves the obvious plans."""

    def propose(self, space: Space, count: int) -> list[Episode]:
        return []

    def reinforce(self, episodes: Sequence[Episode], rewards: Sequence[float]) -> None:
        """Hears what the episodes' plans earned."""


class Agent(Proposer):
    """A policy at work on one task."""

    def __init__(self, policy: Policy, seed: int) -> None:
        self.policy = policy
        self._generator = torch.Generator().manual_seed(seed)
        self._optimiser = torch.optim.Adam(policy.parameters(), _RATE)
        self._rewards: list[float] = []

    def propose(self, space: Space, count: int) -> list[Episode]:
        return [self.policy.sample(space, self._generator) for _ in range(count)]

    def reinforce(self, episodes: Sequence[Episode], rewards: Sequence[float]) -> None:
        """The baseline and the scale are those of the recent rewards: all can be near 1."""
        self._rewards += rewards
        recent = torch.tensor(self._rewards[-32:], dtype=torch.float64)
        advantage_E = (recent[-len(rewards) :] - recent.mean()) / (recent.std(correction=0) + 1e-9)
        log_probability_E = torch.stack([episode.log_probability for episode in episodes])
        self._optimiser.zero_grad()
        (-(advantage_E.float() * log_probability_E).mean()).backward()
        self._optimiser.step()


def _state(space: Space) -> Tensor:
    """Each source's features twice: beside the other sources', and on a fixed scale."""
    rows = [kinship.features() for kinship in space.sources.values()]
    raw_KF = torch.tensor(rows).reshape(-1, _FEATURES)
    centred_KF = raw_KF - raw_KF.mean(0)
    relative_KF = centred_KF / (centred_KF.square().mean(0).sqrt() + 0.01)
    return torch.cat([relative_KF, raw_KF.asinh()], 1)


def _biased(prior: Sequence[float]) -> nn.Linear:
    layer = nn.Linear(_HIDDEN, len(prior))
    nn.init.zeros_(layer.weight)
    layer.bias = nn.Parameter(torch.tensor(prior))
    return layer
