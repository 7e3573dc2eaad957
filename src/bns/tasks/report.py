"""`report`: gathers what the page and the diagram show. The diagram needs only the records."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from bns.core.errors import DamagedFileError
from bns.core.images import Images
from bns.core.label_sets import NONE_SHOWN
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

if TYPE_CHECKING:
    from bns.inference.evaluation import Tested
    from bns.networks.decision import Decided

_WORST_MISTAKES = 8


def diagram_svg(snapshot: Snapshot) -> str:
    return draw(_diagram(snapshot, holders(snapshot.settings, readable_tasks(snapshot))))


def report_html(
    snapshot: Snapshot, *, images: bool, device: str | None, tested: Mapping[str, "Tested"] = {}
) -> str:
    """A task that was `tested` shows those answers, and not those to its own unseen images."""
    from bns.outputs.report.page import model_page

    summary, users = summarise(snapshot), holders(snapshot.settings, readable_tasks(snapshot))
    tasks = [
        _describe(snapshot, t, users, images, device, tested.get(t.name))
        for t in readable_tasks(snapshot)
    ]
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
    snapshot: Snapshot,
    task: Task,
    users: Holders,
    images: bool,
    device: str | None,
    tested: "Tested | None",
) -> TaskReport:
    from bns.networks.backbone import backbone_of

    embedding = answers = None
    if task.version.memory:
        with suppress(DamagedFileError):  # The page names every damaged file at its top.
            embedding = ReplayBuffer(snapshot).embedding(task)
    if tested:
        _, loaded, decided = tested
        answers = _answers(task, loaded.images, decided, images, loaded.names)
    elif task.version.memory:
        with suppress(DamagedFileError):
            answers = _answers(task, *_unseen(snapshot, task, device), images)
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


def _unseen(snapshot: Snapshot, task: Task, device: str | None) -> tuple[Images, "Decided"]:
    from bns.networks.decision import decide
    from bns.tasks.repository import unseen_logits
    from bns.training.hardware import choose_device

    replay = ReplayBuffer(snapshot)
    sides = replay.images(task)
    logits_NC = unseen_logits(replay, task, sides, snapshot.arrays, choose_device(device))
    rows = np.flatnonzero(~np.isnan(logits_NC[:, 0]))
    return Images.join(*sides, rows=rows), decide(task.version.route.head, logits_NC[rows])


def _answers(
    task: Task, images: Images, decided: "Decided", thumbnails: bool, names: Sequence[str] = ()
) -> Answers:
    labels, answers = (
        [one or NONE_SHOWN for one in all_] for all_ in (images.labels, decided.labels_N)
    )
    wrong = np.flatnonzero(decided.labels_N != images.labels).tolist()
    worst = tuple(
        Mistake(
            label=labels[row],
            answer=answers[row],
            probability=float(decided.confidence_N[row]),
            pixels=images.pixels[row] if thumbnails and not task.private else None,
            path=names[row] if names and not task.private else None,
        )
        for row in sorted(wrong, key=lambda row: -decided.confidence_N[row])[:_WORST_MISTAKES]
    )
    return Answers(Counter(zip(labels, answers, strict=True)), worst, tested=bool(names))
