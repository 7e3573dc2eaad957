"""`explain`: where in an image the evidence for a class lies.

A place counts by how much its features, in what they differ from the image's usual ones, raise the
class's log-odds: their product with the gradient, as in HiResCAM (Draelos and Carin, 2020). Places
are wider than a small defect, so the same product for single pixels sharpens the map, as in Guided
Grad-CAM (Selvaraju et al., 2017).
"""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter, zoom
from torch import Tensor

from bns.core.route import Route
from bns.data import Batch
from bns.networks.decision import decide
from bns.networks.network import Network
from bns.networks.patch_head import PatchHead, read
from bns.results import Explanation
from bns.training.batches import as_input
from bns.training.hardware import computing
from bns.training.objective import Floats

_COARSEST = 4
"""The fewest places across that make a map."""
_PLACE_BLUR, _PIXEL_BLUR, _SURROUNDINGS = 0.7, 2, 10
"""Gaussian widths, in places and in pixels. One place or pixel alone is noisy."""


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
    outputs = [image_1CHW.requires_grad_()]
    for position in network.positions:
        outputs.append(position(outputs[-1]))
    features = read(*(outputs[depth + 1] for depth in head.reads), outputs[-1])
    logits_C = network.head(features)[0]
    # A patch head's own input, or the last layer that is a map. Of dense layers, only the image is.
    start = features if head.reads else [x for x in outputs[:-1] if _side(x) >= _COARSEST][-1]

    decided = decide(head, logits_C.detach().cpu().numpy()[None])
    likeliest = int((decided.probabilities_NC[0] + decided.chosen_NC[0]).argmax())
    column = likeliest if label is None else head.classes.index(label)
    others = torch.arange(len(logits_C), device=logits_C.device) != column
    odds = logits_C[column] - (0 if head.multi_label else logits_C[others].logsumexp(0))
    gradient, pixel_gradient = torch.autograd.grad(odds, (start, image_1CHW))
    x_LF, gradient_LF = _places(network, (start.detach(), gradient))
    evidence_L = (gradient_LF * (x_LF - x_LF.mean(0))).sum(1)
    arrays = (x.detach().cpu().numpy() for x in (evidence_L, image_1CHW[0], pixel_gradient[0]))
    return head.classes[column], float(decided.probabilities_NC[0, column]), _as_map(*arrays)


def _side(x: Tensor) -> int:
    return {4: x.shape[-1], 3: math.isqrt(x.shape[1])}.get(x.ndim, 0)


def _places(network: Network, tensors: Iterable[Tensor]) -> Iterator[Tensor]:
    """Each as (places, features)."""
    for x in tensors:
        if isinstance(head := network.head, PatchHead):
            yield x[0, head.pooled.in_features :].view(-1, head.hidden.in_features)
        else:  # A ViT's class token and registers come before its patches.
            yield x[0].flatten(1).T if x.ndim == 4 else x[0, -(_side(x) ** 2) :]


def _as_map(evidence_L: Floats, image_CHW: Floats, gradient_CHW: Floats) -> NDArray[np.float32]:
    """From 0 to 1, at the image's size: the geometric mean of the places' and the pixels' parts."""
    side, size = math.isqrt(len(evidence_L)), image_CHW.shape[-1]
    places_YX = gaussian_filter(evidence_L.reshape(side, side), _PLACE_BLUR)
    places_YX -= min(0, np.median(places_YX))  # Where all speak against, some still do so least.
    places_HW = zoom(places_YX, size / side, order=1, mode="nearest", grid_mode=True).clip(0)
    detail_CHW = image_CHW - gaussian_filter(image_CHW, _SURROUNDINGS, axes=(1, 2))
    pixels_HW = gaussian_filter(np.abs((gradient_CHW * detail_CHW).sum(0)), _PIXEL_BLUR)
    heat_HW = np.sqrt(places_HW * pixels_HW)
    return np.asarray(heat_HW / (heat_HW.max() or 1), np.float32)
