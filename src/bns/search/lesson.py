"""The images of one search, and how much each class counts."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from bns.core.images import Images

FOLDS = 2
"""Two half-size trainings cost one, and between them every image is a judge."""
_LEAST_SHARE = 0.5
"""Of an even share of the classes."""
_TOTAL_LIFT = 10
"""Divided among the rare classes: lifting a whole long tail costs too much accuracy."""


@dataclass(frozen=True, eq=False)
class Lesson:
    """Any leading part of `train` is a fair sample of it."""

    train: Images
    held_out: Images
    class_weights: Mapping[str, float] = field(default_factory=dict)
    """How much each training image of a class counts, where that is not one."""
    witnesses: Mapping[str, Images] = field(default_factory=dict)
    """Old tasks' held-out images."""
    lent: Images | None = None
    """Exemplars of tasks whose classes mean the same, for the plans that name lenders."""

    def folds(self) -> NDArray[np.int64]:
        """Each training image's fold. Every class is dealt out evenly, a group at a time."""
        groups = range(len(self.train)) if self.train.groups is None else self.train.groups.tolist()
        dealt: Counter[tuple[str, int]] = Counter()
        fold_of: dict[int, int] = {}
        for label, group in zip(self.train.labels, groups, strict=True):
            emptiest = min(range(FOLDS), key=lambda fold: dealt[label, fold])
            dealt[label, fold_of.setdefault(group, emptiest)] += 1
        return np.array([fold_of[group] for group in groups])


def lifts(labels: Iterable[str]) -> dict[str, float]:
    """Weights with which no class is so rare that ignoring it pays. Most are one."""
    counts = Counter(labels)
    least = _LEAST_SHARE * counts.total() / len(counts)
    most = 1 + _TOTAL_LIFT / max(1, sum(count < least for count in counts.values()))
    return {name: min(most, max(1.0, least / count)) for name, count in sorted(counts.items())}
