"""An accuracy that remembers how many images it rests on."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bns.core.label_sets import Labels, counts, split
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
    labels: Labels, answers: Labels, classes: Iterable[str], multi_label: bool
) -> tuple[ClassScore, ...]:
    right = Counter(
        name
        for label, answer in zip(labels, answers, strict=True)
        for name in {*split(label, multi_label)} & {*split(answer, multi_label)}
    )
    labelled, answered = counts(labels, multi_label), counts(answers, multi_label)
    return tuple(ClassScore(right[name], labelled[name], answered[name]) for name in classes)


def average_precisions(
    has_NC: NDArray[np.bool_], probabilities_NC: NDArray[np.floating]
) -> list[float | None]:
    """None for a class without images."""
    from sklearn.metrics import average_precision_score

    pairs = zip(has_NC.T, probabilities_NC.T, strict=True)
    return [float(average_precision_score(*pair)) if pair[0].any() else None for pair in pairs]


def mean_of_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if known else None
