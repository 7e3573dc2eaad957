"""From a dataset's parts to the images that a task trains on and is judged by."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bns.core.errors import DataError
from bns.core.events import Say
from bns.core.images import ImageFormat, Images, lone_numbers
from bns.core.label_sets import counts, strata, within
from bns.data import Dataset, Listing, Skipped, choose_held_out, class_order, clean, skipped_notes
from bns.data.duplicates import NO_DUPLICATES, Duplicates, describe, find_duplicates
from bns.data.listing import is_photo_size
from bns.data.split import ONE_IN
from bns.data.wording import count, some
from bns.store.replay import EXEMPLARS, SplitIndex, on_side

_MOST_HELD_OUT = 500
"""Beside cross-validation. So many fit among the kept features, together with the exemplars."""


@dataclass(frozen=True, eq=False)
class Loaded:
    index: SplitIndex
    train: Images
    held_out: Images
    """With those that the task remembers, each once and in hash order."""
    given: Images
    """Those of the dataset, without their pixels."""
    read: int
    skipped: tuple[Skipped, ...]


def training_part(dataset: Dataset) -> Listing:
    part = dataset.parts.get("train") or dataset.parts.get("all")
    if part is None:
        raise DataError(
            f"{dataset.name} has only a {' and a '.join(dataset.parts)} part, and nothing to train "
            "on. Add a train part, or name the folder that holds the classes."
        )
    return part


def expected_split(dataset: Dataset, cross_validates: bool) -> tuple[int, int]:
    """About how many images `load_task` will train on and hold out, without reading any."""
    listed = len(training_part(dataset))
    if "val" in dataset.parts:
        return listed, len(dataset.parts["val"])
    held_out = listed // ONE_IN
    if cross_validates:
        held_out = min(held_out, _MOST_HELD_OUT) if listed > EXEMPLARS else 0
    return listed - held_out, held_out


def require_two_classes(labels: Iterable[str], origin: str | None) -> tuple[str, ...]:
    classes = class_order(labels)
    if not classes:
        raise DataError(f"No image of {origin or 'the data'} has a label. Give two labels or more.")
    if len(classes) < 2:
        raise DataError(
            f"{origin or 'The data'} has a single class, {classes[0]!r}, and a task needs at least "
            "two. Name the folder that holds one subfolder for each class."
        )
    return classes


def load_task(
    dataset: Dataset,
    image_format: ImageFormat,
    others: Sequence[SplitIndex],
    seed: int,
    say: Say,
    before: SplitIndex | None = None,
    remembered: Sequence[Images] = (),
    cross_validates: bool = False,
) -> Loaded:
    """Decodes the training and `val` parts, and splits them. A `test` part is never opened.

    An image keeps the side that it has in the `others`. An update also gives the task's index from
    `before`, and the images that it has `remembered`. A search that `cross_validates` needs no
    held-out images, unless they are too many to remember: an update could not judge itself then.
    """
    listings = filter(None, [training_part(dataset), dataset.parts.get("val")])
    parts = [listing.load(image_format) for listing in listings]
    skipped = tuple(image for part in parts for image in part.skipped)
    joined = Images.join(*(part.images.without_pixels() for part in parts))
    cleaned = clean(joined, [name for part in parts for name in part.names])
    for note in (*dataset.notes, *skipped_notes(skipped), *cleaned.notes):
        say(note)
    given, pool = cleaned.images, [*(part.images for part in parts), *remembered]
    indexes = [*others, *filter(None, [before])]

    def trained_on(images: Images) -> np.ndarray:
        found = on_side(indexes, images, held_out=False)
        if before:  # What the task has held out stays so, whatever others did with it since.
            rows, known = before.find(images.hashes)
            found &= ~(known & before.held_out[rows])
        return found

    def leave_out(rows: np.ndarray, why: str) -> Images:
        if rows.any():
            say(f"Left out {count(int(rows.sum()), 'val image')} {why}")
        return given.take(~rows)

    def in_val(images: Images) -> np.ndarray:
        return np.isin(images.hashes, np.setdiff1d(given.hashes, parts[0].images.hashes))

    def by_stratum(images: Images) -> Images:
        return replace(images, labels=strata(images.labels, multi_label))

    multi_label = dataset.multi_label
    classes = counts(
        [*given.labels[~in_val(given)], *(before.labels if before else ())], multi_label
    )
    unknown = class_order(counts(given.labels, multi_label).keys() - classes)
    why = f"of classes that have no training images: {some(unknown)}."
    given = leave_out(~within(given.labels, classes, multi_label), why)
    seen = trained_on(replace(given, groups=None))
    given = leave_out(in_val(given) & seen, "that the model has trained on.")

    every = _with_earlier(given, before, say)
    duplicates = NO_DUPLICATES
    # Thumbnails of different things, such as handwritten ones, can be as alike as duplicates.
    if every.groups is None and training_part(dataset).survey().photos:
        sides = np.where(trained_on(every), 1, 0 - on_side(indexes, every, held_out=True))
        duplicates = _find_duplicates(by_stratum(every), sides, pool, given, say)
    if every.groups is not None and np.array_equal(every.groups, lone_numbers(every.hashes)):
        every = replace(every, groups=None)
    named = every.groups
    every = replace(every, groups=duplicates.groups(every.hashes) if named is None else named)

    trained, val, torn = trained_on(every), in_val(every), np.zeros(len(every), bool)
    if every.groups is not None:
        training = trained | (np.isin(every.hashes, given.hashes) & ~val)
        torn = val & np.isin(every.groups, every.groups[training])
        torn &= ~before.find(every.hashes)[1] if before else True
    why = "whose group also has training images. Whole groups are held out in their place."
    given, kept = leave_out(np.isin(given.hashes, every.hashes[torn]), why), ~torn
    every, trained, val = every.take(kept), trained[kept], val[kept]
    holds_out = before.held_out.any() if before else len(every) > EXEMPLARS
    split = choose_held_out(
        by_stratum(every),
        trained=every.hashes[trained],
        held_out=every.hashes[val | on_side(indexes, every, held_out=True)],
        seed=seed,
        draw=bool(torn.any() or not val.any()),  # A `val` part replaces the tenth.
        cross_validated=cross_validates and not (holds_out or torn.any()),
        most=_MOST_HELD_OUT if cross_validates else math.inf,
    )
    for note in split.notes:
        say(note)
    groups = None if named is None else named[kept]
    index = SplitIndex(every.hashes, every.labels, split.held_out, groups)
    train, held_out = (_with_pixels(every.take(split.held_out == side), pool) for side in (0, 1))
    return Loaded(index, train, held_out, given, len(joined), skipped)


def with_groups(images: Images) -> Images:
    """Distinct images, with their near-duplicates as groups if they are photos and have none."""
    if images.groups is not None or not is_photo_size(images.pixels.shape[-1]):
        return images
    duplicates = find_duplicates(images, describe(images.pixels), np.zeros(len(images), int))
    return replace(images, groups=duplicates.groups(images.hashes))


def _with_earlier(given: Images, before: SplitIndex | None, say: Say) -> Images:
    """The given images and the task's earlier ones. The given labels and named groups win."""
    if before is None:
        return given
    no_pixels = np.empty((len(before.hashes), 0, 0, 0), np.uint8)
    earlier = Images(no_pixels, before.labels, before.hashes, before.groups)
    rows, known = before.find(given.hashes)
    if given.groups is None and before.groups is not None and not known.all():
        raise DataError(
            "The task keeps groups of images on one side of its split, and the new images have no "
            "groups. Give --group as before, or --group 'none' if each stands alone."
        )
    if given.groups is not None or before.groups is not None:
        numbers, old = given.group_numbers(), earlier.group_numbers()[rows]
        named = numbers != lone_numbers(given.hashes)
        given = replace(given, groups=np.where(named | ~known, numbers, old))
        if regrouped := int((known & (given.groups != old)).sum()):
            say(f"Gave {count(regrouped, 'image')} that the task already had a new group.")
        if named.any() and before.groups is not None:
            met = np.isin(np.unique(numbers[named]), before.groups)
            say(f"The task already knows {met.sum():,} of {count(len(met), 'group')} given.")
        elif named.any() and (missing := len(earlier) - int(known.sum())):
            say(
                f"The groups of {count(missing, 'earlier image')} are unknown. Give those again "
                "with --group to keep their groups whole too."
            )
    hashes = np.concatenate([given.hashes, before.hashes])
    return Images.join(given, earlier, rows=np.unique(hashes, return_index=True)[1])


def _locate(images: Images, pool: Sequence[Images]) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the images whose pixels are in the pool, and their first rows there."""
    hashes = np.concatenate([part.hashes for part in pool])
    return np.intersect1d(images.hashes, hashes, return_indices=True)[1:]


def _with_pixels(images: Images, pool: Sequence[Images]) -> Images:
    own, there = _locate(images, pool)
    return replace(images.take(own), pixels=Images.join(*pool, rows=there).pixels)


def _find_duplicates(
    every: Images, sides: np.ndarray, pool: Sequence[Images], given: Images, say: Say
) -> Duplicates:
    own, there = _locate(every, pool)
    descriptors = np.concatenate([describe(part.pixels) for part in pool])[there]
    duplicates = find_duplicates(every.take(own), descriptors, sides[own])
    if found := sum(key in duplicates.group_of for key in given.hashes.tolist()):
        say(
            f"Grouped {count(found, 'photo')} with near-duplicates, to keep those on one side of "
            "the split. To choose the groups yourself, give --group, or --group 'none'."
        )
    return duplicates
