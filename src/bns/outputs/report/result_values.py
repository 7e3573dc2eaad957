"""What a benchmark's page says, as plain values. Accuracies are in percent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray


class Table(Protocol):
    @property
    def title(self) -> str: ...
    @property
    def header(self) -> Sequence[str]: ...
    @property
    def rows(self) -> Sequence[Sequence[str]]: ...


@dataclass(frozen=True, kw_only=True, eq=False)
class MethodReport:
    name: str
    accuracy_STT: NDArray[np.floating]
    """By seed, task just learned and task tested. NaN where there was no test."""
    seconds: float
    stored_bytes: int
    actions: Mapping[str, float]
    """The percent of layers that took each, and of those with a "mask"."""
    highlighted: bool


@dataclass(frozen=True, kw_only=True)
class StreamReport:
    name: str
    conditions: Sequence[str]
    tasks: Sequence[str]
    """Their names in order, or none where seeds have orders of their own."""
    tables: Sequence[Table]
    """The first has the accuracies."""
    methods: Sequence[MethodReport]
    reference: str
    """The name of the method that the others' curves are drawn against."""
