"""All tasks at once, in one network: the ceiling, and no continual learning."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from bns.baselines.copies import Copies
from bns.baselines.learner import Logits, Pixels, Task, Tensors
from bns.baselines.method import train
from bns.baselines.pool import Pool, head_rows


class Joint(Copies):
    stores = "one network; all training images"
    sequential = False

    def weights(self, task: int) -> Tensors:
        return self.kept["network"]

    def logits(self, pixels: Pixels, task: int) -> Logits:
        return super().logits(pixels, task)[:, self.kept["rows"][str(task)].tolist()]

    def stored_images(self) -> int:
        return sum(len(task.train) for task in self.tasks)

    def train_task(self, task: Task) -> None:
        if len(self.tasks) < self.setup.length:
            return
        names = [name for one in self.tasks for name in one.classes]
        # Equal names may or may not mean the same, so held-out images choose the head.
        choices = (True, False) if len(set(names)) < len(names) else (False,)
        tried = []
        for by_name in choices:
            self.kept = self._train(head_rows(self.tasks, by_name))
            accuracies = (
                one.accuracy(self.logits(one.held_out.pixels, t), one.held_out)
                for t, one in enumerate(self.tasks)
            )
            tried.append((sum(accuracies), self.kept))
        self.kept = max(tried, key=lambda pair: pair[0])[1]

    def _train(self, rows: list[Tensor]) -> dict[str, Tensors]:
        device, first = self.setup.device, self.tasks[0]
        pool = Pool([(task, task.train) for task in self.tasks], rows, device)
        images = len(pool.pixels)
        # Each image is seen as often as the other methods see it.
        epochs = self.setup.recipe(images // len(self.tasks)).epochs
        recipe = self.tuned(replace(self.setup.recipe(images), epochs=epochs))
        every = tuple(map(str, range(1 + int(torch.cat(rows).max()))))
        network: nn.Module = self.new_network(
            replace(first, materials=replace(first.materials, classes=every))
        )

        def loss(x: Tensor, chosen: Tensor) -> Tensor:
            return pool.loss(network(pool.mirror(x, chosen)), chosen, recipe.label_smoothing)

        train(network, pool.pixels, torch.arange(images, device=device), recipe, loss)
        return {"network": network.state_dict(), "rows": {str(t): r for t, r in enumerate(rows)}}
