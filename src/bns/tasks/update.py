"""`update`: more images, new classes or corrected labels for a task that exists."""

from dataclasses import replace

import numpy as np

from bns.core.errors import DataError, for_caller
from bns.core.events import Context
from bns.core.plan import Plan
from bns.core.records import Task
from bns.core.route import Head
from bns.core.seeds import derive_seed
from bns.data import Dataset, class_order
from bns.data.wording import some
from bns.networks.backbone import backbone_of
from bns.options import Request
from bns.results import ClassChange, Updated
from bns.search.executor import Executor
from bns.search.reward import Result, Reward
from bns.search.search import Search
from bns.search.trainer import Trainer
from bns.search.trial import TaskData, Trial
from bns.store import Change
from bns.store.replay import memory_of, save_replay
from bns.tasks import publish
from bns.tasks.guard import Guard
from bns.tasks.loading import load_task, require_two_classes, training_part
from bns.tasks.repository import Repository
from bns.training.objective import Floats, Objective, class_bias


def update(
    change: Change, task: Task, dataset: Dataset, asked: Request, context: Context
) -> Updated:
    # Prepare.
    old, packs, repository = task.version, memory_of(task).packs, Repository(change, context.say)
    architecture, old_classes = old.route.architecture, old.route.head.classes
    _check_fit(task, dataset)
    context.begin("reading images")
    source, before = repository.source(task), repository.replay.index(task)
    others, remembered = repository.indexes(), repository.replay.images(task)
    backbone, earlier = backbone_of(architecture), (before, remembered)
    loaded = load_task(
        dataset,
        old.route.image_format,
        others,
        asked.seed,
        context.say,
        *earlier,
        cross_validates=bool(backbone.reads),
    )
    index, given, train, held_out = loaded.index, loaded.given, loaded.train, loaded.held_out
    rows, known = before.find(given.hashes)
    corrected = int((known & (before.labels[rows] != given.labels)).sum())

    def report(
        task: Task,
        winner: Result | None,
        reason: str | None,
        comparison: tuple[ClassChange, ...] = (),
    ) -> Updated:
        return Updated(
            **vars(publish.describe(task, loaded.read, winner, context)),
            accepted=reason is None,
            refused=bool(reason and comparison),
            reason=reason,
            new_images=int((~known).sum()),
            corrected_labels=corrected,
            new_classes=tuple(c for c in class_order(given.labels) if c not in old_classes),
            comparison=comparison,
        )

    if known.all() and not corrected and np.array_equal(index.groups, before.groups):  # type: ignore[arg-type]
        return report(task, None, "it has already learned all these images, with these labels")
    classes = require_two_classes(index.labels, f"With these labels, {task.name!r}")
    if dropped := [name for name in old_classes if name not in classes]:
        context.say(
            f"Every image of class {some(dropped)} now has another label, so that class goes."
        )
    objective = Objective.of(classes, train.labels, index.labels[~index.held_out])
    seen = {task.name: repository.seen_by(task, train, held_out)}
    share = len(train) / int((~index.held_out).sum())
    data = TaskData(train, held_out, objective, seen, remembered=share)
    trainer = Trainer(data, architecture, repository.lookup, context.device)

    # Search.
    trainer.on_reading = context.reporter("running the network")
    base = [one for one in change.settings.sources(architecture) if one.layers == source.layers]
    # A head that knows nothing but these images is fitted anew, so that all of them can judge it.
    anew = bool(base) and not old.ancestors and share == 1
    source = base[0] if anew else source
    out_of_fold_NC = repository.replay.out_of_fold(task, train)
    if anew and old.out_of_fold:
        trainer.data = replace(data, bias_C=_bias(old.route.head, out_of_fold_NC, data))
    recipe = backbone.recipe(len(train), asked.effort)
    flips = old.flips and classes == old_classes  # New classes may be old ones' mirror images.
    full = Trial(
        materials=data.materials(architecture, [source]),
        recipe=recipe.with_flips() if flips else recipe,
        rows=len(train),
        seed=derive_seed(asked.seed, train.fingerprint()),
    )
    reward = Reward.at_thrift(objective, task.thrift, backbone.parameters)
    search = Search(Executor(trainer, change.journal), reward, full, context.listener, task.name)
    actions, schedule = backbone.updates(source.layers, asked.effort)
    winner = search.run([Plan.taking(source.name, one, head=not anew) for one in actions], schedule)
    fields = publish.store_winner(change, search, winner, "update", old.route.window)

    context.begin("comparing with the old version")
    guard = Guard(
        trainer, before, index, old.route, fields["route"], out_of_fold_NC, winner.outcome
    )
    if (fault := guard.find_fault()) and not asked.force:
        change.abandon()  # The journal holds weights trained on the refused images.
        reason = f"{fault}. Check the labels, or give --force to take the update all the same"
        return report(task, None, for_caller(reason), guard.comparison())

    # Publish.
    embedding_F = repository.replay.embedding(task)
    embedding = publish.store_embedding(change, embedding_F, change.settings, trainer)
    version = replace(
        old,
        **fields,
        seed=asked.seed,
        images=loaded.read,
        data_hash=given.fingerprint(),
        flips=flips,
        memory=save_replay(change, index, (train, held_out), classes, embedding, packs),
    )
    task = publish.advance(task, version)
    change.commit(tasks=[task])
    return report(task, winner, None, guard.comparison())


def _bias(head: Head, out_of_fold_NC: Floats, data: TaskData) -> Floats:
    """The old head's `class_bias`, for the classes that the task now has."""
    targets_N = data.train.targets(head.classes)
    rows_N = (targets_N >= 0) & ~np.isnan(out_of_fold_NC[:, 0])
    old_C = class_bias(out_of_fold_NC[rows_N] * head.temperature, targets_N[rows_N])
    bias_of = dict(zip(head.classes, old_C, strict=True))
    return np.array([bias_of.get(name, 0) for name in data.objective.classes], np.float32)


def _check_fit(task: Task, dataset: Dataset) -> None:
    route, listing, origin = task.version.route, training_part(dataset), dataset.name or "The data"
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
