"""What `predict` returns: a row for each image."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bns.options import Selection

UNFAMILIAR = 0.05
"""An image is unfamiliar under this familiarity, as that share of the task's own images are."""


class Prediction(NamedTuple):
    path: str
    label: str | None
    """None if the answer is too unsure, or the image too unfamiliar, for what was asked.

    Several labels are joined by "; ", and a multi-label task that finds none gives "".
    """
    probability: float | None
    error: str | None
    """Why the image could not be read; it then has no label and no probability."""
    familiarity: float | None = None
    """The share of the task's own unseen images that are stranger. None if the task cannot tell."""


class Guess(NamedTuple):
    label: str
    probability: float


@dataclass(frozen=True, kw_only=True, eq=False)
class _Rows(ABC):
    """One row for each image, in the order given."""

    paths: list[str]
    errors: list[str | None]
    selection: Selection
    answers: NDArray[np.object_]
    """The labels before the selection empties any."""
    confidence: NDArray[np.float32]
    familiarity: NDArray[np.float32]
    """NaN for an unreadable image, or where the task cannot tell."""

    @abstractmethod
    def _answer(self, row: int) -> tuple[tuple[str, ...], NDArray[np.float32]]:
        """A readable image's classes, and their probabilities."""

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: int) -> Prediction:
        if self.errors[row]:
            return Prediction(self.paths[row], None, None, self.errors[row])
        probability, familiarity = float(self.confidence[row]), float(self.familiarity[row])
        unsure = probability < self.selection.min_probability
        unknown = self.selection.unknown and familiarity < UNFAMILIAR
        label = None if unsure or unknown else self.answers[row]
        measured = None if np.isnan(familiarity) else familiarity
        return Prediction(self.paths[row], label, probability, None, measured)

    def __iter__(self) -> Iterator[Prediction]:
        return map(self.__getitem__, range(len(self)))

    @property
    def labels(self) -> list[str | None]:
        return [prediction.label for prediction in self]

    @property
    def unfamiliar(self) -> int:
        """How many of the images are."""
        return int((self.familiarity.astype(float) < UNFAMILIAR).sum())

    @cached_property
    def top(self) -> list[list[Guess]]:
        """Each image's likeliest classes, the best first, however unsure."""
        return [[] if error else self._ranked(row) for row, error in enumerate(self.errors)]

    def _ranked(self, row: int) -> list[Guess]:
        classes, probabilities = self._answer(row)
        order = np.argsort(-probabilities, kind="stable")[: self.selection.top]
        return [Guess(classes[index], float(probabilities[index])) for index in order]


@dataclass(frozen=True, kw_only=True, eq=False)
class Predictions(_Rows):
    """One task's answers."""

    task: str
    version: int
    classes: tuple[str, ...]
    multi_label: bool
    probabilities: NDArray[np.float32]
    """(images, classes); NaN for an unreadable image."""

    def _answer(self, row: int) -> tuple[tuple[str, ...], NDArray[np.float32]]:
        return self.classes, self.probabilities[row]


@dataclass(frozen=True, kw_only=True, eq=False)
class RoutedPredictions(_Rows):
    """Each image's answer from the task that it most resembles."""

    nearest: list[str | None]
    """The task that answered. None for an unreadable image."""
    alike: list[tuple[str, ...]]
    """For each image, the tasks that cannot be told from the one picked."""
    versions: dict[str, int]
    classes: dict[str, tuple[str, ...]]
    probabilities: list[NDArray[np.float32]]
    """For each image, over the classes of its task; empty if it is unreadable."""

    @cached_property
    def tasks(self) -> list[str | None]:
        """The same, but with `unknown` None too where even the nearest task does not fit."""
        unknown_N = self.selection.unknown & (self.familiarity.astype(float) < UNFAMILIAR)
        return [None if no else task for task, no in zip(self.nearest, unknown_N, strict=True)]

    def _answer(self, row: int) -> tuple[tuple[str, ...], NDArray[np.float32]]:
        task = self.nearest[row]
        assert task is not None
        return self.classes[task], self.probabilities[row]


Answers = Predictions | RoutedPredictions | dict[str, Predictions]
"""Of one task, of "auto", and of "all"."""


def document(answers: Answers, ranked: bool) -> dict[str, Any]:
    """What `predict --json` prints. `ranked` adds each image's likeliest classes."""
    if isinstance(answers, dict):
        return {"tasks": [document(part, ranked) for part in answers.values()]}
    rows = [prediction._asdict() for prediction in answers]
    if ranked:
        for row, guesses in zip(rows, answers.top, strict=True):
            row["top"] = [guess._asdict() for guess in guesses]
    if isinstance(answers, Predictions):
        for row, each in zip(rows, answers.probabilities.tolist(), strict=True):
            if answers.multi_label and not row["error"]:
                row["probabilities"] = dict(zip(answers.classes, each, strict=True))
        return {"task": answers.task, "version": answers.version, "predictions": rows}
    for row, task, alike in zip(rows, answers.tasks, answers.alike, strict=True):
        row |= {"task": task, "alike": alike}
    return {"versions": answers.versions, "predictions": rows}
