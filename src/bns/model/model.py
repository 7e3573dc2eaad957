"""The Python interface. Verbs import their machinery when called: PyTorch takes seconds to load."""

import os
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Unpack, overload

from bns.core.events import Listener, ignore
from bns.core.records import Task
from bns.data import Data, Inputs, ReadOptions, open_dataset
from bns.model import exporting, inspecting, lifecycle
from bns.model.names import ALL, AUTO, every_name, named_or_only, normalise
from bns.model.predictions import Predictions, RoutedPredictions, Selection
from bns.model.request import LearnOptions, Request
from bns.model.results import (
    Evaluation,
    Exported,
    Learned,
    Preview,
    Refreshed,
    Removed,
    Summary,
    Updated,
    VersionSummary,
)
from bns.outputs.files import write_file
from bns.store import Snapshot, Store

if TYPE_CHECKING:
    from torch import nn

    from bns.model.job import Job
    from bns.model.predicting import Predictor

PathLike = str | os.PathLike[str]


class Model:
    """A model folder. It keeps no state of its own, so every call sees the folder as it is."""

    def __init__(
        self,
        path: PathLike,
        *,
        device: str | None = None,
        encoder: PathLike | None = None,
        listener: Listener = ignore,
    ) -> None:
        """`encoder` is a folder with ResNet-18's weights; `listener` hears progress and notes."""
        self.path = Path(path)
        self._store = Store(path)
        self._device, self._listener = device, listener
        self._encoder = Path(encoder) if encoder else None

    def __repr__(self) -> str:
        return f"Model({str(self.path)!r})"

    def _repr_html_(self) -> str | None:
        from bns.model.reporting import diagram_svg

        if not self._store.exists():
            return None
        with self._store.reading() as snapshot:
            return diagram_svg(snapshot)

    def learn(
        self,
        data: Data,
        task: str | None = None,
        *,
        read: ReadOptions = ReadOptions(),
        **options: Unpack[LearnOptions],
    ) -> Learned:
        """Learns one more task, and creates the folder if this is the first."""
        request = Request(task=task, **options)
        with open_dataset(data, read) as dataset, self._store.writing(create=True) as change:
            job = self._job()
            from bns.model import learning

            return learning.learn(change, dataset, request, self._encoder, job)

    def preview(
        self,
        data: Data,
        task: str | None = None,
        *,
        read: ReadOptions = ReadOptions(),
        **options: Unpack[LearnOptions],
    ) -> Preview:
        """What `learn` would read and hold out. It changes nothing."""
        request = Request(task=task, **options)
        reading = self._store.reading() if self._store.exists() else nullcontext()
        with open_dataset(data, read) as dataset, reading as snapshot:
            job = self._job()
            from bns.model import learning

            return learning.preview(snapshot, dataset, request, job)

    def update(
        self,
        data: Data,
        task: str | None = None,
        *,
        seed: int = 0,
        effort: float = 1.0,
        force: bool = False,
        read: ReadOptions = ReadOptions(),
    ) -> Updated:
        """Teaches a task more. A clearly worse result is refused, unless `force` is set."""
        request = Request(task=task, seed=seed, effort=effort)
        with self._store.writing() as change, open_dataset(data, read) as dataset:
            job = self._job()
            from bns.model import updating

            return updating.update(change, dataset, request, force, job)

    def refresh(self, task: str | None = None, *, dry_run: bool = False) -> list[Refreshed]:
        """Moves one task, or each, onto another task's layers if that is clearly better."""
        with self._store.writing() as change:
            job = self._job()
            from bns.model import refreshing

            return refreshing.refresh(change, task and normalise(task), dry_run, job)

    @overload
    def predict(  # type: ignore[overload-overlap]
        self, images: Inputs, task: Literal["all"], *, top: int = 1, min_probability: float = 0
    ) -> dict[str, Predictions]: ...

    @overload
    def predict(  # type: ignore[overload-overlap]
        self, images: Inputs, task: Literal["auto"], *, top: int = 1, min_probability: float = 0
    ) -> RoutedPredictions: ...

    @overload
    def predict(
        self, images: Inputs, task: str | None = None, *, top: int = 1, min_probability: float = 0
    ) -> Predictions: ...

    def predict(
        self, images: Inputs, task: str | None = None, *, top: int = 1, min_probability: float = 0
    ) -> Predictions | RoutedPredictions | dict[str, Predictions]:
        """The task "all" gives every task's answers by name; "auto" picks a task for each image."""
        selection = Selection(top, min_probability)
        with self._store.reading() as snapshot:
            name = named_or_only(snapshot, task)
            several = name in (ALL, AUTO)
            tasks = [snapshot.task(one) for one in (every_name(snapshot) if several else [name])]
            from bns.model.answering import Answerer

            routed = several and name == AUTO
            answerer = Answerer(snapshot, tasks, images, routed, self._job())
        if routed:
            return answerer.by_likeliest_task(selection)
        answers = answerer.by_every_task(selection)
        return answers if several else answers[name]

    def evaluate(
        self, data: Data, task: str | None = None, *, read: ReadOptions = ReadOptions()
    ) -> Evaluation:
        """On the `test` part of the data, else its `val` part, else all of it."""
        from bns.model.memory import read_ledger

        with self._store.reading() as snapshot:
            record = _task(snapshot, task)
            predictor = _predictor(snapshot, record, self._device)
            ledger = read_ledger(snapshot, record) if record.version.memory else None
        from bns.model import evaluating

        with open_dataset(data, read) as dataset:
            return evaluating.evaluate(record, predictor, ledger, dataset, self._job())

    def inspect(self) -> Summary:
        """Also checks every file against its checksum."""
        with self._store.reading() as snapshot:
            return inspecting.summarise(snapshot)

    def history(self, task: str | None = None) -> list[VersionSummary]:
        """The kept versions of one task, or of each, oldest first."""
        with self._store.reading() as snapshot:
            tasks = [_task(snapshot, task)] if task else inspecting.readable_tasks(snapshot)
            return [version for record in tasks for version in inspecting.history(record)]

    def rollback(self, task: str | None = None, to: int | None = None) -> VersionSummary:
        """Returns a task to a kept version: by default, the one that it was made from."""
        with self._store.writing() as change:
            return lifecycle.roll_back(change, named_or_only(change, task), to)

    def heirs(self, task: str) -> tuple[str, ...]:
        """The tasks whose weights carry this one's learning, and would after its removal."""
        with self._store.reading() as snapshot:
            return lifecycle.heirs(snapshot, normalise(task))

    def remove(self, task: str) -> Removed:
        """Deletes a task for good, without asking."""
        with self._store.writing() as change:
            return lifecycle.remove(change, normalise(task))

    def export(self, out: PathLike, task: str | None = None) -> Exported:
        """As ONNX if `out` ends in .onnx, otherwise as a model folder that holds no images."""
        out = Path(out)
        exporting.check_outside(out, self.path)
        with self._store.reading() as snapshot:
            record = _task(snapshot, task)
            if out.suffix.lower() == ".onnx":
                from bns.outputs.onnx_file import to_onnx

                network = _predictor(snapshot, record, "cpu").network
                write_file(out, to_onnx(record, network))
            else:
                exporting.write_model(out, record, snapshot.arrays)
        return Exported(
            task=record.name,
            version=record.current,
            path=str(out),
            ancestors=record.version.ancestors,
        )

    def report(self, out: PathLike, *, images: bool = True) -> None:
        """Writes one self-contained HTML page, with thumbnails of mistakes if `images`."""
        from bns.model.reporting import report_html

        exporting.check_outside(Path(out), self.path)
        with self._store.reading() as snapshot:
            page = report_html(snapshot, images=images, device=self._device)
        write_file(Path(out), page.encode())

    def module(self, task: str | None = None) -> "nn.Module":
        """A frozen copy of a task's network, from resized images in [0, 1] to logits."""
        with self._store.reading() as snapshot:
            return _predictor(snapshot, _task(snapshot, task), "cpu").network

    def _job(self) -> "Job":
        from bns.model.job import Job

        return Job(self._listener, self._device)


def _task(snapshot: Snapshot, name: str | None) -> Task:
    return snapshot.task(named_or_only(snapshot, name))


def _predictor(snapshot: Snapshot, task: Task, device: str | None) -> "Predictor":
    from bns.model.predicting import Predictor
    from bns.training.hardware import choose_device

    return Predictor(task.version.route, snapshot.arrays, choose_device(device))
