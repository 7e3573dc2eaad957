"""`explain`: where in an image the evidence for a class lies.

A place counts by how much its features, in what they differ from the image's usual ones, raise the
class's log-odds: their product with the gradient, as in HiResCAM (Draelos and Carin, 2020).
"""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from bns.core.route import Route
from bns.data import Batch
from bns.networks.decision import decide
from bns.networks.network import Network
from bns.networks.patch_head import PatchHead, read
from bns.results import Explanation
from bns.training.batches import as_input
from bns.training.hardware import computing

_COARSEST = 4
"""The fewest places across that make a map."""


def explain(
    route: Route, network: Network, batch: Batch, label: str | None, device: torch.device
) -> Iterator[Explanation]:
    """Of each image's own answer, unless a class is given as `label`."""
    for path, pixels, error in zip(batch.names, batch.pixels, batch.errors, strict=True):
        if error:
            yield Explanation(path=path, error=error)
        else:
            image_1CHW = as_input(torch.tensor(pixels[None], device=device))
            name, probability, heat_HW = _heat_map(route, network, image_1CHW, label)
            yield Explanation(path=path, label=name, probability=probability, heat=heat_HW)


@computing()
@torch.enable_grad()
def _heat_map(
    route: Route, network: Network, image_1CHW: Tensor, label: str | None
) -> tuple[str, float, NDArray[np.float32]]:
    head = route.head
    with torch.no_grad():
        outputs = [image_1CHW]
        for position in network.positions:
            outputs.append(position(outputs[-1]))
    if isinstance(network.head, PatchHead):
        start = read(*(outputs[depth + 1] for depth in head.reads), outputs[-1]).requires_grad_()
        logits_C = network.head(start)[0]
    else:  # The last layer that is still a map. For dense layers, that is the image itself.
        depth = max(d for d, x in enumerate(outputs[:-1]) if _side(x) >= _COARSEST)
        start = outputs[depth].requires_grad_()
        logits_C = network.after(depth)(start.clone())[0]

    decided = decide(head, logits_C.detach().cpu().numpy()[None])
    likeliest = int((decided.probabilities_NC[0] + decided.chosen_NC[0]).argmax())
    column = likeliest if label is None else head.classes.index(label)
    others = torch.arange(len(logits_C), device=logits_C.device) != column
    odds = logits_C[column] - (0 if head.multi_label else logits_C[others].logsumexp(0))
    x_LF, gradient_LF = _places(network, (start.detach(), *torch.autograd.grad(odds, start)))
    evidence_L = (gradient_LF * (x_LF - x_LF.mean(0))).sum(1)
    probability = float(decided.probabilities_NC[0, column])
    return head.classes[column], probability, _as_map(evidence_L, image_1CHW.shape[-1])


def _side(x: Tensor) -> int:
    return {4: x.shape[-1], 3: math.isqrt(x.shape[1])}.get(x.ndim, 0)


def _places(network: Network, tensors: Iterable[Tensor]) -> Iterator[Tensor]:
    """Each as (places, features)."""
    for x in tensors:
        if isinstance(head := network.head, PatchHead):
            yield x[0, head.pooled.in_features :].view(-1, head.hidden.in_features)
        else:  # A ViT's class token and registers come before its patches.
            yield x[0].flatten(1).T if x.ndim == 4 else x[0, -(_side(x) ** 2) :]


def _as_map(evidence_L: Tensor, size: int) -> NDArray[np.float32]:
    """From 0 to 1, at the network's image size. One place alone is noisy, so neighbours count."""
    side = math.isqrt(len(evidence_L))
    grid_11YX = evidence_L.view(1, 1, side, side)
    grid_11YX = grid_11YX + avg_pool2d(grid_11YX, 3, stride=1, padding=1)
    heat_HW = interpolate(grid_11YX, size, mode="bicubic")[0, 0].clamp_min(0)
    return (heat_HW / heat_HW.max().clamp_min(1e-12)).cpu().numpy()
