"""Chooses held-out images group by group, as near to a tenth of each class as groups allow."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from bns.core.errors import DataError
from bns.core.images import Images
from bns.core.seeds import derive_seed
from bns.data.labels import class_order
from bns.data.wording import count, some

Flags = NDArray[np.bool_]
_FEWEST_TO_CHECK = 5
"""A class of this many images has one held out, as it would without groups."""


@dataclass(eq=False)
class _Group:
    rows: list[int] = field(default_factory=list)
    classes: Counter[str] = field(default_factory=Counter)
    was_trained: bool = False
    was_held: bool = False
    held: bool = False


class _Tally:
    """How many images each class has, and how many of them are held out."""

    def __init__(self, labels: list[str]) -> None:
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

    def gains_by(self, group: _Group) -> bool:
        """Whether holding it out lowers the chi-squared distance from a tenth of each class."""
        change = sum(
            size * (2 * self.held[name] + size - self.sizes[name] / 5) / self.sizes[name]
            for name, size in sorted(group.classes.items())
        )
        return change < 0


def hold_out_groups(
    images: Images, was_trained: Flags, was_held: Flags, seed: int, draw: bool
) -> tuple[Flags, list[str]]:
    """Without `draw`, the groups that are held out already are enough."""
    groups = _shuffled_groups(images, was_trained, was_held, seed)
    tally = _Tally(images.labels.tolist())
    for group in groups:
        if group.was_held and not group.was_trained:
            tally.move(group, held=True)
    for name in class_order(tally.sizes):
        if tally.held[name] == tally.sizes[name]:
            tally.move(min((g for g in groups if name in g.classes), key=_size), held=False)
    if draw or not tally.held.total():
        # Groups that an earlier split tore apart come last. They may be all that there is.
        _draw([group for group in groups if not group.was_trained], tally)
        _draw([group for group in groups if group.was_trained and group.was_held], tally)
    if not tally.held.total():
        spare = [group for group in groups if tally.spares(group, 0)]
        if not spare:
            raise DataError(
                f"The images form {count(len(groups), 'group')}, and none can be held out without "
                "taking all the images of a class. Give --group something finer, or more groups."
            )
        tally.move(min(spare, key=lambda group: (group.was_trained, _size(group))), held=True)

    held = np.zeros(len(images), bool)
    held[[row for group in groups if group.held for row in group.rows]] = True
    notes = [
        f"Held out {sum(group.held for group in groups):,} of {count(len(groups), 'group')}, "
        f"with {held.sum():,} of {count(len(held), 'image')}."
    ]
    if moved := int((was_held & ~held).sum()):
        notes.append(
            f"Moved {count(moved, 'held-out image')} to training, to keep groups whole and give "
            "every class images to train on."
        )
    if moved := int((was_trained & held).sum()):
        notes.append(
            f"Held out {count(moved, 'image')} that the model has trained on, for want of "
            "untouched groups, so the held-out accuracy may be too high."
        )
    if unchecked := [name for name in class_order(tally.sizes) if not tally.held[name]]:
        notes.append(f"Too few new groups to hold any out in class {some(unchecked)}.")
    return held, notes


def _shuffled_groups(
    images: Images, was_trained: Flags, was_held: Flags, seed: int
) -> list[_Group]:
    groups: dict[int, _Group] = defaultdict(_Group)
    for row, number in enumerate(images.group_numbers().tolist()):
        group = groups[number]
        group.rows.append(row)
        group.classes[images.labels[row]] += 1
        group.was_trained |= bool(was_trained[row])
        group.was_held |= bool(was_held[row])
    return [groups[number] for number in sorted(groups, key=lambda n: derive_seed(seed, n))]


def _draw(groups: list[_Group], tally: _Tally) -> None:
    with_class = defaultdict(list)
    for group in groups:
        if tally.gains_by(group) and tally.spares(group, 0.5):
            tally.move(group, held=True)
        for name in group.classes:
            with_class[name].append(group)
    # Where every group is far above a tenth, too much is better than nothing.
    for name in class_order(with_class):
        if not tally.held[name] and tally.sizes[name] >= _FEWEST_TO_CHECK:
            spare = [group for group in with_class[name] if tally.spares(group, 0.5)]
            if spare:
                tally.move(min(spare, key=_size), held=True)


def _size(group: _Group) -> int:
    return len(group.rows)
