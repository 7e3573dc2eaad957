"""The training loop. Methods differ only in the three functions that they pass to it."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, nn

from bns.training.graphs import ReplayedBackward, recorder_for
from bns.training.hardware import computing, mixed_precision
from bns.training.recipe import Recipe


@computing()
def fit(
    module: nn.Module,
    batches: Iterable[tuple[Tensor, Tensor]],
    recipe: Recipe,
    steps: int,
    *,
    loss: Callable[[Tensor, Tensor], Tensor],
    adjust_gradients: Callable[[int], None] = lambda step: None,
    after_step: Callable[[int], None] = lambda step: None,
    replayable: bool = False,
) -> None:
    """Trains the parameters that require gradients; `loss` takes a batch's inputs and targets.

    `replayable` lets a GPU run `loss` from a recording. It promises that `loss` has no effects in
    Python, draws nothing on the CPU, and reads only tensors that change in place, if at all.
    """
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    device = parameters[0].device
    optimiser = _optimiser(parameters, recipe)
    recorder = recorder_for(device) if replayable else None

    def backward(inputs: Tensor, targets: Tensor) -> None:
        # A recording must cast the weights itself, never take an earlier step's from a cache.
        with mixed_precision(device, keep_casts=recorder is None):
            value = loss(inputs, targets)
        value.backward()

    find_gradients = ReplayedBackward(backward, parameters, recorder) if recorder else backward
    module.train()
    for step, (inputs, targets) in enumerate(recipe.in_time(batches)):
        optimiser.param_groups[0]["lr"] = recipe.rate_at(step, steps)
        find_gradients(inputs, targets)
        adjust_gradients(step)
        _clip(parameters, recipe.max_gradient_norm)
        optimiser.step()
        optimiser.zero_grad()
        after_step(step)
    module.eval()


def _optimiser(parameters: Sequence[Tensor], recipe: Recipe) -> torch.optim.Optimizer:
    if recipe.optimiser == "adam":
        return torch.optim.Adam(parameters, recipe.rate, fused=True)
    nesterov = recipe.momentum > 0
    return torch.optim.SGD(parameters, recipe.rate, recipe.momentum, nesterov=nesterov, fused=True)


def _clip(parameters: Sequence[Tensor], limit: float) -> None:
    if not parameters[0].is_cpu:
        nn.utils.clip_grad_norm_(parameters, limit)
        return
    # On a CPU a dot product is several times faster than a norm, and looking at the result
    # costs no wait, so the usual step, which needs no clipping, skips a pass over memory.
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    flat = [gradient.as_strided((gradient.numel(),), (1,)) for gradient in gradients]
    norm = sum(float(values.dot(values)) for values in flat) ** 0.5
    if norm > limit:
        torch._foreach_mul_(gradients, limit / norm)
