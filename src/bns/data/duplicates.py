"""Finds near-duplicates: a burst, one subject at several exposures, mirrored and turned copies.

Coarse shapes only propose pairs, since different things share an outline. Each pair is then
aligned, and must agree in its fine detail.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.cluster.hierarchy import DisjointSet
from scipy.ndimage import gaussian_filter

from bns.core.images import Hashes, Images, lone_numbers
from bns.core.spill import release

Descriptors = NDArray[np.float16]
Array = NDArray[Any]

_SIDE, _COARSE = 48, 16
_LEAST_LIKENESS = 0.65
_CANDIDATES, _ALIGNING_STEPS, _CHUNK = 6, 5, 16
_REACH = 5_000
"""Each photo meets this many on either side of it, so that the cost stays linear."""
_LONGEST_BURST = 20
"""A group may grow to this, or to a tenth of the photos: look-alikes can form endless chains."""
_POSES = np.array(
    [
        [[np.cos(angle), -flip * np.sin(angle), 0], [np.sin(angle), flip * np.cos(angle), 0]]
        for tilt, turn, flip in product((0, -10, 10), (0, 90, 180, 270), (1, -1))
        for angle in [np.radians(turn + tilt)]
    ],
    np.float32,
)
"""Affine maps about the centre. The first eight have no tilt."""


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
    """A grey thumbnail of each image."""
    thumbnails_NSS = np.empty((len(pixels), _SIDE, _SIDE), np.float16)
    for row, image in enumerate(pixels):
        grey = Image.fromarray(image.mean(0, dtype=np.float32))
        thumbnails_NSS[row] = np.asarray(grey.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))
        release()
    return thumbnails_NSS


def find_duplicates(
    images: Images, descriptors_NSS: Descriptors, sides_N: NDArray[np.int_]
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
    for _, *pair in sorted(_alike_pairs(descriptors_NSS, descriptors_NSS), reverse=True):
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
    copies_N, ours, theirs = np.zeros(len(pixels), bool), describe(pixels), describe(references)
    for rows, _, _, likeness in _nearest(ours, theirs, _outline, _POSES[:8]):
        # As near as saving again leaves it, or near and much nearer than the next few.
        copies_N[rows[:, 0]] = 1 - likeness[:, 0] < np.clip((1 - likeness[:, -1]) / 6, 1e-3, 0.015)
    if pixels.shape[-1] > 64:  # Once aligned, two thumbnails or two drawings of a 1 are the same.
        plain = np.array([np.histogram(one, 32)[0].max() > one.size / 4 for one in ours], bool)
        rest = np.flatnonzero(~plain & ~copies_N)
        copies_N[rest[[row for _, row, _ in _alike_pairs(ours[rest], theirs)]]] = True
    return copies_N


def _alike_pairs(ours: Descriptors, theirs: Descriptors) -> Iterator[tuple[float, int, int]]:
    """A likeness, one of our rows and one of theirs."""
    # What all the photos share, such as a fixture, makes no near-duplicates.
    shared_SS = sum(_detail(part, 1).sum(0) for part in _chunks(theirs)) / (len(theirs) + 2)
    for rows, others, poses, _ in _nearest(ours, theirs, _shapes, _POSES):
        moving, fixed = ours[rows[:, 0]], theirs[others.ravel()]
        repeated = np.arange(len(rows)).repeat(rows.shape[1])
        maps = _align(_detail(moving, 3)[repeated], _detail(fixed, 3), _POSES[poses.ravel()])
        pair = _warp(_detail(moving, 1)[repeated], maps), _detail(fixed, 1)
        likeness = np.vecdot(*(_unit(one - shared_SS) for one in pair))
        found = zip(likeness.tolist(), rows.ravel().tolist(), others.ravel().tolist(), strict=True)
        yield from (one for one in found if one[0] > _LEAST_LIKENESS)


def _nearest(
    ours: Descriptors, theirs: Descriptors, view: Callable[[Array], Array], poses: Array
) -> Iterator[tuple[Array, Array, Array, Array]]:
    """Our rows, theirs, the poses and the likeness: each (chunk, candidates), the nearest first."""
    if not len(ours) or not len(theirs):
        return
    our_views, their_views = (np.concatenate([*map(view, _chunks(x))]) for x in (ours, theirs))
    shared = their_views.sum(0) / (len(theirs) + 2)
    our_keys, their_keys = (np.concatenate([*map(_key, _chunks(x))]) for x in (ours, theirs))
    order = np.argsort(their_keys)
    their_keys, targets = their_keys[order], _unit(their_views[order] - shared)
    for rows in _chunks(np.argsort(our_keys)):
        first, last = np.searchsorted(their_keys, our_keys[rows[[0, -1]]])
        reach = slice(max(0, first - _REACH), last + _REACH)
        posed = _warp(our_views[rows].repeat(len(poses), 0), np.tile(poses, (len(rows), 1, 1)))
        by_pose = (_unit(posed - shared) @ targets[reach].T).reshape(len(rows), len(poses), -1)
        likeness = np.where((ours is theirs) & (rows[:, None] == order[reach]), -1, by_pose.max(1))
        best = np.argsort(-likeness)[:, :_CANDIDATES]
        at = np.arange(len(rows))[:, None].repeat(best.shape[1], 1)
        yield rows[at], order[reach][best], by_pose[at, :, best].argmax(2), likeness[at, best]


def _key(thumbnails: Array) -> Array:
    """How much brighter the rim is than the middle. Near-duplicates agree, however turned."""
    radii = np.hypot(*_grid(_COARSE)[:2]).reshape(1, _COARSE, _COARSE)
    return _unit(_outline(thumbnails)) @ _unit(radii - radii[:, 1:-1, 1:-1].mean())[0]


def _outline(thumbnails: Array) -> Array:
    blocks = thumbnails.reshape(-1, _COARSE, _SIDE // _COARSE, _COARSE, _SIDE // _COARSE)
    coarse = blocks.mean((2, 4), dtype=np.float32)
    return coarse - coarse.mean((1, 2), keepdims=True)


def _shapes(thumbnails: Array) -> Array:
    return _detail(_outline(thumbnails), 2)


def _detail(images: Array, scale: float) -> Array:
    """Contrast at one scale, evened out so that a strong edge counts no more than faint texture."""

    def blur(values: Array, sigma: float) -> Array:
        return gaussian_filter(values, (0, sigma, sigma), mode="nearest")

    images = blur(images.astype(np.float32), 1 if scale > 2 else 0)
    contrast = images - blur(images, scale)
    return contrast / (np.sqrt(blur(contrast**2, scale)) + 0.3)


def _align(moving: Array, fixed: Array, maps: Array) -> Array:
    """Refines the affine maps by Gauss-Newton steps (Lucas and Kanade, 1981)."""
    inside = np.pad(np.ones((_SIDE - 4,) * 2, np.float32), 2)
    slopes = np.stack([*np.gradient(fixed, axis=(1, 2))], 1) * inside
    jacobian = (slopes.reshape(len(maps), 2, 1, -1) * _grid(_SIDE)).reshape(len(maps), 6, -1)
    solver = np.linalg.inv(jacobian @ jacobian.mT + np.eye(6, dtype=np.float32)) @ jacobian
    for _ in range(_ALIGNING_STEPS):
        errors = (fixed - _warp(moving, maps)).reshape(len(maps), -1, 1)
        maps = maps + (solver @ errors).reshape(-1, 2, 3)
    return maps


def _grid(side: int) -> Array:
    """Each pixel's y and x from the centre, and 1."""
    y, x = np.indices((side, side), np.float32).reshape(2, -1) - (side - 1) / 2
    return np.array([y, x, np.ones_like(y)])


def _warp(images: Array, maps: Array) -> Array:
    """Bilinear, with a map for each image, which SciPy cannot do in one call."""
    side = images.shape[-1]
    places = (maps @ _grid(side) + (side - 1) / 2).clip(0, side - 1.001)
    (y, x), (down, right) = (
        np.floor(places).swapaxes(0, 1),
        (places - np.floor(places)).swapaxes(0, 1),
    )
    at = (y * side + x).astype(np.intp) + np.arange(len(images))[:, None] * side**2
    top, bottom = (
        images.take(i) * (1 - right) + images.take(i + 1) * right for i in (at, at + side)
    )
    return (top + (bottom - top) * down).reshape(images.shape)


def _chunks(rows: Array) -> list[Array]:
    return np.split(rows, range(_CHUNK, len(rows), _CHUNK))


def _unit(images: Array) -> Array:
    """As vectors, without the margin that a shift or a tilt replaces."""
    margin = images.shape[-1] // _COARSE
    vectors = images[:, margin:-margin, margin:-margin].reshape(len(images), -1)
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-3)
