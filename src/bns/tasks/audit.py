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
from bns.core.label_sets import from_multi_hot, multi_hot, within
from bns.core.plan import PRETRAINED, Action, Choice, Plan
from bns.core.records import Task
from bns.core.route import Head
from bns.data import Dataset
from bns.data.wording import count
from bns.inference.predictor import Predictor
from bns.inference.unseen import of_dataset
from bns.networks.decision import decide
from bns.results import Doubt
from bns.search.trainer import Trainer
from bns.search.trial import TaskData, Trial
from bns.store import Snapshot
from bns.store.replay import ReplayBuffer
from bns.tasks.loading import with_groups
from bns.tasks.publish import calibrate
from bns.training.objective import Flags, Floats, Objective

_FOLDS, _EFFORT = 4, 0.5
"""Where layers have to be trained anew. Together they cost one and a half trainings."""


def audit(
    snapshot: Snapshot, task: Task, dataset: Dataset, predictor: Predictor, context: Context
) -> list[Doubt]:
    route, answers = task.version.route, of_dataset(snapshot, task, dataset, predictor, context)
    images, logits_NC = answers.images, answers.logits_NC
    if (trained_N := np.isnan(logits_NC[:, 0])).any():
        context.say(f"Cross-validating {count(int(trained_N.sum()), 'image')} that trained it.")
        logits_NC[trained_N] = _cross_validate(snapshot, task, images, context)[trained_N]
    lone_N = np.isnan(logits_NC[:, 0])
    logits_NC[lone_N] = predictor.logits(route, snapshot.arrays, images.take(lone_N).pixels)

    head, labels_N = route.head, images.labels
    has_NC = multi_hot(labels_N, head.classes, head.multi_label)
    p_NC = decide(head, logits_NC).probabilities_NC
    p_NC = _with_groupmates(p_NC, has_NC, with_groups(images).group_numbers())
    if head.multi_label:
        suggested_N = from_multi_hot(p_NC > 0.5, head.classes)
        scores_N = np.abs(has_NC - p_NC).max(1)
    else:
        suggested_N = np.array(head.classes, object)[p_NC.argmax(1)]
        scores_N = 1 - (p_NC * has_NC).sum(1)
    scores_N[~within(labels_N, head.classes, head.multi_label)] = 1
    return [
        Doubt(answers.names[row], labels_N[row], suggested_N[row], float(scores_N[row]))
        for row in np.argsort(-scores_N, kind="stable")
    ]


def _with_groupmates(p_NC: Floats, has_NC: Flags, groups_N: NDArray[np.int64]) -> Floats:
    """Cross-validation hides an image's near-duplicates, but their labels are evidence too.

    The network's answer counts as some number of them: the one that fits the labels best. So groups
    that say nothing about their labels, such as a camera's images, change nothing.
    """
    _, groups_N, sizes_G = np.unique(groups_N, return_inverse=True, return_counts=True)
    totals_GC = np.zeros((len(sizes_G), p_NC.shape[1]))
    np.add.at(totals_GC, groups_N, has_NC)
    votes_NC, mates_N1 = totals_GC[groups_N] - has_NC, sizes_G[groups_N, None] - 1
    blends = ((worth * p_NC + votes_NC) / (worth + mates_N1) for worth in 2.0 ** np.arange(-1, 20))
    return np.asarray(min(blends, key=lambda blend_NC: np.square(blend_NC - has_NC).sum()))


def _cross_validate(snapshot: Snapshot, task: Task, images: Images, context: Context) -> Floats:
    """Logits from new networks, taught by the other images and those that the task remembers.

    They take nothing from the task's own layers, which know the labels. An image whose class
    no other fold has gets NaN.
    """
    route, classes = task.version.route, task.version.route.head.classes
    parts = images, *ReplayBuffer(snapshot).images(task)
    every = Images.join(*(part.without_pixels() for part in parts))
    rows = np.unique(every.hashes, return_index=True)[1]
    multi_label = route.head.multi_label
    rows = rows[within(every.labels[rows], classes, multi_label)]
    train = with_groups(Images.join(*parts, rows=rows))
    objective = Objective.of(classes, train.labels, multi_label=multi_label)
    data = TaskData(train, train.take(slice(0)), objective)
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
    raw = Head(route.head.weights, classes)
    head = calibrate(raw, objective, found_NC[judged_N], data.targets_N[judged_N])
    found_NC = head.calibrated(found_NC)
    places = np.searchsorted(train.hashes, images.hashes).clip(max=len(train) - 1)
    return np.where((train.hashes[places] == images.hashes)[:, None], found_NC[places], np.nan)
