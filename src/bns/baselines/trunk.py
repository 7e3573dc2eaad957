"""The outline of a method that has one trunk for all tasks, and a head for each."""

from collections.abc import Iterator
from functools import partial
from typing import cast

import torch
from torch import Tensor, nn
from torch.func import functional_call

from bns.baselines.learner import Logits, Pixels, Settings, Setup, Task, Tensors
from bns.baselines.method import Method
from bns.training.inference import infer


class SharedTrunk(Method):
    """As it stands it fine-tunes. A method overrides `loss`, `adjust_gradients` or `train_task`."""

    trunk: nn.Sequential

    def __init__(self, setup: Setup, settings: Settings) -> None:
        super().__init__(setup, settings)
        self.heads = nn.ModuleList()

    def add_task(self, task: Task) -> None:
        super().add_task(task)
        *stages, flatten, head = self.new_network(task)
        self.heads.append(head)
        if not self.current:
            self.trunk = nn.Sequential(*stages, flatten)
            self.start()

    def start(self) -> None:
        """Called once, when the trunk is new."""

    def learn(self, task: Task) -> None:
        super().learn(task)
        self.kept[f"own {self.current}"] = copied(self.own_tensors())

    def own_tensors(self) -> Tensors:
        """What a task keeps its own copy of: other tasks' batch statistics would ruin it."""
        return {name: b for name, b in self.trunk.named_buffers() if ".running_" in name}

    def weights(self, task: int) -> Tensors:
        """What stands in for the trunk's tensors of these names when it serves this task."""
        return dict(self.kept.get(f"own {task}", {}))

    def features(self, x: Tensor, task: int) -> Tensor:
        return functional_call(self.trunk, self.weights(task), x, tie_weights=False)

    def forward(self, x: Tensor, task: int) -> Tensor:
        return self.heads[task](self.features(x, task))

    def logits(self, pixels: Pixels, task: int) -> Logits:
        return infer(cast(nn.Module, partial(self, task=task)), pixels, self.setup.device)

    def train_task(self, task: Task) -> None:
        self.fit(
            self,
            task,
            self.loss,
            adjust_gradients=self.adjust_gradients,
            after_step=self.after_step,
        )

    def loss(self, x: Tensor, targets: Tensor) -> Tensor:
        return self.cross_entropy(self(x, self.current), targets)

    def adjust_gradients(self, step: int) -> None:
        """Called between the backward pass and the update."""

    def after_step(self, step: int) -> None:
        """Called after each update."""

    def trunk_weights(self) -> Tensors:
        return dict(self.trunk.named_parameters())

    def layers(self) -> Iterator[tuple[str, nn.Conv2d | nn.Linear]]:
        """Each stage's convolution or dense layer."""
        for name, part in self.trunk.named_modules():
            if isinstance(part, nn.Conv2d | nn.Linear):
                yield name, part


def copied(tensors: Tensors) -> Tensors:
    return {name: tensor.detach().clone() for name, tensor in tensors.items()}


def gradient(parameter: Tensor) -> Tensor:
    if parameter.grad is None:
        parameter.grad = torch.zeros_like(parameter)
    return parameter.grad


def ends(parameter: Tensor, units: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Values per unit and per input, shaped to broadcast over a layer's weight or bias."""
    if parameter.ndim == 1:
        return units, units
    kernel = (1,) * (parameter.ndim - 2)
    # Across a flatten, one channel stands for several inputs.
    inputs = inputs.repeat_interleave(parameter.shape[1] // len(inputs))
    return units.view(-1, 1, *kernel), inputs.view(1, -1, *kernel)
