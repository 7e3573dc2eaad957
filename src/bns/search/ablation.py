"""Parts of the search that an experiment can take away, to see what each adds."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import nn

from bns.search.agent import Agent, Episode, Policy, Proposer
from bns.search.space import Space
from bns.search.state import Similarity
from bns.training.hardware import seeded


@dataclass(frozen=True, kw_only=True)
class Ablation:
    similarity: Similarity = "all"
    probe: bool = True
    """Whether sources are ranked, and described to the agent, by a probe of their features."""
    heads: bool = True
    """Whether a head may be inherited."""
    plans: Literal["agent", "random", "obvious"] = "agent"
    """What is tried beside the obvious plans."""

    def proposer(self, policy: Policy, seed: int) -> Proposer:
        if self.plans == "agent":
            return Agent(policy, seed)
        return Dice(seed) if self.plans == "random" else Proposer()


class Dice(Proposer):
    """Draws every choice evenly, and never learns."""

    def __init__(self, seed: int) -> None:
        self._generator = torch.Generator().manual_seed(seed)
        with seeded(0):
            self._policy = Policy().requires_grad_(False)
        for parameter in self._policy.parameters():
            nn.init.zeros_(parameter)

    def propose(self, space: Space, count: int) -> list[Episode]:
        return [self._policy.sample(space, self._generator) for _ in range(count)]
