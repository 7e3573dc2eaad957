"""From a dataset's parts to the images that a task trains on and is judged by."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bns.core.errors import DataError
from bns.core.images import HASH_DTYPE, Hashes, ImageFormat, Images
from bns.data import Dataset, Listing, Skipped, choose_held_out, class_order, clean, skipped_notes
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


def training_part(dataset: Dataset) -> Listing:
    part = dataset.parts.get("train") or dataset.parts.get("all")
    if part is None:
        raise DataError(
            f"{dataset.name} has only a {' and a '.join(dataset.parts)} part, and nothing to train "
            "on. Add a train part, or name the folder that holds the classes."
        )
    return part


def take_in(dataset: Dataset, image_format: ImageFormat, sides: Sides, say: Say) -> Intake:
    """Decodes the training and `val` parts. A `test` part is never opened."""
    listings = filter(None, [training_part(dataset), dataset.parts.get("val")])
    parts = [listing.load(image_format) for listing in listings]
    skipped = tuple(image for part in parts for image in part.skipped)
    joined = Images.join(*(part.images for part in parts)) if parts[1:] else parts[0].images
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
    validation = images.hashes[only_in_val & kept]
    return Intake(images if kept.all() else images.take(kept), validation, len(joined), skipped)


def read_task(
    dataset: Dataset, image_format: ImageFormat, sides: Sides, seed: int, say: Say
) -> tuple[Intake, Ledger]:
    """A new task's images, and the side of each."""
    intake = take_in(dataset, image_format, sides, say)
    images = intake.images
    return intake, assign_sides(images.hashes, images.labels, intake.validation, sides, seed, say)


def assign_sides(
    hashes: Hashes, labels: NDArray[np.object_], val: Hashes, sides: Sides, seed: int, say: Say
) -> Ledger:
    """A `val` part replaces the tenth that would be drawn from the new images."""
    trained = sides.trained
    if len(val):
        trained = np.union1d(trained, np.setdiff1d(hashes, np.union1d(val, sides.held_out)))
    no_pixels = np.empty((len(hashes), 0, 0, 0), np.uint8)
    split = choose_held_out(
        Images(no_pixels, labels, hashes),
        trained=trained,
        held_out=np.union1d(val, sides.held_out),
        seed=seed,
    )
    for note in split.notes:
        say(note)
    return Ledger(hashes, labels, split.held_out)


def require_two_classes(labels: Iterable[str], origin: str | None) -> tuple[str, ...]:
    classes = class_order(labels)
    if len(classes) < 2:
        raise DataError(
            f"{origin or 'The data'} has a single class, {classes[0]!r}, and a task needs at least "
            "two. Name the folder that holds one subfolder for each class."
        )
    return classes
