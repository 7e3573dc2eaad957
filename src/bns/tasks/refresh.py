"""`refresh`: moves old tasks onto other tasks' trunks, where their held-out images show a gain."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial

import numpy as np
from scipy.special import stdtrit

from bns.core.errors import ModelError
from bns.core.events import Context
from bns.core.plan import Action, Plan
from bns.core.records import Task
from bns.core.schedule import Rung
from bns.networks.backbone import backbone_of
from bns.results import Refreshed
from bns.search.executor import Executor
from bns.search.reward import Comparison, Result, Reward
from bns.search.search import Search
from bns.search.state import has_same_classes, similarity
from bns.search.trainer import Trainer
from bns.search.trial import Outcome, TaskData, Trial
from bns.store import Change, Snapshot
from bns.store.replay import EXEMPLARS, memory_of
from bns.tasks import publish
from bns.tasks.repository import Repository, trainers, unseen_logits
from bns.tasks.threshold import fit_again
from bns.tasks.upkeep import holders, readable_tasks, require_own_routes
from bns.tasks.versions import advance
from bns.training.budget import Budget
from bns.training.objective import Floats, Objective

_LEVEL = 0.05
"""How often a task may move to a trunk that is no better."""
_POOLED = 8
"""The most tasks whose evidence is pooled, since each costs a pass over its exemplars."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """A task on a source's whole trunk, under a head fitted to its exemplars."""

    task: Task
    source: str
    after: Result
    before: Result
    """The task's present answers, to the images that can judge both."""
    objective: Objective

    @property
    def alike(self) -> bool:
        """Whether the source's classes mean what the task's do."""
        return self.after.plan.head_source is not None

    @property
    def answers(self) -> Outcome:
        """Those of `after`, to the images that `before` has too."""
        return self.after.outcome.on(self.before.outcome.rows_N)

    @property
    def more_right(self) -> int:
        return self.answers.correct - self.before.outcome.correct

    def compare(self, thrift: float, freed: float) -> Comparison:
        """Staying costs the share of a network that the move would free."""
        parameters = backbone_of(self.task.version.route.architecture).parameters
        added = self.after.outcome.added + round(freed * parameters)
        before = replace(self.before, outcome=replace(self.before.outcome, added=added))
        return Reward.at_thrift(self.objective, thrift, parameters).compare(self.after, before)


def refresh(snapshot: Snapshot, name: str | None, context: Context) -> list[Refreshed]:
    """Commits the moves if `snapshot` is a writer's."""
    require_own_routes(snapshot, "refresh")
    state, figures, moved = Refresh(Repository(snapshot, context.say), context), [], []
    for one in snapshot.names if name is None else [name]:
        try:
            best, gains = state.best(task := snapshot.task(one))
            if best and gains:
                if isinstance(snapshot, Change):
                    moved.append(state.store(snapshot, best))
                state.count_move(best)
        except ModelError as error:
            if name is not None:
                raise
            context.say(f"The task {one!r} stays as it is. {error}")
            continue
        now = task.version.held_out.accuracy
        before, after = (
            (best.before.outcome.accuracy, best.answers.accuracy) if best else (now, now)
        )
        source = best.source if best else None
        figures.append(
            Refreshed(
                task=one, source=source, accuracy_before=before, accuracy_after=after, gains=gains
            )
        )
    if moved and isinstance(snapshot, Change):
        snapshot.commit(tasks=moved)
    return figures


