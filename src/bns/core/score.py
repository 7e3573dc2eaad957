"""An accuracy that remembers how many images it rests on."""

import math
from dataclasses import dataclass

from bns.core.route import Count

_Z_95 = 1.96


@dataclass(frozen=True)
class Score:
    correct: Count
    images: Count

    def __post_init__(self) -> None:
        if self.images < max(1, self.correct):
            raise ValueError(f"{self.correct} right of {self.images} is no score")

    @property
    def accuracy(self) -> float:
        return self.correct / self.images

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval, which stays honest for few images and near 100%."""
        z2 = _Z_95**2
        centre = (self.correct + z2 / 2) / (self.images + z2)
        spread = _Z_95 * math.sqrt(self.correct * (1 - self.accuracy) + z2 / 4)
        half = spread / (self.images + z2)
        return max(0.0, centre - half), min(1.0, centre + half)
