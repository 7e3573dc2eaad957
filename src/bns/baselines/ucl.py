"""Uncertainty-regularised Continual Learning (Ahn et al., 2019): certain units are held back.

Each unit's weights are noisy, with one learned deviation. A task shrinks it where it needs a unit.
"""

import math
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from bns.baselines.learner import Task, Tensors
from bns.baselines.trunk import SharedTrunk, ends, gradient

_DIVISOR = 256
"""The authors divide the penalty by their batch size. Ours would change what the settings mean."""
_ADAM = {"optimiser": "adam", "rate": 0.002}
"""The peak of a schedule whose mean is the authors' constant rate."""
_RHO_PACE = 10.0
"""Deviations learn this much faster than means, as in the authors' CIFAR runs."""


def deviation_penalty(sigma: Tensor, old_sigma: Tensor) -> Tensor:
    """The third term of the loss, without its factor."""
    ratio, variance = (sigma / old_sigma).square(), sigma.square()
    return (ratio - ratio.log() + variance - variance.log()).sum()


class Ucl(SharedTrunk):
    stores = "one network; a deviation per unit"
    grid = tuple(
        {"strength": strength, "beta": beta, "ratio": ratio, "alpha": 0.01, **_ADAM}
        for strength, beta, ratio in (
            (1.0, 0.03, 0.5),
            (1.0, 0.002, 0.125),
            (8.0, 0.002, 0.125),
            (64.0, 0.002, 0.125),
        )
    )
    """The authors' settings for MNIST and for CIFAR, then stronger pulls on later tasks: their
    100 epochs let deviations shrink further than a short training does."""

    def start(self) -> None:
        ratio = self.settings["ratio"]
        self.rho = nn.ParameterList()
        self._first_sigma = []
        for _, layer in self.layers():
            weight = layer.weight.detach()
            fan = weight.shape[1] if weight.ndim == 2 else weight[:, 0].numel()
            bound, sigma = math.sqrt(6 * (1 - ratio) / fan), math.sqrt(2 * ratio / fan)
            weight.copy_(torch.empty(weight.shape).uniform_(-bound, bound))
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
            self._first_sigma.append(sigma)
            self.rho.append(torch.full((len(weight),), math.log(math.expm1(sigma)) / _RHO_PACE))

    def sigmas(self) -> list[Tensor]:
        return [softplus(_RHO_PACE * rho) for rho in self.rho]

    def weights(self, task: int) -> Tensors:
        weights = super().weights(task)
        if self.training:
            for (name, layer), sigma in zip(self.layers(), self.sigmas(), strict=True):
                per_unit = sigma.view(-1, *(1,) * (layer.weight.ndim - 1))
                weights[f"{name}.weight"] = layer.weight.addcmul(per_unit, _noise(layer.weight))
        return weights

    def train_task(self, task: Task) -> None:
        self._old_sigmas = [sigma.detach() for sigma in self.sigmas()]
        self._pulls = []
        quadratic = self.settings["strength" if self.current else "alpha"] / _DIVISOR
        absolute = self.settings["strength"] / _DIVISOR if self.current else 0.0
        inputs = torch.zeros(1, device=self.setup.device)
        for stage, first, old in zip(self.trunk, self._first_sigma, self._old_sigmas, strict=False):
            units = first / old
            for parameter in stage.parameters():
                anchor = parameter.detach().clone()
                own, incoming = ends(parameter, units, inputs)
                spring = torch.empty_like(anchor).copy_(quadratic * own.maximum(incoming).square())
                friction = absolute * (anchor * own).square()
                self._pulls.append((parameter, anchor, spring, friction))
            inputs = units
        super().train_task(task)

    def loss(self, x: Tensor, targets: Tensor) -> Tensor:
        penalty = deviation_penalty(torch.cat(self.sigmas()), torch.cat(self._old_sigmas))
        return super().loss(x, targets) + self.settings["beta"] / 2 * penalty / _DIVISOR

    def adjust_gradients(self, step: int) -> None:
        """The gradients of the first two terms, which are quadratic and absolute in the drift."""
        for parameter, anchor, spring, friction in self._pulls:
            drift = parameter.detach() - anchor
            gradient(parameter).addcmul_(spring, drift).addcmul_(friction, drift.sign_())


def _noise(like: Tensor) -> Tensor:
    """A random window on noise drawn once: fresh noise would cost more than the step."""
    start = int(torch.randint(like.numel(), ()))
    return _noise_pool(2 * like.numel(), like.device).as_strided(like.shape, like.stride(), start)


@cache
def _noise_pool(length: int, device: torch.device) -> Tensor:
    return torch.randn(length, generator=torch.Generator().manual_seed(0)).to(device)
