"""The default mode's reward, and the one comparison by which any network replaces another."""

import math
from dataclasses import dataclass

import numpy as np

from bns.core.plan import Plan
from bns.search.trial import Outcome
from bns.training.objective import Floats, Objective, logit_scale, mean_cost
from bns.training.recipe import Recipe

SIZE_PRICE = 0.05
"""At a thrift of 1, a whole new network must lower the cost by this share."""


@dataclass(frozen=True, eq=False)
class Result:
    """A trained candidate."""

    plan: Plan
    recipe: Recipe
    outcome: Outcome
    reward: float = 0.0


@dataclass(frozen=True, eq=False)
class Comparison:
    gains_N: Floats
    """On each image that judges both networks, after the price of any added size."""

    @property
    def gain(self) -> float:
        return float(self.gains_N.sum() / max(1, len(self.gains_N)))

    @property
    def error(self) -> float:
        """The standard error of the gain."""
        count = len(self.gains_N)
        return float(self.gains_N.std() / math.sqrt(count - 1)) if count > 1 else 0.0

    def exceeds(self, z: float) -> bool:
        return self.gain > z * self.error


@dataclass
class Reward:
    """Old tasks keep their routes, so only the new task's cost and the growth are at stake."""

    objective: Objective
    price: float = 0.0
    """Of each added parameter, as a share of the cost."""

    @staticmethod
    def at_thrift(objective: Objective, thrift: float, network_parameters: int) -> "Reward":
        return Reward(objective, thrift * SIZE_PRICE / network_parameters)

    def __call__(self, outcome: Outcome) -> float:
        """What the agent learns from. The logarithm gives size one price at 60% and at 99.9%."""
        level = self.objective.level(outcome.logits_NC, outcome.targets_N)
        return -math.log(level) - self.price * outcome.added

    def compare(self, challenger: Result, incumbent: Result) -> Comparison:
        new, old = challenger.outcome, incumbent.outcome
        _, new_M, old_M = np.intersect1d(new.rows_N, old.rows_N, return_indices=True)
        targets_M = new.targets_N[new_M]
        # Both are made equally sure. At its own temperature, one that was lucky on a few images
        # would seem to gain on all.
        pair = [x_MC / logit_scale(x_MC) for x_MC in (new.logits_NC[new_M], old.logits_NC[old_M])]
        temperature = self.objective.calibrate(
            np.concatenate(pair), np.concatenate([targets_M] * 2)
        )
        after_M, before_M = (self.objective.costs(x_MC, targets_M, temperature) for x_MC in pair)
        charge = self.price * (new.added - old.added) * mean_cost(before_M)
        return Comparison(before_M - after_M - charge)

    def beats(self, challenger: Result, incumbent: Result) -> bool:
        """Held-out sets can be tiny, so a challenger must lead by a standard error."""
        return self.compare(challenger, incumbent).exceeds(1)
