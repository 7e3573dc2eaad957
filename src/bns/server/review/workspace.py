"""One review: its photos in the order of their need, the decisions on them, and the task."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from threading import RLock
from typing import Any, Literal

from bns.api import Model, open_for
from bns.core import label_sets
from bns.core.errors import DataError
from bns.core.events import Progress
from bns.core.records import Task
from bns.core.text import plain
from bns.data import ReadOptions, class_order
from bns.data.files import File, existing
from bns.data.labels import class_name
from bns.data.spelling import matching
from bns.options import Request, named_or_only
from bns.results import Updated
from bns.server.review.jobs import BusyError, Job, Jobs
from bns.server.review.manifest import Manifest, default_path
from bns.server.review.photos import Photo, gather
from bns.store import Store

Kind = Literal["audited", "tested", "offered"]
"""The labelled photos, those of a test part, and the unlabelled ones that are worth a label."""
_RANKING, _UPDATING = "Ranking the photos", "Updating the task"
_MAX_NAME = 200


@dataclass(frozen=True)
class Ranked:
    photo: Photo
    answer: str
    measure: Literal["doubt", "sure"]
    score: float


class Workspace:
    def __init__(
        self,
        model: Model,
        task: Task,
        manifest: Manifest,
        jobs: Jobs,
        *,
        group: str | None,
        count: int,
        effort: float,
    ) -> None:
        """`model` reports to the `jobs`. `count` unlabelled photos are offered at a time."""
        route, self.photos = task.version.route, manifest.photos
        self.task, self.multi_label, self.window = task.name, route.head.multi_label, route.window
        self.manifest, self._model, self._jobs, self._count = manifest, model, jobs, count
        self._effort = Request(effort=effort).effort
        self.numbers = {photo: number for number, photo in enumerate(self.photos)}
        self.ranked: dict[Kind, Sequence[Ranked]] = {"audited": (), "tested": (), "offered": ()}
        self._rankings = dict.fromkeys(self.ranked, 0)
        """How often each list was made, by which the page knows when to fetch it."""
        self._labels = {photo.given for photo in self.photos}
        """Those of DATA, and the task's answers."""
        # DATA's spellings are settled, and its groups have become a column.
        grouped = any(photo.group for photo in self.photos)
        self._read = ReadOptions(class_names="exact", group="group" if grouped else group)
        self._undo: list[dict[Photo, str | None]] = []
        self._outcome: Updated | None = None
        self._lock = RLock()

    def classes_in(self, label: str | None) -> list[str] | None:
        if label is None:
            return None
        return label_sets.split(label) if self.multi_label or not label else [label]

    def status(self) -> dict[str, Any]:
        job = self._jobs.current  # First: once a job is seen to be over, its results are all here.
        with self._lock:
            decisions = self.manifest.decisions()
            tally = Counter({"corrected": 0, "confirmed": 0, "newly labelled": 0})
            for photo, label in decisions.items():
                changed = "corrected" if label != photo.given else "confirmed"
                tally["newly labelled" if photo.given is None else changed] += 1
            return {
                "task": self.task,
                "multi_label": self.multi_label,
                "classes": self._classes(),
                "history": self._model.history(self.task),
                "unlabelled": None in self._labels,
                "rankings": dict(self._rankings),
                "decisions": {self.numbers[p]: self.classes_in(d) for p, d in decisions.items()},
                "tally": dict(tally),
                "can_undo": bool(self._undo),
                "manifest": self.manifest.path.name,
                "command": self.command(),
                "job": job,
                "outcome": self._outcome,
                "problem": self._jobs.problem,
                "notes": list(self._jobs.notes),
            }

    def command(self) -> str:
        """The one that does what `update` here does."""
        words = ["bns", "update", str(self._model.path), str(self.manifest.path)]
        words += ["--task", self.task, "--class-names", "exact"]
        words += ["--effort", f"{self._effort:g}"] if self._effort != 1 else []
        words += ["--group", self._read.group] if self._read.group else []
        return shlex.join(words)

    def decide(self, choices: Mapping[Photo, Sequence[str] | None]) -> None:
        """Each photo's classes, or None to take its decision back."""
        with self._lock:
            known, before = set(self._classes()), self.manifest.decisions()
            labels = {photo: self._label(names, known) for photo, names in choices.items()}
            if changes := {p: label for p, label in labels.items() if label != before.get(p)}:
                self.manifest.save(changes)
                self._undo.append({photo: before.get(photo) for photo in changes})

    def undo(self) -> None:
        with self._lock:
            if self._undo:
                self.manifest.save(self._undo[-1])
                self._undo.pop()

    def rank(self) -> None:
        self._jobs.start(_RANKING, self._rank)

    def update(self, force: bool) -> None:
        def work() -> None:
            self._outcome = None
            done = self._model.update(
                self.manifest.path, self.task, effort=self._effort, force=force, read=self._read
            )
            # The reason ends by offering --force, for which the page has a button.
            reason = done.reason and done.reason.partition(". Check the labels")[0]
            self._outcome = replace(done, reason=reason)
            if done.accepted:
                self._rank()

        self._jobs.start(_UPDATING, work)

    def rollback(self, to: int) -> None:
        def work() -> None:
            self._model.rollback(self.task, to)
            self._outcome = None
            self._rank()

        self._jobs.start("Rolling back", work)

    def require_no_update(self) -> None:
        """Training records CUDA graphs, which any other work on the GPU would break."""
        if (job := self._jobs.current) and job.title == _UPDATING:
            raise BusyError("The task is being updated. Ask again when that is done.")

    def _classes(self) -> tuple[str, ...]:
        own = _read_task(self._model.path, self.task).version.route.head.classes
        labels = self._labels | {*self.manifest.decisions().values()}
        return class_order([*own, *(c for label in labels for c in self.classes_in(label) or ())])

    def _label(self, names: Sequence[str] | None, known: set[str]) -> str | None:
        if names is None:
            return None
        classes = [name if name in known else self._typed(name, known) for name in names]
        if not self.multi_label and len(classes) != 1:
            raise DataError(f"{self.task!r} takes one class for each photo.")
        return label_sets.join(classes)

    def _typed(self, text: str, known: set[str]) -> str:
        """As `update` will read it. Another spelling of a known class is that class."""
        name = class_name(text, "The page")
        if not name or name != plain(name) or len(name) > _MAX_NAME:
            raise DataError(f"A class needs a name of 1 to {_MAX_NAME} printable characters.")
        if self.multi_label and set(name) & set(";|,"):
            raise DataError(
                "In a multi-label task, ; , and | separate labels. Choose another name."
            )
        return matching(name, known)

    def _rank(self) -> None:
        self._jobs.current = Job(_RANKING)
        model, by_name = self._model, {str(photo.file): photo for photo in self.photos}
        audited = [
            Ranked(by_name[doubt.path], doubt.suggested, "doubt", doubt.score)
            for doubt in model.audit(self.manifest.path, self.task, read=self._read)
            if doubt.path in by_name
        ]
        self._publish("audited", (one for one in audited if one.photo.given is not None))

        with self._lock:
            decided = self.manifest.decisions()
        fresh = [p.file for p in self.photos if p.given is None and p not in decided]
        files = self._counting(fresh, "the unlabelled photos")
        offers = model.suggest(files, self.task, count=self._count) if fresh else []
        offered = [Ranked(by_name[o.path], o.label, "sure", o.probability) for o in offers]
        self._publish("offered", offered + [one for one in audited if one.photo.given is None])

        # `audit` leaves a test part out, unless there is no other.
        seen = {one.photo for one in audited}
        if tests := [p.file for p in self.photos if p.part == "test" and p not in seen]:
            tested = [
                Ranked(by_name[row.path], row.label, "sure", row.probability)
                for row in model.predict(self._counting(tests, "the test part"), self.task)
                if row.label is not None and row.probability is not None
            ]
            self._publish("tested", sorted(tested, key=lambda one: -one.score))

    def _counting(self, files: Sequence[File], what: str) -> Iterator[File]:
        for done, file in enumerate(files):
            self._jobs.hear(Progress(f"looking at {what}", done / len(files)))
            yield file

    def _publish(self, kind: Kind, ranked: Iterable[Ranked]) -> None:
        with self._lock:
            self.ranked[kind] = tuple(ranked)
            self._labels |= {one.answer for one in self.ranked[kind]}
            self._rankings[kind] += 1