class Refresh:
    def __init__(self, repository: Repository, context: Context) -> None:
        self._repository, self._context, snapshot = repository, context, repository.snapshot
        self._readable = list(readable_tasks(snapshot))
        self._holders = holders(snapshot.settings, self._readable)
        self._moved: set[str] = set()
        self._candidate, self._prepared = cache(self._try), lru_cache(1)(self._prepare)
        self._embedding = cache(lambda name: repository.replay.embedding(snapshot.task(name)))

    def best(self, task: Task) -> tuple[Candidate | None, bool]:
        """Few sources are tried, since among many a worse one usually looks better."""
        others = self._other_trunks(task)
        latest_alike = [name for name in others if _names_overlap(task, others[name])][-1:]
        names = dict.fromkeys([*latest_alike, *list(others)[-1:], *self._nearest(task, others)[:1]])
        candidates = [one for name in names if (one := self._candidate(task.name, name))]
        if others.keys() - self._repository.tasks.keys():
            return self.best(task)  # One proved damaged, and may have hidden a sound one.
        judged = [
            (one, self._gains(one, len(others), one.source in latest_alike)) for one in candidates
        ]
        return max(judged, key=lambda j: (j[1], self._compare(j[0]).gain), default=(None, False))

    def gainers(self, source: Task, budget: Budget) -> tuple[str, ...]:
        """Those among the tasks most like this one that should move onto its trunk."""
        cheap, found = backbone_of(source.version.route.architecture).cheap, []
        for task in self._followers(source, alike=not cheap):
            # Pooling may try them all, each with a pass over its exemplars.
            if budget.spare(trials=_POOLED, answered=_POOLED * EXEMPLARS) < 0:
                break
            with suppress(ModelError):
                candidate = self._candidate(task.name, source.name)
                if candidate and self._gains(candidate, len(self._other_trunks(task)), True):
                    found.append(task.name)
        return tuple(name for name in self._repository.tasks if name in found)

    def store(self, change: Change, move: Candidate) -> Task:
        task, search = move.task, self._search(move.task.name, move.source)
        assert search, "its source was sound"
        old = task.version.route
        adjust = partial(fit_again, old.head, self._context.say)
        fields = publish.store_winner(
            change, search, move.after, "refresh", old.window, adjust=adjust
        )
        ancestors = tuple(n for n in self._repository.ancestors(move.after.plan) if n != task.name)
        return advance(task, replace(task.version, **fields, ancestors=ancestors))

    def count_move(self, move: Candidate) -> None:
        """Later tasks are judged by who holds which weights after this move."""
        assert move.after.outcome.route
        self._moved.add(move.task.name)
        for weights in set(move.task.version.route.weights()):
            self._holders[weights].remove(move.task.name)
        for weights in set(move.after.outcome.route.weights()):
            self._holders[weights].append(move.task.name)

    def _gains(self, candidate: Candidate, tries: int, pools: bool) -> bool:
        """Wrong at most one time in twenty, allowing for all the `tries` that could be made."""

        def significant(pool: list[Candidate]) -> bool:
            pooled = Comparison(np.concatenate([self._compare(one).gains_N for one in pool]))
            return pooled.exceeds(stdtrit(len(pooled.gains_N) - 1, 1 - _LEVEL / max(1, tries)))

        task, source = candidate.task, self._repository.snapshot.task(candidate.source)
        if task.thrift and candidate.alike and self._is_newer(source, task):
            # Tasks that share a trunk free it together, so it counts if they can all follow.
            able = (t for t in self._readable if _may_move(t, source) and _names_overlap(t, source))
            freed = self._freed(candidate, [t.name for t in able])
            if freed and candidate.compare(task.thrift, freed).exceeds(0):
                return True
        # Surer answers to the same images are no reason to move, and none moves against its own.
        if candidate.more_right < 0:
            return False
        if (candidate.more_right or self._freed(candidate)) and significant([candidate]):
            return True
        pool = [candidate]
        for other in self._followers(source, alike=True) if pools and candidate.alike else ():
            with suppress(ModelError):
                if (
                    other != task
                    and (one := self._candidate(other.name, source.name))
                    and one.alike
                ):
                    pool.append(one)
        return sum(one.more_right for one in pool) > 0 and significant(pool)

    def _compare(self, candidate: Candidate) -> Comparison:
        return candidate.compare(candidate.task.thrift, self._freed(candidate))

    def _freed(self, candidate: Candidate, others: Collection[str] = ()) -> float:
        """The share of the task's trunk that nothing holds but it and these others."""
        own = {w for layer in candidate.task.version.route.layers for w in layer.weights()}
        alone = (w for w in own if set(self._holders[w]) <= {candidate.task.name, *others})
        return sum(w.parameters for w in alone) / sum(w.parameters for w in own)

    def _is_newer(self, source: Task, task: Task) -> bool:
        """Moves that save space must all lead one way, or tasks would trade places for ever."""
        trainer_of = trainers([task, *self._repository.tasks.values()])
        order = self._repository.snapshot.names
        offered, own = (order.index(trainer_of[t.version.route.layers]) for t in (source, task))
        return offered > own

    def _followers(self, source: Task, *, alike: bool) -> list[Task]:
        """The tasks most like the source that could move onto its trunk."""
        tasks = self._repository.on(source.version.route.architecture, None)
        able = [
            t
            for t in tasks.values()
            if _may_move(t, source) and (not alike or _names_overlap(t, source))
        ]
        return [tasks[name] for name in self._nearest(source, [t.name for t in able])[:_POOLED]]

    def _other_trunks(self, task: Task) -> dict[str, Task]:
        """One task for each, in the order learned. What its ancestors first offered, it has had."""
        tasks = self._repository.on(task.version.route.architecture, None)
        able = (t for t in tasks.values() if _may_move(task, t) and t.name not in self._moved)
        names = set(trainers(able).values())
        names -= {name for name in names & {*task.version.ancestors} if tasks[name].current == 1}
        return {name: other for name, other in tasks.items() if name in names}

    def _nearest(self, task: Task, names: Iterable[str]) -> list[str]:
        own_F = self._embedding(task.name)
        others = self._repository.each(names, lambda other: self._embedding(other.name))
        return sorted(others, key=lambda name: -similarity(own_F, others[name], "cosine").cosine)

    def _try(self, name: str, source_name: str) -> Candidate | None:
        if not (search := self._search(name, source_name)):
            return None
        trainer, (source,) = search.executor.trainer, search.full.materials.sources
        head = has_same_classes(trainer, source)
        plan = Plan.taking(source_name, [Action.SHARE] * len(source.layers), head=head)
        present_NC = self._prepared(name)[1]
        comparable_N = ~np.isnan(present_NC[:, 0]) & ~trainer.data.seen[source_name]
        if not comparable_N.any():
            return None
        folds = 0 if len(trainer.data.held_out) else 1
        after = search.run([plan], (Rung("fitting a head", folds=folds),))
        rows = after.outcome.rows_N[comparable_N[after.outcome.rows_N]]
        if not len(rows):
            return None
        present = Outcome(rows, trainer.data.targets_N[rows], present_NC[rows])
        before = replace(after, outcome=present)
        task = self._repository.snapshot.task(name)
        return Candidate(task, source_name, after, before, trainer.data.objective)

    def _search(self, name: str, source_name: str) -> Search | None:
        repository, trainer = self._repository, self._prepared(name)[0]
        data, backbone = trainer.data, trainer.backbone
        seen = repository.each(
            [source_name], lambda t: repository.seen_by(t, data.train, data.held_out)
        )
        if not (sources := repository.each(seen, repository.source)):
            return None
        trainer.data = replace(data, seen=seen)
        materials, rows = (
            data.materials(backbone.architecture, [*sources.values()]),
            len(data.train),
        )
        full = Trial(materials=materials, recipe=backbone.recipe(rows), rows=rows, seed=0)
        return Search(Executor(trainer), Reward(data.objective), full)

    def _prepare(self, name: str) -> tuple[Trainer, Floats]:
        """A trainer on what the task remembers, and its present answers to those images."""
        self._context.begin(f"trying {name} on newer layers")
        repository, device = self._repository, self._context.device
        task = repository.snapshot.task(name)
        route, index = task.version.route, repository.replay.index(task)
        train, held_out = repository.replay.images(task)
        ever = index.labels[~index.held_out]
        objective = Objective.of(route.head.classes, train.labels, ever, route.head.multi_label)
        data = TaskData(train, held_out, objective)
        trainer = Trainer(data, route.architecture, repository.lookup, device)
        if isinstance(repository.snapshot, Change):
            trainer.kept = repository.snapshot.features(memory_of(task).packs)
        sides = train, held_out
        return trainer, unseen_logits(repository.replay, task, sides, repository.lookup, device)


def _may_move(task: Task, source: Task) -> bool:
    allowed = task.allowed_sources is None or source.name in task.allowed_sources
    return allowed and task.version.route.layers != source.version.route.layers


def _names_overlap(task: Task, source: Task) -> bool:
    """Whether the source has most of the task's class names."""
    classes = set(task.version.route.head.classes)
    return 2 * len(classes.intersection(source.version.route.head.classes)) > len(classes)
