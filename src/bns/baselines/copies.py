"""The outline of a method that gives each task a network of its own."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from bns.baselines.learner import Logits, Pixels, Task, Tensors
from bns.baselines.method import Method
from bns.baselines.trunk import copied
from bns.networks.backbone import backbone_of
from bns.training.hardware import place
from bns.training.inference import infer


class Copies(Method):
    def weights(self, task: int) -> Tensors:
        return self.kept[f"network {task}"]

    def network(self, task: int) -> nn.Sequential:
        """A copy, laid out as `new_network` is."""
        architecture, weights = self.setup.architecture, copied(self.weights(task))
        stages = backbone_of(architecture).empty_stages()
        classes = len(weights[f"{len(stages) + 1}.bias"])
        head = nn.Linear(backbone_of(architecture).shapes[-1].outputs, classes, device="meta")
        network = nn.Sequential(*stages, nn.Flatten(), head)
        network.load_state_dict(weights, assign=True)
        return place(network, self.setup.device).eval()

    def logits(self, pixels: Pixels, task: int) -> Logits:
        return infer(self.network(task), pixels, self.setup.device)

    def kept_old_answers(self) -> bool:
        return True

    def features(self, pixels: Pixels, task: int) -> Tensor:
        return torch.from_numpy(infer(self.network(task)[:-1], pixels, self.setup.device))

    def train_and_keep(
        self, network: nn.Sequential, task: Task, **hooks: Callable[[int], None]
    ) -> None:
        self.fit(network, task, lambda x, y: self.cross_entropy(network(x), y), None, **hooks)
        self.kept[f"network {self.current}"] = network.state_dict()
