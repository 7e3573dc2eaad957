"""The runs of one experiment: which there are, where each is kept, and what it is given."""

from dataclasses import dataclass, field
from pathlib import Path
from statistics import mean
from typing import Any

import torch

from bns.baselines import Setup
from bns.bench.methods import Entrant
from bns.bench.records import Conditions, Run
from bns.bench.runs import finished, follow
from bns.bench.splits import Lessons, divide
from bns.bench.streams import Stream
from bns.core.events import Listener
from bns.networks.backbone import backbone_of

_TUNING_TASKS = 3


@dataclass(frozen=True)
class Entry:
    """A run to make."""

    entrant: Entrant
    settings: dict[str, Any]
    seed: int
    file: str
    """Within the folder of results."""
    tunes: bool = False
    """If so, it has only the first tasks, and is scored on their held-out images."""


@dataclass
class Course:
    stream: Stream
    conditions: Conditions
    device: torch.device
    out: Path
    _latest: tuple[int, Lessons] | None = field(default=None, init=False)

    def tuning(self, entrant: Entrant) -> list[Entry]:
        grid = entrant.grid if len(entrant.grid) > 1 else []
        return [
            Entry(entrant, settings, 0, f"tuning/{entrant.name}-{number}.json", tunes=True)
            for number, settings in enumerate(grid, 1)
        ]

    def tuned(self, entrant: Entrant, seed: int) -> Entry:
        """The run with the settings that did best in tuning, which must be finished."""

        def accuracy(entry: Entry) -> float:
            run = self.finished(entry)
            assert run
            return mean(run.accuracy[-1])

        best = max(self.tuning(entrant), key=accuracy, default=None)
        settings = best.settings if best else entrant.grid[0]
        return Entry(entrant, settings, seed, f"seed-{seed}/{entrant.name}.json")

    def finished(self, entry: Entry) -> Run | None:
        return finished(self.out / entry.file, entry.settings)

    def follow(self, entry: Entry, listener: Listener) -> Run:
        if (run := self.finished(entry)) and not self.work(entry).exists():
            return run
        lessons = self.lessons(entry.seed, listener)
        if entry.tunes:
            lessons = [(task, task.held_out) for task, _ in lessons[:_TUNING_TASKS]]
        setup, file = self._setup(entry.seed), self.out / entry.file
        return follow(entry.entrant, entry.settings, lessons, setup, file, listener)

    def work(self, entry: Entry) -> Path:
        """Holds the checkpoint of an unfinished run."""
        return (self.out / entry.file).with_suffix(".work")

    def splits(self, seed: int) -> Path:
        return self.out / f"seed-{seed}" / "splits.json"

    def lessons(self, seed: int, listener: Listener) -> Lessons:
        if not self._latest or self._latest[0] != seed:
            setup, file = self._setup(seed), self.splits(seed)
            self._latest = seed, divide(self.stream, setup, self.conditions, file, listener)
        return self._latest[1]

    def _setup(self, seed: int) -> Setup:
        architecture, effort = self.stream.architecture, self.conditions.effort
        return Setup(
            architecture=architecture,
            length=len(self.stream.tasks),
            seed=seed,
            effort=effort,
            recipe=lambda images: backbone_of(architecture).recipe(images, effort),
            device=self.device,
            folder=self.splits(seed).parent,
        )
