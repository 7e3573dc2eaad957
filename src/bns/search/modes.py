"""What differs between the default mode and the paper's: actions, first plans and reward."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from bns.core.images import Images
from bns.core.plan import PRETRAINED, Action, Choice, Materials, Plan
from bns.core.records import Origin
from bns.core.route import Route
from bns.networks.stages import StageShape, stage_shapes
from bns.search.evidence import Floats, costs, standard_error
from bns.search.lesson import lifts
from bns.search.space import Space
from bns.search.state import Kinship
from bns.search.trial import Outcome, Trial

SIZE_CHARGE = 0.05
"""Storing a whole new network must lower the held-out cost by about this share."""
BETA = 0.003
_PROBE_NOISE = 0.02
_ENOUGH_TO_TEACH = 500
"""Training images."""
_WAIVED_THRIFT = 10
_LARGE_SHARE = 0.25
"""Of the trunk's parameters."""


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


@dataclass(frozen=True)
class DefaultMode:
    """Old tasks keep their routes, so only the new task's quality and the growth are at stake."""

    charge: float
    """For each parameter that the model gains."""
    lifts_C: Floats

    def actions(self, shape: StageShape) -> tuple[Action, ...]:
        return tuple(a for a in Action if shape.convolutional or a is not Action.ADAPT)

    def obvious_plans(self, space: Space) -> list[Plan]:
        sources, steps = space.sources, space.steps
        # The latest may carry the learning of all the others, so it wins a near tie.
        promise = {name: one.probe + _PROBE_NOISE * one.latest for name, one in sources.items()}
        nearest = sorted(sources, key=lambda name: -promise[name])[:1]
        latest = [name for name in sources if sources[name].latest]

        def adapting(which: Iterable[bool]) -> list[Action]:
            return [Action.SHARE_ADAPT if adapted else Action.REUSE for adapted in which]

        shared, reused = [Action.SHARE] * len(steps), [Action.REUSE] * len(steps)
        if PRETRAINED in sources:
            return [space.from_source(name, shared) for name in (PRETRAINED, *nearest)]
        # Above convolutions, dense layers hold nearly all the weights and little of the task.
        usual = adapting(steps[0].convolutional and not step.convolutional for step in steps)
        light = adapting(step.share > _LARGE_SHARE for step in steps)
        pairs = [(name, actions) for name in nearest for actions in (usual, reused, light, shared)]
        pairs += [(name, usual) for name in latest]
        plans = [space.from_source(*pair) for pair in pairs]
        borrowing = [replace(plan, lenders=space.lenders) for plan in plans[:1]]
        return [*borrowing, *plans, space.uniform(Choice(Action.NEW))]

    def complete(self, trial: Trial) -> Trial:
        return trial

    def reward(self, outcome: Outcome) -> float:
        return self.merit(outcome)

    def merit(self, outcome: Outcome) -> float:
        """The logarithm makes the charge mean the same at 60% accuracy and at 99.9%."""
        return -math.log(self._cost(outcome)) - self.charge * outcome.growth

    def displaces(self, challenger: Outcome, incumbent: Outcome) -> bool:
        """It must lead by a standard error. If it is smaller, by as little as half of one.

        Where size is free, a smaller one needs two: what it leaves untrained, later tasks lack.
        """
        noise = standard_error(self._costs(challenger) - self._costs(incumbent))
        ratio = float(np.clip(challenger.growth / incumbent.growth, 0.5, 1))
        margin = (ratio if self.charge else 1 / ratio) * noise / self._cost(incumbent)
        return self.merit(challenger) - self.merit(incumbent) > margin

    def _costs(self, outcome: Outcome) -> Floats:
        weights_N = self.lifts_C[outcome.targets_N]
        return costs(outcome.logits_NC, outcome.targets_N) * weights_N / weights_N.mean()

    def _cost(self, outcome: Outcome) -> float:
        # Differences far below one mistake say nothing about unseen images.
        return float(self._costs(outcome).mean()) + 0.5 / len(outcome.targets_N)


def default_mode(materials: Materials, held_out: Images, thrift: float = 1.0) -> DefaultMode:
    trunk = sum(shape.parameters for shape in stage_shapes(materials.architecture))
    lifted = lifts(held_out.labels)
    lifts_C = np.array([lifted.get(name, 1.0) for name in materials.classes])
    return DefaultMode(thrift * SIZE_CHARGE / trunk, lifts_C)


def thrift_among(sources: Mapping[str, Kinship], images: int, asked: float) -> float:
    """Sizeable tasks that are alike keep one trunk between them, by `refresh`.

    Training it further then costs no storage and serves them all, so the charge is waived.
    """
    alike = PRETRAINED not in sources and any(one.head_fits for one in sources.values())
    return max(0.0, asked - _WAIVED_THRIFT) if alike and images >= _ENOUGH_TO_TEACH else asked


class PaperMode:
    """One trunk serves every task, so a candidate is also judged by what old tasks retain."""

    def __init__(self, old: Sequence[tuple[str, Origin]]) -> None:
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
        least = 1 / len(outcome.targets_N)
        pairs = zip(outcome.retained, self._learned, strict=True)
        retention = np.mean([now / max(then, least) for now, then in pairs] or [1.0])
        accuracy = outcome.accuracy
        previous = accuracy if self._previous is None else self._previous
        self._previous = accuracy
        return float(retention + BETA * accuracy / max(previous, least))

    def merit(self, outcome: Outcome) -> float:
        return float(np.mean([*outcome.retained, outcome.accuracy]))

    def displaces(self, challenger: Outcome, incumbent: Outcome) -> bool:
        return self.merit(challenger) > self.merit(incumbent)
