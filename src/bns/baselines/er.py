"""Experience replay: each batch is joined by as many stored images of earlier tasks."""

from dataclasses import replace

import torch
from torch import Tensor

from bns.baselines.learner import Task, Tensors
from bns.baselines.pool import Pool, head_rows
from bns.baselines.trunk import SharedTrunk
from bns.core.images import Images
from bns.training.batches import as_input, augment


class Er(SharedTrunk):
    stores = "one network; training images"
    grid = tuple(
        {"strength": strength, "pace": pace, "memory": 1.0}
        for strength, pace in ((1.0, 1.0), (1.0, 0.3), (3.0, 0.3), (0.3, 1.0))
    )
    """`memory` is a multiple of the number of images that BNS stores."""

    def own_tensors(self) -> Tensors:
        """Batches mix the tasks, so their statistics suit all."""
        return {}

    def stored_images(self) -> int:
        return sum(len(self._memory(task)) for task in self.tasks)

    def train_task(self, task: Task) -> None:
        if not self.current:
            return super().train_task(task)
        old, recipe, device = self.tasks[:-1], self.recipe(task), self.setup.device
        pool = Pool([(one, self._memory(one)) for one in old], head_rows(old), device)
        shifts = replace(recipe.augmentation, flip=False)

        def loss(x: Tensor, targets: Tensor) -> Tensor:
            chosen = torch.randint(len(pool.pixels), (len(x),)).to(device)
            replayed = as_input(pool.mirror(augment(pool.pixels[chosen], shifts), chosen))
            new, recalled = self.trunk(torch.cat([x, replayed])).chunk(2)
            old_logits = torch.cat([head(recalled) for head in self.heads[:-1]], 1)
            replay = self.settings["strength"] * pool.loss(
                old_logits, chosen, recipe.label_smoothing
            )
            return self.cross_entropy(self.heads[-1](new), targets) + replay

        self.fit(self, task, loss)

    def _memory(self, task: Task) -> Images:
        return task.train.take(slice(max(1, round(self.settings["memory"] * task.memory))))
