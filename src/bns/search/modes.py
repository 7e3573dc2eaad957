"""What differs between the default mode and the paper's: actions, first plans and reward."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from bns.core.images import Images
from bns.core.plan import PRETRAINED, Action, Choice, Materials, Plan
from bns.core.records import Origin
from bns.core.route import Route
from bns.networks.stages import StageShape, stage_shapes
from bns.search.evidence import Targets, costs, standard_error
from bns.search.space import Space
from bns.search.trial import Outcome, Trial

SIZE_CHARGE = 0.05
"""Storing a whole new network must lower the held-out cost by about this share."""
BETA = 0.003


class Mode(Protocol):
    def actions(self, shape: StageShape) -> tuple[Action, ...]: ...

    def obvious_plans(self, space: Space) -> list[Plan]:
        """The first of them is the plan to beat."""

    def complete(self, trial: Trial) -> Trial:
        """The trial, with what else this mode needs to know of it."""

    def reward(self, outcome: Outcome) -> float:
        """What the agent learns from. Asked once for each candidate, in order."""

    def merit(self, outcome: Outcome) -> float:
        """What candidates are ranked by."""

    def displaces(self, challenger: Outcome, incumbent: Outcome) -> bool: ...


class DefaultMode:
    """Old tasks keep their routes, so only the new task's quality and the growth are at stake."""

    def __init__(self, targets_N: Targets, trunk_parameters: int) -> None:
        self._targets_N = targets_N
        self._trunk_parameters = trunk_parameters

    def actions(self, shape: StageShape) -> tuple[Action, ...]:
        return tuple(a for a in Action if shape.convolutional or a is not Action.ADAPT)

    def obvious_plans(self, space: Space) -> list[Plan]:
        def all_from(name: str, action: Action) -> Plan:
            head_source = name if space.sources[name].head_fits else None
            return space.uniform(Choice(action, (name,)), head_source)

        sources = space.sources
        nearest = sorted(sources, key=lambda name: -sources[name].probe)[:1]
        latest = [name for name in sources if sources[name].latest]
        both = (Action.REUSE, Action.SHARE)
        plans = [all_from(name, action) for name in nearest + latest for action in both]
        if PRETRAINED in sources:
            return [all_from(PRETRAINED, action) for action in reversed(both)] + plans
        return [*plans, space.uniform(Choice(Action.NEW))]

    def complete(self, trial: Trial) -> Trial:
        return trial

    def reward(self, outcome: Outcome) -> float:
        return self.merit(outcome)

    def merit(self, outcome: Outcome) -> float:
        """The logarithm makes the charge mean the same at 60% accuracy and at 99.9%."""
        charge = SIZE_CHARGE * outcome.growth / self._trunk_parameters
        return -math.log(self._cost(outcome)) - charge

    def displaces(self, challenger: Outcome, incumbent: Outcome) -> bool:
        """It must lead by a standard error, or by as little as half of one if it is smaller."""
        theirs_N, ours_N = (costs(o.logits_NC, self._targets_N) for o in (challenger, incumbent))
        noise = standard_error(theirs_N - ours_N) / self._cost(incumbent)
        margin = noise * float(np.clip(challenger.growth / incumbent.growth, 0.5, 1))
        return self.merit(challenger) - self.merit(incumbent) > margin

    def _cost(self, outcome: Outcome) -> float:
        # Differences far below one mistake say nothing about unseen images.
        return float(costs(outcome.logits_NC, self._targets_N).mean()) + 0.5 / len(self._targets_N)


def default_mode(materials: Materials, held_out: Images) -> DefaultMode:
    trunk = sum(shape.parameters for shape in stage_shapes(materials.architecture))
    return DefaultMode(held_out.targets(materials.classes), trunk)


class PaperMode:
    """One trunk serves every task, so a candidate is also judged by what old tasks retain."""

    def __init__(self, targets_N: Targets, old: Sequence[tuple[str, Origin]]) -> None:
        self._targets_N = targets_N
        self._witnesses: tuple[tuple[str, Route], ...] = tuple((n, o.route) for n, o in old)
        self._learned = [origin.held_out.accuracy for _, origin in old]
        self._previous: float | None = None

    def actions(self, shape: StageShape) -> tuple[Action, ...]:
        adapt = (Action.ADAPT,) if shape.convolutional else ()
        return (Action.NEW, Action.FUSE, Action.REUSE, *adapt)

    def obvious_plans(self, space: Space) -> list[Plan]:
        sources = space.sources
        latest = [name for name in sources if sources[name].latest]
        nearest = sorted(sources, key=lambda name: -sources[name].cosine)[:1]
        choices = [Choice(Action.REUSE, (name,)) for name in latest + nearest]
        choices.append(Choice(Action.NEW))
        return [space.uniform(c) for c in (replace(choices[0], masked=True), *choices)]

    def complete(self, trial: Trial) -> Trial:
        return replace(trial, protects=True, witnesses=self._witnesses)

    def reward(self, outcome: Outcome) -> float:
        """Eq. 3 to 5. Neither ratio divides by less than one image's worth of accuracy."""
        least = 1 / len(self._targets_N)
        pairs = zip(outcome.retained, self._learned, strict=True)
        retention = np.mean([now / max(then, least) for now, then in pairs] or [1.0])
        accuracy = self._accuracy(outcome)
        previous = accuracy if self._previous is None else self._previous
        self._previous = accuracy
        return float(retention + BETA * accuracy / max(previous, least))

    def merit(self, outcome: Outcome) -> float:
        return float(np.mean([*outcome.retained, self._accuracy(outcome)]))

    def displaces(self, challenger: Outcome, incumbent: Outcome) -> bool:
        return self.merit(challenger) > self.merit(incumbent)

    def _accuracy(self, outcome: Outcome) -> float:
        return float(np.mean(outcome.logits_NC.argmax(1) == self._targets_N))
