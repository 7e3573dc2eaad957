"""The two forms of BNS that a user has, as learners that go through `Model`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch

from bns.api import Model
from bns.baselines.learner import Learner, Logits, Pixels, Settings, Setup, Task, Tensors
from bns.core.images import Images
from bns.core.plan import Plan
from bns.core.records import ModeName
from bns.options import Ablation
from bns.store import Store

_REFRESH_PERIOD = 10
"""In tasks. A refresh tries every old task, so one after each task would cost the most by far."""


class Bns(Learner):
    stores = "new layers per task; held-out and training images"
    uses_imagenet = True
    mode: ClassVar[ModeName] = "default"
    ablation: ClassVar[Ablation] = Ablation()
    refreshes: ClassVar[bool] = True
    optional: ClassVar[Settings] = {"thrift": 1.0}

    def __init__(self, setup: Setup, settings: Settings) -> None:
        super().__init__(setup, settings)
        self.model = Model(setup.folder / "model", device=str(setup.device))
        self._tasks: list[Task] = []
        self._changes = 0

    def learn(self, task: Task) -> None:
        # After an interruption the folder can be ahead of the state, by one step or both.
        if self._count_changes() == self._changes:
            images = Images.join(task.train, task.held_out)
            self.model.learn(
                (images.pixels, images.labels),
                str(len(self._tasks)),
                network=self.setup.architecture.network,
                image_size=self.setup.architecture.size,
                seed=self.setup.seed,
                effort=self.setup.effort,
                mode=self.mode,
                ablation=replace(self.ablation, estimate=False),
                advise=False,
                **self.settings,
            )
        self._tasks.append(task)
        if self._refresh_is_due() and self._count_changes() == self._changes + 1:
            self.model.refresh()
        self._changes = self._count_changes()

    def kept_old_answers(self) -> bool:
        return self.mode == "default" and not self._refresh_is_due()

    def logits(self, pixels: Pixels, task: int) -> Logits:
        probabilities = self.model.predict(list(pixels), str(task)).probabilities
        return np.log(probabilities.clip(np.finfo(np.float32).tiny))

    def state(self) -> Tensors:
        return {"changes": torch.tensor(self._changes)}

    def restore(self, tasks: Sequence[Task], state: Tensors) -> None:
        self._tasks, self._changes = list(tasks), int(state["changes"])

    def stored_parameters(self) -> int:
        return self.model.inspect().stored_parameters

    def stored_images(self) -> int:
        return sum(task.memory for task in self._tasks)

    def plan(self) -> Plan:
        return self.model.inspect().tasks[-1].plan

    def _refresh_is_due(self) -> bool:
        count = len(self._tasks)
        return self.refreshes and (count % _REFRESH_PERIOD == 0 or count == self.setup.length)

    def _count_changes(self) -> int:
        """Each new task, and each move of an old one, raises the sum of the version numbers."""
        if not Store(self.model.path).exists():
            return 0
        return sum(version.version for version in self.model.history() if version.current)


class BnsPaper(Bns):
    stores = "a trunk per task; held-out and training images"
    mode = "paper"
    refreshes = False
    optional: ClassVar[Settings] = {}
