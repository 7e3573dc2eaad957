"""Chooses the held-out images: whole groups, as near to a tenth of each class as they allow.

An image without a group is a group of one. A group keeps the side that it has had before.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bns.core.errors import DataError
from bns.core.images import Hashes, Images
from bns.core.seeds import derive_seed
from bns.data.labels import class_order
from bns.data.wording import count, some

ONE_IN = 10
"""The paper holds out a tenth."""


@dataclass(frozen=True, eq=False)
class Split:
    held_out: NDArray[np.bool_]
    notes: tuple[str, ...]


@dataclass(eq=False, slots=True)
class _Group:
    rows: list[int]
    classes: dict[str, int]
    was_trained: bool
    was_held: bool
    held: bool = False


class _Tally:
    """How many images each class has, and how many of them are held out."""

    def __init__(self, labels: list[str], most: float) -> None:
        self.one_in = max(ONE_IN, len(labels) / most)
        self.sizes = Counter(labels)
        self.held: Counter[str] = Counter()

    def move(self, group: _Group, *, held: bool) -> None:
        group.held = held
        (self.held.update if held else self.held.subtract)(group.classes)

    def spares(self, group: _Group, share: float) -> bool:
        """Whether each class would keep training images, and this share of its images at least."""
        return not group.held and all(
            self.sizes[name] - self.held[name] - size >= max(1, share * self.sizes[name])
            for name, size in group.classes.items()
        )

    def draw(self, groups: Iterable[_Group]) -> None:
        """Holds out each group that brings the classes nearer to their share, by chi-squared."""
        with_class = defaultdict(list)
        for group in groups:
            change = 0.0
            for name, size in group.classes.items():
                whole = self.sizes[name]
                change += size * (self.one_in * (2 * self.held[name] + size) - 2 * whole) / whole
                with_class[name].append(group)
            if change <= 0 and self.spares(group, 0.5):
                self.move(group, held=True)
        # Where every group is far above a tenth, too much is better than nothing.
        for name in class_order(with_class):
            wanted = not self.held[name] and 2 * self.sizes[name] >= ONE_IN
            if wanted and (spare := [g for g in with_class[name] if self.spares(g, 0.5)]):
                self.move(min(spare, key=_size), held=True)


def choose_held_out(
    images: Images,
    *,
    trained: Hashes,
    held_out: Hashes,
    seed: int,
    draw: bool = True,
    cross_validated: bool = False,
    most: float = math.inf,
) -> Split:
    """Splits cleaned images, given the hashes that earlier learning has seen on each side.

    Without `draw`, no more are held out than `held_out` names, unless that leaves none.
    Images that will be `cross_validated` may leave none. Where a tenth is more than `most`, about
    that many are drawn.
    """
    was_trained = np.isin(images.hashes, trained)
    # Once trained on, an image tests nothing, even if another task held it out.
    was_held = np.isin(images.hashes, held_out) & ~was_trained
    groups = _shuffled_groups(images, was_trained.tolist(), was_held.tolist(), seed)
    tally = _Tally(images.labels.tolist(), most)
    for group in groups:
        if group.was_held and not group.was_trained:
            tally.move(group, held=True)
    for name in class_order(tally.sizes):
        if tally.held[name] == tally.sizes[name]:
            tally.move(min((g for g in groups if name in g.classes), key=_size), held=False)
    if not cross_validated and (draw or not tally.held.total()):
        tally.draw(group for group in groups if not group.was_trained)
        # Groups that an earlier split tore apart come next, and those that were trained on last.
        tally.draw(group for group in groups if group.was_trained and group.was_held)
        if tally.held.total() < 2:
            tally.draw(groups)
    if not tally.held.total():
        spare = [group for group in groups if tally.spares(group, 0)]
        if not spare:
            raise _nothing_to_spare(images, len(groups))
        spare.sort(
            key=lambda g: (g.was_trained, _size(g), -max(map(tally.sizes.__getitem__, g.classes)))
        )
        if not cross_validated:
            tally.move(spare[0], held=True)

    held = np.zeros(len(images), bool)
    held[[row for group in groups if group.held for row in group.rows]] = True
    notes = []
    if images.groups is not None and held.any():
        notes.append(
            f"Held out {sum(group.held for group in groups):,} of {count(len(groups), 'group')}, "
            f"with {held.sum():,} of {count(len(held), 'image')}."
        )
    if moved := int((was_held & ~held).sum()):
        notes.append(
            f"Moved {count(moved, 'held-out image')} to training, to keep groups whole and give "
            "every class images to train on."
        )
    if moved := int((was_trained & held).sum()):
        notes.append(
            f"Held out {count(moved, 'image')} that the model has trained on, for want of others."
        )
    unchecked = [name for name in class_order(tally.sizes) if not tally.held[name]]
    if unchecked and not cross_validated:
        kind = "images" if images.groups is None else "groups"
        notes.append(f"Too few new {kind} to hold any out in class {some(unchecked)}.")
    return Split(held, tuple(notes))


def _shuffled_groups(
    images: Images, was_trained: list[bool], was_held: list[bool], seed: int
) -> list[_Group]:
    hashes, labels = images.hashes.tolist(), images.labels.tolist()
    keys = range(len(images)) if images.groups is None else images.groups.tolist()
    groups: dict[int, _Group] = {}
    for row in np.argsort(images.hashes).tolist():
        group = groups.setdefault(keys[row], _Group([], {}, False, False))
        group.rows.append(row)
        group.classes[labels[row]] = group.classes.get(labels[row], 0) + 1
        group.was_trained |= was_trained[row]
        group.was_held |= was_held[row]
    return sorted(groups.values(), key=lambda g: derive_seed(seed, hashes[g.rows[0]].decode()))


def _size(group: _Group) -> int:
    return len(group.rows)


def _nothing_to_spare(images: Images, groups: int) -> DataError:
    if groups == len(images):
        return DataError(
            "Every class has a single image, so none can be held out to check the learning. "
            "Give at least two different images of one class, and better ten of each."
        )
    return DataError(
        f"The images form {count(groups, 'group')}, and none can be held out without taking all "
        "the images of a class. Give --group something finer, or more groups."
    )