@contextmanager
def open_workspace(
    model: Path,
    data: Path,
    task: str | None = None,
    *,
    read: ReadOptions = ReadOptions(),
    unlabelled: Path | None = None,
    count: int = 60,
    effort: float = 1.0,
    manifest: Path | None = None,
    device: str | None = None,
) -> Iterator[Workspace]:
    """Writes the manifest, and starts to rank the photos."""
    record = _read_task(model, task)
    path = (manifest or default_path(model, record.name)).expanduser().resolve()
    if path.suffix.lower() != ".csv" or existing(data).resolve() in path.parents:
        raise DataError(
            f"{path} cannot hold the decisions. Give --manifest a .csv file outside DATA, "
            "which a review never changes."
        )
    with ExitStack() as stack:
        dataset = stack.enter_context(open_for(record, data, read))
        saved = Manifest(path, gather(dataset, unlabelled, stack))
        saved.save({})
        jobs = stack.enter_context(closing(Jobs()))
        jobs.notes += dataset.notes
        opened = Model(model.absolute(), device=device, listener=jobs.hear)
        workspace = Workspace(
            opened, record, saved, jobs, group=read.group, count=count, effort=effort
        )
        workspace.rank()
        yield workspace


def _read_task(model: Path, name: str | None) -> Task:
    with Store(model).reading() as snapshot:
        return snapshot.task(named_or_only(snapshot.names, name))
