"""The replay buffer: what a task remembers of its data.

That is a split index of every image, and the pixels of its held-out images and its exemplars.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bns.core import label_sets
from bns.core.errors import DamagedFileError, ModelError
from bns.core.images import HASH_DTYPE, Hashes, Images, Rows
from bns.core.records import Memory, Task, Version
from bns.core.route import Arrays, Digest
from bns.store.change import Change
from bns.store.packs import pack_images, packed_hashes, unpack_images
from bns.store.snapshot import Snapshot

EXEMPLARS, _FEWEST_OF_A_CLASS = 1000, 5
"""Training images kept for each task, divided evenly among its classes."""


@dataclass(frozen=True, eq=False)
class SplitIndex:
    """Every image that a task has seen, in the order of their hashes."""

    hashes: Hashes
    labels: NDArray[np.object_]
    held_out: NDArray[np.bool_]
    groups: NDArray[np.int64] | None = None
    """Hashes of the groups' names, if the user gave any."""

    def find(self, hashes: Hashes) -> tuple[Rows, NDArray[np.bool_]]:
        """The row of each hash, and whether it is there at all."""
        rows = np.searchsorted(self.hashes, hashes).clip(max=len(self.hashes) - 1)
        return rows, self.hashes[rows] == hashes


def on_side(indexes: Iterable[SplitIndex], images: Images, *, held_out: bool) -> NDArray[np.bool_]:
    """Which images any of these tasks has had on that side, themselves or others of their group."""
    found = np.zeros(len(images), bool)
    for index in indexes:
        side, (rows, known) = index.held_out == held_out, index.find(images.hashes)
        found |= known & side[rows]
        if index.groups is not None and images.groups is not None:
            found |= np.isin(images.groups, index.groups[side])
    return found if images.groups is None else np.isin(images.groups, images.groups[found])


def memory_of(task: Task) -> Memory:
    if task.version.memory is None:
        raise ModelError(
            f"{task.name!r} was exported for prediction only, without its images. "
            "Change the model that it was exported from."
        )
    return task.version.memory


class ReplayBuffer:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._indexes: dict[Memory, SplitIndex] = {}

    def index(self, task: Task, version: Version | None = None) -> SplitIndex:
        version = version or task.version
        memory = version.memory or memory_of(task)
        if memory not in self._indexes:
            arrays = self._snapshot.arrays(memory.ledger)
            with _expecting("split index", task):
                hashes = arrays["hashes"].view(HASH_DTYPE)[:, 0]
                if not len(hashes) or (hashes[:-1] >= hashes[1:]).any():
                    raise ValueError("the hashes are out of order")
                head, targets = version.route.head, arrays["targets"]
                if head.multi_label:
                    has_NC = targets.reshape(len(hashes), len(head.classes)).astype(bool)
                    labels = label_sets.from_multi_hot(has_NC, head.classes)
                else:
                    labels = np.array(head.classes, dtype=object)[targets.reshape(hashes.shape)]
                self._indexes[memory] = SplitIndex(
                    hashes,
                    labels,
                    arrays["held_out"].reshape(hashes.shape).astype(bool),
                    arrays["groups"].reshape(hashes.shape) if "groups" in arrays else None,
                )
        return self._indexes[memory]

    def ancestry(self, task: Task) -> list[SplitIndex]:
        """The indexes of all that has shaped the task's weights, as far as the model has them."""
        indexes = [self.index(task)]
        for name in (task.name, *task.version.ancestors):
            with suppress(ModelError):
                one = self._snapshot.task(name)
                # An ancestor may have been rolled back since.
                versions = task.lineage[:-1] if name == task.name else one.versions
                indexes += [self.index(one, version) for version in versions]
        return indexes

    def embedding(self, task: Task) -> NDArray[np.float32]:
        """X in Eq. 1. A task on a pretrained network has that network's features of its images."""
        arrays = self._snapshot.arrays(memory_of(task).signature)
        with _expecting("embedding", task):
            if "landmarks" in arrays:
                return arrays["landmarks"].mean(0, dtype=np.float32)
            return arrays["features"].ravel()

    def cross_validated(self, task: Task) -> tuple[Images, NDArray[np.float32]]:
        """The images that were, without their pixels, and their stored logits."""
        version, index = task.version, self.index(task)
        hashes, logits_NC, groups = index.hashes[:0], np.empty((0, 0), np.float32), None
        with _expecting("cross-validated answers", task):
            if version.out_of_fold:
                arrays = self._snapshot.arrays(version.out_of_fold)
                hashes, logits_NC = arrays["hashes"].view(HASH_DTYPE)[:, 0], arrays["logits"]
                groups = arrays["groups"].reshape(hashes.shape) if "groups" in arrays else None
            logits_NC = logits_NC.reshape(len(hashes), len(version.route.head.classes))
        no_pixels = np.empty((len(hashes), 0, 0, 0), np.uint8)
        return Images(no_pixels, index.labels[index.find(hashes)[0]], hashes, groups), logits_NC

    def out_of_fold(self, task: Task, images: Images) -> NDArray[np.float32]:
        """The stored logits of those images that were cross-validated, and NaN for the others."""
        classes = task.version.route.head.classes
        logits_NC = np.full((len(images), len(classes)), np.nan, np.float32)
        if task.version.out_of_fold:
            folded, stored_MC = self.cross_validated(task)
            row_of = {key: row for row, key in enumerate(folded.hashes.tolist())}
            rows_N = np.array([row_of.get(key, -1) for key in images.hashes.tolist()], np.intp)
            logits_NC[rows_N >= 0] = stored_MC[rows_N[rows_N >= 0]]
        return logits_NC

    def images(self, task: Task) -> tuple[Images, Images]:
        """The task's exemplars and its held-out images."""
        index, architecture = self.index(task), task.version.route.architecture
        packs = [unpack_images(self._snapshot.arrays(pack)) for pack in memory_of(task).packs]
        with _expecting("images", task):
            parts = []
            for pixels, hashes in packs:
                rows, known = index.find(hashes)
                if not known.all() or pixels.shape[1:3] != (
                    architecture.channels,
                    architecture.size,
                ):
                    raise ValueError("they are another task's")
                groups = None if index.groups is None else index.groups[rows]
                parts.append(Images(pixels, index.labels[rows], hashes, groups))
            hashes, rows = np.unique(np.concatenate([p.hashes for p in parts]), return_index=True)
            held_N = index.held_out[index.find(hashes)[0]]
            if held_N.all() or held_N.any() != index.held_out.any():
                raise ValueError("one side is missing")
            return Images.join(*parts, rows=rows[~held_N]), Images.join(*parts, rows=rows[held_N])


