"""`report`: gathers what the page and the diagram show. The diagram needs only the records."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from bns.core.errors import DamagedFileError
from bns.core.plan import PRETRAINED, Choice
from bns.core.records import Task
from bns.core.route import Digest, Weights
from bns.model.inspecting import readable_tasks, summarise
from bns.model.lineage import lineage, provenance
from bns.model.memory import read_signature, recall_held_out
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

_WORST_MISTAKES = 8

Holders = Mapping[Weights, list[str]]


def diagram_svg(snapshot: Snapshot) -> str:
    return draw(_diagram(snapshot, _holders(snapshot)))


def report_html(snapshot: Snapshot, *, images: bool, device: str | None) -> str:
    from bns.outputs.report.page import model_page

    summary, holders = summarise(snapshot), _holders(snapshot)
    tasks = [_describe(snapshot, t, holders, images, device) for t in readable_tasks(snapshot)]
    return model_page(
        ModelReport(
            diagram=_diagram(snapshot, holders),
            tasks=tuple(tasks),
            stored_parameters=summary.stored_parameters,
            separate_parameters=sum(task.parameters for task in summary.tasks),
            disk_bytes=summary.disk_bytes,
            damage=summary.damage,
        )
    )


def _holders(snapshot: Snapshot) -> Holders:
    """Who uses each stored part now. A plan only says who did when it was made."""
    holders = defaultdict(list)
    for network in snapshot.settings.pretrained:
        for layer in network.layers:
            holders[layer.body].append(PRETRAINED)
    for task in readable_tasks(snapshot):
        for weights in set(task.version.route.weights()):
            holders[weights].append(task.name)
    return holders


def _diagram(snapshot: Snapshot, holders: Holders) -> Diagram:
    rows: dict[str, Row | None] = dict.fromkeys(snapshot.names)
    tasks = readable_tasks(snapshot)
    unreadable = rows.keys() - {task.name for task in tasks}
    for task in tasks:
        route, plan = task.version.route, provenance(task)
        cells = tuple(
            _cell(choice, [name for name in holders[layer.body] if name != task.name], unreadable)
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
    snapshot: Snapshot, task: Task, holders: Holders, images: bool, device: str | None
) -> TaskReport:
    signature = answers = None
    if task.version.memory:
        with suppress(DamagedFileError):  # The page names every damaged file at its top.
            signature = read_signature(snapshot, task)
        with suppress(DamagedFileError):
            answers = _answers(snapshot, task, images and not task.private, device)
    return TaskReport(
        record=task,
        storage=_storage(snapshot, task, holders),
        attempts=tuple(attempt for version in lineage(task) for attempt in version.attempts),
        signature=signature,
        answers=answers,
    )


def _storage(snapshot: Snapshot, task: Task, holders: Holders) -> Storage:
    unclaimed = set(task.files())

    def claim(files: Iterable[Digest]) -> int:
        claimed = unclaimed.intersection(files)
        unclaimed.difference_update(claimed)
        return snapshot.size(claimed)

    route, memory = task.version.route, task.version.memory
    return Storage(
        own=claim(w.digest for w in route.weights() if holders[w] == [task.name]),
        shared=claim(w.digest for w in route.weights()),
        images=claim((memory.ledger, memory.signature, *memory.packs) if memory else ()),
        earlier=snapshot.size(unclaimed),
    )


def _answers(snapshot: Snapshot, task: Task, images: bool, device: str | None) -> Answers:
    from bns.model.predicting import Predictor
    from bns.training.hardware import choose_device

    route, held_out = task.version.route, recall_held_out(snapshot, task)
    predictor = Predictor(route, snapshot.arrays, choose_device(device))
    probabilities_NC = predictor.probabilities(held_out.pixels)
    answers_N = np.array(route.head.classes, dtype=object)[probabilities_NC.argmax(1)]
    sureness_N = probabilities_NC.max(1)
    wrong = np.flatnonzero(answers_N != held_out.labels)
    worst = tuple(
        Mistake(
            label=held_out.labels[row],
            answer=answers_N[row],
            probability=float(sureness_N[row]),
            pixels=held_out.pixels[row] if images else None,
        )
        for row in sorted(wrong, key=lambda row: -sureness_N[row])[:_WORST_MISTAKES]
    )
    return Answers(Counter(zip(held_out.labels, answers_N, strict=True)), worst)
