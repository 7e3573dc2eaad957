"""`predict`: images in, and the answers of one task, of every task, or of the likeliest."""

from collections.abc import Iterator, Sequence
from functools import cache, partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bns.core.records import Pretrained, Task
from bns.core.route import Architecture
from bns.data import Batch, Inputs, stream_images
from bns.data.wording import some
from bns.model.job import Job
from bns.model.layer_tree import LayerTree, Node, Pass
from bns.model.predictions import Predictions, RoutedPredictions, Selection
from bns.model.routing import Judge, Router, choose_judge, recalled_landmarks, stored_landmarks
from bns.store import Snapshot
from bns.training.inference import infer, infer_several

_BATCH = 64
"""A multiple of the sizes that `infer` pads to, so that only the last batch is padded."""


class Answerer:
    """For one call. It holds all that it needs, so the model is free to change while it works."""

    def __init__(
        self, snapshot: Snapshot, tasks: Sequence[Task], images: Inputs, routed: bool, job: Job
    ) -> None:
        self._tasks, self._job = tasks, job
        self._routes = [task.version.route for task in tasks]
        self._paths: list[str] = []
        self._errors: list[str | None] = []
        self._members: dict[Architecture, list[int]] = {}
        for index, route in enumerate(self._routes):
            self._members.setdefault(route.architecture, []).append(index)
        judge = choose_judge(snapshot.settings, tasks) if routed and len(tasks) > 1 else None
        # Before the weights, so that a wrong path is told at once.
        self._stream = stream_images(images, (one.image_format for one in self._members), _BATCH)

        lookup = cache(snapshot.arrays)
        trees = {one: LayerTree(one, job.device) for one in self._members}
        self._heads = [trees[route.architecture].add_route(route, lookup) for route in self._routes]
        self._judged = judge.architecture if judge else None
        if judge:
            self._features = trees[judge.architecture].add_trunk(judge.layers, lookup)
            self._router = Router(self._landmarks(snapshot, judge))

    def by_every_task(self, selection: Selection) -> dict[str, Predictions]:
        pieces: list[list[NDArray[np.float32]]] = [[] for _ in self._tasks]
        for batch in self._batches():
            for architecture, members in self._members.items():
                heads = partial(_outputs, [self._heads[index] for index in members])
                pixels = batch.resized[architecture.image_format]
                answers = infer_several(heads, pixels, self._job.device)
                for index, answer in zip(members, answers, strict=True):
                    pieces[index].append(answer)
        unreadable_N1 = np.array([[error is not None] for error in self._errors])
        return {
            task.name: Predictions(
                task=task.name,
                version=task.current,
                classes=task.version.route.head.classes,
                probabilities=np.where(unreadable_N1, np.nan, np.concatenate(answers)),
                paths=self._paths,
                errors=self._errors,
                selection=selection,
            )
            for task, answers in zip(self._tasks, pieces, strict=True)
        }

    def by_likeliest_task(self, selection: Selection) -> RoutedPredictions:
        names: list[str | None] = []
        probabilities = []
        for batch in self._batches():
            for pick, answer, error in zip(*self._route(batch), batch.errors, strict=True):
                names.append(None if error else self._tasks[pick].name)
                probabilities.append(answer[: 0 if error else len(self._routes[pick].head.classes)])
        alike = self._tell_alike(set(names)) if self._judged else {}
        return RoutedPredictions(
            tasks=names,
            alike=[alike.get(name or "", ()) for name in names],
            versions={task.name: task.current for task in self._tasks},
            classes={task.name: task.version.route.head.classes for task in self._tasks},
            probabilities=probabilities,
            paths=self._paths,
            errors=self._errors,
            selection=selection,
        )

    def _batches(self) -> Iterator[Batch]:
        for batch in self._stream:
            self._paths += batch.names
            self._errors += batch.errors
            yield batch

    def _infer(self, node: Node, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        return infer(lambda x: Pass(x).output(node), pixels, self._job.device)

    def _landmarks(self, snapshot: Snapshot, judge: Judge) -> list[NDArray[np.floating]]:
        width = self._features.sample.numel()
        stored = [(task, stored_landmarks(snapshot, task, judge, width)) for task in self._tasks]
        missing = [repr(task.name) for task, landmarks in stored if landmarks is None]
        if missing and isinstance(judge, Pretrained):
            self._job.say(
                f"To recognise {some(missing)}, remembered images first go through "
                f"{judge.architecture.network}. Naming a task is quicker."
            )
        describe = partial(self._infer, self._features)
        return [
            recalled_landmarks(snapshot, task, judge, describe) if landmarks is None else landmarks
            for task, landmarks in stored
        ]

    def _route(self, batch: Batch) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
        """Each image's task, and that task's probabilities, padded to the most classes of any."""
        classes = max(len(route.head.classes) for route in self._routes)
        if self._judged:
            pixels = batch.resized[self._judged.image_format]
            picks_N, answers_NC = infer_several(
                partial(self._pick_and_answer, classes), pixels, self._job.device
            )
        else:
            picks_N = np.zeros(len(batch.names), np.int64)
            answers_NC = np.zeros((len(batch.names), classes), np.float32)
        for pick in np.unique(picks_N):
            architecture, rows = self._routes[pick].architecture, picks_N == pick
            if architecture != self._judged:
                pixels = batch.resized[architecture.image_format][rows]
                answers = self._infer(self._heads[pick], pixels)
                answers_NC[rows, : answers.shape[1]] = answers
        return picks_N, answers_NC

    def _pick_and_answer(self, classes: int, images_NCHW: Tensor) -> tuple[Tensor, Tensor]:
        """A task in the judge's tree answers at once, from the layers that the judge has run."""
        through = Pass(images_NCHW)
        picks_N = self._router.pick(through.output(self._features))
        answers_NC = torch.zeros(len(picks_N), classes)
        for pick in picks_N.unique().tolist():
            if self._routes[pick].architecture == self._judged:
                answers, rows = through.output(self._heads[pick]).cpu(), picks_N == pick
                answers_NC[rows, : answers.shape[1]] = answers[rows]
        return picks_N, answers_NC

    def _tell_alike(self, picked: set[str | None]) -> dict[str, tuple[str, ...]]:
        alike = {
            task.name: tuple(self._tasks[other].name for other in self._router.alike(index))
            for index, task in enumerate(self._tasks)
            if task.name in picked
        }
        told = set()
        for name, others in alike.items():
            if others and (group := frozenset((name, *others))) not in told:
                told.add(group)
                self._job.say(
                    f"The images of {name!r} are too like those of {some([*map(repr, others)])} to "
                    "tell apart, so the task picked may be wrong. Name one, or use --task all."
                )
        return alike


def _outputs(nodes: Sequence[Node], images_NCHW: Tensor) -> list[Tensor]:
    through = Pass(images_NCHW)
    return [through.output(node) for node in nodes]
