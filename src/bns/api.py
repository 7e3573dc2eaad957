"""The Python interface. Verbs import their machinery when called: PyTorch takes seconds to load."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack, overload

from bns import results
from bns.core.errors import ModelError, for_caller
from bns.core.events import Context, Listener, ignore
from bns.core.records import Task
from bns.data import Batch, Data, Inputs, ReadOptions, open_dataset, stream_images
from bns.options import ALL, AUTO, LearnOptions, Request, Selection, named_or_only, normalise
from bns.outputs.files import write_file
from bns.results import Predictions, RoutedPredictions
from bns.store import Snapshot, Store
from bns.store.repair import Repaired
from bns.tasks import upkeep

if TYPE_CHECKING:
    from torch import nn

    from bns.inference.predictor import Predictor
    from bns.inference.routing import Router

PathLike = str | os.PathLike[str]
Answers = Predictions | RoutedPredictions | dict[str, Predictions]


class PredictOptions(TypedDict, total=False):
    top: int
    min_probability: float
    fast: bool


class Model:
    """A model folder. Every call sees the folder as it is then; loaded networks are reused."""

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
        self._loaded: dict[bool, Predictor] = {}
        """By whether the precision is reduced."""
        self._router: Router | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_loaded": {}, "_router": None}

    def __repr__(self) -> str:
        return f"Model({str(self.path)!r})"

    def _repr_html_(self) -> str | None:
        from bns.tasks.report import diagram_svg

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
    ) -> results.Learned:
        """Learns one more task, and creates the folder if this is the first."""
        asked = Request(task=task, **options)
        with open_dataset(data, read) as dataset, self._store.writing(create=True) as change:
            context = self._context()
            from bns.tasks.learn import learn

            return learn(change, dataset, asked, self._encoder, context)

    def preview(
        self,
        data: Data,
        task: str | None = None,
        *,
        read: ReadOptions = ReadOptions(),
        **options: Unpack[LearnOptions],
    ) -> results.Preview:
        """What `learn` would read and hold out. It changes nothing."""
        asked = Request(task=task, **options)
        reading = self._store.reading() if self._store.exists() else nullcontext()
        with open_dataset(data, read) as dataset, reading as snapshot:
            context = self._context()
            from bns.tasks.learn import preview

            return preview(snapshot, dataset, asked, context)

    def update(
        self,
        data: Data,
        task: str | None = None,
        *,
        seed: int = 0,
        effort: float = 1.0,
        force: bool = False,
        read: ReadOptions = ReadOptions(),
    ) -> results.Updated:
        """Teaches a task more. An update that looks harmful is refused, unless `force` is set."""
        asked = Request(seed=seed, effort=effort, force=force)
        with self._store.writing() as change:
            upkeep.require_own_routes(change, "update")
            record = _task(change, task)
            with open_dataset(data, read, record.version.route.head.classes) as dataset:
                context = self._context()
                from bns.tasks.update import update

                return update(change, record, dataset, asked, context)

    def refresh(self, task: str | None = None, *, dry_run: bool = False) -> list[results.Refreshed]:
        """Moves one task, or each, onto another task's layers if that is clearly better."""
        with self._store.reading() if dry_run else self._store.writing() as snapshot:
            context = self._context()
            from bns.tasks.refresh import refresh

            return refresh(snapshot, task and normalise(task), context)

    @overload
    def predict(  # type: ignore[overload-overlap]
        self, images: Inputs, task: Literal["all"], **options: Unpack[PredictOptions]
    ) -> dict[str, Predictions]: ...

    @overload
    def predict(  # type: ignore[overload-overlap]
        self, images: Inputs, task: Literal["auto"], **options: Unpack[PredictOptions]
    ) -> RoutedPredictions: ...

    @overload
    def predict(
        self, images: Inputs, task: str | None = None, **options: Unpack[PredictOptions]
    ) -> Predictions: ...

    def predict(
        self, images: Inputs, task: str | None = None, **options: Unpack[PredictOptions]
    ) -> Answers:
        """The task "all" gives every task's answers by name; "auto" picks a task for each image."""
        answer, batches = self._answering(images, task, **options)
        return answer(batches)

    def predict_batches(
        self, images: Inputs, task: str | None = None, **options: Unpack[PredictOptions]
    ) -> Iterator[Answers]:
        """What `predict` gives, a few images at a time, from the model as it is at this call."""
        answer, batches = self._answering(images, task, **options)
        return (answer([batch]) for batch in batches)

    def evaluate(
        self, data: Data, task: str | None = None, *, read: ReadOptions = ReadOptions()
    ) -> results.Evaluation:
        """On the `test` part of the data, else its `val` part, else all of it."""
        with self._store.reading() as snapshot:
            record = _task(snapshot, task)
            with open_dataset(data, read, record.version.route.head.classes) as dataset:
                context = self._context()
                from bns.inference.evaluation import evaluate

                return evaluate(snapshot, record, dataset, self._predictor(context), context)

    def inspect(self) -> results.Summary:
        """Also checks every file against its checksum."""
        with self._store.reading() as snapshot:
            return upkeep.summarise(snapshot)

    def history(self, task: str | None = None) -> list[results.VersionSummary]:
        """The kept versions of one task, or of each, oldest first."""
        with self._store.reading() as snapshot:
            tasks = [_task(snapshot, task)] if task else upkeep.readable_tasks(snapshot)
            return [version for record in tasks for version in upkeep.history(record)]

    def rollback(self, task: str | None = None, to: int | None = None) -> results.VersionSummary:
        """Returns a task to a kept version: by default, the one that it was made from."""
        with self._store.writing() as change:
            return upkeep.roll_back(change, named_or_only(change.names, task), to)

    def heirs(self, task: str) -> tuple[str, ...]:
        """The tasks whose weights carry this one's learning, and would after its removal."""
        with self._store.reading() as snapshot:
            return upkeep.heirs(snapshot, normalise(task))

    def remove(self, task: str) -> results.Removed:
        """Deletes a task for good, without asking."""
        self._loaded, self._router = {}, None
        with self._store.writing() as change:
            return upkeep.remove(change, normalise(task))

    def repair(self) -> Repaired:
        """Rebuilds a lost or damaged manifest from the tasks' records. It deletes nothing."""
        repaired = self._store.repair()
        return replace(repaired, notes=tuple(map(for_caller, repaired.notes)))

    def export(self, out: PathLike, task: str | None = None) -> results.Exported:
        """As ONNX if `out` ends in .onnx, otherwise as a model folder that holds no images."""
        out = self._outside(out)
        with self._store.reading() as snapshot:
            record = _task(snapshot, task)
            licence = upkeep.licence(record)
            if out.suffix.lower() == ".onnx":
                from bns.outputs.onnx_file import to_onnx

                write_file(out, to_onnx(record, _module(snapshot, record), licence))
            else:
                upkeep.export_folder(out, record, snapshot.arrays)
        return results.Exported(
            task=record.name,
            version=record.current,
            path=str(out),
            ancestors=record.version.ancestors,
            licence=licence,
        )

    def report(self, out: PathLike, *, images: bool = True) -> None:
        """Writes one self-contained HTML page, with thumbnails of mistakes if `images`."""
        from bns.tasks.report import report_html

        out = self._outside(out)
        with self._store.reading() as snapshot:
            page = report_html(snapshot, images=images, device=self._device)
        write_file(out, page.encode())

    def module(self, task: str | None = None) -> "nn.Module":
        """A frozen copy of a task's network, from resized images in [0, 1] to logits."""
        with self._store.reading() as snapshot:
            return _module(snapshot, _task(snapshot, task))

    def _context(self) -> Context:
        from bns.training.hardware import choose_device

        return Context(self._listener, choose_device(self._device), self._device == "cpu")

    def _predictor(self, context: Context, fast: bool = False) -> "Predictor":
        from bns.inference.predictor import Predictor
        from bns.training.hardware import has_bf16

        bf16 = fast and has_bf16(context.device)
        return self._loaded.setdefault(bf16, Predictor(context.device, bf16=bf16))

    def _answering(
        self,
        images: Inputs,
        task: str | None,
        top: int = 1,
        min_probability: float = 0,
        fast: bool = False,
    ) -> tuple[Callable[[Iterable[Batch]], Answers], Iterator[Batch]]:
        """What answers batches, and the batches. Neither needs the folder any longer."""
        selection = Selection(top, min_probability)
        with self._store.reading() as snapshot:
            name = named_or_only(snapshot.names, task)
            tasks = [*map(snapshot.task, snapshot.names if name in (ALL, AUTO) else [name])]
            context, lookup = self._context(), cache(snapshot.arrays)
            from bns.inference.routing import Router, formats_for, of_one_task
            from bns.training.inference import rows_to_hand_over

            routed = name == AUTO and len(tasks) > 1
            # Before the weights, so that a wrong path is told at once.
            formats = formats_for(snapshot, tasks, routed)
            rows = rows_to_hand_over(min(one.size for one in formats))
            batches = stream_images(images, formats, rows, say=context.say)
            predictor = self._predictor(context, fast)
            if routed and (router := self._router) and router.serves(predictor, tasks):
                return router.answering(selection, context.say), batches
            heads = [(one, predictor.load(one.version.route, lookup)) for one in tasks]
            if routed:
                self._router = router = Router(predictor, heads, snapshot, lookup, context.say)
                return router.answering(selection, context.say), batches

        def answer(batches: Iterable[Batch]) -> Answers:
            answers = predictor.answer(heads, batches, selection)
            if name == AUTO:
                return of_one_task(answers[tasks[0].name])
            return answers if name == ALL else answers[name]

        return answer, batches

    def _outside(self, out: PathLike) -> Path:
        if Path(out).resolve().is_relative_to(self.path.resolve()):
            raise ModelError(f"{out} is inside the model. Write to somewhere else.")
        return Path(out)


def _task(snapshot: Snapshot, name: str | None) -> Task:
    return snapshot.task(named_or_only(snapshot.names, name))


def _module(snapshot: Snapshot, task: Task) -> "nn.Module":
    from bns.inference.predictor import Predictor
    from bns.networks.build import load_network
    from bns.training.hardware import choose_device, place

    cpu, lookup = choose_device("cpu"), cache(snapshot.arrays)
    Predictor(cpu).load(task.version.route, lookup)  # Refuses weights that do not fit.
    return place(load_network(task.version.route, lookup), cpu)
