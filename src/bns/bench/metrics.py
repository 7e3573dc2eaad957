"""The paper's metrics (Eq. 9, 10), and what a difference over seeds is worth."""

import math
from collections.abc import Sequence
from statistics import mean, stdev

from scipy.special import stdtrit

Matrix = Sequence[Sequence[float]]


def metrics(accuracy: Matrix, independent: Sequence[float]) -> dict[str, float | None]:
    """BWT and F-ACC need each task's accuracy when it was new, which `joint` does not have."""
    last = accuracy[-1]
    new = [row[-1] for row in accuracy] if all(accuracy) else None
    return {
        "acc": mean(last),
        "bwt": mean(last[:-1]) - mean(new[:-1]) if new and new[1:] else None,
        "trans": mean(last) - mean(independent) if independent else None,
        "f_acc": mean(new) - mean(independent) if new and independent else None,
    }


def interval(differences: Sequence[float]) -> tuple[float, float] | None:
    """Student's 95% interval for their mean. One seed gives none."""
    count = len(differences)
    if count < 2:
        return None
    half = float(stdtrit(count - 1, 0.975)) * stdev(differences) / math.sqrt(count)
    return mean(differences) - half, mean(differences) + half
