"""Training against the clock."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from bns.training.recipe import Recipe

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Hurried(Recipe):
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
