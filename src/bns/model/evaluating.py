"""`evaluate`: a task's answers beside the truth."""

from collections import Counter

import numpy as np

from bns.core.errors import DataError
from bns.core.records import Task
from bns.core.score import Score
from bns.data import Dataset, Part, class_order, skipped_notes
from bns.data.wording import some
from bns.model.job import Job
from bns.model.memory import Ledger
from bns.model.predicting import Predictor
from bns.model.results import ClassFigures, Confusion, Evaluation

_PREFERENCE: tuple[Part, ...] = ("test", "val", "all", "train")


def evaluate(
    task: Task, predictor: Predictor, ledger: Ledger | None, dataset: Dataset, job: Job
) -> Evaluation:
    route = task.version.route
    part = next(part for part in _PREFERENCE if part in dataset.parts)
    listed = dataset.parts[part].counts()
    unknown = [name for name in listed if name not in route.head.classes]
    if len(unknown) == len(listed):
        raise DataError(
            f"The classes of {dataset.name or 'the data'} ({some(unknown)}) are not those of "
            f"{task.name!r} ({some(route.head.classes)}). Check the task and the data."
        )
    job.begin("evaluating")
    loaded = dataset.parts[part].load(route.architecture.image_format)
    for note in (*dataset.notes, *skipped_notes(loaded.skipped)):
        job.say(note)
    if unknown:
        job.say(f"The task has no class {some(unknown)}, so those images count as mistakes.")

    images = loaded.images
    answers = [route.head.classes[best] for best in predictor.logits(images.pixels).argmax(1)]
    pairs = Counter(zip(images.labels, answers, strict=True))
    labelled, answered = Counter(images.labels), Counter(answers)
    per_class = tuple(
        ClassFigures(
            name=name,
            images=labelled[name],
            recall=pairs[name, name] / labelled[name],
            precision=pairs[name, name] / answered[name] if answered[name] else None,
        )
        for name in class_order(labelled)
    )
    score = Score(sum(pairs[name, name] for name in labelled), len(images))
    trained_on = held_out = None
    if ledger:
        trained_on = int(np.isin(images.hashes, ledger.hashes[~ledger.held_out]).sum())
        held_out = int(np.isin(images.hashes, ledger.hashes[ledger.held_out]).sum())
    return Evaluation(
        task=task.name,
        version=task.current,
        part=part,
        images=score.images,
        accuracy=score.accuracy,
        interval=score.interval,
        balanced_accuracy=float(np.mean([figures.recall for figures in per_class])),
        trained_on=trained_on,
        held_out=held_out,
        per_class=per_class,
        confusions=tuple(
            Confusion(label=label, predicted=answer, images=count)
            for (label, answer), count in sorted(pairs.items(), key=lambda p: (-p[1], p[0]))
            if label != answer
        ),
        notes=tuple(job.notes),
    )
