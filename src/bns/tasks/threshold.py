"""`threshold`: stores the probability from which a class is chosen, to reach a promised recall."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from bns.core import label_sets
from bns.core.errors import BnsError, DataError
from bns.core.events import Context, Say
from bns.core.operating_point import exact_interval, images_to_promise, threshold_for
from bns.core.records import Task
from bns.core.route import Head, Threshold
from bns.data import Dataset
from bns.data.wording import count
from bns.inference import unseen
from bns.inference.predictor import Predictor
from bns.inference.unseen import Unseen
from bns.networks.decision import decide
from bns.results import CurvePoint, OperatingPoint, Thresholded
from bns.store import Change
from bns.tasks import publish
from bns.tasks.loading import with_groups
from bns.tasks.versions import advance, stamp

_CURVE = (0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 1.0)
"""The recalls that are shown beside the chosen one."""


def set_threshold(
    change: Change,
    task: Task,
    recalls: Mapping[str, float],
    dataset: Dataset | None,
    predictor: Predictor,
    context: Context,
) -> Thresholded:
    """A single-label task keeps one promise, and a multi-label task one for each class."""
    route = task.version.route
    if len(recalls) > 1 and not route.head.multi_label:
        raise BnsError(
            f"{task.name!r} gives each image one class, so it can promise the recall of only one. "
            "Give --recall once."
        )
    own = None
    if task.version.memory or not dataset:
        own = answers = unseen.of_remembered(change, task, predictor)
    if dataset:
        given = unseen.of_dataset(change, task, dataset, predictor, context)
        firsts = np.unique(given.images.hashes, return_index=True)[1]
        answers = Unseen(with_groups(given.images.take(firsts)), given.logits_NC[firsts]).answered
        if trained := len(firsts) - len(answers.images):
            context.say(f"Left out {count(trained, 'image')} that the task was trained on.")

    points = tuple(_fit(route.head, name, recall, answers) for name, recall in recalls.items())
    for point in points:
        _tell_of_shortfall(point, context.say)
    head = _with(
        route.head if route.head.multi_label else replace(route.head, thresholds=()), points
    )
    if not recalls:
        head = publish.with_usual_thresholds(head, answers)
    fields = stamp("threshold") | (publish.scores(head, own) if own else {})
    task = advance(task, replace(task.version, route=replace(route, head=head), **fields))
    change.commit(tasks=[task])
    return Thresholded(task=task.name, version=task.current, points=points, notes=(*context.notes,))


def fit_again(old: Head, say: Say, new: Head, answers: Unseen) -> Head:
    """The new head, with thresholds for the recalls that were asked of the old one."""
    for asked in (one for one in old.thresholds if one.recall and one.name in new.classes):
        try:
            point = _fit(new, asked.name, asked.recall or 1, answers)
        except DataError:
            new = new.with_threshold(asked)
            say(f"The threshold of {asked.name!r} stays, for want of images to fit it again with.")
            continue
        # Too few images are no reason to be stricter than before.
        threshold = point.threshold if point.promised else min(point.threshold, asked.probability)
        new = new.with_threshold(replace(asked, probability=threshold))
        say(f"The threshold of {asked.name!r} was {asked.probability:.3g}, and is {threshold:.3g}.")
        _tell_of_shortfall(point, say)
    return new


def _with(head: Head, points: tuple[OperatingPoint, ...]) -> Head:
    for point in points:
        head = head.with_threshold(Threshold(point.name, point.threshold, point.asked))
    return head


def _fit(head: Head, name: str, recall: float, answers: Unseen) -> OperatingPoint:
    p_N = decide(head, answers.logits_NC).probabilities_NC[:, head.classes.index(name)]
    own_N = label_sets.has(answers.images.labels, name, head.multi_label)
    if own_N.all() or not own_N.any():
        lack = "other than those of" if own_N.any() else "of"
        raise DataError(
            f"There are no images {lack} {name!r} that the task was not trained on. "
            "Give labelled images as DATA, both of that class and not."
        )
    own_P, others_M, groups_N = p_N[own_N], p_N[~own_N], answers.images.group_numbers()
    groups, other_groups = (len(np.unique(groups_N[rows_N])) for rows_N in (own_N, ~own_N))

    def at(threshold: float) -> CurvePoint:
        shares = (float((p >= np.float32(threshold)).mean()) for p in (own_P, others_M))
        return CurvePoint(threshold, *shares)

    chosen = at(threshold_for(recall, own_P, others_M, groups))
    levels = np.quantile(own_P, 1 - np.array(_CURVE), method="lower").tolist()
    interval = exact_interval(chosen.recall, groups)
    return OperatingPoint(
        name=name,
        asked=recall,
        promised=interval[0] >= recall,
        threshold=chosen.threshold,
        recall=chosen.recall,
        recall_interval=interval,
        false_alarms=chosen.false_alarms,
        false_alarms_interval=exact_interval(chosen.false_alarms, other_groups),
        images=len(own_P),
        groups=groups,
        other_images=len(others_M),
        curve=tuple(map(at, sorted({*levels, chosen.threshold}, reverse=True))),
    )


def _tell_of_shortfall(point: OperatingPoint, say: Say) -> None:
    if point.promised:
        return
    grouped = f", in {count(point.groups, 'group')}," * (point.groups < point.images)
    needed = "No number can promise that no image is ever missed."
    if point.asked < 1:
        needed = f"That takes {images_to_promise(point.asked):,} unlike images of the class."
    say(
        f"The {count(point.images, 'unseen image')} of {point.name!r}{grouped} can promise a "
        f"recall of {point.recall_interval[0]:.1%}, and not of {100 * point.asked:g}%. {needed} "
        "The safest threshold is stored."
    )
