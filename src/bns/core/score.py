"""An accuracy that remembers how many images it rests on."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bns.core.route import Count

_Z_95 = 1.96


@dataclass(frozen=True)
class ClassScore:
    correct: Count
    images: Count
    answered: Count
    """How many images, of any class, were given this one."""

    def __post_init__(self) -> None:
        if self.correct > min(self.images, self.answered):
            raise ValueError(f"{self.correct} right of {self.images} is no score")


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
    def estimate(self) -> float:
        """Of the accuracy on unseen images, by Jeffreys' prior: a few right ones promise little."""
        return (self.correct + 0.5) / (self.images + 1)

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval, which stays honest for few images and near 100%."""
        z2 = _Z_95**2
        centre = (self.correct + z2 / 2) / (self.images + z2)
        spread = _Z_95 * math.sqrt(self.correct * (1 - self.accuracy) + z2 / 4)
        half = spread / (self.images + z2)
        return max(0.0, centre - half), min(1.0, centre + half)


def score_classes(
    targets_N: NDArray[np.integer], answers_N: NDArray[np.integer], classes: int
) -> tuple[ClassScore, ...]:
    counted = targets_N[targets_N == answers_N], targets_N, answers_N
    return tuple(
        map(ClassScore, *(np.bincount(one, minlength=classes).tolist() for one in counted))
    )
