"""The diagonal Fisher information, estimated as in HAT's code, whose EWC and IMM the paper ran."""

from copy import deepcopy

import torch

from bns.baselines.learner import Task, Tensors
from bns.baselines.trunk import SharedTrunk
from bns.training.batches import as_input
from bns.training.hardware import mixed_precision


def fisher(method: SharedTrunk, task: Task, batch: int = 20) -> Tensors:
    """The mean square of each batch's gradient on the trunk, with true labels and dropout."""
    # A copy, since training mode moves batch statistics.
    trunk = deepcopy(method.trunk).train()
    names, parameters = zip(*trunk.named_parameters(), strict=True)
    sums = [torch.zeros_like(parameter) for parameter in parameters]
    pixels, targets = method.tensors(task, task.train)
    for x, y in zip(pixels.split(batch), targets.split(batch), strict=True):
        with mixed_precision(x.device):
            loss = method.cross_entropy(method.heads[-1](trunk(as_input(x))), y)
        gradients = torch.autograd.grad(loss, parameters)
        torch._foreach_addcmul_(sums, gradients, gradients, value=len(y) / len(targets))
    return dict(zip(names, sums, strict=True))
