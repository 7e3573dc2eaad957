"""How to train, as plain data."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, Self, TypeVar

T = TypeVar("T")

_WARM_UP = 0.2


@dataclass(frozen=True)
class Augmentation:
    shift: int = 0
    """The furthest that an image is moved, in pixels."""
    flip: bool = False

    def __bool__(self) -> bool:
        return self.flip or self.shift > 0


@dataclass(frozen=True, kw_only=True)
class Recipe:
    epochs: int
    batch: int
    rate: float
    """The peak of a triangular schedule."""
    optimiser: Literal["sgd", "adam"] = "sgd"
    momentum: float = 0.9
    max_gradient_norm: float = 5.0
    label_smoothing: float = 0.0
    anchor: float = 0.001
    """eta in Eq. 7."""
    sparsity: float = 0.0
    """HAT's price for the share of the unclaimed units that a task's gates open."""
    gated_pace: float = 1.0
    """The multiple of the rate for a network whose layers all have gates, which damp its steps."""
    augmentation: Augmentation = Augmentation()

    def with_gates(self, share_of_layers: float) -> Self:
        return replace(self, rate=self.rate * self.gated_pace**share_of_layers)

    def with_epochs(self, epochs: float) -> Self:
        return replace(self, epochs=max(1, round(epochs)))

    def with_flips(self) -> Self:
        return replace(self, augmentation=replace(self.augmentation, flip=True))

    def steps_per_epoch(self, images: int) -> int:
        return math.ceil(images / self.batch)

    def steps(self, images: int) -> int:
        return self.epochs * self.steps_per_epoch(images)

    def in_time(self, batches: Iterable[T]) -> Iterable[T]:
        """Those that there is time for."""
        return batches

    def rate_at(self, step: float, steps: int) -> float:
        done = (step + 0.5) / steps
        return self.rate * min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
