"""What `predict` returns."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bns.core.errors import BnsError


class Prediction(NamedTuple):
    path: str
    label: str | None
    """None if the likeliest class is under the least probability asked for."""
    probability: float | None
    error: str | None
    """Why the image could not be read; it then has no label and no probability."""


class Guess(NamedTuple):
    label: str
    probability: float


@dataclass(frozen=True)
class Selection:
    """What to make of an image's probabilities."""

    top: int = 1
    min_probability: float = 0

    def __post_init__(self) -> None:
        if not isinstance(self.top, Integral) or self.top < 1:
            raise BnsError(f"--top must be a whole number from 1 up, not {self.top}.")
        if not 0 <= self.min_probability <= 1:
            raise BnsError(
                f"--min-probability must be from 0 to 1, such as 0.9, not {self.min_probability}."
            )


@dataclass(frozen=True, kw_only=True, eq=False)
class _Rows(ABC):
    """One row for each image, in the order given."""

    paths: list[str]
    errors: list[str | None]
    selection: Selection = Selection()

    @abstractmethod
    def _answer(self, row: int) -> tuple[tuple[str, ...], NDArray[np.float32]]:
        """A readable image's classes, and their probabilities."""

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: int) -> Prediction:
        if self.errors[row]:
            return Prediction(self.paths[row], None, None, self.errors[row])
        classes, probabilities = self._answer(row)
        best = probabilities.argmax()
        probability = float(probabilities[best])
        unsure = probability < self.selection.min_probability
        return Prediction(self.paths[row], None if unsure else classes[best], probability, None)

    def __iter__(self) -> Iterator[Prediction]:
        return map(self.__getitem__, range(len(self)))

    @property
    def labels(self) -> list[str | None]:
        return [prediction.label for prediction in self]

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
    probabilities: NDArray[np.float32]
    """(images, classes); NaN for an unreadable image."""

    def _answer(self, row: int) -> tuple[tuple[str, ...], NDArray[np.float32]]:
        return self.classes, self.probabilities[row]


@dataclass(frozen=True, kw_only=True, eq=False)
class RoutedPredictions(_Rows):
    """Each image's answer from the task that it most resembles."""

    tasks: list[str | None]
    """None for an unreadable image."""
    alike: list[tuple[str, ...]]
    """For each image, the tasks that cannot be told from the one picked."""
    versions: dict[str, int]
    classes: dict[str, tuple[str, ...]]
    probabilities: list[NDArray[np.float32]]
    """For each image, over the classes of its task; empty if it is unreadable."""

    def _answer(self, row: int) -> tuple[tuple[str, ...], NDArray[np.float32]]:
        task = self.tasks[row]
        assert task is not None
        return self.classes[task], self.probabilities[row]
