"""A task's state as the tensors that the policy reads, and plans as its rows of decisions.

There are E episodes, K sources (of which the first stands for none), D steps and A actions.
"""

import math
from collections.abc import Sequence
from statistics import fmean, pstdev
from typing import NamedTuple

import torch
from torch import Tensor

from bns.core.plan import Action, Choice, Plan
from bns.search.actions import Space
from bns.search.state import Similarity

ALL_ACTIONS = tuple(Action)
SOURCE_FEATURES, STEP_FEATURES = 15, 7


class Observation(NamedTuple):
    sources_EKF: Tensor
    """The task beside each source. The first feature is the cosine."""
    steps_EKDG: Tensor
    """How each source's layer at each step suits the task."""
    offered_EK: Tensor
    actions_EKDA: Tensor
    heads_EK: Tensor
    replays_EK: Tensor
    """These four tell what may be chosen."""

    def repeated(self, count: int) -> "Observation":
        return Observation(*(x.expand(count, *x.shape[1:]) for x in self))


def observe(space: Space, slots: int = 0) -> Observation:
    """Of one episode, with unused sources added until there are `slots`."""
    names: list[str | None] = [None, *space.state]
    offered = [not (space.mixes and space.state), *[True] * len(space.state)]
    names += [None] * (slots - len(names))
    known = [space.state[name] if name else Similarity() for name in names]
    actions = [
        [[a in step.actions and (bool(name) or a == "new") for a in ALL_ACTIONS] for step in steps]
        for name, steps in ((name, space.steps) for name in names)
    ]
    parts = (
        [_source_features(space, one) for one in known],
        [_step_features(space, one) for one in known],
        offered + [False] * (len(names) - len(offered)),
        actions,
        [name in space.heads for name in names],
        [name in space.lenders for name in names],
    )
    return Observation(*(torch.tensor([part]) for part in parts))


def _source_features(space: Space, source: Similarity) -> list[float]:
    """Each is about 0 for a usual task, and varies by about 1."""
    needs, gain = space.needs, _gains(space, source)[-1]
    others = space.state.values() if source in space.state.values() else [source]
    best = max(_gains(space, other)[-1] for other in others)
    is_source = source.experience > 0
    return [
        4 * (source.cosine - 0.75) if source.cosine else 0.0,
        _among([one.divergence for one in others], source.divergence),
        _among([one.distance for one in others], source.distance),
        math.tanh(2 * gain),
        math.tanh(5 * (gain - best)),
        math.log(source.probes[-1] / 0.3) / 2 if source.probes else 0.0,
        2 * source.head,
        float(source.same_classes),
        math.tanh(math.log(source.experience / needs.images) / 3) * 2 if is_source else 0.0,
        float(is_source),
        3 * space.shortfall(source) * source.same_classes,
        math.tanh(math.log(needs.images / 300) / 3) * 2,
        math.log(needs.classes / 6) / 2,
        math.tanh(math.log(needs.steps / 150) / 3) * 2,
        math.log1p(needs.thrift) - 0.7,
    ]


def _among(values: list[float], value: float) -> float:
    """For a measure whose scale depends on the encoder."""
    return (value - fmean(values)) / (pstdev(values) + fmean(values) / 10 + 1e-9)


def _step_features(space: Space, source: Similarity) -> list[list[float]]:
    gains, rows = [0.0, *_gains(space, source)], []
    for depth, step in enumerate(space.steps):
        before, here = gains[depth : depth + 2]
        fits = (math.tanh(3 * x) for x in (here, here - before, gains[-1] - here))
        ends = depth == 0, depth == len(space.steps) - 1
        rows.append([*fits, *map(float, ends), 2 * step.share, float(step.convolutional)])
    return rows


def _gains(space: Space, source: Similarity) -> list[float]:
    """For each step, how far the source's probe is ahead of one on the pixels."""
    costs, plain = source.probes[-len(space.steps) :], space.needs.probe
    gains = [math.log(plain / cost) for cost in costs] if plain and costs else [0.0]
    return gains[:1] * (len(space.steps) - len(gains)) + gains


def as_plan(space: Space, decisions: Sequence[int]) -> Plan:
    """A source, an action and a mask for each step; then whether to inherit, and to replay."""
    names, (*layers, inherits, replays) = ("", *space.state), decisions
    choices = []
    for source, index, masked in zip(layers[::3], layers[1::3], layers[2::3], strict=True):
        taken = {Action.NEW: (), Action.FUSE: names[1:]}.get(ALL_ACTIONS[index], (names[source],))
        choices.append(Choice(ALL_ACTIONS[index], taken, bool(masked)))
    return space.plan(choices, names[layers[-3]] if inherits else None, bool(replays))


def as_decisions(space: Space, plan: Plan) -> list[int]:
    """The reverse, in a space that does not mix sources."""
    choices = plan.choices[space.locked :]
    taken = [*(name for choice in choices for name in choice.sources), plan.head_source]
    source = [None, *space.state].index(taken[0])
    layers = (x for choice in choices for x in (source, ALL_ACTIONS.index(choice.action), 0))
    return [*layers, int(bool(plan.head_source)), int(bool(plan.lenders))]
