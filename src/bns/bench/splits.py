"""One seed's view of a stream: the order of its tasks, their held-out images and their flips."""

import numpy as np

from bns.baselines import Setup, Task
from bns.bench.run_log import RunLog
from bns.bench.schema import Split
from bns.bench.streams import Stream
from bns.core.errors import BnsError
from bns.core.events import Listener, Progress
from bns.core.images import HASH_DTYPE, Images
from bns.core.plan import Action, Choice, Materials, Plan
from bns.data import choose_held_out, class_order
from bns.networks.backbone import backbone_of
from bns.search.trainer import Trainer
from bns.search.trial import TaskData, Trial
from bns.store.replay import EXEMPLARS
from bns.training.objective import Objective

ScoredTasks = list[tuple[Task, Images]]
"""Each task, with the images that it is scored on."""


def split_stream(stream: Stream, setup: Setup, log: RunLog, listener: Listener) -> ScoredTasks:
    """Holds out what `Model.learn` does. The log records the splits, and remembers the flips."""
    count, conditions, recorded = len(stream.tasks), log.conditions, log.splits(setup.seed)
    assert conditions, "the log has been started"
    shuffled = np.random.default_rng(setup.seed).permutation(count)
    order = shuffled if conditions.shuffle else range(count)
    trained, held, tasks = np.empty(0, HASH_DTYPE), np.empty(0, HASH_DTYPE), []
    for position, given in enumerate(stream.tasks[index] for index in order):
        images, classes = given.train, class_order(given.train.labels)
        held_N = choose_held_out(images, trained=trained, held_out=held, seed=setup.seed).held_out
        train, held_out = images.take(~held_N), images.take(held_N)
        trained, held = np.append(trained, train.hashes), np.append(held, held_out.hashes)
        data = TaskData(train, held_out, Objective.of(classes, train.labels))
        materials = data.materials(stream.architecture)
        hashes = held_out.hashes.astype(str).tolist()
        if position == len(recorded):
            listener(Progress(f"seed {setup.seed}: choosing flips, task {position + 1} of {count}"))
            split = Split(
                seed=setup.seed,
                position=position,
                task=given.name.encode(errors="backslashreplace").decode(),
                classes=classes,
                training_images=len(train),
                test_images=len(given.test),
                flips=conditions.always_flip or _flips_help(data, materials, setup),
                held_out=hashes,
            )
            log.add(split)
            recorded = log.splits(setup.seed)
        elif recorded[position].held_out != hashes:
            raise BnsError(
                f"The runs of seed {setup.seed} in {log.folder} held out other images than this "
                "release of bns does, so a new run would not compare with them. Go on with the "
                "release that made them, or give another --out."
            )
        task = Task(
            materials=materials,
            train=train,
            held_out=held_out,
            flips=recorded[position].flips,
            memory=len(held_out) + min(len(train), EXEMPLARS),
        )
        tasks.append((task, given.test))
    return tasks


def _flips_help(data: TaskData, materials: Materials, setup: Setup) -> bool:
    """BNS decides this on held-out images. Its verdict on the task alone serves every baseline."""
    backbone, rows = backbone_of(setup.architecture), len(data.train)
    trial = Trial(
        materials=materials,
        plan=Plan((Choice(Action.NEW),) * backbone.depth),
        recipe=backbone.recipe(rows, setup.effort),
        rows=rows,
        seed=setup.seed,
        tries_flips=True,
    )
    return Trainer(data, setup.architecture, lambda digest: {}, setup.device).run(trial).flipped
