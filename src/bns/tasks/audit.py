"""`audit`: ranks labelled images by how much the task doubts their labels.

A network learns its training labels, wrong ones too, so each image is judged by weights that were
not trained on it.
"""

from dataclasses import replace
from functools import cache

import numpy as np
from numpy.typing import NDArray

from bns.core.events import Context
from bns.core.images import Images
from bns.core.plan import PRETRAINED, Action, Choice, Plan
from bns.core.records import Task
from bns.data import Dataset, skipped_notes
from bns.data.wording import count
from bns.inference.evaluation import require_shared_classes
from bns.inference.predictor import Predictor
from bns.networks.decision import decide
from bns.results import Doubt
from bns.search.trainer import Trainer
from bns.search.trial import TaskData, Trial
from bns.store import Snapshot
from bns.store.replay import ReplayBuffer, on_side
from bns.training.objective import Floats, Objective

_FOLDS, _EFFORT = 4, 0.5
"""Where layers have to be trained anew. Together they cost one and a half trainings."""


def audit(
    snapshot: Snapshot, task: Task, dataset: Dataset, predictor: Predictor, context: Context
) -> list[Doubt]:
    route, replay = task.version.route, ReplayBuffer(snapshot)
    # The list is meant for `update`, which would train on a test part that was in it.
    listings = [one for part, one in dataset.parts.items() if part != "test"]
    if listings and "test" in dataset.parts:
        context.say("Left out the test part. To audit it, name it alone.")
    listings = listings or [dataset.parts["test"]]
    require_shared_classes(task, dataset, [name for one in listings for name in one.counts()])
    context.begin("reading images")
    parts = [listing.load(route.image_format) for listing in listings]
    for note in (*dataset.notes, *skipped_notes([s for part in parts for s in part.skipped])):
        context.say(note)
    images = Images.join(*(part.images for part in parts))
    names = [name for part in parts for name in part.names]

    logits_NC = replay.out_of_fold(task, images)
    open_N = np.isnan(logits_NC[:, 0])
    if not task.version.memory:
        context.say("An export cannot tell which images trained it, and may trust their labels.")
    elif (trained_N := open_N & on_side([replay.index(task)], images, held_out=False)).any():
        context.say(f"Cross-validating {count(int(trained_N.sum()), 'image')} that trained it.")
        logits_NC[trained_N] = _cross_validate(snapshot, task, images, context)[trained_N]
        open_N = np.isnan(logits_NC[:, 0])
    context.begin("running the network")
    logits_NC[open_N] = predictor.logits(route, snapshot.arrays, images.take(open_N).pixels)

    # An operating point leans towards a class, and says nothing about what is true.
    decided = decide(replace(route.head, thresholds=()), logits_NC)
    scores_N = _doubt(decided.probabilities_NC, images.targets(route.head.classes))
    return [
        Doubt(names[row], images.labels[row], decided.labels_N[row], float(scores_N[row]))
        for row in np.argsort(-scores_N, kind="stable")
    ]


def _doubt(probabilities_NC: Floats, targets_N: NDArray[np.int64]) -> Floats:
    """By how much the best other class leads the label, from 0 to 1. Over a half, it does lead."""
    has_NC = targets_N[:, None] == np.arange(probabilities_NC.shape[1])
    rival_N, own_N = (np.where(one, probabilities_NC, 0).max(1) for one in (~has_NC, has_NC))
    return np.where(targets_N < 0, 1, (1 + rival_N - own_N) / 2)


def _cross_validate(snapshot: Snapshot, task: Task, images: Images, context: Context) -> Floats:
    """Logits from new networks, taught by the other images and those that the task remembers.

    They take nothing from the task's own layers, which know the labels. An image whose class
    no other fold has gets NaN.
    """
    route, classes = task.version.route, task.version.route.head.classes
    parts = images, *ReplayBuffer(snapshot).images(task)
    every = Images.join(*(part.without_pixels() for part in parts))
    rows = np.unique(every.hashes, return_index=True)[1]
    train = Images.join(*parts, rows=rows[np.isin(every.labels[rows], classes)])
    data = TaskData(train, train.take(slice(0)), Objective.of(classes, train.labels))
    trainer = Trainer(data, route.architecture, cache(snapshot.arrays), context.device)
    trainer.on_reading = context.reporter("running the network")
    backbone, base = trainer.backbone, snapshot.settings.sources(route.architecture)
    choice = Choice(Action.SHARE, (PRETRAINED,)) if base else Choice(Action.NEW)
    plan = Plan((choice,) * backbone.depth)
    recipe = backbone.recipe(len(train), 1 if base else _EFFORT)
    trial = Trial(
        materials=data.materials(route.architecture, base),
        plan=plan,
        recipe=replace(recipe, rate=recipe.rate * backbone.rate_factor(plan)),
        rows=len(train),
        seed=0,
    )
    found_NC = np.full((len(train), len(classes)), np.nan, np.float32)
    # A patch head cross-validates itself.
    folds = [None] if base else [(fold, _FOLDS) for fold in range(_FOLDS)]
    for fold in folds:
        if fold is None or len(data.rows(plan, fold)[1]):
            outcome = trainer.run(replace(trial, fold=fold), context.reporter("cross-validating"))
            found_NC[outcome.rows_N] = outcome.logits_NC
    judged_N = ~np.isnan(found_NC[:, 0])
    found_NC /= data.objective.calibrate(found_NC[judged_N], data.targets_N[judged_N])
    places = np.searchsorted(train.hashes, images.hashes).clip(max=len(train) - 1)
    return np.where((train.hashes[places] == images.hashes)[:, None], found_NC[places], np.nan)
