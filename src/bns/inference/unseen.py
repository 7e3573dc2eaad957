"""A task's answers to labelled images, by weights that were not trained on them."""

from dataclasses import dataclass, replace

import numpy as np

from bns.core.events import Context
from bns.core.images import Images
from bns.core.records import Task
from bns.data import Dataset, skipped_notes
from bns.inference.evaluation import require_shared_classes
from bns.inference.predictor import Predictor
from bns.store import Snapshot
from bns.store.replay import ReplayBuffer, on_side
from bns.training.objective import Floats

_AT_ONCE = 64


@dataclass(frozen=True, eq=False)
class Unseen:
    images: Images
    logits_NC: Floats
    """Calibrated. NaN for an image that trained the task and was not cross-validated."""
    names: tuple[str, ...] = ()

    @property
    def answered(self) -> "Unseen":
        rows_N = ~np.isnan(self.logits_NC[:, 0])
        return Unseen(self.images.without_pixels().take(rows_N), self.logits_NC[rows_N])


def of_remembered(snapshot: Snapshot, task: Task, predictor: Predictor) -> Unseen:
    """The cross-validated images, without their pixels, and the held-out ones."""
    replay = ReplayBuffer(snapshot)
    folded, logits_NC = replay.cross_validated(task)
    if not replay.index(task).held_out.any():
        return Unseen(folded, logits_NC)
    held_out = replay.images(task)[1]
    held_NC = predictor.logits(task.version.route, snapshot.arrays, held_out.pixels)
    images = Images.join(folded, held_out.without_pixels())
    return Unseen(images, np.concatenate([logits_NC, held_NC]))


def of_dataset(
    snapshot: Snapshot, task: Task, dataset: Dataset, predictor: Predictor, context: Context
) -> Unseen:
    """Beside other parts, a test part is left out: whatever learns from it can no longer test."""
    route, replay = task.version.route, ReplayBuffer(snapshot)
    listings = [one for part, one in dataset.parts.items() if part != "test"]
    if listings and "test" in dataset.parts:
        context.say("Left out the test part. To use it all the same, name it alone.")
    listings = listings or [dataset.parts["test"]]
    require_shared_classes(task, dataset, {name: 0 for one in listings for name in one.counts()})
    context.begin("reading images")
    parts = [listing.load(route.image_format) for listing in listings]
    for note in (*dataset.notes, *skipped_notes([s for part in parts for s in part.skipped])):
        context.say(note)
    images = Images.join(*(part.images for part in parts))

    logits_NC = replay.out_of_fold(task, images)
    new_N = np.isnan(logits_NC[:, 0])
    if task.version.memory:
        new_N &= ~on_side([replay.index(task)], replace(images, groups=None), held_out=False)
    else:
        context.say("An export cannot tell which images trained it. Give it only others.")
    report, rows = context.reporter("running the network"), np.flatnonzero(new_N)
    for start in range(0, len(rows), _AT_ONCE):
        report(start / len(rows))
        some = rows[start : start + _AT_ONCE]
        logits_NC[some] = predictor.logits(route, snapshot.arrays, images.pixels[some])
    return Unseen(images, logits_NC, tuple(name for part in parts for name in part.names))
