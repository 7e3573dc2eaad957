"""One call of a verb: its device, its clock, and what it has told the user."""

import time

from bns.core.events import Listener, Note, Progress
from bns.training.hardware import choose_device


class Job:
    def __init__(self, listener: Listener, device: str | None) -> None:
        self.listener = listener
        self.device = choose_device(device)
        self.asked_for_cpu = device == "cpu"
        self.notes: list[str] = []
        self._start = time.perf_counter()

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._start

    def say(self, text: str) -> None:
        self.notes.append(text)
        self.listener(Note(text))

    def begin(self, activity: str) -> None:
        self.listener(Progress(activity))
