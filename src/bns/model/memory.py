"""What a task remembers of its data: a ledger of every image, and the pixels of some."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bns.core.errors import DamagedFileError, ModelError
from bns.core.images import HASH_DTYPE, Hashes, Images
from bns.core.records import Memory, Task
from bns.core.route import Arrays, Digest
from bns.core.spill import select
from bns.search.lesson import lifts
from bns.store import Change, Snapshot, pack_images, packed_hashes, unpack_images

EXEMPLARS = 1000
"""Training images kept for each task, divided evenly among its classes."""
MIN_EXEMPLARS_PER_CLASS = 5
_SIGNATURE_LENGTH = 512


@dataclass(frozen=True, eq=False)
class Ledger:
    """Every image that a task has seen, in the order of their hashes."""

    hashes: Hashes
    labels: NDArray[np.object_]
    held_out: NDArray[np.bool_]
    groups: NDArray[np.int64] | None = None
    """Hashes of the groups' names, if the task has any."""
    twins: NDArray[np.int64] | None = None
    """In their place, the groups of near twins. They are not stored, but found anew."""

    def rows_of(self, hashes: Hashes) -> NDArray[np.intp]:
        """For hashes that are all in the ledger."""
        return np.searchsorted(self.hashes, hashes)

    def divide(self, images: Images) -> tuple[Images, Images]:
        """The training and the held-out images among these, in the ledger's groups."""
        rows = self.rows_of(images.hashes)
        images = replace(images, groups=self.groups_of(rows))
        return images.take(~self.held_out[rows]), images.take(self.held_out[rows])

    def groups_of(self, rows: NDArray[np.intp]) -> NDArray[np.int64] | None:
        groups = self.twins if self.groups is None else self.groups
        return None if groups is None else groups[rows]

    def class_weights(self, train: Images) -> dict[str, float]:
        """Makes exemplars count for their class's forgotten images, and lifts rare classes."""
        seen, at_hand = Counter(self.labels[~self.held_out]), Counter(train.labels)
        scale = len(train) / sum(seen[name] for name in at_hand)
        lifted = lifts(seen.elements())
        return {name: lifted[name] * scale * seen[name] / n for name, n in sorted(at_hand.items())}


def memory_of(task: Task) -> Memory:
    if task.version.memory is None:
        raise ModelError(
            f"{task.name!r} was exported for prediction only, without its images. "
            "Change the model that it was exported from."
        )
    return task.version.memory


def read_ledger(snapshot: Snapshot, task: Task) -> Ledger:
    arrays = snapshot.arrays(memory_of(task).ledger)
    classes = np.array(task.version.route.head.classes, dtype=object)
    with _expecting("ledger", task):
        hashes = arrays["hashes"].view(HASH_DTYPE)[:, 0]
        labels = classes[arrays["targets"].reshape(hashes.shape)]
        held_out = arrays["held_out"].reshape(hashes.shape).astype(bool)
        groups = arrays["groups"].reshape(hashes.shape) if "groups" in arrays else None
        return Ledger(hashes, labels, held_out, groups)


def read_signature(snapshot: Snapshot, task: Task) -> NDArray[np.float32]:
    arrays = snapshot.arrays(memory_of(task).signature)
    with _expecting("signature", task):
        return arrays["features"].reshape(_SIGNATURE_LENGTH)


def recall(snapshot: Snapshot, task: Task, ledger: Ledger) -> Images:
    """The task's held-out images and exemplars."""
    pixels, hashes = zip(
        *(unpack_images(snapshot.arrays(pack)) for pack in memory_of(task).packs), strict=True
    )
    with _expecting("images", task):
        distinct, rows = np.unique(np.concatenate(hashes), return_index=True)
        known = ledger.rows_of(distinct)
        return Images(select(pixels, rows), ledger.labels[known], distinct, ledger.groups_of(known))


def recall_held_out(snapshot: Snapshot, task: Task) -> Images:
    ledger = read_ledger(snapshot, task)
    return ledger.divide(recall(snapshot, task, ledger))[1]


def remember(
    change: Change,
    ledger: Ledger,
    images: Images,
    classes: Sequence[str],
    signature: Digest,
    packs: Sequence[Digest] = (),
) -> Memory:
    """Stores the ledger, and those of the images that are worth keeping and not yet in `packs`."""
    held_out = ledger.held_out[ledger.rows_of(images.hashes)]
    wanted = held_out | _exemplars(images.labels, ~held_out)
    unpacked, kept = wanted.copy(), []
    for pack in packs:
        # Versions share a pack until half of it is dead weight.
        hashes = packed_hashes(change.arrays(pack))
        if np.isin(hashes, images.hashes[wanted]).mean() >= 0.5:
            kept.append(pack)
            unpacked &= ~np.isin(images.hashes, hashes)
    if unpacked.any():
        fresh = images.take(unpacked)
        kept.append(change.put(pack_images(fresh.pixels, fresh.hashes)))
    target_of = {name: target for target, name in enumerate(classes)}
    arrays: Arrays = {
        "hashes": ledger.hashes.view(np.uint8).reshape(len(ledger.hashes), -1),
        "targets": np.array([target_of[label] for label in ledger.labels], np.int32),
        "held_out": ledger.held_out,
    }
    if ledger.groups is not None:
        arrays = {**arrays, "groups": ledger.groups}
    return Memory(ledger=change.put(arrays), packs=tuple(kept), signature=signature)


@contextmanager
def _expecting(what: str, task: Task) -> Iterator[None]:
    """A checksum shows that a file is whole, not that a record points at the right kind."""
    try:
        yield
    except (LookupError, ValueError) as error:
        raise DamagedFileError(
            f"The record of {task.name!r} does not fit its {what}. Restore the model from a backup."
        ) from error


def _exemplars(labels: NDArray[np.object_], training: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Each class's first rows. In hash order, that is a fair sample of all that it has ever had."""
    chosen = np.zeros(len(labels), bool)
    room = EXEMPLARS
    smallest_first = sorted(Counter(labels[training]).items(), key=lambda item: item[::-1])
    for done, (name, _) in enumerate(smallest_first):
        quota = max(MIN_EXEMPLARS_PER_CLASS, room // (len(smallest_first) - done))
        rows = np.flatnonzero(training & (labels == name))[:quota]
        chosen[rows] = True
        room -= len(rows)
    return chosen
