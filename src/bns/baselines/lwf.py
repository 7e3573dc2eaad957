"""Learning without Forgetting (Li and Hoiem, 2016): old heads keep their answers to new images."""

from copy import deepcopy

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from bns.baselines.learner import Task, Tensors
from bns.baselines.trunk import SharedTrunk


def distillation(student_NC: Tensor, teacher_NC: Tensor, temperature: float) -> Tensor:
    return cross_entropy(student_NC / temperature, (teacher_NC.float() / temperature).softmax(1))


class Lwf(SharedTrunk):
    stores = "one network"
    grid = tuple(
        {"strength": strength, "temperature": temperature}
        for strength, temperature in ((2.0, 1.0), (0.3, 1.0), (2.0, 2.0), (8.0, 2.0))
    )

    def own_tensors(self) -> Tensors:
        """Old heads are trained on the new task's statistics, so they have none of their own."""
        return {}

    def train_task(self, task: Task) -> None:
        teacher, old_heads = deepcopy(self.trunk).eval(), deepcopy(self.heads[:-1])
        strength, temperature = self.settings["strength"], self.settings["temperature"]

        def loss(x: Tensor, targets: Tensor) -> Tensor:
            features = self.trunk(x)
            total = self.cross_entropy(self.heads[-1](features), targets)
            if self.current:
                with torch.no_grad():
                    taught = teacher(x)
                    answers = [head(taught) for head in old_heads]
                for head, answer in zip(self.heads, answers, strict=False):
                    total = total + strength * distillation(head(features), answer, temperature)
            return total

        self.fit(self, task, loss)
