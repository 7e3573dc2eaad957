"""`report`: gathers what the page and the diagram show. The diagram needs only the records."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from bns.core.errors import DamagedFileError
from bns.core.images import Images
from bns.core.plan import Choice
from bns.core.records import Task
from bns.core.route import Digest
from bns.outputs.report.diagram import draw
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
from bns.store import Snapshot
from bns.store.replay import ReplayBuffer
from bns.tasks.upkeep import Holders, holders, provenance, readable_tasks, summarise

_WORST_MISTAKES = 8


def diagram_svg(snapshot: Snapshot) -> str:
    return draw(_diagram(snapshot, holders(snapshot.settings, readable_tasks(snapshot))))


def report_html(snapshot: Snapshot, *, images: bool, device: str | None) -> str:
    from bns.outputs.report.page import model_page

    summary, users = summarise(snapshot), holders(snapshot.settings, readable_tasks(snapshot))
    tasks = [_describe(snapshot, t, users, images, device) for t in readable_tasks(snapshot)]
    return model_page(
        ModelReport(
            diagram=_diagram(snapshot, users),
            tasks=tuple(tasks),
            stored_parameters=summary.stored_parameters,
            separate_parameters=sum(task.parameters for task in summary.tasks),
            disk_bytes=summary.disk_bytes,
            damage=summary.damage,
        )
    )


def _diagram(snapshot: Snapshot, users: Holders) -> Diagram:
    rows: dict[str, Row | None] = dict.fromkeys(snapshot.names)
    tasks = readable_tasks(snapshot)
    unreadable = rows.keys() - {task.name for task in tasks}
    for task in tasks:
        route, plan = task.version.route, provenance(task)
        cells = tuple(
            _cell(choice, [name for name in users[layer.body] if name != task.name], unreadable)
            for choice, layer in zip(plan.choices, route.layers, strict=True)
        )
        rows[task.name] = Row(route.architecture, cells, plan.head_source)
    return Diagram(snapshot.settings.mode, rows)


def _cell(choice: Choice, sharers: list[str], unreadable: set[str]) -> Cell:
    """Checks a plan's word that a layer is shared, where the source's record allows it."""
    if choice.action.trains_body or unreadable.union(sharers).issuperset(choice.sources):
        return Cell(choice)
    return Cell(replace(choice, sources=(sharers[0],))) if sharers else Cell(choice, lapsed=True)


def _describe(
    snapshot: Snapshot, task: Task, users: Holders, images: bool, device: str | None
) -> TaskReport:
    from bns.networks.backbone import backbone_of

    embedding = answers = None
    if task.version.memory:
        with suppress(DamagedFileError):  # The page names every damaged file at its top.
            embedding = ReplayBuffer(snapshot).embedding(task)
        with suppress(DamagedFileError):
            answers = _answers(snapshot, task, images and not task.private, device)
    return TaskReport(
        record=task,
        storage=_storage(snapshot, task, users),
        attempts=tuple(attempt for version in task.lineage for attempt in version.attempts),
        embedding=embedding,
        encoder=backbone_of(task.version.route.architecture).encoder,
        answers=answers,
    )


def _storage(snapshot: Snapshot, task: Task, users: Holders) -> Storage:
    unclaimed = set(task.files())

    def claim(files: Iterable[Digest]) -> int:
        claimed = unclaimed.intersection(files)
        unclaimed.difference_update(claimed)
        return snapshot.size(claimed)

    route, memory = task.version.route, task.version.memory
    remembered = (memory.ledger, memory.signature, *memory.packs) if memory else ()
    return Storage(
        own=claim(w.digest for w in route.weights() if users[w] == [task.name]),
        shared=claim(w.digest for w in route.weights()),
        images=claim(
            filter(None, (*remembered, task.version.out_of_fold, task.version.familiarity))
        ),
        earlier=snapshot.size(unclaimed),
    )


def _answers(snapshot: Snapshot, task: Task, images: bool, device: str | None) -> Answers:
    from scipy.special import softmax

    from bns.tasks.repository import unseen_logits
    from bns.training.hardware import choose_device

    route, replay = task.version.route, ReplayBuffer(snapshot)
    sides = replay.images(task)
    logits_NC = unseen_logits(replay, task, sides, snapshot.arrays, choose_device(device))
    rows = np.flatnonzero(~np.isnan(logits_NC[:, 0]))
    held_out, logits_NC = Images.join(*sides, rows=rows), logits_NC[rows]
    probabilities_NC = softmax(logits_NC, axis=1)
    answers_N = np.array(route.head.classes, dtype=object)[probabilities_NC.argmax(1)]
    confidence_N = probabilities_NC.max(1)
    wrong = np.flatnonzero(answers_N != held_out.labels)
    worst = tuple(
        Mistake(
            label=held_out.labels[row],
            answer=answers_N[row],
            probability=float(confidence_N[row]),
            pixels=held_out.pixels[row] if images else None,
        )
        for row in sorted(wrong, key=lambda row: -confidence_N[row])[:_WORST_MISTAKES]
    )
    return Answers(Counter(zip(held_out.labels, answers_N, strict=True)), worst)
