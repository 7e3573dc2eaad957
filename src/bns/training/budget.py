"""`--budget`: how much training fits in the time that is left, and training against the clock."""

import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import nn

from bns.training.fit import fit
from bns.training.hardware import mixed_precision, place
from bns.training.recipe import Recipe

T = TypeVar("T")

_TRIAL_SECONDS, _STORING_SECONDS = 0.15, 1.0
"""What building a network and committing a task take, whatever the images."""


@dataclass(frozen=True)
class Budget:
    deadline: float = math.inf
    """By `time.monotonic`."""
    answering: float = 0.0
    training: float = 0.0
    """Seconds for one image: to answer it, and to train on it once."""
    held_out: int = 0
    """How many images judge each trial, and then the stored task."""

    def spare(self, trials: float = 0, trained: float = 0, answered: float = 0) -> float:
        """The seconds that would be left after these trials, with this many images in all."""
        answered += (trials + 1) * self.held_out
        needed = trained * self.training + answered * self.answering + trials * _TRIAL_SECONDS
        return self.deadline - time.monotonic() - needed - _STORING_SECONDS

    def spent_since(self, start: float) -> float:
        """As a share of the time that there was then."""
        now = time.monotonic()
        return (now - start) / (self.deadline - start) if now < self.deadline else 1.0


def time_steps(
    network: nn.Sequential, frozen: int, x: torch.Tensor, recipe: Recipe
) -> tuple[float, float]:
    """`Budget.answering` and `Budget.training`, where the first `frozen` layers are cached."""
    network, marks = place(network, x.device).eval(), []
    top = network[frozen:]

    def mark(step: int = 0) -> None:
        torch.zeros(1, device=x.device).item()  # Waits for the device.
        marks.append(time.perf_counter())

    # The first pass and the first step set things up, so neither is timed.
    with torch.no_grad(), mixed_precision(x.device):
        top(features := network[:frozen](x))
        mark()
        network(x)
        mark()
    fit(
        top,
        [(features, x)] * 3,
        recipe,
        3,
        loss=lambda x, _: top(x).square().mean(),
        after_step=mark,
    )
    return (marks[1] - marks[0]) / len(x), (marks[4] - marks[2]) / 2 / len(x)


@dataclass(frozen=True, kw_only=True)
class TimeLimited(Recipe):
    """Its schedule keeps up with the clock, so a training that is cut short still cools down."""

    start: float
    """By `time.monotonic`."""
    seconds: float

    @property
    def spent(self) -> float:
        return (time.monotonic() - self.start) / max(self.seconds, 1e-9)

    def rate_at(self, step: float, steps: int) -> float:
        return super().rate_at(min(max(step, self.spent * steps - 1), steps - 1), steps)

    def in_time(self, batches: Iterable[T]) -> Iterator[T]:
        for batch in batches:
            yield batch
            if self.spent >= 1:
                return
