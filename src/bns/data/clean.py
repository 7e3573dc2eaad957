"""Makes each picture occur once, with one label, in an order that no file name decides."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bns.core.errors import DataError
from bns.core.images import Images, Rows, lone_numbers
from bns.data.labels import class_order
from bns.data.wording import count, left_out, some


@dataclass(frozen=True)
class Cleaned:
    images: Images
    notes: tuple[str, ...]
    rows: Rows
    """Where each of `images` was before."""


def clean(images: Images, names: Sequence[str] | None = None) -> Cleaned:
    """With the `names` of the rows, as `Loaded` has them, the notes name the files."""
    labels = images.labels.tolist()
    first_rows: dict[bytes, dict[str, int]] = defaultdict(dict)
    for row, (digest, label) in enumerate(zip(images.hashes.tolist(), labels, strict=True)):
        first_rows[digest].setdefault(label, row)

    kept: list[int] = []
    conflicts = []
    for _, rows in sorted(first_rows.items()):
        if len(rows) == 1:
            kept += rows.values()
        else:
            uses = (
                f"{names[row]} as {label!r}" if names else repr(label)
                for label, row in rows.items()
            )
            conflicts.append(" and ".join(sorted(uses)))
    if emptied := class_order({*labels} - {labels[row] for row in kept}):
        raise DataError(
            f"Every image of class {some(emptied)} also occurs under another label: "
            f"{some(conflicts)}. Give each picture one label."
        )

    repeats = len(images) - sum(map(len, first_rows.values()))
    notes = [f"Left out {count(repeats, 'repeat')} of identical images."] if repeats else []
    notes += left_out(conflicts, "picture", "with conflicting labels")
    if images.groups is not None:
        images = _one_group_each(images, images.groups, notes)
    kept_rows = np.array(kept, dtype=np.intp)
    return Cleaned(images.take(kept_rows), tuple(notes), kept_rows)


def _one_group_each(images: Images, groups: NDArray[np.int64], notes: list[str]) -> Images:
    """Joining a repeated picture's groups instead would let one blank frame join them all."""
    named = groups != lone_numbers(images.hashes)
    found = defaultdict(set)
    for digest, group in zip(images.hashes[named].tolist(), groups[named].tolist(), strict=True):
        found[digest].add(group)
    if shared := sum(len(its_groups) > 1 for its_groups in found.values()):
        notes.append(
            f"Found {count(shared, 'picture')} in several groups, and kept each in one. "
            "If those groups show the same thing, give them one name."
        )
    pairs = zip(images.hashes.tolist(), groups.tolist(), strict=True)
    settled = [min(found.get(digest, [group])) for digest, group in pairs]
    return replace(images, groups=np.array(settled, np.int64))
