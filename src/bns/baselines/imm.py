"""Incremental Moment Matching (Lee et al., 2017): fine-tune, then merge with the trunk before.

HAT's code, which the paper ran, drops the mode merge and averages the new head with its untrained
self. Here both merges reach the trunk, and neither a head.
"""

import torch
from torch import Tensor

from bns.baselines.fisher import fisher
from bns.baselines.learner import Task, Tensors
from bns.baselines.trunk import SharedTrunk, copied
from bns.training.anchor import Anchor


class Imm(SharedTrunk):
    stores = "one network; for the mode merge, its Fisher"
    grid = tuple(
        {"mode": mode, "strength": strength}
        for mode, strength in ((False, 1e-4), (True, 0.01), (False, 0.01), (True, 1e-4))
    )

    def own_tensors(self) -> Tensors:
        """The merge averages the batch statistics with the weights."""
        return {}

    def train_task(self, task: Task) -> None:
        before = copied(self.trunk.state_dict())
        anchored = self.trunk.parameters() if self.current else ()
        anchor = Anchor(anchored, self.settings["strength"] / 2)
        self.fit(self, task, self.loss, adjust_gradients=anchor.pull)
        self.merge(before, fisher(self, task) if self.settings["mode"] else {})

    def merge(self, before: Tensors, importance: Tensors) -> None:
        """By importance where there is any, and otherwise as the mean over tasks."""
        totals = self.kept.setdefault("fisher", {})
        for name, tensor in self.trunk.state_dict().items():
            share: Tensor = torch.tensor(1 / len(self.tasks))
            if name in importance:
                totals[name] = importance[name] + totals.get(name, 0)
                share = torch.where(totals[name] > 0, importance[name] / totals[name], share)
            if tensor.is_floating_point():
                tensor.copy_(before[name].lerp(tensor, share))
