"""The knowledge repository: the stored tasks, seen as sources for one task."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache, lru_cache
from typing import TypeVar

import numpy as np

from bns.core.errors import DamagedFileError, ModelError
from bns.core.images import Hashes, Images
from bns.core.plan import PRETRAINED, Plan, Source
from bns.core.records import Task
from bns.core.route import Architecture, Layer, Lookup
from bns.model.intake import NO_HASHES, Say, Sides
from bns.model.memory import Ledger, read_ledger, read_signature, recall
from bns.model.names import normalise
from bns.model.predicting import open_network
from bns.search.protection import trunk_of
from bns.store import Snapshot

T = TypeVar("T")
_CACHED_FILES = 96
"""Those of the shortlisted sources, on the deepest network."""


class Repository:
    """Private tasks, damaged ones and those exported without their images are no part of it.

    Only their records are read at first, since a model may have hundreds of tasks.
    """

    def __init__(self, snapshot: Snapshot | None, say: Say) -> None:
        self._say = say
        self.tasks: dict[str, Task] = {}
        if snapshot is None:
            return
        self.lookup: Lookup = lru_cache(_CACHED_FILES)(snapshot.arrays)
        self._ledger = cache(lambda name: read_ledger(snapshot, self.tasks[name]))
        self._signature = cache(lambda name: read_signature(snapshot, self.tasks[name]))
        self._recall = lambda name: recall(snapshot, self.tasks[name], self._ledger(name))
        self._open = cache(self._check_weights)
        for name, task in self._each(snapshot.names, snapshot.task).items():
            if task.version.memory and not task.private:
                self.tasks[name] = task

    def sides(self, *more: Ledger) -> Sides:
        return self._sides_of(self.tasks, *more)

    def _sides_of(self, names: Iterable[str], *more: Ledger) -> Sides:
        ledgers = [*self._each(names, lambda name: self._ledger(name)).values(), *more]
        return Sides(
            np.concatenate([NO_HASHES, *(one.hashes[~one.held_out] for one in ledgers)]),
            np.concatenate([NO_HASHES, *(one.hashes[one.held_out] for one in ledgers)]),
        )

    def trained_into(self, name: str) -> Hashes:
        """The images that may have shaped a task's layers: its own, and its ancestors'."""
        lineage = [one for one in (name, *self.tasks[name].version.ancestors) if one in self.tasks]
        return self._sides_of(lineage).trained

    def allow(self, names: Sequence[str] | None, snapshot: Snapshot) -> tuple[str, ...] | None:
        """Checks the names that a user gave as a task's only sources."""
        if names is None:
            return None
        allowed = tuple(map(normalise, [names] if isinstance(names, str) else names))
        for name in allowed:
            if snapshot.task(name).private:
                raise ModelError(f"{name!r} is private, and no source. Take it out of --sources.")
        return allowed

    def on(self, architecture: Architecture, allowed: Sequence[str] | None) -> dict[str, Task]:
        """The allowed tasks on this architecture, in the order learned."""
        return {
            name: task
            for name, task in self.tasks.items()
            if task.version.route.architecture == architecture
            and (allowed is None or name in allowed)
        }

    def signatures(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        return self._each(names, lambda name: self._signature(name))

    def sources(self, names: Iterable[str]) -> tuple[Source, ...]:
        """Those of the tasks whose weights can be read, and fit their network."""
        return tuple(
            self._each([name for name in names if name in self.tasks], self._open).values()
        )

    def exemplars(self, names: Iterable[str]) -> dict[str, Images]:
        return self._each(names, lambda name: self._ledger(name).divide(self._recall(name))[0])

    def ancestors(self, plan: Plan) -> tuple[str, ...]:
        direct = [name for name in plan.sources if name != PRETRAINED]
        earlier = [name for source in direct for name in self.tasks[source].version.ancestors]
        return tuple(dict.fromkeys(direct + earlier))

    def _check_weights(self, name: str) -> Source:
        task = self.tasks[name]
        open_network(task.origin.route if task.origin else task.version.route, self.lookup)
        return as_source(task)

    def _each(self, names: Iterable[str], read: Callable[[str], T]) -> dict[str, T]:
        found = {}
        for name in list(names):
            try:
                found[name] = read(name)
            except DamagedFileError as error:
                self.tasks.pop(name, None)
                self._say(f"The task {name!r} cannot serve as a source. {error}")
        return found


def with_something_to_offer(
    tasks: Collection[Task], classes: Sequence[str], known: Iterable[Source]
) -> list[str]:
    """Those that stand for a trunk, or have head rows for these classes. The latest comes last."""
    trainer_of, given, wanted = trainers(tasks), {source.layers for source in known}, set(classes)
    sources = [as_source(task) for task in tasks]
    found = [
        source.name
        for source in sources
        if (trainer_of[source.layers] == source.name and source.layers not in given)
        or (source.head and wanted.intersection(source.head.classes))
    ]
    return sorted(found, key=lambda name: name == trainer_of[sources[-1].layers])


def trainers(tasks: Iterable[Task]) -> dict[tuple[Layer, ...], str]:
    """For each trunk, the task that trained it, or else the last one on it.

    The others' heads were fitted afterwards to few images, and are poor heads to start from.
    """
    by_claim = sorted(tasks, key=lambda task: task.version.plan.trains_layers)
    return {as_source(task).layers: task.name for task in by_claim}


def as_source(task: Task) -> Source:
    if task.origin:
        return trunk_of(task.name, task.origin.route)
    return Source(task.name, task.version.route.layers, task.version.route.head)
