"""`--budget`: how much training fits in the time that is left."""

import math
import time
from dataclasses import dataclass, field

import torch
from torch import nn

from bns.core.errors import BnsError
from bns.core.route import Architecture
from bns.networks.stages import is_pretrained, make_stages
from bns.search.effort import Effort
from bns.search.space import locked_depth
from bns.training.fit import fit
from bns.training.hardware import mixed_precision, place, seeded

_LEAST_TRAINING = 1 / 5
"""Of a full one. Less is not worth storing."""
_TRIAL_SECONDS, _STORING_SECONDS = 0.15, 1.0


@dataclass(frozen=True)
class Pace:
    """Seconds for each image."""

    answering: float = 0.0
    training: float = 0.0
    """In one epoch, of the layers that the search may change."""


@dataclass(frozen=True)
class Budget:
    deadline: float = math.inf
    """By `time.monotonic`."""
    pace: Pace = field(default_factory=Pace)
    held_out: int = 0
    """How many images judge each trial, and then the stored task."""

    @property
    def left(self) -> float:
        """Seconds for trials, with what follows them set aside."""
        return self.deadline - time.monotonic() - _STORING_SECONDS - self._judging

    def spent_since(self, start: float) -> float:
        """As a share of the time that there was then."""
        now = time.monotonic()
        return (now - start) / (self.deadline - start) if now < self.deadline else 1.0

    def covers(self, *trainings: Effort) -> bool:
        return sum(map(self._seconds, trainings)) <= self.left

    def allowance(self, trials: int) -> float | None:
        """The seconds that each of this many last trials may train for."""
        if self.deadline == math.inf:
            return None
        # A finalist also answers the mirror images.
        return max(0.0, self.left / trials - 2 * self._judging - _TRIAL_SECONDS)

    def require_one_training(self, architecture: Architecture, effort: Effort) -> None:
        epochs = math.ceil(_LEAST_TRAINING * effort.recipe.epochs)
        needed = self._seconds(effort.with_epochs(epochs))
        if is_pretrained(architecture):
            needed = effort.rows * self.pace.answering + self._judging
        if (short := needed - self.left) > 0:
            raise BnsError(
                f"--budget cannot cover one training on {effort.rows:,} images: it is about "
                f"{math.ceil(short):,} s short. Give more time, or a smaller --image-size."
            )

    @property
    def _judging(self) -> float:
        return self.held_out * self.pace.answering

    def _seconds(self, effort: Effort) -> float:
        training = effort.recipe.epochs * effort.rows * self.pace.training
        return training + self._judging + _TRIAL_SECONDS


UNLIMITED = Budget()


def measure_pace(architecture: Architecture, effort: Effort, device: torch.device) -> Pace:
    """From a few steps on random weights, so that a refusal need not wait for the images."""
    recipe, depth = effort.recipe, locked_depth(architecture)
    with seeded(0):
        network = place(nn.Sequential(*make_stages(architecture)), device).eval()
        side = architecture.size
        x = torch.rand(recipe.batch, architecture.channels, side, side).to(device)
        top, marks = network[depth:], []

        def mark(step: int = 0) -> None:
            torch.zeros(1, device=device).item()  # Waits for the device.
            marks.append(time.perf_counter())

        with torch.no_grad(), mixed_precision(device):
            features = network[:depth](x)
            mark()
            network(x)
            mark()
        steps = [(features, x)] * 3
        fit(top, steps, recipe, 3, loss=lambda x, _: top(x).square().mean(), after_step=mark)
    # The first step sets things up.
    return Pace((marks[1] - marks[0]) / len(x), (marks[4] - marks[2]) / 2 / len(x))
