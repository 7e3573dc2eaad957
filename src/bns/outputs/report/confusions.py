"""A confusion matrix that stays small, however many classes a task has."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

_MOST_CLASSES = 12


@dataclass(frozen=True)
class Confusions:
    classes: list[str]
    counts: list[list[int]]
    """A row for each label. Where classes are left out, a last column sums those answers."""
    commonest: list[tuple[tuple[str, str], int]]
    """Wrong pairs of label and answer, with their counts."""
    in_all: int
    """How many classes there are, shown or not."""


def tabulate(classes: Sequence[str], pairs: Counter[tuple[str, str]]) -> Confusions:
    """Keeps the classes of the commonest confusions."""
    # A test set may have other classes, and the labels of a multi-label task are sets of them.
    classes = list(dict.fromkeys([*classes, *sorted({name for pair in pairs for name in pair})]))
    wrong = [(pair, count) for pair, count in pairs.most_common() if pair[0] != pair[1]]
    by_interest = dict.fromkeys([*(name for pair, _ in wrong for name in pair), *classes])
    shown = sorted(list(by_interest)[:_MOST_CLASSES], key=classes.index)
    counts = [[pairs[label, answer] for answer in shown] for label in shown]
    if len(shown) < len(classes):
        for label, row in zip(shown, counts, strict=True):
            row.append(sum(pairs[label, answer] for answer in classes) - sum(row))
    return Confusions(shown, counts, wrong[:_MOST_CLASSES], len(classes))
