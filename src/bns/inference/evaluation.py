"""`evaluate`: a task's answers beside the truth."""

from collections import Counter
from collections.abc import Collection
from contextlib import suppress

import numpy as np

from bns.core.errors import DataError, ModelError
from bns.core.events import Context
from bns.core.images import Images
from bns.core.label_sets import counts, multi_hot
from bns.core.records import Task
from bns.core.score import Score, average_precisions, mean_of_known, score_classes
from bns.data import Dataset, Loaded, Part, class_order, skipped_notes
from bns.data.duplicates import find_copies
from bns.data.wording import some
from bns.inference.predictor import Predictor
from bns.networks.decision import Decided, decide
from bns.results import ClassFigures, Confusion, Evaluation, Mistake
from bns.store import Snapshot
from bns.store.replay import ReplayBuffer, on_side

Tested = tuple[Part, Loaded, Decided]
_PREFERENCE: tuple[Part, ...] = ("test", "val", "all", "train")


def answer_test_part(
    snapshot: Snapshot, task: Task, dataset: Dataset, predictor: Predictor, context: Context
) -> Tested:
    route = task.version.route
    head = predictor.load(route, snapshot.arrays)
    part = next(part for part in _PREFERENCE if part in dataset.parts)
    unknown = require_shared_classes(task, dataset, dataset.parts[part].counts())
    context.begin("evaluating")
    loaded = dataset.parts[part].load(route.image_format)
    for note in (*dataset.notes, *skipped_notes(loaded.skipped)):
        context.say(note)
    if unknown:
        context.say(f"The task has no class {some(unknown)}, so those images count as mistakes.")
    return part, loaded, decide(route.head, predictor.outputs(head, loaded.images.pixels))


def evaluate(
    snapshot: Snapshot, task: Task, dataset: Dataset, predictor: Predictor, context: Context
) -> Evaluation:
    part, loaded, decided = answer_test_part(snapshot, task, dataset, predictor, context)
    head, images = task.version.route.head, loaded.images
    answers, confidence_N = decided.labels_N, decided.confidence_N
    pairs = Counter(zip(images.labels, answers, strict=True))
    classes = class_order(counts(images.labels, head.multi_label))
    scores = score_classes(images.labels, answers, classes, head.multi_label)
    score, precisions = Score(int((images.labels == answers).sum()), len(images)), {}
    if head.multi_label:
        each = average_precisions(multi_hot(images.labels, head.classes), decided.probabilities_NC)
        precisions = dict(zip(head.classes, each, strict=True))
    per_class = tuple(map(ClassFigures.of, classes, scores, map(precisions.get, classes)))
    recall = mean_of_known(one.recall for one in per_class)
    trained_on, held_out, fully_checked = _overlap(snapshot, task, images)
    return Evaluation(
        task=task.name,
        version=task.current,
        part=part,
        images=score.images,
        accuracy=score.accuracy,
        interval=score.interval,
        balanced_accuracy=score.accuracy if recall is None else recall,
        multi_label=head.multi_label,
        mean_average_precision=mean_of_known(precisions.values()),
        trained_on=trained_on,
        held_out=held_out,
        fully_checked=fully_checked,
        per_class=per_class,
        confusions=tuple(
            Confusion(label=label, predicted=answer, images=count)
            for (label, answer), count in sorted(pairs.items(), key=lambda p: (-p[1], p[0]))
            if label != answer
        ),
        mistakes=tuple(
            Mistake(loaded.names[row], images.labels[row], answers[row], float(confidence_N[row]))
            for row in np.argsort(-confidence_N, kind="stable")
            if answers[row] != images.labels[row]
        ),
        notes=tuple(context.notes),
    )


def require_shared_classes(task: Task, dataset: Dataset, listed: Collection[str]) -> list[str]:
    """Gives those of the listed classes that the task lacks."""
    classes = task.version.route.head.classes
    unknown = [name for name in listed if name not in classes]
    if unknown and len(unknown) == len(listed):
        raise DataError(
            f"The classes of {dataset.name or 'the data'} ({some(unknown)}) are not those of "
            f"{task.name!r} ({some(classes)}). Check the task and the data."
        )
    return unknown


def _overlap(snapshot: Snapshot, task: Task, images: Images) -> tuple[int | None, int | None, bool]:
    """`Evaluation.trained_on`, `held_out` and `fully_checked`.

    A hash finds an identical image. Only the pixels that a task has kept can find a re-saved one.
    """
    if task.version.memory is None:
        return None, None, False
    replay, family, checked = ReplayBuffer(snapshot), (task.name, *task.version.ancestors), 0
    trained_N, held_N = (on_side(replay.ancestry(task), images, held_out=s) for s in (False, True))
    known_N = trained_N | held_N
    for name in family:
        with suppress(ModelError):  # An ancestor may have been removed.
            train, held_out = replay.images(one := snapshot.task(name))
            trained_N |= ~known_N & find_copies(images.pixels, train.pixels)
            held_N |= ~known_N & find_copies(images.pixels, held_out.pixels)
            checked += len(train) + len(held_out) == len(replay.index(one).hashes)
    return int(trained_N.sum()), int((held_N & ~trained_N).sum()), checked == len(family)
