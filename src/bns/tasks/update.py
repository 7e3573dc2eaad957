"""`update`: more images, new classes or corrected labels for a task that exists."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bns.core.errors import DataError, for_caller
from bns.core.events import Context
from bns.core.images import Images
from bns.core.label_sets import Labels, counts, join, split
from bns.core.plan import Plan, Source
from bns.core.records import Task
from bns.core.route import Digest, Head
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
from bns.store.replay import SplitIndex, memory_of, save_replay
from bns.tasks import publish
from bns.tasks.guard import Guard
from bns.tasks.loading import load_task, require_two_classes, training_part, with_groups
from bns.tasks.repository import Repository
from bns.tasks.threshold import fit_again
from bns.tasks.versions import advance
from bns.training.objective import Floats, Objective, class_bias


def update(
    change: Change, task: Task, dataset: Dataset, asked: Request, context: Context
) -> Updated:
    # Prepare.
    old, repository = task.version, Repository(change, context.say)
    old_classes, multi_label = old.route.head.classes, old.route.head.multi_label
    memory_of(task)  # Refuses an export.
    _check_fit(task, dataset)
    context.begin("reading images")
    source, before = repository.source(task), repository.replay.index(task)
    others, remembered = repository.indexes(), repository.replay.images(task)
    backbone, earlier = backbone_of(old.route.architecture), (before, remembered)
    loaded = load_task(
        dataset,
        old.route.image_format,
        others,
        asked.seed,
        context.say,
        *earlier,
        cross_validates=bool(backbone.reads),
    )
    index, given, sides = loaded.index, loaded.given, (loaded.train, loaded.held_out)
    rows, known = before.find(given.hashes)
    corrected = int((known & (before.labels[rows] != given.labels)).sum())

    new_classes = class_order(counts(given.labels, multi_label).keys() - old_classes)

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
            new_classes=new_classes,
            comparison=comparison,
        )

    if known.all() and not corrected and np.array_equal(index.groups, before.groups):  # type: ignore[arg-type]
        return report(task, None, "it has already learned all these images, with these labels")
    classes = require_two_classes(
        counts(index.labels, multi_label), f"With these labels, {task.name!r}"
    )
    if dropped := [name for name in old_classes if name not in classes]:
        context.say(
            f"Every image of class {some(dropped)} now has another label, so that class goes."
        )
    if multi_label and new_classes and len(index.hashes) > len(given):
        context.say(
            f"The earlier images that were not given again count as without {some(new_classes)}."
        )

    # Search.
    out_of_fold_NC = repository.replay.out_of_fold(task, loaded.train)
    search, winner, packs = _search(
        change, repository, task, source, index, sides, asked, context, given, out_of_fold_NC
    )
    notes: list[str] = []  # Of a version that may yet be refused.
    adjust = partial(fit_again, old.route.head, notes.append)
    fields = publish.store_winner(change, search, winner, "update", old.route.window, adjust=adjust)

    context.begin("comparing with the old version")
    trainer = search.executor.trainer
    guard = Guard(
        trainer, before, index, old.route, fields["route"], out_of_fold_NC, winner.outcome
    )
    if (fault := guard.find_fault()) and not asked.force:
        change.abandon()  # The journal holds weights trained on the refused images.
        reason = f"{fault}. Check the labels, or give --force to take the update all the same"
        return report(task, None, for_caller(reason), guard.comparison())

    # Publish.
    for note in notes:
        context.say(note)
    fields |= {"seed": asked.seed, "images": loaded.read, "data_hash": given.fingerprint()}
    task = _next_version(change, repository, task, search, index, packs, fields)
    change.commit(tasks=[task])
    return report(task, winner, None, guard.comparison())


def merge_classes(change: Change, task: Task, names: Mapping[str, str], context: Context) -> Task:
    """The task's next version, trained on what it remembers, with each class under its new name."""
    old, repository = task.version.route, Repository(change, context.say)
    before, multi_label = repository.replay.index(task), old.head.multi_label
    require_two_classes(names.values(), f"With these names, {task.name!r}")

    def renamed(labels: Labels) -> Labels:
        return np.array([join(names[c] for c in split(one, multi_label)) for one in labels], object)

    index = replace(before, labels=renamed(before.labels))
    train, held_out = (replace(s, labels=renamed(s.labels)) for s in repository.replay.images(task))
    # A merged class starts from the row of its largest part. No class has the other rows' names.
    sizes = counts(before.labels, multi_label)
    largest = {names[name]: name for name in sorted(names, key=sizes.__getitem__)}
    rows = tuple(names[c] if largest[names[c]] == c else f" {c}" for c in old.head.classes)
    source = replace(repository.source(task), head=replace(old.head, classes=rows))
    sides = with_groups(train), held_out
    search, winner, packs = _search(
        change, repository, task, source, index, sides, Request(), context
    )

    by_recall = sorted(old.head.thresholds, key=lambda one: one.recall or 0)
    thresholds = {names[one.name]: replace(one, name=names[one.name]) for one in by_recall}
    adjust = partial(fit_again, replace(old.head, thresholds=(*thresholds.values(),)), context.say)
    fields = publish.store_winner(change, search, winner, "rename", old.window, adjust=adjust)
    return _next_version(change, repository, task, search, index, packs, fields)


