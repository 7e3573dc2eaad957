"""What a report says, as plain values."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bns.core.plan import Choice
from bns.core.records import Attempt, ModeName, Task
from bns.core.route import Architecture
from bns.core.score import Score


@dataclass(frozen=True)
class Cell:
    """Where one layer of one task came from."""

    choice: Choice
    lapsed: bool = False
    """It was taken frozen, but those that it was shared with have since changed or gone."""


@dataclass(frozen=True)
class Row:
    architecture: Architecture
    cells: tuple[Cell, ...]
    head_source: str | None


@dataclass(frozen=True)
class Diagram:
    mode: ModeName
    rows: Mapping[str, Row | None]
    """In the order learned. None for a task whose record cannot be read."""

    @property
    def numbers(self) -> dict[str, int]:
        """What stands for a task wherever its name does not fit."""
        return {name: number for number, name in enumerate(self.rows, 1)}


class Storage(NamedTuple):
    """The bytes of the files that one task needs."""

    own: int
    shared: int
    images: int
    earlier: int


@dataclass(frozen=True, eq=False)
class Mistake:
    label: str
    answer: str
    probability: float
    pixels: NDArray[np.uint8] | None
    """(channels, size, size), or None where the image must stay out of the page."""
    path: str | None = None
    """Of an image of a test set. A model keeps no names of its own images."""


@dataclass(frozen=True)
class Answers:
    """What a task makes of its held-out and cross-validated images, or of a test set."""

    pairs: Counter[tuple[str, str]]
    """The number of images for each label and answer."""
    worst: tuple[Mistake, ...]
    tested: bool = False

    @property
    def score(self) -> Score:
        right = sum(count for (label, answer), count in self.pairs.items() if label == answer)
        return Score(right, self.pairs.total())


@dataclass(frozen=True, kw_only=True, eq=False)
class TaskReport:
    record: Task
    storage: Storage
    attempts: tuple[Attempt, ...]
    embedding: NDArray[np.floating] | None = None
    encoder: str | None = None
    """Only the embeddings of one encoder can be compared."""
    answers: Answers | None = None


@dataclass(frozen=True, kw_only=True)
class ModelReport:
    diagram: Diagram
    tasks: tuple[TaskReport, ...]
    stored_parameters: int
    separate_parameters: int
    """What the tasks would need if they shared nothing."""
    disk_bytes: int
    damage: Mapping[str, list[str]]
