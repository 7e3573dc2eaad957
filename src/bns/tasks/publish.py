"""Turns the winner of a search into a stored version of a task."""

import time
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version as installed_version
from typing import Any

import numpy as np

from bns.core.errors import BnsError
from bns.core.events import Context
from bns.core.images import Images, Window
from bns.core.records import Settings, Task, Version
from bns.core.route import Digest, Lookup, Route
from bns.core.score import Score, score_classes
from bns.data.wording import some
from bns.inference.predictor import Predictor
from bns.networks import familiarity
from bns.results import ClassFigures, Learned
from bns.search.reward import Result
from bns.search.search import Search
from bns.search.trainer import Trainer
from bns.store import Change
from bns.store.replay import save_out_of_fold
from bns.training.objective import Floats

KEPT_VERSIONS = 12
LANDMARKS = 128
"""Training images whose features let `--task auto` recognise the task."""


def store_winner(
    change: Change,
    search: Search,
    winner: Result,
    command: str,
    window: Window | None,
    estimate: bool = True,
) -> dict[str, Any]:
    """Stores the winner's weights, and gives the fields of the version that they make."""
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
    # The held-out images are answered as `predict` would, which training in bf16 does not quite.
    data, logits_NC, held_N = (
        trainer.data,
        outcome.logits_NC.copy(),
        outcome.rows_N - search.full.rows,
    )
    exact = Predictor(trainer.device).logits(outcome.route, trainer.lookup, data.held_out.pixels)
    logits_NC[held_N >= 0] = exact[held_N[held_N >= 0]]
    head = replace(
        outcome.route.head, temperature=data.objective.calibrate(logits_NC, outcome.targets_N)
    )
    per_class = score_classes(outcome.targets_N, logits_NC.argmax(1), len(head.classes))
    fields = _stamp(command) | {"plan": winner.plan, "attempts": tuple(search.attempts)}
    if len(logits_NC):  # An update may have no image that is new to it, and then keeps its score.
        fields["held_out"] = Score(sum(one.correct for one in per_class), len(logits_NC))
    folded_N, hashes = held_N < 0, data.train.hashes[outcome.rows_N[held_N < 0]]
    folded_NC = logits_NC[folded_N] / head.temperature
    return fields | {
        "out_of_fold": save_out_of_fold(change, hashes, folded_NC) if len(hashes) else None,
        "route": replace(outcome.route, head=head, window=window),
        "per_class": per_class,
        "familiarity": _store_familiarity(change, trainer, outcome.route),
    }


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


def advance(task: Task, version: Version) -> Task:
    """The task with this as its next version. Its parent is always among those kept."""
    number = task.versions[-1].number + 1
    version = replace(version, number=number, parent=task.current)
    by_worth = sorted(task.versions, key=lambda old: (old.number == task.current, old.number))
    kept = sorted(by_worth[1 - KEPT_VERSIONS :], key=lambda old: old.number)
    return replace(task, current=number, versions=(*kept, version))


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
    fields: dict[str, Any] = _stamp("learn") | {
        "ancestors": tuple(n for n in ancestors if n != task.name)
    }
    fields |= {"held_out": now, "per_class": (), "out_of_fold": None, "familiarity": None}
    version = replace(old, number=old.number + 1, route=route, **fields)
    return replace(task, current=version.number, versions=(version,))


def describe(task: Task, images: int, winner: Result | None, context: Context) -> Learned:
    """`winner` made the task's current version, if this call did."""
    version, route, fresh = task.version, task.version.route, winner.outcome.fresh if winner else {}
    scores = dict(zip(route.head.classes, version.per_class, strict=False))
    judged = [one for one in scores.values() if one.images]
    per_class = tuple(ClassFigures.of(name, one, fewest=2) for name, one in scores.items())
    unlearned = tuple(one.name for one in per_class if one.recall is not None and one.recall <= 0.5)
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
        images=images,
        network=route.architecture.network,
        image_size=route.architecture.size,
        licence=version.licence,
        plan=version.plan,
        held_out_images=version.held_out.images,
        held_out_accuracy=version.held_out.accuracy,
        held_out_interval=version.held_out.interval,
        estimated_accuracy=version.held_out.estimate,
        balanced_accuracy=float(np.mean([s.correct / s.images for s in judged])) if known else None,
        majority_accuracy=max(s.images for s in judged) / version.held_out.images
        if known
        else None,
        per_class=per_class,
        unlearned=unlearned,
        parameters=sum(weights.parameters for weights in route.weights()),
        added_parameters=sum(w.parameters for w in set(route.weights()) if w.digest in fresh),
        seconds=time.perf_counter() - context.start,
        notes=tuple(context.notes),
    )


def _stamp(command: str) -> dict[str, Any]:
    now = datetime.now(UTC).replace(microsecond=0)
    return {"created": now, "command": command, "release": installed_version("bns")}