def save_images(
    change: Change,
    sides: tuple[Images, Images],
    packs: Sequence[Digest] = (),
    multi_label: bool = False,
) -> tuple[Digest, ...]:
    """Stores those that are worth keeping and not yet in `packs`, and gives all that hold any."""
    train, held_out = sides
    hashes = np.concatenate([train.hashes, held_out.hashes])
    exemplars = _exemplars(label_sets.strata(train.labels, multi_label))
    wanted = np.append(exemplars, np.ones(len(held_out), bool))
    unpacked, kept = wanted.copy(), []
    for pack in packs:
        # Versions share a pack until half of it is dead weight.
        its = packed_hashes(change.arrays(pack))
        if np.isin(its, hashes[wanted]).mean() >= 0.5:
            kept.append(pack)
            unpacked &= ~np.isin(hashes, its)
    if unpacked.any():
        order = np.argsort(hashes)
        fresh = Images.join(train, held_out, rows=order[unpacked[order]])
        kept.append(change.put(pack_images(fresh.pixels, fresh.hashes)))
    return tuple(kept)


def save_replay(
    change: Change,
    index: SplitIndex,
    packs: tuple[Digest, ...],
    classes: Sequence[str],
    embedding: Digest,
    multi_label: bool = False,
) -> Memory:
    arrays: Arrays = {"hashes": _as_bytes(index.hashes), "held_out": index.held_out}
    if multi_label:
        arrays["targets"] = label_sets.multi_hot(index.labels, classes)
    else:
        target_of = {name: target for target, name in enumerate(classes)}
        arrays["targets"] = np.array([target_of[label] for label in index.labels], np.int32)
    if index.groups is not None:
        arrays["groups"] = index.groups
    return Memory(ledger=change.put(arrays), packs=packs, signature=embedding)


def save_out_of_fold(change: Change, images: Images, logits_NC: NDArray[np.floating]) -> Digest:
    """The groups, of near-duplicates too, say how many of the answers are independent."""
    arrays: Arrays = {"hashes": _as_bytes(images.hashes), "logits": logits_NC.astype(np.float32)}
    return change.put(arrays if images.groups is None else arrays | {"groups": images.groups})


def _as_bytes(hashes: Hashes) -> NDArray[np.uint8]:
    return hashes.view(np.uint8).reshape(len(hashes), -1)


@contextmanager
def _expecting(what: str, task: Task) -> Iterator[None]:
    """A checksum shows that a file is whole, not that a record points at the right kind."""
    try:
        yield
    except (LookupError, ValueError) as error:
        raise DamagedFileError(
            f"The record of {task.name!r} does not fit its {what}. Restore the model from a backup."
        ) from error


def _exemplars(labels: NDArray[np.object_]) -> NDArray[np.bool_]:
    """Each class's first rows. In hash order, that is a fair sample of all that it has ever had."""
    chosen, room = np.zeros(len(labels), bool), EXEMPLARS
    smallest_first = sorted(Counter(labels).items(), key=lambda item: item[::-1])
    for done, (name, _) in enumerate(smallest_first):
        quota = max(_FEWEST_OF_A_CLASS, room // (len(smallest_first) - done))
        rows = np.flatnonzero(labels == name)[:quota]
        chosen[rows] = True
        room -= len(rows)
    return chosen
