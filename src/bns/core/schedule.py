"""A schedule of successive halving, as plain data. `search.search` runs it."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Rung:
    """One round of trainings, all of the same length."""

    name: str
    share: float = 1.0
    """Of a full training."""
    keep: int | None = None
    """How many of the best plans go on, beside the incumbent. With 0, the winner goes on alone.
    None makes the rung final: its winner can be stored."""
    updates: int = 0
    episodes: int = 0
    """The agent is updated `updates` times, each time on this many plans of its own."""
    adds: Literal["flips", "adapters"] | None = None
    """The rung starts from the winner so far, with this added. If that cannot help, the search
    ends."""
    folds: float = 0.0
    """Where few images are held out, trainings of this share are also cross-validated."""

    @property
    def final(self) -> bool:
        return self.keep is None


Schedule = tuple[Rung, ...]
