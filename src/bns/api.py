"""The Python interface. Verbs import their machinery when called: PyTorch takes seconds to load."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cache, partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar, Unpack, overload

from bns import results
from bns.core.errors import BnsError, DataError, ModelError, for_caller
from bns.core.events import Context, Listener, ignore
from bns.core.images import ImageFormat
from bns.core.records import Task
from bns.core.text import to_csv
from bns.data import Batch, Data, Dataset, Inputs, ReadOptions, open_dataset, stream_images
from bns.options import (
    AUTO,
    LearnOptions,
    Request,
    Selection,
    class_named,
    named_or_only,
    normalise,
    recalls_of,
)
from bns.outputs.files import write_file
from bns.predictions import Answers, Predictions, RoutedPredictions
from bns.store import Snapshot, Store
from bns.store.repair import Repaired
from bns.store.replay import ReplayBuffer
from bns.tasks import upkeep
from bns.tasks.rename import rename

if TYPE_CHECKING:
    from torch import nn

    from bns.inference.answerer import Answerer
    from bns.inference.predictor import Predictor
    from bns.networks.network import Network
    from bns.store.excerpt import Excerpt

T = TypeVar("T")
PathLike = str | os.PathLike[str]


class PredictOptions(TypedDict, total=False):
    top: int
    min_probability: float
    unknown: bool
    fast: bool
    ray: str | None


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
        self._auto: Answerer | None = None
        """Kept between calls, since picking tasks may first describe their images."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_loaded": {}, "_auto": None}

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
            with open_for(record, data, read) as dataset:
                context = self._context()
                from bns.tasks.update import update

                return update(change, record, dataset, asked, context)

    def threshold(
        self,
        data: Data | None = None,
        task: str | None = None,
        *,
        recall: Mapping[str, float],
        read: ReadOptions = ReadOptions(),
    ) -> results.Thresholded:
        """Stores, as a new version, the threshold at which a class reaches its recall.

        It is fitted to `data`, or else to the task's own images. An empty `recall` drops them all.
        """
        with self._store.writing() as change:
            upkeep.require_own_routes(change, "threshold")
            record = _task(change, task)
            recalls = recalls_of(recall, record)
            with nullcontext() if data is None else open_for(record, data, read) as dataset:
                context = self._context()
                from bns.tasks.threshold import set_threshold

                predictor = self._predictor(context)
                return set_threshold(change, record, recalls, dataset, predictor, context)

    def rename(
        self,
        task: str | None = None,
        *,
        to: str | None = None,
        classes: Mapping[str, str] | None = None,
    ) -> results.Renamed:
        """`classes` maps old names to new ones. Classes that then have one name are merged."""
        with self._store.writing() as change:
            return rename(change, _task(change, task), to, classes or {}, self._context)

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
        if options.get("ray") is not None:
            return results.join(list(self.predict_batches(images, task, **options)))
        answer, batches = self._answering(images, task, **options)
        return answer(batches)

    def predict_batches(
        self, images: Inputs, task: str | None = None, **options: Unpack[PredictOptions]
    ) -> Iterator[Answers]:
        """What `predict` gives, a few images at a time, from the model as it is at this call."""
        if (ray := options.pop("ray", None)) is not None:
            return self._spread(partial(Model.predict, task=task, **options), images, ray)
        answer, batches = self._answering(images, task, **options)
        return (answer([batch]) for batch in batches)

    def evaluate(
        self,
        data: Data,
        task: str | None = None,
        *,
        read: ReadOptions = ReadOptions(),
        mistakes: PathLike | None = None,
    ) -> results.Evaluation:
        """On the `test` part of the data, else its `val` part, else all of it.

        `mistakes` is a CSV file to list the wrong answers in.
        """
        file = None if mistakes is None else self._outside(mistakes)
        if file and isinstance(data, str | os.PathLike) and file.resolve() == Path(data).resolve():
            raise BnsError(f"{file} holds the labels. Give --mistakes another file.")
        with self._store.reading() as snapshot:
            record = _task(snapshot, task)
            with open_for(record, data, read) as dataset:
                context = self._context()
                from bns.inference.evaluation import evaluate

                result = evaluate(snapshot, record, dataset, self._predictor(context), context)
        if file:
            write_file(file, to_csv(results.Mistake, result.mistakes).encode())
        return result

    def audit(
        self, data: Data, task: str | None = None, *, read: ReadOptions = ReadOptions()
    ) -> list[results.Doubt]:
        """Every labelled image, the most doubtful first. Beside other parts, `test` is left out."""
        with self._store.reading() as snapshot:
            record = _task(snapshot, task)
            with open_for(record, data, read) as dataset:
                context = self._context()
                from bns.tasks.audit import audit

                return audit(snapshot, record, dataset, self._predictor(context), context)

    def suggest(
        self, images: Inputs, task: str | None = None, *, count: int = 20
    ) -> list[results.Suggestion]:
        """The images to label next: unsure, varied and new to the task. The best comes first."""
        if not isinstance(count, Integral) or count < 1:
            raise BnsError(f"--count must be a whole number from 1 up, not {count}.")
        with self._store.reading() as snapshot:
            record, context = _task(snapshot, task), self._context()
            batches = _stream(images, [record.version.route.image_format], context, hashed=True)
            head = self._predictor(context).load(record.version.route, snapshot.arrays)
            index = record.version.memory and ReplayBuffer(snapshot).index(record)
        from bns.inference.suggestion import suggest

        return suggest(record, head, index, batches, count, context)

    def embed(
        self,
        images: Inputs,
        task: str | None = None,
        *,
        out: PathLike | None = None,
        ray: str | None = None,
    ) -> results.Embeddings:
        """Each image's features under a task's layers. `out` is a Parquet file to write them to."""
        return results.join(list(self.embed_batches(images, task, out=out, ray=ray)))

    def embed_batches(
        self,
        images: Inputs,
        task: str | None = None,
        *,
        out: PathLike | None = None,
        ray: str | None = None,
    ) -> Iterator[results.Embeddings]:
        """What `embed` gives, a few images at a time. `out` appears after the last of them."""
        file = None if out is None else self._outside(out)
        if ray is not None:
            pieces = self._spread(partial(Model.embed, task=task), images, ray)
        else:
            with self._store.reading() as snapshot:
                record, context = _task(snapshot, task), self._context()
                batches = _stream(images, [record.version.route.image_format], context)
                predictor = self._predictor(context)
                head = predictor.load(record.version.route, snapshot.arrays)
            from bns.inference.embedding import embed

            pieces = (embed(predictor, record, head, [batch]) for batch in batches)
        if file is None:
            return pieces
        from bns.outputs.parquet_file import into_parquet

        return into_parquet(file, pieces)

    def explain(
        self,
        images: Inputs,
        task: str | None = None,
        *,
        label: str | None = None,
        out: PathLike | None = None,
    ) -> list[results.Explanation]:
        """Where the evidence lies, for each image's answer or else for the class `label`.

        `out` is a folder for pictures of that, as `bns.draw_heat_map` makes them.
        """
        from bns.inference.explanation import explain
        from bns.outputs.heat_map import HeatMapFolder
        from bns.training.hardware import place

        folder = None if out is None else HeatMapFolder(self._outside(out))
        with self._store.reading() as snapshot:
            record, context = _task(snapshot, task), self._context()
            route, label = (
                record.version.route,
                None if label is None else class_named(label, record),
            )
            batches = _stream(images, [route.image_format], context, whole=bool(folder))
            network = place(_module(snapshot, record), context.device)
        context.begin("explaining")
        found = []
        for batch in batches:
            explained = explain(route, network, batch, label, context.device)
            for one, photo in zip(explained, batch.photos, strict=True):
                if folder and photo and one.heat is not None:
                    one = replace(one, file=str(folder.write(one.path, photo, one.heat)))
                found.append(one)
        return found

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
        self._loaded, self._auto = {}, None
        with self._store.writing() as change:
            return upkeep.remove(change, normalise(task))

    def repair(self) -> Repaired:
        """Rebuilds a lost or damaged manifest from the tasks' records. It deletes nothing."""
        repaired = self._store.repair()
        return replace(repaired, notes=tuple(map(for_caller, repaired.notes)))

    def export(
        self,
        out: PathLike,
        task: str | None = None,
        *,
        int8: bool = False,
        familiarity: bool = False,
        force: bool = False,
    ) -> results.Exported:
        """One task or "all": as ONNX if `out` ends in .onnx, else as a folder without images.

        An `int8` file that loses accuracy is refused, unless `force` is set.
        """
        from bns.tasks.export import export

        out = self._outside(out)
        with self._store.reading() as snapshot:
            options = {"int8": int8, "familiarity": familiarity, "force": force}
            return export(snapshot, out, task, self._context, **options)

    def report(
        self,
        out: PathLike,
        *,
        images: bool = True,
        test: Data | None = None,
        task: str | None = None,
        read: ReadOptions = ReadOptions(),
    ) -> None:
        """Writes one self-contained HTML page, with thumbnails of mistakes if `images`.

        With labelled images as `test`, it shows one task's answers to those, and names their files.
        """
        from bns.tasks.report import report_html

        if task is not None and test is None:
            raise BnsError("The report shows every task, and --task only says which --test is for.")
        out, tested = self._outside(out), {}
        with self._store.reading() as snapshot:
            if test is not None:
                from bns.inference.evaluation import answer_test_part

                record, context = _task(snapshot, task), self._context()
                with open_for(record, test, read) as dataset:
                    predictor = self._predictor(context)
                    tested[record.name] = answer_test_part(
                        snapshot, record, dataset, predictor, context
                    )
            page = report_html(snapshot, images=images, device=self._device, tested=tested)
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
        unknown: bool = False,
        fast: bool = False,
        ray: str | None = None,
    ) -> tuple[Callable[[Iterable[Batch]], Answers], Iterator[Batch]]:
        """What answers batches, and the batches. Neither needs the folder any longer."""
        selection = Selection(top, min_probability, unknown)
        with self._store.reading() as snapshot:
            name = named_or_only(snapshot.names, task)
            context = self._context()
            from bns.inference.answerer import Answerer, image_formats

            # Before the weights, so that a wrong path is told at once.
            batches = _stream(images, image_formats(snapshot, name), context)
            predictor, answerer = self._predictor(context, fast), self._auto
            if not (answerer and answerer.serves(snapshot, name, predictor, unknown=unknown)):
                answerer = Answerer(snapshot, name, predictor, context.say, unknown=unknown)
            if name == AUTO:
                self._auto = answerer
        return answerer.answering(selection, context.say), batches

    def _spread(self, verb: Callable[..., T], images: Inputs, ray: str) -> Iterator[T]:
        """`verb(model, images)` in pieces, in order, from the workers of `ray`."""
        context = self._context()
        from bns.tasks.spread import spread

        return spread(verb, partial(_on_excerpt, self.path), self._store, images, ray, context)

    def _outside(self, out: PathLike) -> Path:
        if Path(out).resolve().is_relative_to(self.path.resolve()):
            raise ModelError(f"{out} is inside the model. Write to somewhere else.")
        return Path(out)


