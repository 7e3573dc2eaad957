"""Turns the winner of a search into a stored version of a task."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bns.core.errors import BnsError
from bns.core.events import Context
from bns.core.images import Images, Window
from bns.core.label_sets import multi_hot
from bns.core.operating_point import balanced_threshold
from bns.core.records import Settings, Task
from bns.core.route import Digest, Head, Lookup, Route, Threshold
from bns.core.score import Score, average_precisions, mean_of_known, score_classes
from bns.data.wording import some
from bns.inference.predictor import Predictor
from bns.inference.unseen import Unseen
from bns.networks import familiarity
from bns.networks.backbone import Backbone
from bns.networks.decision import decide
from bns.results import ClassFigures, Learned
from bns.search.reward import Result
from bns.search.search import Search
from bns.search.trainer import Trainer
from bns.search.trial import TaskData
from bns.store import Change
from bns.store.packs import as_remembered
from bns.store.replay import save_images, save_out_of_fold
from bns.tasks.versions import stamp
from bns.training.objective import Floats, Objective, Targets, platt_scaling

LANDMARKS = 128
"""Training images whose features let `--task auto` recognise the task."""


def store_images(
    change: Change,
    data: TaskData,
    backbone: Backbone,
    given: Images | None,
    packs: Sequence[Digest] = (),
) -> tuple[TaskData, tuple[Digest, ...]]:
    """Before any training. `given` are those that were read from the user's files.

    A patch head sees them as the model will remember them, so that the features which are kept
    for `update` are exactly those that it could compute again.
    """
    sides = data.train, data.held_out
    packs = save_images(change, sides, packs, data.objective.multi_label)
    if backbone.reads and given:
        rows = [np.flatnonzero(np.isin(side.hashes, given.hashes)) for side in sides]
        data = replace(data, as_given=data.held_out.take(rows[1]))
        for side, its in zip(sides, rows, strict=True):
            as_remembered(side.pixels, its)
    return data, packs


def store_winner(
    change: Change,
    search: Search,
    winner: Result,
    command: str,
    window: Window | None,
    estimate: bool = True,
    adjust: Callable[[Head, Unseen], Head] = lambda head, answers: head,
) -> dict[str, Any]:
    """Stores the winner's weights, and gives the fields of the version that they make.

    `adjust` may set thresholds, given the calibrated head and its answers to unseen images.
    """
    trainer, outcome = (
        search.executor.trainer,
        (search.estimate(winner) if estimate else winner).outcome,
    )
    assert outcome.route is not None, "only a finalist can win"
    if not np.isfinite(outcome.logits_NC).all():
        raise BnsError(
            "Training diverged, and nothing was stored. Try another --seed or --network."
        )
    for arrays in outcome.fresh.values():
        change.put(arrays)
    data, logits_NC = trainer.data, outcome.logits_NC.copy()
    sides = (side.without_pixels() for side in (data.train, data.held_out))
    judges = Images.join(*sides, rows=outcome.rows_N)
    # These are answered as `predict` would, which training in bf16 or on JPEG does not quite.
    exact = data.held_out if data.as_given is None else data.as_given
    _, rows, its = np.intersect1d(judges.hashes, exact.hashes, return_indices=True)
    predictor = Predictor(trainer.device)
    logits_NC[rows] = predictor.logits(outcome.route, trainer.lookup, exact.pixels)[its]
    head = calibrate(outcome.route.head, data.objective, logits_NC, outcome.targets_N)
    answers = Unseen(judges, head.calibrated(logits_NC))
    head = adjust(with_usual_thresholds(head, answers), answers)
    folded_N = outcome.rows_N < search.full.rows
    folded, folded_NC = judges.take(folded_N), answers.logits_NC[folded_N]
    return (
        stamp(command)
        | scores(head, answers)
        | {
            "plan": winner.plan,
            "why": None,
            "attempts": tuple(search.attempts),
            "out_of_fold": save_out_of_fold(change, folded, folded_NC) if len(folded) else None,
            "route": replace(outcome.route, head=head, window=window),
            "familiarity": _store_familiarity(change, trainer, outcome.route),
        }
    )


def calibrate(head: Head, objective: Objective, logits_NC: Floats, targets_N: Targets) -> Head:
    if not objective.multi_label:
        return replace(head, temperature=objective.calibrate(logits_NC, targets_N))
    slopes, intercepts = zip(*map(platt_scaling, logits_NC.T, targets_N.T), strict=True)
    return replace(head, multi_label=True, slopes=slopes, intercepts=intercepts)


def with_usual_thresholds(head: Head, answers: Unseen) -> Head:
    """For a multi-label task, those of each label's best F1. Any other needs none."""
    thresholds = []
    if head.multi_label:
        p_NC = decide(head, answers.logits_NC).probabilities_NC
        has_NC = multi_hot(answers.images.labels, head.classes)
        for name, p_N, has_N in zip(head.classes, p_NC.T, has_NC.T, strict=True):
            thresholds.append(Threshold(name, balanced_threshold(p_N[has_N], p_N[~has_N])))
    return replace(head, thresholds=tuple(thresholds))


