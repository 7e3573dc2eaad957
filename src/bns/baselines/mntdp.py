"""MNTDP-D (Veniat et al., 2021): a frozen prefix of the nearest task's path, new layers above."""

import torch
from sklearn.neighbors import KNeighborsClassifier
from torch import Tensor, nn

from bns.baselines.copies import Copies
from bns.baselines.learner import Task, Tensors
from bns.training.inference import infer

_NEIGHBOURS = 5
_NEIGHBOUR_ROWS = 2000


class Mntdp(Copies):
    stores = "new layers per task"
    grid = tuple({"pace": pace} for pace in (1.0, 2.0, 0.5, 0.25))

    def weights(self, task: int) -> Tensors:
        """A task keeps only its new layers. Those that it lacks are its source's."""
        source = int(self.kept["sources"][str(task)])
        own = super().weights(task)
        return own if source == task else self.weights(source) | own

    def train_task(self, task: Task) -> None:
        source = self._nearest(task)
        deepest = len(self.new_network(task)) - 2 if self.current else 0
        # The deepest prefix goes first, so that a tie is won by the smaller candidate.
        tried = (self._candidate(task, source, depth) for depth in range(deepest, -1, -1))
        _, weights = max(tried, key=lambda pair: pair[0])
        self.kept[f"network {self.current}"] = weights
        self.kept.setdefault("sources", {})[str(self.current)] = torch.tensor(source)

    def _nearest(self, task: Task) -> int:
        sample, held_out = task.train.take(slice(_NEIGHBOUR_ROWS)), task.held_out

        def accuracy(old: int) -> float:
            voters = KNeighborsClassifier(min(_NEIGHBOURS, len(sample)))
            voters.fit(self.features(sample.pixels, old), sample.targets(task.classes))
            return voters.score(self.features(held_out.pixels, old), held_out.targets(task.classes))

        return max(reversed(range(self.current)), key=accuracy, default=0)

    def _candidate(self, task: Task, source: int, depth: int) -> tuple[float, Tensors]:
        """Its held-out accuracy, and the weights of its new layers."""
        prefix = self.network(source)[:depth].requires_grad_(False) if depth else nn.Identity()
        top = self.new_network(task)[depth:]

        def loss(x: Tensor, targets: Tensor) -> Tensor:
            return self.cross_entropy(top(prefix(x)), targets)

        self.fit(top, task, loss)
        logits = infer(nn.Sequential(prefix, top), task.held_out.pixels, self.setup.device)
        return task.accuracy(logits, task.held_out), top.state_dict()
