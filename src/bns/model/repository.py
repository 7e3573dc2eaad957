"""The knowledge repository: the stored tasks, seen as sources for one task."""

from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from bns.core.errors import DamagedFileError, ModelError
from bns.core.plan import PRETRAINED, Plan, Source
from bns.core.records import Task
from bns.core.route import Architecture, Layer, Lookup
from bns.model.intake import NO_HASHES, Say, Sides
from bns.model.memory import Ledger, read_ledger, read_signature
from bns.model.names import normalise
from bns.model.predicting import open_network
from bns.search.protection import trunk_of
from bns.store import Snapshot


class Repository:
    """Private tasks, damaged ones and those exported without their images are no part of it."""

    def __init__(self, snapshot: Snapshot | None, say: Say) -> None:
        self._say = say
        self.tasks: dict[str, Task] = {}
        self._ledgers: list[Ledger] = []
        self._signatures: dict[str, np.ndarray] = {}
        if snapshot is None:
            return
        self.lookup: Lookup = cache(snapshot.arrays)
        for name in snapshot.names:
            try:
                task = snapshot.task(name)
                if task.version.memory and not task.private:
                    self._ledgers.append(read_ledger(snapshot, task))
                    self._signatures[name] = read_signature(snapshot, task)
                    self.tasks[name] = task
            except DamagedFileError as error:
                self._pass_over(name, error)

    def sides(self, *more: Ledger) -> Sides:
        ledgers = [*self._ledgers, *more]
        return Sides(
            np.concatenate([NO_HASHES, *(one.hashes[~one.held_out] for one in ledgers)]),
            np.concatenate([NO_HASHES, *(one.hashes[one.held_out] for one in ledgers)]),
        )

    def allow(self, names: Sequence[str] | None, snapshot: Snapshot) -> tuple[str, ...] | None:
        """Checks the names that a user gave as a task's only sources."""
        if names is None:
            return None
        allowed = tuple(map(normalise, [names] if isinstance(names, str) else names))
        for name in allowed:
            if snapshot.task(name).private:
                raise ModelError(f"{name!r} is private, and no source. Take it out of --sources.")
        return allowed

    def signatures(
        self,
        architecture: Architecture,
        allowed: Sequence[str] | None,
        classes: Sequence[str],
        known_trunks: Iterable[tuple[Layer, ...]],
    ) -> dict[str, np.ndarray]:
        """Of the allowed tasks with a trunk or head rows to offer, in the order learned."""
        found, trunks = {}, set(known_trunks)
        for name, task in self.tasks.items():
            source = as_source(task)
            head_is_of_use = source.head and not set(classes).isdisjoint(source.head.classes)
            if (
                task.version.route.architecture == architecture
                and (allowed is None or name in allowed)
                and (source.layers not in trunks or head_is_of_use)
            ):
                found[name] = self._signatures[name]
                trunks.add(source.layers)
        return found

    def sources(self, names: Iterable[str]) -> tuple[Source, ...]:
        """Those of the tasks whose weights can be read, and fit their network."""
        found = []
        for name in names:
            task = self.tasks[name]
            try:
                open_network(task.origin.route if task.origin else task.version.route, self.lookup)
            except DamagedFileError as error:
                self._pass_over(name, error)
            else:
                found.append(as_source(task))
        return tuple(found)

    def ancestors(self, plan: Plan) -> tuple[str, ...]:
        direct = [name for name in plan.sources if name != PRETRAINED]
        earlier = [name for source in direct for name in self.tasks[source].version.ancestors]
        return tuple(dict.fromkeys(direct + earlier))

    def _pass_over(self, name: str, error: DamagedFileError) -> None:
        self._say(f"The task {name!r} cannot serve as a source. {error}")


def as_source(task: Task) -> Source:
    if task.origin:
        return trunk_of(task.name, task.origin.route)
    return Source(task.name, task.version.route.layers, task.version.route.head)
