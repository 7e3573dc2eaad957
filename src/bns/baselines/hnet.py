"""HNET (von Oswald et al., 2020): a hypernetwork writes each task's trunk from a learned code.

Its authors use this form on colour images.
"""

import math
from dataclasses import replace

import torch
from torch import nn

from bns.baselines.hypernetwork import Hypernetwork, OutputAnchor
from bns.baselines.learner import Task, Tensors
from bns.baselines.trunk import SharedTrunk

_CODE = 48


class Hnet(SharedTrunk):
    stores = "a hypernetwork; a code per task"
    grid = tuple(
        {"beta": beta, "optimiser": "adam", "rate": rate}
        for beta, rate in ((0.01, 0.001), (0.01, 0.0003), (0.1, 0.001), (0.1, 0.0003))
    )

    def start(self) -> None:
        self.hyper = Hypernetwork(self.trunk, hidden=(100, 150, 200), chunk=5500, code=_CODE)
        self.codes = nn.ParameterList()

    def add_task(self, task: Task) -> None:
        super().add_task(task)
        self.codes.append(torch.randn(_CODE))

    def weights(self, task: int) -> Tensors:
        return super().weights(task) | self.hyper.weights(self.codes[task])

    def train_task(self, task: Task) -> None:
        recipe = replace(self.recipe(task), max_gradient_norm=math.inf)
        steps = recipe.steps(len(task.train))
        old_codes = list(self.codes)[:-1]
        anchor = OutputAnchor(self.hyper, old_codes, self.settings["beta"], recipe, steps)
        self.fit(self, task, self.loss, recipe, adjust_gradients=anchor.pull)
