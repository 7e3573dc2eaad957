"""A schedule of successive halving, as plain data. `search.search` runs it."""

from dataclasses import dataclass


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
    adapts: bool = False
    """The rung starts from the winner so far, with adapters added. If those cannot help, the search
    ends."""
    mirrors: int = 0
    """A patch head also learns from this many mirror images of each image: left to right, then top
    to bottom, then both. The search ends where the winner so far leaves no room to show a gain."""
    folds: float = 0.0
    """Where few images are held out, trainings of this share are also cross-validated."""

    @property
    def final(self) -> bool:
        return self.keep is None


Schedule = tuple[Rung, ...]

# A short training finds the best plan but ranks the rest poorly, so a longer one checks it.
TRY, COMPARE = Rung("trying plans", 1 / 16), Rung("comparing the best", 1 / 5)
