"""Runs a round of trials, and remembers their outcomes so that an interrupted search resumes."""

from collections.abc import Callable, Sequence
from importlib.metadata import version
from typing import Protocol

import msgspec
import torch

from bns.core.arrays import digest_of
from bns.core.route import Arrays
from bns.search.trial import Outcome, Trial
from bns.search.workbench import Workbench


class Journal(Protocol):
    def get(self, key: str) -> Arrays | None: ...

    def put(self, key: str, arrays: Arrays) -> None: ...


class Executor:
    def __init__(self, workbench: Workbench, journal: Journal | None = None) -> None:
        self.workbench = workbench
        self._journal = journal
        lesson = workbench.lesson
        self._circumstances = (
            lesson.train.fingerprint(),
            lesson.held_out.fingerprint(),
            dict(lesson.class_weights),
            workbench.device.type,
            torch.get_num_threads(),
            version("bns"),
        )

    def run(self, trials: Sequence[Trial], on_progress: Callable[[float], None]) -> list[Outcome]:
        """`on_progress` hears how much of the round is done."""
        outcomes: list[Outcome] = []

        def report(done: float) -> None:
            on_progress((len(outcomes) + done) / len(trials))

        for trial in trials:
            key = digest_of(msgspec.json.encode([self._circumstances, trial]))
            if self._journal and (remembered := self._journal.get(key)):
                outcome = Outcome.from_arrays(remembered)
            else:
                outcome = self.workbench.run(trial, report)
                if self._journal:
                    self._journal.put(key, outcome.to_arrays())
            report(1.0)
            outcomes.append(outcome)
        return outcomes
