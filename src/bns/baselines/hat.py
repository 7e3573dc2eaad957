"""Hard Attention to the Task (Serrà et al., 2018): gates claim units, and claims freeze weights.

The gate is BNS's own, which is binary once trained, so that no half-open one leaks.
"""

import torch
from torch import Tensor, nn

from bns.baselines.learner import Task, Tensors
from bns.baselines.trunk import SharedTrunk, ends, gradient
from bns.networks.backbone import backbone_of
from bns.networks.gate import Gate, anneal_after, share_taken


class Hat(SharedTrunk):
    stores = "one network; gates per task"
    grid = tuple(
        {"sparsity": sparsity, "pace": pace}
        for sparsity, pace in ((0.75, 1.0), (0.75, 2.5), (0.1, 2.5), (2.5, 2.5))
    )

    def start(self) -> None:
        self._gates = [
            Gate(torch.zeros(s.width)) for s in backbone_of(self.setup.architecture).shapes
        ]
        for stage, gate in zip(self.trunk, self._gates, strict=False):
            stage.add_module("gate", gate)

    def own_tensors(self) -> Tensors:
        embeddings = {n: p for n, p in self.trunk_weights().items() if n.endswith(".embedding")}
        return super().own_tensors() | embeddings

    def train_task(self, task: Task) -> None:
        self._epoch_steps = self.recipe(task).steps_per_epoch(len(task.train))
        self._unclaimed: list[Tensor] = []
        self._free: dict[nn.Parameter, Tensor] = {}
        inputs = torch.ones(1, dtype=torch.bool, device=self.setup.device)
        for depth, gate in enumerate(self._gates):
            gate.embedding.detach().copy_(torch.randn(len(gate.embedding)))
            units = torch.zeros_like(gate.open)
            for old in range(self.current):
                units |= self.weights(old)[f"{depth}.gate.embedding"] > 0
            self._unclaimed.append((~units).float())
            for parameter in self.trunk[depth].parameters():
                if self.current and parameter is not gate.embedding:
                    claimed = torch.logical_and(*ends(parameter, units, inputs))
                    self._free[parameter] = torch.empty_like(parameter).copy_(~claimed)
            inputs = units
        self.after_step(-1)
        super().train_task(task)

    def loss(self, x: Tensor, targets: Tensor) -> Tensor:
        share = share_taken(self._gates, self._unclaimed)
        return super().loss(x, targets) + self.settings["sparsity"] * share

    def adjust_gradients(self, step: int) -> None:
        for parameter, free in self._free.items():
            gradient(parameter).mul_(free)

    def after_step(self, step: int) -> None:
        anneal_after(step, self._gates, self._epoch_steps)
