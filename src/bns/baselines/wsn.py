"""Winning Subnetworks (Kang et al., 2022): a task picks weights by score, and they then freeze."""

import torch
from torch import Tensor, nn

from bns.baselines.learner import Task, Tensors
from bns.baselines.trunk import SharedTrunk, gradient

_SAMPLE = 8192
"""While training, a sample of the scores gives the cut-off; ranking all costs more than a step."""


def top_share(scores: Tensor, share: float, stride: int = 1) -> Tensor:
    sample = scores.flatten()[::stride]
    return scores >= sample.kthvalue(min(len(sample), 1 + round((1 - share) * len(sample)))).values


class Wsn(SharedTrunk):
    stores = "one network and its scores; a binary mask per task"
    grid = tuple(
        {"capacity": capacity, "optimiser": "adam", "rate": rate}
        for capacity, rate in ((0.5, 0.002), (0.5, 0.005), (0.5, 0.0005), (0.2, 0.003))
    )

    def start(self) -> None:
        # The authors' layers have no biases. These stay as they start.
        self.trunk.requires_grad_(False)
        self.scores = nn.ParameterList()
        for _, layer in self.layers():
            layer.weight.requires_grad_(True)
            bound = layer.weight[0].numel() ** -0.5
            self.scores.append(torch.empty(layer.weight.shape).uniform_(-bound, bound))

    def weights(self, task: int) -> Tensors:
        weights = super().weights(task)
        for (name, layer), scores in zip(self.layers(), self.scores, strict=True):
            if f"masks {task}" not in self.kept:
                size = scores.abs()
                # An odd stride does not keep to the same columns.
                chosen = top_share(
                    size.detach(), self.settings["capacity"], scores.numel() // _SAMPLE | 1
                )
                mask = (size - size.detach()).add_(chosen)  # The gradient passes straight through.
            else:
                mask = self.kept[f"masks {task}"][name]
            weights[f"{name}.weight"] = layer.weight * mask
        return weights

    def train_task(self, task: Task) -> None:
        self._free = {}
        for name, layer in self.layers() if self.current else ():
            masks = [self.kept[f"masks {old}"][name] for old in range(self.current)]
            self._free[layer] = torch.empty_like(layer.weight).copy_(~torch.stack(masks).any(0))
        super().train_task(task)
        self.kept[f"masks {self.current}"] = {
            name: top_share(scores.detach().abs(), self.settings["capacity"])
            for (name, _), scores in zip(self.layers(), self.scores, strict=True)
        }

    def adjust_gradients(self, step: int) -> None:
        for layer, free in self._free.items():
            gradient(layer.weight).mul_(free)
