"""Tries an old task on another's trunk, and weighs the evidence for moving it there."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bns.core.plan import Source
from bns.search.effort import choose_effort
from bns.search.evidence import Floats, best_temperature, chance_of_no_gain, costs
from bns.search.kinship import try_head
from bns.search.modes import SIZE_CHARGE
from bns.search.revision import continuation
from bns.search.rounds import Result
from bns.search.state import Kinship
from bns.search.trial import Trial
from bns.search.workbench import Workbench

_LEVEL = 0.05


@dataclass(frozen=True, eq=False)
class Move:
    result: Result
    """The source's whole trunk, under a head fitted to the task's exemplars."""
    before_NC: Floats
    """The task's present answers to the same held-out images."""
    freed: float
    """The share of a network that the model would no longer need."""

    @property
    def alike(self) -> bool:
        """Whether the source's classes mean what the task's do."""
        return self.result.plan.head_source is not None

    @property
    def accuracy_before(self) -> float:
        return float(np.mean(self.before_NC.argmax(1) == self.result.outcome.targets_N))

    @property
    def more_right(self) -> int:
        outcome = self.result.outcome
        return round((outcome.accuracy - self.accuracy_before) * len(outcome.targets_N))

    def gains(self) -> Floats:
        """For each image, with storage at the price that `learn` pays for it."""
        before_N, after_N = self._costs()
        return before_N - after_N + SIZE_CHARGE * self.freed * before_N.mean()

    def is_affordable(self, thrift: float) -> bool:
        """Whether it costs less than a whole network is worth, at the thrift above the default."""
        if thrift <= 1:
            return False
        before_N, after_N = self._costs()
        return after_N.mean() <= before_N.mean() * (1 + SIZE_CHARGE * (thrift - 1))

    def _costs(self) -> tuple[Floats, Floats]:
        after_NC, targets_N = self.result.outcome.logits_NC, self.result.outcome.targets_N
        # Both are made equally sure. At its own temperature, one that was lucky on a few images
        # would seem to gain on all.
        equalised = [logits / (logits.std(1).mean() or 1) for logits in (self.before_NC, after_NC)]
        temperature = best_temperature(np.concatenate(equalised), np.tile(targets_N, 2))
        before_N, after_N = (costs(logits, targets_N, temperature) for logits in equalised)
        return before_N, after_N


def fit_onto(workbench: Workbench, source: Source, judges_N: NDArray[np.bool_]) -> Result:
    """Its outcome covers only those held-out images that are `judges_N`."""
    plan = continuation(source, len(source.layers))
    if not try_head(workbench, source, Kinship()).head_fits:
        plan = replace(plan, head_source=None)
    materials = replace(workbench.materials, sources=(source,))
    effort = choose_effort(materials.architecture, len(workbench.lesson.train))
    trial = Trial(
        materials=materials, plan=plan, recipe=effort.recipe, rows=effort.rows, seed=0, final=True
    )
    whole = workbench.run(trial)
    logits_NC, targets_N = whole.logits_NC[judges_N], whole.targets_N[judges_N]
    judged = replace(whole, logits_NC=logits_NC, targets_N=targets_N)
    return Result(plan, judged, reward=0.0, flips=False)


def is_justified(move: Move, others: Sequence[Move], tries: int) -> bool:
    """Wrong at most one time in twenty, allowing for all the `tries` that could be made.

    `others` are the same move for tasks that are alike. Their images add to the evidence, but
    never move a task that would get fewer of its own right.
    """
    moves = [move, *others]
    # Surer answers to the same images are no reason to move.
    worthwhile = sum(one.more_right for one in moves) > 0 or (move.freed > 0 and not others)
    doubt = chance_of_no_gain(np.concatenate([one.gains() for one in moves]))
    return move.more_right >= 0 and worthwhile and doubt < _LEVEL / tries