def _search(
    change: Change,
    repository: Repository,
    task: Task,
    source: Source,
    index: SplitIndex,
    sides: tuple[Images, Images],
    asked: Request,
    context: Context,
    given: Images | None = None,
    out_of_fold_NC: Floats | None = None,
) -> tuple[Search, Result, tuple[Digest, ...]]:
    """Stores the images, and trains on from `source`, the task as it is. With its `out_of_fold_NC`
    logits for the training images, each class keeps its bias."""
    old, train = task.version, sides[0]
    architecture, multi_label = old.route.architecture, old.route.head.multi_label
    backbone, classes = backbone_of(architecture), class_order(counts(index.labels, multi_label))
    objective = Objective.of(classes, train.labels, index.labels[~index.held_out], multi_label)
    seen = {task.name: repository.seen_by(task, *sides)}
    share = len(train) / int((~index.held_out).sum())
    data = TaskData(*sides, objective, seen, remembered=share)
    base = [one for one in change.settings.sources(architecture) if one.layers == source.layers]
    # A head that knows nothing but these images is fitted anew, so that all of them can judge it.
    anew = bool(base) and not old.ancestors and share == 1
    source = base[0] if anew else source
    if anew and old.out_of_fold and out_of_fold_NC is not None and not multi_label:
        data = replace(data, bias_C=_bias(old.route.head, out_of_fold_NC, data))
    data, packs = publish.store_images(change, data, backbone, given, memory_of(task).packs)
    trainer = Trainer(data, architecture, repository.lookup, context.device)
    trainer.kept = change.features(packs)
    trainer.on_reading = context.reporter("running the network")
    recipe = backbone.recipe(len(train), asked.effort)
    # New classes may be old ones' mirror images.
    flips = old.flips and {*classes} == {*old.route.head.classes}
    full = Trial(
        materials=data.materials(architecture, [source]),
        recipe=recipe.with_flips() if flips else recipe,
        rows=len(train),
        seed=derive_seed(asked.seed, train.fingerprint()),
    )
    reward = Reward.at_thrift(objective, task.thrift, backbone.parameters)
    search = Search(Executor(trainer, change.journal), reward, full, context.listener, task.name)
    actions, schedule = backbone.updates(source.layers, asked.effort)
    plans = [Plan.taking(source.name, one, head=not anew) for one in actions]
    return search, search.run(plans, schedule), packs


def _next_version(
    change: Change,
    repository: Repository,
    task: Task,
    search: Search,
    index: SplitIndex,
    packs: tuple[Digest, ...],
    fields: dict[str, Any],
) -> Task:
    trainer, head = search.executor.trainer, fields["route"].head
    embedding_F = repository.replay.embedding(task)
    embedding = publish.store_embedding(change, embedding_F, change.settings, trainer)
    memory = save_replay(change, index, packs, head.classes, embedding, head.multi_label)
    flips = search.full.recipe.augmentation.flip
    return advance(task, replace(task.version, **fields, flips=flips, memory=memory))


def _bias(head: Head, out_of_fold_NC: Floats, data: TaskData) -> Floats:
    """The old head's `class_bias`, for the classes that the task now has."""
    targets_N = data.train.targets(head.classes)
    rows_N = (targets_N >= 0) & ~np.isnan(out_of_fold_NC[:, 0])
    old_C = class_bias(out_of_fold_NC[rows_N] * head.temperature, targets_N[rows_N])
    bias_of = dict(zip(head.classes, old_C, strict=True))
    return np.array([bias_of.get(name, 0) for name in data.objective.classes], np.float32)


def _check_fit(task: Task, dataset: Dataset) -> None:
    route, listing, origin = task.version.route, training_part(dataset), dataset.name or "The data"
    if listing.counts() and set(listing.counts()).isdisjoint(route.head.classes):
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
