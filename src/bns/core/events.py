"""What long-running verbs tell their caller while they work."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from bns.core.errors import for_caller

if TYPE_CHECKING:  # `bns --help` does without PyTorch, and without the NumPy that a plan brings.
    import torch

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
    state: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """What the agent knew of each source."""
    images: int = 0
    epochs: int = 0
    added_parameters: int = 0


Event = Note | Progress | Candidate
Listener = Callable[[Event], None]
Say = Callable[[str], None]


def ignore(event: Event) -> None:
    """The listener of a caller who gave none."""


@dataclass
class Context:
    """One call of a verb: its device, its clock, and what it has told the user."""

    listener: Listener
    device: "torch.device"
    asked_for_cpu: bool = False
    notes: list[str] = field(default_factory=list)
    start: float = field(default_factory=time.perf_counter)

    def say(self, text: str) -> None:
        self.notes.append(for_caller(text))
        self.listener(Note(self.notes[-1]))

    def without_notes(self) -> "Context":
        """For work that would only repeat what has been said."""

        def listener(event: Event) -> None:
            if not isinstance(event, Note):
                self.listener(event)

        return replace(self, listener=listener, notes=[])

    def begin(self, activity: str) -> None:
        self.listener(Progress(activity))

    def reporter(self, activity: str) -> Callable[[float], None]:
        """Takes the share of the activity that is done."""
        return lambda done: self.listener(Progress(activity, done))
