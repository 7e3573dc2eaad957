"""Gradient Episodic Memory (Lopez-Paz and Ranzato, 2017): no step may raise a memory's loss."""

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from bns.baselines.learner import Task
from bns.baselines.trunk import SharedTrunk, gradient
from bns.training.batches import as_input, augment
from bns.training.hardware import mixed_precision

_RIDGE = 1e-3


def correction(gradient_P: Tensor, memories_TP: Tensor, margin: float) -> Tensor | None:
    """What to add to the gradient, if it conflicts with a memory's. Solves the dual problem."""
    dots_T = (memories_TP @ gradient_P).cpu().double().numpy()
    if not (dots_T < 0).any():
        return None
    gram_TT = (memories_TP @ memories_TP.T).cpu().double().numpy()
    values_T, vectors_TT = np.linalg.eigh(gram_TT)
    roots_T = np.sqrt(values_T.clip(0) + _RIDGE)
    # With Q = R'R, the quadratic in v - margin is a non-negative least-squares problem.
    root_TT = roots_T[:, None] * vectors_TT.T
    aim_T = -(vectors_TT.T @ dots_T) / roots_T - margin * root_TT.sum(1)
    dual_T = nnls(root_TT, aim_T)[0] + margin
    return torch.from_numpy(dual_T).float().to(memories_TP.device) @ memories_TP


class Gem(SharedTrunk):
    stores = "one network; training images"
    grid = tuple(
        {"margin": margin, "pace": pace, "memory": 256}
        for margin, pace in ((0.5, 1.0), (0.5, 0.3), (0.1, 1.0), (0.1, 0.3))
    )

    def stored_images(self) -> int:
        return sum(min(len(task.train), self.settings["memory"]) for task in self.tasks)

    def train_task(self, task: Task) -> None:
        latest = slice(-self.settings["memory"], None)
        self._memories = [
            (*self.tensors(old, old.train.take(latest)), self.recipe(old).augmentation)
            for old in self.tasks[:-1]
        ]
        size = sum(parameter.numel() for parameter in self.parameters())
        self._gradients_TP = torch.empty(self.current, size, device=self.setup.device)
        super().train_task(task)

    def adjust_gradients(self, step: int) -> None:
        if not self.current:
            return
        parameters = list(self.parameters())
        for old, (pixels, targets, augmentation) in enumerate(self._memories):
            with mixed_precision(self.setup.device):
                x = as_input(augment(pixels, augmentation))
                loss = self.cross_entropy(self(x, old), targets)
            pieces = torch.autograd.grad(loss, parameters, materialize_grads=True)
            torch.cat([piece.flatten() for piece in pieces], out=self._gradients_TP[old])
        own = [gradient(parameter) for parameter in parameters]
        own_P = torch.cat([piece.flatten() for piece in own])
        extra_P = correction(own_P, self._gradients_TP, self.settings["margin"])
        if extra_P is not None:
            for piece, extra in zip(own, extra_P.split([p.numel() for p in own]), strict=True):
                piece.add_(extra.view(piece.shape))
