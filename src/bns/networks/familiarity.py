"""How like a task's own images an image is, from the features that its head is given.

The task's features lie near a plane of few dimensions, and other images' lie off it. The distance
from that plane (the residual of PCA) needs no image's features to be kept, and finds more strange
images than the distance to the nearest images does.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import normalize

from bns.core.route import Arrays

IMAGES = 512
"""Of each side: enough to place the plane, and the 5% mark."""
FOLDS = 5
_DIRECTIONS, _IMAGES_PER_DIRECTION = 16, 4
"""More directions gain nothing, and as many as there are images would give those images back."""
_QUANTILES, _FEWEST_IMAGES = 128, 4
_ENOUGH_HELD_OUT = 100
"""Then the scale rests on these alone, as a trained trunk draws its training images together."""


class Familiarity(nn.Module):
    """From a trunk's output to the share of the task's unseen images that lie further out."""

    mean_F: Tensor
    directions_KF: Tensor
    quantiles_Q: Tensor
    bandwidth: Tensor

    def __init__(self, arrays: Arrays) -> None:
        super().__init__()
        for name in "mean_F", "directions_KF", "quantiles_Q", "bandwidth":
            stored = arrays[name.partition("_")[0]]
            self.register_buffer(name, torch.tensor(stored, dtype=torch.float32))

    def forward(self, features: Tensor) -> Tensor:
        """(images, ...) to (images,)."""
        distances_N = _distances(features.flatten(1), self.mean_F, self.directions_KF)
        return ((self.quantiles_Q - distances_N[:, None]) / self.bandwidth).sigmoid().mean(1)


def fit_familiarity(train_NF: Tensor, folds_N: NDArray[np.int64], held_MF: Tensor) -> Arrays | None:
    """None if there are too few images. Each distance is from a plane that left that image out."""
    train_NF, held_MF = train_NF.float().cpu(), held_MF.float().cpu()
    if len(train_NF) < _FEWEST_IMAGES or not train_NF.isfinite().all():
        return None
    rank = min(_DIRECTIONS, len(train_NF) // _IMAGES_PER_DIRECTION - 1)
    mean_F, directions_KF = _plane(train_NF, rank)
    pieces = [_distances(held_MF, mean_F, directions_KF)]
    for fold in np.unique(folds_N) if len(held_MF) < _ENOUGH_HELD_OUT else ():
        if not (out_N := torch.from_numpy(folds_N == fold)).all():
            pieces.append(_distances(train_NF[out_N], *_plane(train_NF[~out_N], rank)))
    distances_N = torch.cat(pieces).numpy()
    if len(distances_N) < _FEWEST_IMAGES:
        return None
    # The k-th of n distances has k / (n + 1) of new ones under it. Smoothing widens the scale by
    # about as much as few images leave it in doubt, and lets the score fall to 0 beyond them.
    levels_Q = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
    bandwidth = max(distances_N.std(ddof=1) / len(distances_N) ** 0.5, 1e-4)
    return {
        "mean": mean_F.numpy(),
        "directions": directions_KF.half().numpy(),
        "quantiles": np.quantile(distances_N, levels_Q, method="weibull").astype(np.float32),
        "bandwidth": np.array([bandwidth], np.float32),
    }


def _plane(features_NF: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """The mean and the principal directions. One direction is always there, if only of zeros."""
    x_NF = normalize(features_NF)
    mean_F = x_NF.mean(0)
    x_NF = x_NF - mean_F
    values_N, vectors_NN = torch.linalg.eigh((x_NF @ x_NF.T).double())
    kept = values_N.argsort(descending=True)[:rank]
    kept = kept[values_N[kept] > 1e-6]
    directions_KF = normalize(vectors_NN[:, kept].T.float() @ x_NF)
    return mean_F, directions_KF if len(kept) else torch.zeros(1, len(mean_F))


def _distances(features_NF: Tensor, mean_F: Tensor, directions_KF: Tensor) -> Tensor:
    x_NF = normalize(features_NF) - mean_F
    return (x_NF - x_NF @ directions_KF.T @ directions_KF).square().sum(1).sqrt()
