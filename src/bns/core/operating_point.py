"""Where to put one class's threshold, from its probabilities for images of it and for others."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, expit, logit

from bns.core.route import USUAL_THRESHOLD

_TAIL = 0.025
_LEAST, _MOST = 1e-30, 1 - 1e-7

Probabilities = NDArray[np.floating]


def exact_interval(share: float, images: float) -> tuple[float, float]:
    """Clopper and Pearson's 95% interval, which never promises more than the images show."""
    hits, misses = share * images, (1 - share) * images
    low = betaincinv(hits, misses + 1, _TAIL) if share > 0 else 0
    high = betaincinv(hits + 1, misses, 1 - _TAIL) if share < 1 else 1
    return float(low), float(high)


def images_to_promise(recall: float) -> int:
    """The fewest that can, if none of them is missed."""
    return int(np.ceil(np.log(_TAIL) / np.log(recall)))


def threshold_for(
    recall: float, own_P: Probabilities, others_N: Probabilities, groups: int
) -> float:
    """The highest whose recall's interval lies above `recall`, or else the safest.

    The class's images count as `groups` independent ones. The safest misses none of them, and is
    never stricter than the usual threshold.
    """
    own_P, count = np.sort(own_P).astype(np.float64), len(own_P)
    hits_P = groups * (count - np.arange(count)) / count
    enough = int((betaincinv(hits_P, groups - hits_P + 1, _TAIL) >= recall).sum())
    lowest = own_P[max(0, enough - 1)]
    # Down to the next of the other images there is no more false alarm, so half of that is taken.
    below = others_N[others_N < lowest].max(initial=0)
    halfway = expit(logit(np.clip([below, lowest], _LEAST, _MOST)).mean())
    return float(np.float32(min(halfway, lowest, 1 if enough else USUAL_THRESHOLD)))


def balanced_threshold(own_P: Probabilities, others_N: Probabilities) -> float:
    """For the best F1. With calibrated probabilities that is half of the best F1 itself (Lipton et
    al., 2014), which varies far less than the place where it was reached."""
    if not len(own_P):
        return USUAL_THRESHOLD
    is_own_N = np.argsort(-np.concatenate([own_P, others_N]), kind="stable") < len(own_P)
    f1_N = 2 * is_own_N.cumsum() / (len(own_P) + np.arange(1, len(is_own_N) + 1))
    return float(np.float32(f1_N.max() / 2))