def scores(head: Head, answers: Unseen) -> dict[str, Any]:
    """The fields of a version that say how well it does."""
    labels_N, decided = answers.images.labels, decide(head, answers.logits_NC)
    per_class = score_classes(labels_N, decided.labels_N, head.classes, head.multi_label)
    fields: dict[str, Any] = {"per_class": per_class}
    if len(labels_N):  # An update may have no image that is new to it, and then keeps its score.
        fields["held_out"] = Score(int((labels_N == decided.labels_N).sum()), len(labels_N))
    if len(labels_N) and head.multi_label:
        each = average_precisions(multi_hot(labels_N, head.classes), decided.probabilities_NC)
        fields["mean_average_precision"] = mean_of_known(each)
    return fields


def _store_familiarity(change: Change, trainer: Trainer, route: Route) -> Digest | None:
    train_NF, held_MF = (
        trainer.features(route.layers, familiarity.IMAGES, side) for side in ("train", "held out")
    )
    folds_N = trainer.data.folds(familiarity.FOLDS)[: len(train_NF)]
    arrays = familiarity.fit_familiarity(train_NF, folds_N, held_MF)
    return change.put(arrays) if arrays else None


def store_embedding(
    change: Change, embedding_F: Floats, settings: Settings, trainer: Trainer
) -> Digest:
    """Stores the task's embedding, for the agent, and its images' features, for `--task auto`."""
    arrays = {"features": embedding_F}
    for source in settings.sources(trainer.backbone.architecture):
        arrays["landmarks"] = trainer.features(source.layers, LANDMARKS).half().cpu().numpy()
    return change.put(arrays)


def score(route: Route, lookup: Lookup, images: Images, context: Context) -> Score:
    answers_N = Predictor(context.device).logits(route, lookup, images.pixels).argmax(1)
    return Score(int((answers_N == images.targets(route.head.classes)).sum()), len(images))


def move_onto(new: Task, task: Task, held_out: Images, lookup: Lookup, context: Context) -> Task:
    """Paper mode: an old task, once the new task's trunk has taken it over."""
    old, route = task.version, task.version.route.on_trunk_of(new.version.route)
    was, now = (score(one, lookup, held_out, context) for one in (old.route, route))
    if now.correct < was.correct:
        context.say(
            f"On the new trunk, {task.name!r} gets {now.correct:,} of its {now.images:,} held-out "
            f"images right, against {was.correct:,} before."
        )
    ancestors = dict.fromkeys([*old.ancestors, new.name, *new.version.ancestors])
    fields: dict[str, Any] = stamp("learn") | {
        "ancestors": tuple(n for n in ancestors if n != task.name),
        "attempts": old.attempts,
    }
    fields |= {"held_out": now, "per_class": (), "out_of_fold": None, "familiarity": None}
    version = replace(old, number=old.number + 1, route=route, **fields)
    return replace(task, current=version.number, versions=(version,))


def describe(task: Task, images: int, winner: Result | None, context: Context) -> Learned:
    """`winner` made the task's current version, if this call did."""
    version, route, fresh = task.version, task.version.route, winner.outcome.fresh if winner else {}
    scored = dict(zip(route.head.classes, version.per_class, strict=False))
    judged = [one for one in scored.values() if one.images]
    per_class = tuple(ClassFigures.of(name, one, fewest=2) for name, one in scored.items())
    unlearned = tuple(one.name for one in per_class if one.recall is not None and one.recall <= 0.5)
    if not route.head.multi_label and route.head.thresholds:
        unlearned = ()  # The other classes give way to the one whose recall was asked for.
    if unlearned and winner:
        context.say(
            f"Not learned: {some([*map(repr, unlearned)], 8)}. The task misses half or more of the "
            "images of such a class. Give it more of them, and check their labels."
        )
    known = len(judged) > 1
    return Learned(
        task=task.name,
        version=version.number,
        classes=route.head.classes,
        multi_label=route.head.multi_label,
        images=images,
        network=route.architecture.network,
        image_size=route.architecture.size,
        licence=version.licence,
        plan=version.plan,
        why=version.why,
        held_out_images=version.held_out.images,
        held_out_accuracy=version.held_out.accuracy,
        held_out_interval=version.held_out.interval,
        estimated_accuracy=version.held_out.estimate,
        balanced_accuracy=float(np.mean([s.correct / s.images for s in judged])) if known else None,
        majority_accuracy=max(s.images for s in judged) / version.held_out.images
        if known and not route.head.multi_label
        else None,
        mean_average_precision=version.mean_average_precision,
        per_class=per_class,
        unlearned=unlearned,
        parameters=sum(weights.parameters for weights in route.weights()),
        added_parameters=sum(w.parameters for w in set(route.weights()) if w.digest in fresh),
        seconds=time.perf_counter() - context.start,
        notes=tuple(context.notes),
    )
