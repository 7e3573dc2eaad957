"""One seed's view of a stream: the order of its tasks, their held-out images and their flips."""

from pathlib import Path

import numpy as np

from bns.baselines import Setup, Task
from bns.bench import records
from bns.bench.records import Conditions, Split
from bns.bench.streams import Stream
from bns.core.events import Listener, Progress, ignore
from bns.core.images import Images
from bns.core.plan import Materials
from bns.data import choose_held_out, class_order
from bns.model.intake import NO_HASHES, Sides
from bns.model.memory import EXEMPLARS
from bns.search.agent import Proposer
from bns.search.effort import choose_effort
from bns.search.executor import Executor
from bns.search.lesson import Lesson
from bns.search.materials import gather
from bns.search.modes import default_mode
from bns.search.rounds import Rounds
from bns.search.search import make_space, search
from bns.search.workbench import Workbench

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
    sides, lessons = Sides(NO_HASHES, NO_HASHES), []
    for position, given in enumerate(stream.tasks[index] for index in order):
        images, classes = given.train, class_order(given.train.labels)
        held_N = choose_held_out(
            images, trained=sides.trained, held_out=sides.held_out, seed=setup.seed
        ).held_out
        train, held_out = images.take(~held_N), images.take(held_N)
        sides = Sides(
            np.append(sides.trained, train.hashes), np.append(sides.held_out, held_out.hashes)
        )
        materials = gather(stream.architecture, classes, (), train)
        if position == len(splits):
            listener(Progress(f"seed {setup.seed}: choosing flips, task {position + 1} of {count}"))
            lesson = Lesson(train, held_out)
            split = Split(
                task=given.name.encode(errors="backslashreplace").decode(),
                classes=classes,
                training_images=len(train),
                test_images=len(given.test),
                flips=conditions.always_flip or _flips_help(lesson, materials, setup),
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


def _flips_help(lesson: Lesson, materials: Materials, setup: Setup) -> bool:
    """BNS decides this on held-out images. Its verdict on the task alone serves every baseline."""
    mode = default_mode(materials, lesson.held_out)
    executor = Executor(Workbench(lesson, materials, lambda digest: {}, setup.device))
    return search(
        make_space(materials, {}, mode),
        Proposer(),
        Rounds(executor, mode, setup.seed, ignore),
        choose_effort(setup.architecture, len(lesson.train), setup.effort),
    ).flips
