"""Chooses the held-out images. An image keeps the side that it has had before."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bns.core.errors import DataError
from bns.core.images import Hashes, Images
from bns.core.seeds import derive_seed
from bns.data.group_split import hold_out_groups
from bns.data.labels import class_order
from bns.data.wording import some


@dataclass(frozen=True, eq=False)
class Split:
    held_out: NDArray[np.bool_]
    notes: tuple[str, ...]


def choose_held_out(
    images: Images, *, trained: Hashes, held_out: Hashes, seed: int, draw: bool = True
) -> Split:
    """A tenth of each class of cleaned images, given the hashes that earlier learning has seen.

    Without `draw`, no more are held out than `held_out` names, unless that leaves none.
    """
    hashes, labels = images.hashes.tolist(), images.labels.tolist()
    was_trained = np.isin(images.hashes, trained)
    # Once trained on, an image tests nothing, even if another task held it out.
    held = np.isin(images.hashes, held_out) & ~was_trained
    if images.groups is not None:
        held, notes = hold_out_groups(images, was_trained, held, seed, draw)
        return Split(held, tuple(notes))
    is_new = ~held & ~was_trained

    shuffled = defaultdict(list)
    for row in sorted(range(len(images)), key=lambda row: derive_seed(seed, hashes[row].decode())):
        shuffled[labels[row]].append(row)
    classes = {name: np.array(shuffled[name]) for name in class_order(shuffled)}
    if all(len(rows) == 1 for rows in classes.values()):
        raise DataError(
            "Every class has a single image, so none can be held out to check the learning. "
            "Give at least two different images of one class, and better ten of each."
        )

    moved = []
    for name, rows in classes.items():
        share = (len(rows) + 5) // 10 if draw else 0  # Rounded, so one from five images up.
        held[rows[is_new[rows]][: max(0, share - held[rows].sum())]] = True
        if held[rows].all():
            held[rows[0]] = False
            moved.append(name)
    notes = []
    if moved:
        notes.append(
            "One image that was held out before is now trained on, in each class that would "
            f"otherwise have none to train on: {some(moved)}."
        )

    if not held.any():
        by_size = sorted(classes.values(), key=len, reverse=True)
        spare = np.concatenate([rows for rows in by_size if len(rows) > 1])
        row = spare[is_new[spare].argmax()]
        held[row] = True
        if was_trained[row]:
            notes.append(
                f"An image of class {labels[row]} that was trained on before is now held out, as "
                "there is no other, so the held-out accuracy may be too high."
            )
    if unchecked := [name for name, rows in classes.items() if not held[rows].any()]:
        notes.append(f"Too few new images to hold any out in class {some(unchecked)}.")
    return Split(held, tuple(notes))
