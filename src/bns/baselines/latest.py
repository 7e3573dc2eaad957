"""Fine-tunes a copy of the previous task's network, with its head where class names are equal."""

import torch
from torch import nn

from bns.baselines.independent import Independent
from bns.baselines.learner import Task
from bns.training.anchor import Anchor


class Latest(Independent):
    def source(self, task: Task) -> int:
        return self.current - 1

    def train_task(self, task: Task) -> None:
        if not self.current:
            return super().train_task(task)
        network = self.inherit(self.source(task), task)
        anchor = Anchor(network[:-1].parameters(), self.recipe(task).anchor)
        self.train_and_keep(network, task, adjust_gradients=anchor.pull)

    @torch.no_grad()
    def inherit(self, source: int, task: Task) -> nn.Sequential:
        network, head = self.network(source), self.new_network(task)[-1]
        old_row = {name: row for row, name in enumerate(self.tasks[source].classes)}
        rows = [row for row, name in enumerate(task.classes) if name in old_row]
        for new, old in zip(head.parameters(), network[-1].parameters(), strict=True):
            new[rows] = old[[old_row[task.classes[row]] for row in rows]]
        network[-1] = head
        return network
