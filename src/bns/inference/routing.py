"""`--task auto`: picks each image's task, by its nearest neighbours among each task's images.

One trunk describes the images of every task, since scores from different trunks cannot be compared.
Its features of a task's own images are that task's landmarks.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from bns.core.errors import ModelError
from bns.core.events import Say
from bns.core.images import ImageFormat, Images, Window
from bns.core.records import Pretrained, Task
from bns.core.route import Lookup, Route
from bns.data import Batch
from bns.data.prepare import resize_pixels
from bns.data.wording import some
from bns.inference.classifier import Classifier, run
from bns.inference.predictor import Pass, Predictor, equal_formats, forks_before
from bns.options import Selection
from bns.predictions import Predictions, RoutedPredictions
from bns.store import Snapshot
from bns.store.replay import ReplayBuffer, memory_of
from bns.training.inference import infer_several

_NEIGHBOURS = 3
_TOO_ALIKE = 0.1
"""Two tasks are alike if this share of their landmarks would go to the other. Chance is a half."""
_LANDMARKS = {Route: 256, Pretrained: 64}
"""The remembered images that are described for a task that has stored none."""


class Router:
    """It holds all that it needs, so the model is free to change while it works."""

    def __init__(
        self,
        predictor: Predictor,
        classifiers: Sequence[Classifier],
        snapshot: Snapshot,
        lookup: Lookup,
        say: Say,
    ) -> None:
        self._predictor = predictor
        self._tasks, self._classifiers = [one.task for one in classifiers], classifiers
        self._routes = [task.version.route for task in self._tasks]
        self._trunk = trunk = _common_trunk(snapshot, self._tasks)
        self._features = predictor.load_trunk(trunk.architecture, trunk.layers, lookup)
        self._forks = forks_before([self._features, *(n for c in classifiers for n in c.ends)])
        stored = [self._stored_landmarks(snapshot, task) for task in self._tasks]
        missing = [
            repr(task.name) for task, one in zip(self._tasks, stored, strict=True) if one is None
        ]
        if missing and isinstance(trunk, Pretrained):
            say(
                f"To recognise {some(missing)}, remembered images first go through "
                f"{trunk.architecture.network}. Naming a task is quicker."
            )
        landmarks = [
            torch.tensor(
                self._describe(snapshot, task) if one is None else one, dtype=torch.float32
            )
            for task, one in zip(self._tasks, stored, strict=True)
        ]
        self._centre_F = torch.stack([one.mean(0) for one in landmarks]).mean(0)
        self._landmarks = [normalize(one - self._centre_F) for one in landmarks]
        self._neighbours = max(1, min(_NEIGHBOURS, min(map(len, landmarks)) - 1))
        self._alike: dict[int, tuple[str, ...]] = {}

    def answering(
        self, selection: Selection, say: Say
    ) -> Callable[[Iterable[Batch]], RoutedPredictions]:
        """For one caller, who is told once of each group of tasks that are too alike."""
        return partial(self._answer, selection, say, set())

    def _answer(
        self, selection: Selection, say: Say, told: set[frozenset[str]], batches: Iterable[Batch]
    ) -> RoutedPredictions:
        paths: list[str] = []
        rows: list[tuple[int | None, np.ndarray, str | None]] = []
        for batch in batches:
            paths += batch.names
            rows += self._route(batch)
        for pick in sorted({pick for pick, _, _ in rows if pick is not None}):
            if pick not in self._alike:
                self._alike[pick] = self._too_like(pick)
            name, others = self._tasks[pick].name, self._alike[pick]
            if others and (group := frozenset((name, *others))) not in told:
                told.add(group)
                say(
                    f"The images of {name!r} are too like those of {some([*map(repr, others)])} to "
                    "tell apart, so the task picked may be wrong. Name one, or use --task 'all'."
                )
        picks, outputs, errors = map(list, zip(*rows, strict=True))
        answers_N, probabilities = np.full(len(rows), None), [np.empty(0, np.float32)] * len(rows)
        confidence_N, familiarity_N = np.full((2, len(rows)), np.nan, np.float32)
        for pick in set(picks) - {None}:
            own = [row for row, other in enumerate(picks) if other == pick]
            outputs_RO = np.stack([outputs[row] for row in own])
            its = self._classifiers[pick].predictions(outputs_RO, [], [None] * len(own), selection)
            answers_N[own], confidence_N[own] = its.answers, its.confidence
            familiarity_N[own] = its.familiarity
            for row, probabilities_C in zip(own, its.probabilities, strict=True):
                probabilities[row] = probabilities_C
        return RoutedPredictions(
            nearest=[None if pick is None else self._tasks[pick].name for pick in picks],
            alike=[() if pick is None else self._alike[pick] for pick in picks],
            versions={task.name: task.current for task in self._tasks},
            classes={task.name: task.version.route.head.classes for task in self._tasks},
            probabilities=probabilities,
            answers=answers_N,
            confidence=confidence_N,
            familiarity=familiarity_N,
            paths=paths,
            errors=errors,
            selection=selection,
        )

    def _route(self, batch: Batch) -> list[tuple[int | None, np.ndarray, str | None]]:
        """Each image's task, with that task's outputs, or else the error."""
        # A task is in the running only for the images that fit its window.
        passes, errors, common = [], batch.errors, self._trunk.architecture.image_format
        for alike in equal_formats(batch, (replace(common, window=r.window) for r in self._routes)):
            pick = partial(self._pick_and_answer, [one.window for one in alike])
            scores_N, *rest = infer_several(pick, batch.resized[alike[0]], self._predictor.device)
            scores_N[[bool(error) for error in batch.errors_by_format[alike[0]]]] = -np.inf
            passes.append((scores_N, *rest))
        scores_WN, picks_WN, answers_WNC = map(np.stack, zip(*passes, strict=True))
        best = scores_WN.argmax(0), np.arange(len(batch.names))
        picks_N, answers_NC, readable_N = (
            picks_WN[best],
            answers_WNC[best],
            scores_WN[best] > -np.inf,
        )
        for index in np.unique(picks_N[readable_N]):
            route, rows = self._routes[index], readable_N & (picks_N == index)
            if route.architecture != self._trunk.architecture:
                pixels = batch.resized[route.image_format][rows]
                (its_RC,) = run([self._classifiers[index]], pixels, self._predictor.device)
                answers_NC[rows, : its_RC.shape[1]] = its_RC
        return [
            (index, row_C, None) if readable else (None, row_C[:0], error)
            for index, row_C, readable, error in zip(
                picks_N.tolist(), answers_NC, readable_N, errors, strict=True
            )
        ]

    def _pick_and_answer(self, windows: list[Window | None], images_NCHW: Tensor) -> list[Tensor]:
        """A task on the common trunk's architecture answers at once, from the layers just run."""
        through = Pass(self._forks, images_NCHW)
        directions_NF = normalize(through.output(self._features).flatten(1).cpu() - self._centre_F)
        scores_NT = torch.stack(
            [self._closeness(directions_NF @ one.T) for one in self._landmarks], 1
        )
        scores_NT[:, [route.window not in windows for route in self._routes]] = -torch.inf
        scores_N, picks_N = scores_NT.max(1)
        answers_NC = torch.zeros(
            len(picks_N), 1 + max(len(route.head.classes) for route in self._routes)
        )
        for pick in picks_N.unique().tolist():
            if self._routes[pick].architecture == self._trunk.architecture:
                its_NC, rows = self._classifiers[pick].outputs(through).cpu(), picks_N == pick
                answers_NC[rows, : its_NC.shape[1]] = its_NC[rows]
        return [scores_N, picks_N, answers_NC]

    def _too_like(self, task: int) -> tuple[str, ...]:
        def strays(home: Tensor, away: Tensor) -> float:
            """The share of one task's landmarks that, if each were new, would go to the other."""
            at_home_N = self._closeness((home @ home.T).fill_diagonal_(-1))
            return float((self._closeness(home @ away.T) >= at_home_N).float().mean())

        own = self._landmarks[task]
        return tuple(
            other.name
            for other, its in zip(self._tasks, self._landmarks, strict=True)
            if its is not own and (strays(own, its) + strays(its, own)) / 2 >= _TOO_ALIKE
        )

    def _closeness(self, cosines_NL: Tensor) -> Tensor:
        return cosines_NL.topk(self._neighbours).values.mean(1)

    def _stored_landmarks(self, snapshot: Snapshot, task: Task) -> np.ndarray | None:
        """Those that `learn` stored, if the common trunk made them."""
        trunk, width = self._trunk, self._features.sample.numel()
        if (
            not isinstance(trunk, Pretrained)
            or trunk.architecture != task.version.route.architecture
        ):
            return None
        stored = snapshot.arrays(memory_of(task).signature).get("landmarks", np.empty(0))
        return (
            stored
            if stored.shape[1:] == (width,) and len(stored) > 1 and np.isfinite(stored).all()
            else None
        )

    def _describe(self, snapshot: Snapshot, task: Task) -> np.ndarray:
        parts = ReplayBuffer(snapshot).images(task)
        # In hash order, the first are a fair sample.
        first = np.argsort(np.concatenate([part.hashes for part in parts]))
        pixels = Images.join(*parts, rows=first[: _LANDMARKS[type(self._trunk)]]).pixels
        resized = resize_pixels(pixels, self._trunk.architecture.image_format)
        return self._predictor.outputs(self._features, resized)


