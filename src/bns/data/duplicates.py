"""Finds near twins among photos: the frames of a burst, or one subject at several exposures.

Look-alikes may be taken for twins. That only makes the held-out images a little harder.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet
from scipy.ndimage import gaussian_filter

from bns.core.images import Hashes, Images, lone_numbers

Descriptors = NDArray[np.float32]

_SIDE, _BLUR = 16, 3.0
"""Coarse enough for a hand-held camera. What a blur this wide keeps is lighting, not subject."""
_LEAST_LIKENESS = 0.75
_NEIGHBOURS = 12
_REACH = 10_000
"""Each photo meets this many on either side of it, so that the cost stays linear."""
_CHUNK = 512
_LONGEST_BURST = 20
"""A group may grow to this, or to a tenth of the photos: look-alikes can form endless chains."""


@dataclass(frozen=True)
class Duplicates:
    group_of: dict[bytes, int]
    """By hash, for the photos that have a twin."""

    def groups(self, hashes: Hashes) -> NDArray[np.int64] | None:
        if not self.group_of:
            return None
        pairs = zip(hashes.tolist(), lone_numbers(hashes).tolist(), strict=True)
        return np.array([self.group_of.get(key, lone) for key, lone in pairs], np.int64)


NO_DUPLICATES = Duplicates({})


def describe(pixels: NDArray[np.uint8]) -> Descriptors:
    """Each photo's coarse shapes, whatever its brightness and contrast."""
    edges = np.arange(_SIDE + 1) * pixels.shape[-1] // _SIDE
    widths = np.diff(edges).clip(1)
    grey_NSS = np.empty((len(pixels), _SIDE, _SIDE), np.float32)
    for grey_SS, image in zip(grey_NSS, pixels, strict=True):
        rows = np.add.reduceat(image.sum(0), edges[:-1], 0)
        grey_SS[:] = np.add.reduceat(rows, edges[:-1], 1) / np.outer(widths, widths)
    grey_NSS -= gaussian_filter(grey_NSS, (0, _BLUR, _BLUR), mode="nearest")
    return _unit(grey_NSS.reshape(len(pixels), _SIDE**2))


def find_duplicates(
    images: Images, descriptors_NF: Descriptors, sides_N: NDArray[np.int_]
) -> Duplicates:
    """`sides_N` is 1 for a photo that must be trained on, -1 if it must be held out, or else 0.

    No group joins those two, or takes over half of a class, so the groups can always be split.
    Otherwise labels play no part. Grouped class by class, look-alikes would be trained on under
    one label and judged under another, and the network that learned most would look worst.
    """
    labels, largest = images.labels.tolist(), max(_LONGEST_BURST, len(images) // 10)
    class_sizes = Counter(labels)
    forest = DisjointSet(range(len(images)))
    classes, sides = [Counter([label]) for label in labels], sides_N.tolist()
    # What all the photos share, such as a fixture, makes no twins.
    for _, *pair in sorted(_alike_pairs(_unit(descriptors_NF - descriptors_NF.mean(0)))):
        one, other = (forest[row] for row in pair)
        if one == other or sides[one] * sides[other] < 0:
            continue
        joined = classes[one] + classes[other]
        if joined.total() <= largest and all(2 * joined[c] <= class_sizes[c] for c in joined):
            forest.merge(one, other)
            classes[forest[one]], sides[forest[one]] = joined, sides[one] or sides[other]
    groups = [images.hashes[sorted(rows)] for rows in forest.subsets() if len(rows) > 1]
    numbers = lone_numbers(np.array([hashes[0] for hashes in groups])).tolist()
    pairs = zip(groups, numbers, strict=True)
    return Duplicates({key: number for hashes, number in pairs for key in hashes.tolist()})


def find_copies(pixels: NDArray[np.uint8], references: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Which images are near-duplicates of a reference. Both are (N, C, S, S), of one size."""
    return np.any(describe(pixels) @ describe(references).T > 0.98, axis=1)


def _alike_pairs(descriptors_NF: Descriptors) -> Iterator[tuple[float, int, int]]:
    """A distance and two rows. Twins lie close together along the descriptors' principal axis."""
    axis_F = np.linalg.eigh(descriptors_NF.T @ descriptors_NF)[1][:, -1]
    order_N = np.argsort(descriptors_NF @ axis_F)
    for start in range(0, len(order_N), _CHUNK):
        rows_R = order_N[start : start + _CHUNK]
        others_M = order_N[max(0, start - _REACH) : start + _CHUNK + _REACH]
        likeness_RM = descriptors_NF[rows_R] @ descriptors_NF[others_M].T
        for row, likeness_M in zip(rows_R.tolist(), likeness_RM, strict=True):
            alike = np.flatnonzero(likeness_M > _LEAST_LIKENESS)
            for column in alike[np.argsort(-likeness_M[alike])[: 1 + _NEIGHBOURS]]:
                yield 1 - float(likeness_M[column]), row, int(others_M[column])


def _unit(vectors_NF: Descriptors) -> Descriptors:
    return vectors_NF / (np.linalg.norm(vectors_NF, axis=1, keepdims=True) + 1e-3)
