"""The grid of an experiment's runs: which there are, which are finished, and what each is given."""

import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import mean
from typing import Any

import torch

from bns.baselines import Setup
from bns.bench.environment import hardware, running_code
from bns.bench.methods import MethodSpec
from bns.bench.run_log import RunLog, remove_if_empty
from bns.bench.runner import require_settings, run_stream
from bns.bench.schema import Conditions, Run, split_digest
from bns.bench.splits import ScoredTasks, split_stream
from bns.bench.streams import Stream
from bns.core.events import Listener
from bns.networks.backbone import backbone_of

_TUNING_TASKS = 3


@dataclass(frozen=True)
class RunSpec:
    """A run to make."""

    method: MethodSpec
    settings: dict[str, Any]
    seed: int
    tuning: int | None = None
    """A tuning run's number. It has only the first tasks, and their held-out images score it."""


@dataclass
class RunGrid:
    stream: Stream
    conditions: Conditions
    device: torch.device
    log: RunLog
    _latest: tuple[int, ScoredTasks] | None = field(default=None, init=False)

    def tuning(self, method: MethodSpec) -> list[RunSpec]:
        grid = method.grid if len(method.grid) > 1 else []
        return [RunSpec(method, settings, 0, number) for number, settings in enumerate(grid, 1)]

    def tuned(self, method: MethodSpec, seed: int) -> RunSpec:
        """The run with the settings that did best in tuning, which must be finished."""

        def accuracy(spec: RunSpec) -> float:
            run = self.finished(spec)
            assert run
            return mean(run.accuracy[-1])

        best = max(self.tuning(method), key=accuracy, default=None)
        return RunSpec(method, best.settings if best else method.grid[0], seed)

    def finished(self, spec: RunSpec) -> Run | None:
        if run := self.log.runs.get((spec.method.name, spec.seed, spec.tuning)):
            require_settings(run, spec.settings, self.log.folder)
        return run

    def run(self, spec: RunSpec, listener: Listener) -> Run:
        """The finished run, which is made or resumed first if need be."""
        run = self.finished(spec) or self._make(spec, listener)
        self.keep(spec, run)
        return run

    def keep(self, spec: RunSpec, run: Run) -> None:
        """Records a finished run, and only then deletes its checkpoint."""
        if not self.finished(spec):
            self.log.add(run)
        shutil.rmtree(self._checkpoint_folder(spec), ignore_errors=True)
        remove_if_empty(self._checkpoint_folder(spec).parent)

    def tasks(self, seed: int, listener: Listener) -> ScoredTasks:
        if not self._latest or self._latest[0] != seed:
            self._latest = seed, split_stream(self.stream, self._setup(seed), self.log, listener)
            self.log.require_recorded_split(seed)
        return self._latest[1]

    def _make(self, spec: RunSpec, listener: Listener) -> Run:
        tasks = self.tasks(spec.seed, listener)
        if spec.tuning:
            tasks = [(task, task.held_out) for task, _ in tasks[:_TUNING_TASKS]]
        folder = self._checkpoint_folder(spec)
        folder.mkdir(parents=True, exist_ok=True)
        setup = replace(self._setup(spec.seed), folder=folder, length=len(tasks))
        if spec.tuning and (epochs := self.conditions.tuning_epochs):
            full = setup.recipe
            setup = replace(setup, recipe=lambda images: full(images).with_epochs(epochs))
        learner = spec.method.learner(setup, spec.settings)
        new = Run(
            method=spec.method.name,
            seed=spec.seed,
            tuning=spec.tuning,
            **running_code(),
            split=split_digest(self.log.splits(spec.seed)[: len(tasks)]),
            settings=spec.settings,
            stores=learner.stores,
            uses_imagenet=learner.uses_imagenet,
            hardware=hardware(self.device),
        )
        return run_stream(learner, tasks, new, listener)

    def _checkpoint_folder(self, spec: RunSpec) -> Path:
        if spec.tuning:
            return self.log.folder / "tuning" / f"{spec.method.name}-{spec.tuning}.work"
        return self.log.folder / f"seed-{spec.seed}" / f"{spec.method.name}.work"

    def _setup(self, seed: int) -> Setup:
        architecture, effort = self.stream.architecture, self.conditions.effort
        return Setup(
            architecture=architecture,
            length=len(self.stream.tasks),
            seed=seed,
            effort=effort,
            recipe=lambda images: backbone_of(architecture).recipe(images, effort),
            device=self.device,
            folder=self.log.folder,
        )
