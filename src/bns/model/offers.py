"""What other tasks' trunks would do for an old task, judged by what it remembers."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import numpy as np

from bns.core.errors import ModelError
from bns.core.records import Task
from bns.core.route import Weights
from bns.model.job import Job
from bns.model.memory import read_ledger, read_signature, recall
from bns.model.predicting import Predictor
from bns.model.repository import Repository, trainers
from bns.networks.stages import is_pretrained
from bns.search.evidence import Floats
from bns.search.lesson import Lesson
from bns.search.materials import gather
from bns.search.moving import Move, fit_onto, is_justified
from bns.search.workbench import Workbench
from bns.store import Snapshot

_COMPANIONS = 8
"""The most tasks whose evidence is pooled."""


@dataclass(frozen=True, eq=False)
class Offer:
    source: str
    move: Move
    justified: bool


class Offers:
    def __init__(self, snapshot: Snapshot, repository: Repository, job: Job) -> None:
        self._snapshot, self._repository, self._job = snapshot, repository, job
        self._move = cache(self._try)
        self._seen_by = lru_cache(_COMPANIONS)(repository.trained_into)
        self._bench = lru_cache(1)(self._set_up)

    def best(self, task: Task) -> Offer | None:
        """Few sources are tried, since among many a worse one usually looks better."""
        others = self._other_trunks(task)
        latest_alike = [name for name in others if _names_overlap(task, others[name])][-1:]
        nearest = self._by_likeness(task, others)[:1]
        names = dict.fromkeys([*latest_alike, *list(others)[-1:], *nearest])
        moves = {name: move for name in names if (move := self._move(task.name, name))}
        if others.keys() - self._repository.tasks.keys():
            return self.best(task)  # One proved damaged, and may have hidden a sound one.
        offers = [
            self._judge(task, name, move, len(others), pools=name in latest_alike)
            for name, move in moves.items()
        ]
        return max(offers, key=lambda o: (o.justified, o.move.gains().mean()), default=None)

    def gainers(self, source: Task) -> tuple[str, ...]:
        """Those among the tasks most like this one that should move onto its trunk."""
        route = source.version.route
        tasks = self._repository.on(route.architecture, None)
        if is_pretrained(route.architecture):  # Trying any other costs as much as learning it.
            tasks = {name: task for name, task in tasks.items() if _names_overlap(task, source)}
        tasks = {name: task for name, task in tasks.items() if _may_move(task, source)}
        found = []
        for name in self._by_likeness(source, tasks)[:_COMPANIONS]:
            with suppress(ModelError):
                if not (move := self._move(name, source.name)):
                    continue
                tries = max(1, len(self._other_trunks(tasks[name])))
                if self._judge(tasks[name], source.name, move, tries, pools=True).justified:
                    found.append(name)
        return tuple(name for name in tasks if name in found)

    def _judge(self, task: Task, source: str, move: Move, tries: int, *, pools: bool) -> Offer:
        justified = is_justified(move, [], tries) or (
            move.alike and move.is_affordable(task.thrift) and self._replaces(source, task)
        )
        if pools and move.alike and not justified and move.more_right >= 0:
            justified = is_justified(move, self._companions_moves(task, source), tries)
        return Offer(source, move, justified)

    def _replaces(self, name: str, task: Task) -> bool:
        """Whether that task's trunk is the newer, and most of this one's is no part of it.

        Moves that only save space must all lead one way, or tasks would trade places for ever.
        """
        tasks = self._repository.tasks | {task.name: task}
        own, offered = task.version.route, tasks[name].version.route
        trainer_of, order = trainers(tasks.values()), self._snapshot.names
        newer = order.index(trainer_of[offered.layers]) > order.index(trainer_of[own.layers])
        weights = {w for layer in own.layers for w in layer.weights()}
        left = sum(w.parameters for w in weights.difference(offered.weights()))
        return newer and 2 * left > sum(w.parameters for w in weights)

    def _companions_moves(self, task: Task, name: str) -> list[Move]:
        source = self._repository.tasks[name]
        alike = [
            other.name
            for other in self._repository.on(task.version.route.architecture, None).values()
            if _may_move(other, source) and _names_overlap(other, source)
        ]
        moves = []
        for other in self._by_likeness(source, alike)[:_COMPANIONS]:
            with suppress(ModelError):
                if other != task.name and (move := self._move(other, name)) and move.alike:
                    moves.append(move)
        return moves

    def _other_trunks(self, task: Task) -> dict[str, Task]:
        """One task for each, in the order learned."""
        tasks = self._repository.on(task.version.route.architecture, task.allowed_sources)
        names = set(trainers(other for other in tasks.values() if _may_move(task, other)).values())
        # What its ancestors first offered, it has had already.
        names -= {
            name for name in names.intersection(task.version.ancestors) if tasks[name].current == 1
        }
        return {name: other for name, other in tasks.items() if name in names}

    def _by_likeness(self, task: Task, names: Iterable[str]) -> list[str]:
        own_F = read_signature(self._snapshot, task)
        others = self._repository.signatures(names)
        return sorted(others, key=lambda n: -own_F @ others[n] / (np.linalg.norm(others[n]) or 1))

    def _try(self, name: str, source_name: str) -> Move | None:
        sources = self._repository.sources([source_name])
        if not sources:
            return None
        workbench, before_NC = self._bench(name)
        unseen_N = ~np.isin(workbench.lesson.held_out.hashes, self._seen_by(source_name))
        if not unseen_N.any():
            return None
        own = {
            w for layer in self._snapshot.task(name).version.route.layers for w in layer.weights()
        }
        freed = sum(weights.parameters for weights in own if self._users[weights] <= 1)
        share = freed / sum(weights.parameters for weights in own)
        return Move(fit_onto(workbench, sources[0], unseen_N), before_NC[unseen_N], share)

    def _set_up(self, name: str) -> tuple[Workbench, Floats]:
        self._job.begin(f"trying {name} on newer layers")
        task, lookup, device = self._snapshot.task(name), self._repository.lookup, self._job.device
        route, ledger = task.version.route, read_ledger(self._snapshot, task)
        train, held_out = ledger.divide(recall(self._snapshot, task, ledger))
        materials = gather(route.architecture, route.head.classes, (), train)
        lesson = Lesson(train, held_out, ledger.class_weights(train))
        workbench = Workbench(lesson, materials, lookup, device)
        return workbench, Predictor(route, lookup, device).logits(held_out.pixels)

    @cached_property
    def _users(self) -> Counter[Weights]:
        tasks = self._repository.tasks.values()
        users = Counter(weights for task in tasks for weights in task.version.route.weights())
        networks = self._snapshot.settings.pretrained
        users.update(layer.body for network in networks for layer in network.layers)
        return users


def _may_move(task: Task, source: Task) -> bool:
    allowed = task.allowed_sources is None or source.name in task.allowed_sources
    return allowed and task.version.route.layers != source.version.route.layers


def _names_overlap(task: Task, source: Task) -> bool:
    """Whether the source has most of the task's class names."""
    classes = set(task.version.route.head.classes)
    return 2 * len(classes.intersection(source.version.route.head.classes)) > len(classes)