def _common_trunk(snapshot: Snapshot, tasks: Sequence[Task]) -> Pretrained | Route:
    """The pretrained network of most tasks, or else the trunk that has seen the most."""
    if exported := [repr(task.name) for task in tasks if task.version.memory is None]:
        raise ModelError(
            f"--task 'auto' cannot recognise {some(exported)}, exported without images. "
            "Name a task, or use --task 'all'."
        )
    users = Counter(task.version.route.architecture for task in tasks)
    if in_use := [one for one in snapshot.settings.pretrained if users[one.architecture]]:
        return max(in_use, key=lambda network: users[network.architecture])
    versions = (task.version for task in tasks)
    return max(versions, key=lambda one: (one.route.architecture.channels, one.images)).route


def formats_for(snapshot: Snapshot, tasks: Sequence[Task], routed: bool) -> list[ImageFormat]:
    """Each task's own, and the common trunk's in each task's window."""
    formats = [task.version.route.image_format for task in tasks]
    common = [_common_trunk(snapshot, tasks).architecture.image_format] if routed else []
    return formats + [replace(one, window=own.window) for one in common for own in formats]


def of_one_task(answers: Predictions) -> RoutedPredictions:
    """A model's only task is always the one picked, even an export that has no images."""
    readable = [error is None for error in answers.errors]
    return RoutedPredictions(
        nearest=[answers.task if ok else None for ok in readable],
        alike=[()] * len(answers),
        versions={answers.task: answers.version},
        classes={answers.task: answers.classes},
        probabilities=[
            p if ok else p[:0] for p, ok in zip(answers.probabilities, readable, strict=True)
        ],
        answers=answers.answers,
        confidence=answers.confidence,
        familiarity=answers.familiarity,
        paths=answers.paths,
        errors=answers.errors,
        selection=answers.selection,
    )
