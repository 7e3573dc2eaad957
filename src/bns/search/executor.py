"""Runs a round of trials, and remembers their outcomes so that an interrupted search resumes."""

from collections.abc import Callable, Iterator, Sequence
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
            lesson.lent.fingerprint() if lesson.lent else None,
            dict(lesson.class_weights),
            *self._hardware(),
            version("bns"),
        )

    def run(self, trials: Sequence[Trial], on_progress: Callable[[float], None]) -> list[Outcome]:
        """`on_progress` hears how much of the round is done."""
        keys = [digest_of(msgspec.json.encode([self._circumstances, trial])) for trial in trials]
        outcomes: dict[int, Outcome] = {}

        def report(done: float) -> None:
            on_progress((len(outcomes) + done) / len(trials))

        for index, key in enumerate(keys):
            if self._journal and (remembered := self._journal.get(key)):
                outcomes[index] = Outcome.from_arrays(remembered)
                report(0.0)
        missing = [index for index in range(len(trials)) if index not in outcomes]
        for position, outcome in self._train([trials[index] for index in missing], report):
            if self._journal:
                self._journal.put(keys[missing[position]], outcome.to_arrays())
            outcomes[missing[position]] = outcome
            report(0.0)
        return [outcomes[index] for index in range(len(trials))]

    def _hardware(self) -> tuple[str, int]:
        """The kind of device and the threads that train, on which an outcome's bits depend."""
        return self.workbench.device.type, torch.get_num_threads()

    def _train(
        self, trials: Sequence[Trial], on_progress: Callable[[float], None]
    ) -> Iterator[tuple[int, Outcome]]:
        """Each trial's position with its outcome, in any order."""
        for position, trial in enumerate(trials):
            yield position, self.workbench.run(trial, on_progress)
