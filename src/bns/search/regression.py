"""Decides whether an updated task is clearly worse than the version it would replace."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr

_LEVEL = 0.05
_CLASS_DROP = 0.2
"""A class may give up this much to new classes that resemble it."""

Flags = NDArray[np.bool_]
Labels = NDArray[np.object_]


@dataclass(frozen=True)
class Answers:
    classes: Sequence[str]
    logits_NC: NDArray[np.float32]

    def right(self, labels_N: Labels, among: Sequence[str] | None = None) -> Flags:
        allowed_C = np.isin(self.classes, self.classes if among is None else among)
        best_N = np.where(allowed_C, self.logits_NC, -np.inf).argmax(1)
        return np.array(self.classes, dtype=object)[best_N] == labels_N


def find_regression(old: Answers, new: Answers, labels_N: Labels, earlier_N: Flags) -> str | None:
    """Says what got worse, on the images that were held out before this update.

    The update's own held-out images cannot vouch for it: its mistakes are in their labels too.
    """
    before_N = old.right(labels_N)
    # More classes are harder to tell apart, which is no fault of the update.
    after_N = new.right(labels_N, among=old.classes)
    if _chance_of_no_loss(before_N[earlier_N], after_N[earlier_N]) < _LEVEL:
        return _describe("the images", before_N[earlier_N], after_N[earlier_N])
    after_N = new.right(labels_N)
    for name in old.classes:
        rows_N = earlier_N & (labels_N == name)
        before, after = before_N[rows_N], after_N[rows_N]
        clear = _chance_of_no_loss(before, after) < _LEVEL / len(old.classes)
        if clear and before.mean() - after.mean() > _CLASS_DROP:
            return _describe(f"the images of class {name!r}", before, after)
    return None


def _chance_of_no_loss(before_N: Flags, after_N: Flags) -> float:
    """McNemar's exact test, one-sided."""
    lost, won = int((before_N & ~after_N).sum()), int((after_N & ~before_N).sum())
    return float(bdtr(won, lost + won, 0.5))


def _describe(images: str, before_N: Flags, after_N: Flags) -> str:
    return (
        f"of {images} that were held out before, it gets {after_N.sum()} of {len(after_N)} right, "
        f"against {before_N.sum()}"
    )
