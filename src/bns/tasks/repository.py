"""The knowledge repository: the stored tasks, seen as sources for one task."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import TypeVar

import numpy as np
import torch

from bns.core.errors import DamagedFileError
from bns.core.events import Say
from bns.core.images import Images
from bns.core.plan import PRETRAINED, Plan, Source
from bns.core.records import Task
from bns.core.route import Architecture, Layer, Lookup
from bns.inference.predictor import Predictor
from bns.search.paper import trunk_of
from bns.store import Snapshot
from bns.store.replay import ReplayBuffer, SplitIndex, on_side
from bns.training.objective import Flags, Floats

T = TypeVar("T")
_CACHED_FILES = 96
"""Those of the shortlisted sources, on the deepest network."""


class Repository:
    """Private tasks, damaged ones and those exported without their images are no part of it.

    Only their records are read at first, since a model may have hundreds of tasks.
    """

    def __init__(self, snapshot: Snapshot, say: Say) -> None:
        self.snapshot, self._say = snapshot, say
        self.lookup: Lookup = lru_cache(_CACHED_FILES)(snapshot.arrays)
        self.replay = ReplayBuffer(snapshot)
        self.tasks: dict[str, Task] = {}
        records = self.each(snapshot.names, lambda task: task)
        self.tasks = {
            n: task for n, task in records.items() if task.version.memory and not task.private
        }

    def each(self, names: Iterable[str], read: Callable[[Task], T]) -> dict[str, T]:
        """What `read` gives for each task. One that proves damaged leaves the repository."""
        found = {}
        for name in list(names):
            try:
                found[name] = read(self.snapshot.task(name))
            except DamagedFileError as error:
                self.tasks.pop(name, None)
                self._say(f"The task {name!r} cannot serve as a source. {error}")
        return found

    def indexes(self) -> list[SplitIndex]:
        return list(self.each(self.tasks, self.replay.index).values())

    def on(self, architecture: Architecture, allowed: Sequence[str] | None) -> dict[str, Task]:
        """The allowed tasks on this architecture, in the order learned."""
        return {
            name: task
            for name, task in self.tasks.items()
            if task.version.route.architecture == architecture
            and (allowed is None or name in allowed)
        }

    def seen_by(self, task: Task, *parts: Images) -> Flags:
        """Which of the images, or of their groups, may have shaped the task's weights."""
        indexes = self.replay.ancestry(task)
        return np.concatenate([on_side(indexes, part, held_out=False) for part in parts])

    def source(self, task: Task) -> Source:
        """Checks that its weights can be read, and fit their network."""
        route = task.origin.route if task.origin else task.version.route
        Predictor(torch.device("cpu")).load(route, self.lookup)
        return as_source(task)

    def experience(self, task: Task) -> int:
        """How many images the task and its ancestors have learned from."""
        known = [self.tasks[name] for name in task.version.ancestors if name in self.tasks]
        return sum(version.images for one in (task, *known) for version in one.lineage)

    def ancestors(self, plan: Plan) -> tuple[str, ...]:
        direct = [name for name in plan.sources if name != PRETRAINED]
        earlier = [name for one in direct for name in self.snapshot.task(one).version.ancestors]
        return tuple(dict.fromkeys(direct + earlier))


def unseen_logits(
    replay: ReplayBuffer, task: Task, sides: tuple[Images, Images], lookup: Lookup, on: torch.device
) -> Floats:
    """The task's answers to its training and held-out images, by weights not trained on them.

    A training image that was not cross-validated has NaN.
    """
    held_NC = Predictor(on).logits(task.version.route, lookup, sides[1].pixels)
    return np.concatenate([replay.out_of_fold(task, sides[0]), held_NC])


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