def _on_excerpt(path: Path, excerpt: "Excerpt", device: str, listener: Listener) -> Model:
    model = Model(path, device=device, listener=listener)
    model._store = excerpt  # type: ignore[assignment]
    return model


def _task(snapshot: Snapshot, name: str | None) -> Task:
    return snapshot.task(named_or_only(snapshot.names, name))


@contextmanager
def open_for(task: Task, data: Data, read: ReadOptions) -> Iterator[Dataset]:
    """Labels are read as the task has them: one for each image, or any number."""
    head = task.version.route.head
    if read.multi_label is None and head.multi_label:
        read = replace(read, multi_label=True)
    with open_dataset(data, read, head.classes) as dataset:
        if dataset.multi_label != head.multi_label:
            kind = "any number of labels" if head.multi_label else "one label"
            raise DataError(
                f"{task.name!r} gives an image {kind}, and the data is read as the other kind. "
                "Correct the labels or the option, or learn them as a new task."
            )
        yield dataset


def _stream(
    images: Inputs, formats: list[ImageFormat], context: Context, **wanted: bool
) -> Iterator[Batch]:
    from bns.training.inference import rows_to_hand_over

    rows = rows_to_hand_over(min(one.size for one in formats))
    return stream_images(images, formats, rows, say=context.say, **wanted)


def _module(snapshot: Snapshot, task: Task) -> "Network":
    from bns.inference.predictor import Predictor
    from bns.networks.build import load_network
    from bns.training.hardware import choose_device, place

    cpu, lookup = choose_device("cpu"), cache(snapshot.arrays)
    Predictor(cpu).load(task.version.route, lookup)  # Refuses weights that do not fit.
    return place(load_network(task.version.route, lookup), cpu)
