"""One seed's view of a stream: the order of its tasks, their held-out images and their flips."""

from pathlib import Path

import numpy as np

from bns.baselines import Setup, Task
from bns.bench import records
from bns.bench.records import Conditions, Split
from bns.bench.streams import Stream
from bns.core.events import Listener, Progress
from bns.core.images import HASH_DTYPE, Images
from bns.core.plan import Materials
from bns.data import choose_held_out, class_order
from bns.networks.backbone import backbone_of
from bns.search.actions import default_plans, make_space
from bns.search.executor import Executor
from bns.search.reward import Reward
from bns.search.search import Search
from bns.search.trial import TaskData, Trainer, Trial
from bns.store.replay import EXEMPLARS
from bns.training.objective import Objective

Lessons = list[tuple[Task, Images]]
"""Each task, with the images that it is scored on."""


def divide(
    stream: Stream, setup: Setup, conditions: Conditions, file: Path, listener: Listener
) -> Lessons:
    """Holds out what `Model.learn` does. `file` records the splits, and remembers the flips."""
    count = len(stream.tasks)
    shuffled = np.random.default_rng(setup.seed).permutation(count)
    order = shuffled if conditions.shuffle else range(count)
    splits = records.read(file, list[Split]) or []
    trained, held, lessons = np.empty(0, HASH_DTYPE), np.empty(0, HASH_DTYPE), []
    for position, given in enumerate(stream.tasks[index] for index in order):
        images, classes = given.train, class_order(given.train.labels)
        held_N = choose_held_out(images, trained=trained, held_out=held, seed=setup.seed).held_out
        train, held_out = images.take(~held_N), images.take(held_N)
        trained, held = np.append(trained, train.hashes), np.append(held, held_out.hashes)
        data = TaskData(train, held_out, Objective.of(classes, train.labels))
        materials = data.materials(stream.architecture)
        if position == len(splits):
            listener(Progress(f"seed {setup.seed}: choosing flips, task {position + 1} of {count}"))
            split = Split(
                task=given.name.encode(errors="backslashreplace").decode(),
                classes=classes,
                training_images=len(train),
                test_images=len(given.test),
                flips=conditions.always_flip or _flips_help(data, materials, setup),
                held_out=held_out.hashes.astype(str).tolist(),
            )
            splits.append(split)
            records.write(file, splits)
        task = Task(
            materials=materials,
            train=train,
            held_out=held_out,
            flips=splits[position].flips,
            memory=len(held_out) + min(len(train), EXEMPLARS),
        )
        lessons.append((task, given.test))
    return lessons


def _flips_help(data: TaskData, materials: Materials, setup: Setup) -> bool:
    """BNS decides this on held-out images. Its verdict on the task alone serves every baseline."""
    backbone, rows = backbone_of(setup.architecture), len(data.train)
    executor = Executor(Trainer(data, setup.architecture, lambda digest: {}, setup.device))
    recipe = backbone.recipe(rows, setup.effort)
    full = Trial(materials=materials, recipe=recipe, rows=rows, seed=setup.seed)
    plans = default_plans(make_space(materials, {}), backbone)
    winner = Search(executor, Reward(data.objective), full).run(
        plans, backbone.schedule(setup.effort)
    )
    return winner.recipe.augmentation.flip
