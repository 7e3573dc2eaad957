"""A model's report and a benchmark's folder, of any size and without training."""

from collections import Counter
from dataclasses import replace

import numpy as np
from store.tiny import digest, make_task

from bns.bench.run_log import RunLog
from bns.bench.schema import Conditions, Run, Split
from bns.core.plan import Action, Choice
from bns.core.records import Attempt, Memory
from bns.core.route import Architecture
from bns.outputs.report.values import (
    Answers,
    Cell,
    Diagram,
    Mistake,
    ModelReport,
    Row,
    Storage,
    TaskReport,
)

SMALL, DEEP = Architecture("convnet", 3, 32), Architecture("resnet18", 3, 224)
AWKWARD = [
    '</svg><script>"&',
    r"$\frac{$ {{ 1 + 1 }}",
    "猫と犬",
    "قطط وكلاب",
    "बिल्ली",
    "<img src=x onerror=f()>",
    '" onfocus=f() autofocus',
    "W" * 200,
]


def model_report(names, classes, searched=2):
    rng = np.random.default_rng(0)
    rounds = ["trying plans"] * 24 + ["comparing the best"] * 4 + ["training"] * 2
    attempts = tuple(Attempt(name, rng.normal(), rng.random()) for name in rounds)
    rows, tasks = {}, []
    for index, name in enumerate(names):
        cells = []
        for action in rng.choice(list(Action) if index > 1 else ["new"], 3 if index % 5 else 13):
            count = {"new": 0, "fuse": 2}.get(action, 1)
            sources = tuple(names[i] for i in rng.permutation(index)[:count])
            cells.append(Cell(Choice(Action(action), sources, rng.random() < 0.2)))
        rows[name] = Row(SMALL if index % 5 else DEEP, tuple(cells), None)
        labels = [classes[i] for i in rng.integers(len(classes), size=400)]
        answers = [*labels[:300], *reversed(labels[300:])]
        pixels = rng.integers(256, size=(3, 32, 32), dtype=np.uint8)
        worst = (Mistake(classes[0], classes[1], 0.9, pixels),) * 8
        record = make_task(name, 0, 1, tuple(classes))
        memory = Memory(ledger=digest(2), packs=(), signature=digest(3))
        tasks.append(
            TaskReport(
                record=replace(record, versions=(replace(record.version, memory=memory),)),
                storage=Storage(*rng.integers(10**6, size=4).tolist()),
                attempts=attempts if index < searched else (),
                embedding=rng.random(16),
                answers=Answers(Counter(zip(labels, answers, strict=True)), worst),
            )
        )
    return ModelReport(
        diagram=Diagram("default", rows),
        tasks=tuple(tasks),
        stored_parameters=10**6,
        separate_parameters=10**7,
        disk_bytes=10**7,
        damage={},
    )


def write_conditions(folder, stream="femnist", shuffle=False):
    architecture = Architecture("mlp", 1, 28)
    conditions = Conditions(
        stream=stream, architecture=architecture, effort=1.0, shuffle=shuffle, data=""
    )
    RunLog(folder).start(conditions)


def write_run(folder, method, accuracy, seed=0, **changes):
    run = Run(
        method=method,
        seed=seed,
        settings={},
        stores="one network",
        uses_imagenet=False,
        hardware="abacus",
        accuracy=accuracy,
        epochs=[3] * len(accuracy),
        seconds=[1.0] * len(accuracy),
    )
    RunLog(folder).add(replace(run, **changes))


def write_results(folder, methods, tasks, stream="femnist"):
    """Two seeds. Most methods end close together, as they do on an easy stream."""
    rng = np.random.default_rng(0)
    write_conditions(folder, stream)
    sizes = {"training_images": 9, "test_images": 9, "flips": False, "held_out": []}
    for position, name in enumerate(tasks):
        RunLog(folder).add(Split(seed=0, position=position, task=name, classes=("a", "b"), **sizes))
    when_new = rng.uniform(88, 100, len(tasks))
    for place, method in enumerate(methods):
        forgetting = rng.uniform(0, 40 if place % 4 == 1 else 2) / len(tasks)
        seconds, parameters = 10 ** rng.uniform(0, 2), int(10 ** rng.integers(6, 9))
        for seed in range(2):
            new = when_new - rng.uniform(0, 2)
            rows = [new[: t + 1] - forgetting * np.arange(t, -1, -1) for t in range(len(tasks))]
            tested = [row.tolist() if method != "joint" or row is rows[-1] else [] for row in rows]
            searches = method.startswith("bns") or method in AWKWARD
            actions = rng.choice([*Action, "share+mask"], (len(tasks), 2 * searches)).tolist()
            costs = {"seconds": [seconds] * len(tasks), "stored_parameters": parameters}
            write_run(
                folder, method, tested, seed, actions=actions, stores=f"{method} keeps", **costs
            )
    return folder
