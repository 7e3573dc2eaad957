"""The L2 anchor of Eq. 7, `eta * ||w - w0||^2`, applied to gradients outside autograd."""

from collections.abc import Iterable

import torch
from torch import Tensor

PERIOD = 8
"""The pull is weak and slow, so one step in this many applies it, that many times as hard."""


class Anchor:
    def __init__(self, parameters: Iterable[Tensor], eta: float) -> None:
        self._parameters = list(parameters)
        self._starts = [parameter.detach().clone() for parameter in self._parameters]
        self._strength = 2 * eta * PERIOD

    @torch.no_grad()
    def pull(self, step: int) -> None:
        if self._parameters and step % PERIOD == PERIOD - 1:
            gradients = [p.grad for p in self._parameters if p.grad is not None]
            drift = torch._foreach_sub(self._parameters, self._starts)
            torch._foreach_add_(gradients, drift, alpha=self._strength)
