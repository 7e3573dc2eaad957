"""From a dataset's parts to the images that a task trains on and is judged by."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bns.core.errors import DataError
from bns.core.images import HASH_DTYPE, Hashes, ImageFormat, Images, lone_numbers
from bns.core.spill import select
from bns.data import Dataset, Listing, Skipped, choose_held_out, class_order, clean, skipped_notes
from bns.data.duplicates import NO_DUPLICATES, Duplicates, describe, find_duplicates
from bns.data.wording import count, some
from bns.model.memory import Ledger

NO_HASHES = np.empty(0, HASH_DTYPE)
Say = Callable[[str], None]


@dataclass(frozen=True, eq=False)
class Sides:
    """The images that earlier learning has trained on, and those that it has held out."""

    trained: Hashes
    held_out: Hashes


@dataclass(frozen=True, eq=False)
class Intake:
    images: Images
    """Each picture once, in hash order."""
    validation: Hashes
    """Those that the user set aside in a `val` part."""
    read: int
    skipped: tuple[Skipped, ...]
    top_up: bool = False
    """Whether the `val` part has lost images to shared groups, and may now be too small."""
    twins: Duplicates = NO_DUPLICATES


def training_part(dataset: Dataset) -> Listing:
    part = dataset.parts.get("train") or dataset.parts.get("all")
    if part is None:
        raise DataError(
            f"{dataset.name} has only a {' and a '.join(dataset.parts)} part, and nothing to train "
            "on. Add a train part, or name the folder that holds the classes."
        )
    return part


def take_in(
    dataset: Dataset,
    image_format: ImageFormat,
    sides: Sides,
    say: Say,
    before: Ledger | None = None,
    remembered: Images | None = None,
) -> Intake:
    """Decodes the training and `val` parts. A `test` part is never opened.

    An update gives the task's ledger, and the images that the task has kept.
    """
    listings = filter(None, [training_part(dataset), dataset.parts.get("val")])
    parts = [listing.load(image_format) for listing in listings]
    skipped = tuple(image for part in parts for image in part.skipped)
    joined = Images.join(*(part.images.without_pixels() for part in parts))
    cleaned = clean(joined, [name for part in parts for name in part.names])
    for note in (*dataset.notes, *skipped_notes(skipped), *cleaned.notes):
        say(note)

    images = cleaned.images
    only_in_val = ~np.isin(images.hashes, parts[0].images.hashes)
    unusable = only_in_val & ~np.isin(images.labels, class_order(images.labels[~only_in_val]))
    if unusable.any():
        missing = some(class_order(images.labels[unusable]))
        say(f"Left out the val images of classes that have no training images: {missing}.")
    trained = only_in_val & np.isin(images.hashes, sides.trained)
    if trained.any():
        say(f"Left out {count(int(trained.sum()), 'val image')} that the model has trained on.")
    kept = ~(unusable | trained)
    twins = NO_DUPLICATES
    ungrouped = images.groups is None and (before is None or before.groups is None)
    # Thumbnails of different things, such as handwritten ones, can be as alike as twins.
    if ungrouped and training_part(dataset).survey().photos:
        at_hand = [*(part.images for part in parts), *filter(None, [remembered])]
        twins = _find_duplicates(at_hand, images.hashes[kept], sides, say)
    shared = only_in_val & kept & _in_trained_group(images, ~only_in_val | trained, before, twins)
    if shared.any():
        say(
            f"Left out {count(int(shared.sum()), 'val image')} whose group also has training "
            "images. Whole groups are held out in their place, up to a tenth."
        )
    kept &= ~shared
    validation = images.hashes[only_in_val & kept]
    pixels = select([part.images.pixels for part in parts], cleaned.rows[kept])
    images = replace(images.take(kept), pixels=pixels)
    return Intake(images, validation, len(joined), skipped, bool(shared.any()), twins)


def _find_duplicates(
    at_hand: Sequence[Images], given: Hashes, sides: Sides, say: Say
) -> Duplicates:
    """Among the given pictures, and those that the model has seen."""
    joined = Images.join(*(part.without_pixels() for part in at_hand))
    hashes, rows = np.unique(joined.hashes, return_index=True)
    sides_N = np.where(np.isin(hashes, sides.trained), 1, 0 - np.isin(hashes, sides.held_out))
    wanted = np.isin(hashes, given) | (sides_N != 0)
    descriptors = np.concatenate([describe(part.pixels) for part in at_hand])[rows[wanted]]
    twins = find_duplicates(joined.take(rows[wanted]), descriptors, sides_N[wanted])
    if found := sum(key in twins.group_of for key in given.tolist()):
        say(
            f"Grouped {count(found, 'photo')} with near twins, to keep those on one side of the "
            "split. To choose the groups yourself, give --group, or --group none."
        )
    return twins


def _in_trained_group(
    images: Images, training: NDArray[np.bool_], before: Ledger | None, twins: Duplicates
) -> NDArray[np.bool_]:
    groups = twins.groups(images.hashes) if images.groups is None else images.groups
    if groups is None:
        return np.zeros(len(images), bool)
    found = np.isin(groups, groups[training])
    if before:
        earlier = twins.groups(before.hashes) if before.groups is None else before.groups
        if earlier is not None:
            found |= np.isin(groups, earlier[~before.held_out])
    return found


def read_task(
    dataset: Dataset, image_format: ImageFormat, sides: Sides, seed: int, say: Say
) -> tuple[Intake, Ledger]:
    """A new task's images, and the side of each."""
    intake = take_in(dataset, image_format, sides, say)
    images = intake.images
    ledger = assign_sides(images.hashes, images.labels, images.groups, intake, sides, seed, say)
    return intake, ledger


def assign_sides(
    hashes: Hashes,
    labels: NDArray[np.object_],
    groups: NDArray[np.int64] | None,
    intake: Intake,
    sides: Sides,
    seed: int,
    say: Say,
) -> Ledger:
    """A `val` part replaces the tenth that would be drawn from the new images, unless `top_up`."""
    if groups is not None and np.array_equal(groups, lone_numbers(hashes)):
        groups = None
    twins = intake.twins.groups(hashes)
    no_pixels = np.empty((len(hashes), 0, 0, 0), np.uint8)
    split = choose_held_out(
        Images(no_pixels, labels, hashes, twins if groups is None else groups),
        trained=sides.trained,
        held_out=np.union1d(intake.validation, sides.held_out),
        seed=seed,
        draw=intake.top_up or not len(intake.validation),
    )
    for note in split.notes:
        say(note)
    return Ledger(hashes, labels, split.held_out, groups, twins)


def require_two_classes(labels: Iterable[str], origin: str | None) -> tuple[str, ...]:
    classes = class_order(labels)
    if len(classes) < 2:
        raise DataError(
            f"{origin or 'The data'} has a single class, {classes[0]!r}, and a task needs at least "
            "two. Name the folder that holds one subfolder for each class."
        )
    return classes
