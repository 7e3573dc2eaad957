"""Batch normalisation's running statistics, which a very short training leaves stale."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from bns.training.hardware import mixed_precision

_STEPS_TO_SETTLE = 40
"""The running statistics lag this far."""


@torch.no_grad()
def settle(network: nn.Module, steps_done: int, batches: Iterable[tuple[Tensor, Tensor]]) -> None:
    """After too few steps, gives each trained layer the mean of its statistics over the batches."""
    if steps_done >= _STEPS_TO_SETTLE:
        return
    norms = [m for m in network.eval().modules() if isinstance(m, nn.BatchNorm2d)]
    norms = [norm for norm in norms if any(p.requires_grad for p in norm.parameters())]
    momenta = [norm.momentum for norm in norms]
    for norm in norms:
        norm.train().reset_running_stats()
        norm.momentum = None
    for x, _ in batches if norms else ():
        with mixed_precision(x.device):
            network(x)
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.momentum = momentum
    network.eval()
