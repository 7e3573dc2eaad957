"""`update`: more images, new classes or corrected labels for a task that exists."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from bns.core.errors import DataError
from bns.core.images import Hashes, Images, lone_numbers
from bns.core.records import Task
from bns.core.route import Route
from bns.core.score import Score
from bns.core.seeds import derive_seed
from bns.data import Dataset, class_order
from bns.data.wording import count, some
from bns.model.intake import (
    Intake,
    Sides,
    assign_sides,
    require_two_classes,
    take_in,
    training_part,
)
from bns.model.job import Job
from bns.model.lifecycle import require_own_routes
from bns.model.memory import Ledger, memory_of, read_ledger, read_signature, recall, remember
from bns.model.names import named_or_only
from bns.model.predicting import Predictor
from bns.model.repository import Repository, as_source
from bns.model.request import Request
from bns.model.results import ClassChange, Updated
from bns.model.versions import advance, describe, stamp, store_likeness, store_route
from bns.networks.stages import is_pretrained
from bns.search import revision
from bns.search.effort import choose_effort
from bns.search.executor import Executor
from bns.search.lesson import Lesson
from bns.search.materials import gather
from bns.search.modes import default_mode
from bns.search.regression import Answers, find_regression
from bns.search.rounds import Rounds
from bns.search.workbench import Workbench
from bns.store import Change


def update(change: Change, dataset: Dataset, request: Request, force: bool, job: Job) -> Updated:
    require_own_routes(change, "update")
    task = change.task(named_or_only(change, request.task))
    old, memory = task.version, memory_of(task)
    architecture, old_classes = old.route.architecture, old.route.head.classes
    _check_fit(task, dataset)

    job.begin("reading images")
    repository = Repository(change, job.say)
    before = read_ledger(change, task)
    sides, remembered = repository.sides(before), recall(change, task, before)
    intake = take_in(dataset, architecture.image_format, sides, job.say, before, remembered)
    given = intake.images
    seen = np.isin(given.hashes, before.hashes)
    corrected = int((before.labels[before.rows_of(given.hashes[seen])] != given.labels[seen]).sum())

    def report(
        task: Task, reason: str | None, added: int = 0, comparison: tuple[ClassChange, ...] = ()
    ) -> Updated:
        return Updated(
            **vars(describe(task, intake.read, added, job)),
            accepted=reason is None,
            reason=reason,
            new_images=int((~seen).sum()),
            corrected_labels=corrected,
            new_classes=tuple(c for c in class_order(given.labels) if c not in old_classes),
            comparison=comparison,
        )

    _require_groups(task, before, given, seen)
    regrouped = _count_regrouped(before, given.without_pixels().take(seen))
    if seen.all() and not corrected and not regrouped:
        return report(task, "it has already learned all these images, with these labels")

    if regrouped:
        job.say(f"Gave {count(regrouped, 'image')} that the task already had a new group.")
    ledger = _extend(before, intake, sides, request.seed, job)
    classes = require_two_classes(ledger.labels, f"With these labels, {task.name!r}")
    if dropped := [name for name in old_classes if name not in classes]:
        job.say(f"Every image of class {some(dropped)} now has another label, so that class goes.")
    images = _merge(given, remembered)
    train, held_out = ledger.divide(images)

    own = as_source(task)
    materials = gather(architecture, classes, (own,), train)
    lesson = Lesson(train, held_out, ledger.class_weights(train))
    executor = Executor(Workbench(lesson, materials, repository.lookup, job.device), change.journal)
    seed = derive_seed(request.seed, images.fingerprint())
    rounds = Rounds(executor, default_mode(materials, held_out), seed, job.listener, task.name)
    effort = choose_effort(architecture, len(train), request.effort)
    # New classes may be old ones' mirror images.
    flips = old.flips and classes == old_classes
    frozen_depth = old.plan.frozen_prefix if is_pretrained(architecture) else 0
    winner = revision.update(own, frozen_depth, rounds, effort.flipping() if flips else effort)

    job.begin("comparing with the old version")
    route = store_route(change, winner)

    def answers(route: Route) -> Answers:
        logits = Predictor(route, repository.lookup, job.device).logits(held_out.pixels)
        return Answers(route.head.classes, logits)

    was, now = answers(old.route), answers(route)
    right_now = now.right(held_out.labels)
    comparison = _compare(held_out, classes, was.right(held_out.labels), right_now)
    earlier = np.isin(held_out.hashes, before.hashes[before.held_out])
    regression = find_regression(was, now, held_out.labels, earlier)
    if regression and not force:
        change.commit()  # Clears the journal, which holds weights trained on the refused images.
        return report(task, f"the new one is clearly worse: {regression}", 0, comparison)

    signature = read_signature(change, task)
    likeness = store_likeness(change, signature, change.settings, executor.workbench)
    version = replace(
        old,
        **stamp("update"),
        seed=request.seed,
        images=intake.read,
        data_hash=given.fingerprint(),
        plan=winner.plan,
        flips=flips,
        attempts=rounds.attempts,
        held_out=Score(int(right_now.sum()), len(held_out)),
        route=route,
        memory=remember(change, ledger, images, classes, likeness, memory.packs),
    )
    task = advance(task, version)
    change.commit(tasks=[task])
    return report(task, None, winner.outcome.fresh_parameters, comparison)


def _check_fit(task: Task, dataset: Dataset) -> None:
    route = task.version.route
    listing = training_part(dataset)
    origin = dataset.name or "The data"
    if set(listing.counts()).isdisjoint(route.head.classes):
        raise DataError(
            f"{origin} ({some(listing.counts())}) shares no class with {task.name!r} "
            f"({some(route.head.classes)}). Check the task's name. To add classes, include an "
            "image of an old one; to start another task, use `bns learn`."
        )
    if route.architecture.channels == 1 and not listing.survey().grey:
        raise DataError(
            f"{origin} is in colour, and {task.name!r} sees only grey. "
            "Convert the images, or learn them as a new task."
        )


def _require_groups(task: Task, before: Ledger, given: Images, seen: NDArray[np.bool_]) -> None:
    if before.groups is not None and given.groups is None and not seen.all():
        raise DataError(
            f"{task.name!r} keeps groups of images on one side of its split, and the new images "
            "have no groups. Give --group as before, or --group none if each stands alone."
        )


def _count_regrouped(before: Ledger, again: Images) -> int:
    if again.groups is None:
        return 0
    lone = lone_numbers(again.hashes)
    old = lone if before.groups is None else before.groups[before.rows_of(again.hashes)]
    return int(((again.groups != old) & (again.groups != lone)).sum())


def _extend(before: Ledger, intake: Intake, sides: Sides, seed: int, job: Job) -> Ledger:
    """The ledger with the given images. Their labels and groups win; old images keep their side."""
    hashes, rows = np.unique(
        np.concatenate([intake.images.hashes, before.hashes]), return_index=True
    )
    labels = np.concatenate([intake.images.labels, before.labels])[rows]
    own_held_out = before.hashes[before.held_out]
    sides = Sides(np.setdiff1d(sides.trained, own_held_out), sides.held_out)
    groups = _extend_groups(before, intake.images, hashes, job)
    return assign_sides(hashes, labels, groups, intake, sides, seed, job.say)


def _extend_groups(
    before: Ledger, given: Images, hashes: Hashes, job: Job
) -> NDArray[np.int64] | None:
    if before.groups is None and given.groups is None:
        return None
    groups = lone_numbers(hashes)
    if before.groups is not None:
        groups[np.searchsorted(hashes, before.hashes)] = before.groups
    numbers = given.group_numbers()
    named = numbers != lone_numbers(given.hashes)
    groups[np.searchsorted(hashes, given.hashes[named])] = numbers[named]
    if named.any() and before.groups is not None:
        known = np.isin(np.unique(numbers[named]), before.groups)
        job.say(f"The task already knows {known.sum():,} of {count(len(known), 'group')} given.")
    elif named.any() and (missing := len(hashes) - len(given)):
        job.say(
            f"The groups of {count(missing, 'earlier image')} are unknown. Give those again with "
            "--group to keep their groups whole too."
        )
    return groups


def _merge(given: Images, remembered: Images) -> Images:
    hashes = np.concatenate([given.hashes, remembered.hashes])
    return Images.join(given, remembered, rows=np.unique(hashes, return_index=True)[1])


def _compare(
    held_out: Images, classes: tuple[str, ...], was: NDArray[np.bool_], now: NDArray[np.bool_]
) -> tuple[ClassChange, ...]:
    return tuple(
        ClassChange(
            name=name,
            held_out_images=int((rows := held_out.labels == name).sum()),
            correct_before=int(was[rows].sum()),
            correct_after=int(now[rows].sum()),
        )
        for name in classes
    )
