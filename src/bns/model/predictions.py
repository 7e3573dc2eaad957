"""What `predict` returns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Prediction(NamedTuple):
    path: str
    label: str | None
    probability: float | None
    error: str | None
    """Why the image could not be read; it then has no label and no probability."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Predictions:
    task: str
    version: int
    classes: tuple[str, ...]
    paths: list[str]
    probabilities: NDArray[np.float32]
    """(images, classes); NaN for an unreadable image."""
    errors: list[str | None]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: int) -> Prediction:
        if self.errors[row]:
            return Prediction(self.paths[row], None, None, self.errors[row])
        best = self.probabilities[row].argmax()
        return Prediction(
            self.paths[row], self.classes[best], float(self.probabilities[row, best]), None
        )

    def __iter__(self) -> Iterator[Prediction]:
        return map(self.__getitem__, range(len(self)))

    @property
    def labels(self) -> list[str | None]:
        return [prediction.label for prediction in self]
