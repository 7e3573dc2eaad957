"""Batch normalisation's running statistics, which a very short training leaves stale."""

from collections.abc import Callable, Iterable
from typing import cast

import torch
from torch import Tensor, nn

from bns.training.hardware import mixed_precision

_STEPS_TO_SETTLE = 40
"""The running statistics lag this far."""


@torch.no_grad()
def settle(
    network: nn.Module,
    steps_done: int,
    batches: Iterable[tuple[Tensor, Tensor]],
    loss: Callable[[Tensor, Tensor], Tensor],
) -> None:
    """After too few steps, each trained layer gets the mean of its statistics over the batches.

    `loss` is the training's, so a layer sees what it saw there, and one that it skips is unchanged.
    """
    if steps_done >= _STEPS_TO_SETTLE:
        return
    norms = [m for m in network.train().modules() if isinstance(m, nn.BatchNorm2d) and m.training]
    momenta = [norm.momentum for norm in norms]
    network.eval()
    for norm in norms:
        norm.train().momentum = None
        cast(Tensor, norm.num_batches_tracked).zero_()
    for x, targets in batches if norms else ():
        with mixed_precision(x.device):
            loss(x, targets)
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.eval().momentum = momentum
