"""What long-running verbs tell their caller while they work."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # A plan brings NumPy, which `bns --help` does without.
    from bns.core.plan import Plan


@dataclass(frozen=True)
class Note:
    """Something that the user should know, as a sentence."""

    text: str


@dataclass(frozen=True)
class Progress:
    activity: str
    done: float | None = None
    """The share of the training that is behind, where one is under way."""


@dataclass(frozen=True)
class Candidate:
    """One network that the search trained and scored."""

    round: str
    plan: "Plan"
    reward: float
    accuracy: float
    seconds: float
    task: str = ""


Event = Note | Progress | Candidate
Listener = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The listener of a caller who gave none."""
