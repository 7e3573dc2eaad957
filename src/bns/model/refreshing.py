"""`refresh`: moves old tasks onto other tasks' layers, where their held-out images show a gain."""

from dataclasses import replace

import numpy as np

from bns.core.errors import ModelError
from bns.core.records import Task
from bns.core.score import Score
from bns.model.job import Job
from bns.model.lifecycle import require_own_routes
from bns.model.memory import read_ledger, read_signature, recall
from bns.model.predicting import Predictor
from bns.model.repository import Repository
from bns.model.results import Refreshed
from bns.model.versions import advance, score, stamp, store_route
from bns.search import revision
from bns.search.effort import choose_effort
from bns.search.evidence import clearly_gains
from bns.search.executor import Executor
from bns.search.kinship import probe, shortlist
from bns.search.materials import gather
from bns.search.modes import default_mode
from bns.search.rounds import Rounds
from bns.search.workbench import Lesson, Workbench
from bns.store import Change


def refresh(change: Change, name: str | None, dry_run: bool, job: Job) -> list[Refreshed]:
    require_own_routes(change, "refresh")
    repository = Repository(change, job.say)
    outcomes = []
    for one in change.names if name is None else [name]:
        try:
            outcomes.append(_refresh_task(change, repository, change.task(one), job))
        except ModelError as error:
            if name is not None:
                raise
            job.say(f"The task {one!r} stays as it is. {error}")
    if moved := [task for _, task in outcomes if task and not dry_run]:
        change.commit(tasks=moved)
    return [figures for figures, _ in outcomes]


def _refresh_task(
    change: Change, repository: Repository, task: Task, job: Job
) -> tuple[Refreshed, Task | None]:
    old = task.version
    architecture, classes = old.route.architecture, old.route.head.classes
    accuracy = old.held_out.accuracy
    unmoved = Refreshed(
        task=task.name, source=None, accuracy_before=accuracy, accuracy_after=accuracy, gains=False
    )
    signatures = repository.signatures(
        architecture, task.allowed_sources, classes, [old.route.layers]
    )
    signatures.pop(task.name, None)
    related = shortlist(read_signature(change, task), signatures)
    sources = repository.sources(related)
    if not sources:
        return unmoved, None
    job.begin(f"refreshing {task.name}")
    ledger = read_ledger(change, task)
    train, all_held_out = ledger.divide(recall(change, task, ledger))
    held_out = all_held_out.take(~np.isin(all_held_out.hashes, repository.sides().trained))
    if not len(held_out):
        return unmoved, None

    materials = gather(architecture, classes, sources, train)
    lesson = Lesson(train, held_out, ledger.class_weights(train))
    workbench = Workbench(lesson, materials, repository.lookup, job.device)
    kinship = {source.name: probe(workbench, source, related[source.name]) for source in sources}
    executor = Executor(workbench)
    rounds = Rounds(executor, default_mode(materials, held_out), old.seed, job.listener)
    best = revision.refresh(kinship, rounds, choose_effort(architecture, len(train)))

    targets_N = rounds.targets_N
    before_NC = Predictor(old.route, repository.lookup, job.device).logits(held_out.pixels)
    after_NC = best.outcome.logits_NC
    before, after = (
        Score(int((logits.argmax(1) == targets_N).sum()), len(held_out))
        for logits in (before_NC, after_NC)
    )
    figures = Refreshed(
        task=task.name,
        source=best.plan.sources[0],
        accuracy_before=before.accuracy,
        accuracy_after=after.accuracy,
        gains=clearly_gains(before_NC, after_NC, targets_N, len(signatures)),
    )
    if not figures.gains:
        return figures, None
    route = store_route(change, best, held_out)
    version = replace(
        old,
        **stamp("refresh"),
        plan=best.plan,
        attempts=rounds.attempts,
        ancestors=tuple(name for name in repository.ancestors(best.plan) if name != task.name),
        held_out=score(route, all_held_out, repository.lookup, job.device),
        route=route,
    )
    return figures, advance(task, version)
