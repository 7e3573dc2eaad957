"""Fits a patch head to cached features, and cross-validates it in the same work."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from sklearn.linear_model import Ridge
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from bns.core.spill import release
from bns.networks.patch_head import MEMBERS, PatchHead
from bns.training.batches import batches
from bns.training.budget import TimeLimited
from bns.training.fit import fit
from bns.training.hardware import mixed_precision
from bns.training.recipe import Recipe

_PENALTY = 0.1
"""For features of a mean squared length of one. From 0.003 to 0.3 it hardly matters."""
_RIDGE_LOGIT = 3.0
"""What the ridge aims at for the right class. It then has about the patch networks' say."""
_CHUNK = 16


def cross_fit(
    head: PatchHead,
    features_NF: Tensor,
    targets_N: Tensor,
    folds_N: Tensor,
    recipe: Recipe,
    report: Callable[[float], None],
) -> Tensor:
    """Trains on from the head's present weights, and gives each image's out-of-fold logits.

    All the tensors are on the CPU.
    """
    pooled_NF = over_rows(torch.clone, features_NF[:, : head.pooled.in_features])
    pooled_NC = _fit_pooled(head, pooled_NF, targets_N, folds_N)
    _fit_members(head, features_NF, targets_N, folds_N, recipe, report)
    device = head.weight.device
    with mixed_precision(device):
        members_NMC = over_rows(lambda x: head.members(x.to(device)), features_NF)
    return pooled_NC + members_NMC[torch.arange(len(folds_N)), folds_N]


@torch.no_grad()
def over_rows(function: Callable[[Tensor], Tensor], features_NF: Tensor) -> Tensor:
    """In fp32, and a few rows at a time, since the features may lie on disk."""
    pieces = []
    for piece in features_NF.split(_CHUNK):
        pieces.append(function(piece.float()).float().cpu())
        release()
    return torch.cat(pieces)


@torch.no_grad()
def _fit_pooled(head: PatchHead, pooled_NF: Tensor, targets_N: Tensor, folds_N: Tensor) -> Tensor:
    """Ridge regression on what the present weights leave unexplained."""
    layer = head.pooled
    start_NC = pooled_NF @ layer.weight.cpu().T + layer.bias.cpu()
    residuals_NC = _RIDGE_LOGIT * one_hot(targets_N, start_NC.shape[1]) - start_NC

    def solve(rows_N: Tensor) -> tuple[Tensor, Tensor]:
        x_RF = pooled_NF[rows_N]
        variance_F = x_RF.var(0, correction=0)
        # One image's worth of the usual variance, as few images can make a feature seem constant.
        scale_F = ((variance_F + variance_F.mean() / len(x_RF)) * len(variance_F) + 1e-6).sqrt()
        ridge = Ridge(_PENALTY, solver="cholesky", copy_X=False)
        ridge.fit(x_RF.div_(scale_F).numpy(), residuals_NC[rows_N].numpy())
        return torch.tensor(ridge.coef_) / scale_F, torch.tensor(np.asarray(ridge.intercept_))

    logits_NC = start_NC.clone()
    for fold in folds_N.unique():
        weight_CF, bias_C = solve(folds_N != fold)
        logits_NC[folds_N == fold] += pooled_NF[folds_N == fold] @ weight_CF.T + bias_C
    for parameter, change in zip(layer.parameters(), solve(folds_N >= 0), strict=True):
        parameter.add_(change.to(parameter.device))
    return logits_NC


def _fit_members(
    head: PatchHead,
    features_NF: Tensor,
    targets_N: Tensor,
    folds_N: Tensor,
    recipe: Recipe,
    report: Callable[[float], None],
) -> None:
    """With the logit adjustment of Menon et al. (2021), which makes every class as likely as any.

    Weighting a rare class would not, once its few images are all answered right.
    """
    device, rows_N = head.weight.device, torch.arange(len(targets_N))
    teaches_NM = folds_N[:, None] != torch.arange(MEMBERS)
    counts_MC = teaches_NM.T.float() @ one_hot(targets_N, len(head.bias)).float()
    offsets_MC = counts_MC.clamp_min(1).log().to(device)

    def loss(rows_B: Tensor, targets_B: Tensor) -> Tensor:
        logits_BMC = head.members(features_NF[rows_B].to(device).float()).float() + offsets_MC
        release()
        targets_BM = targets_B.to(device)[:, None].expand(-1, MEMBERS)
        losses_BM = cross_entropy(logits_BMC.transpose(1, 2), targets_BM, reduction="none")
        return (losses_BM * teaches_NM[rows_B].to(device)).sum() / len(rows_B)

    # Clipping them together would tell each member something of the fold that it leaves out.
    recipe, steps = replace(recipe, max_gradient_norm=math.inf), recipe.steps(len(rows_N))
    stream = batches(lambda epoch: rows_N, targets_N, recipe)
    head.pooled.requires_grad_(False)
    fit(
        head,
        recipe.in_time(stream) if isinstance(recipe, TimeLimited) else stream,
        recipe,
        steps,
        loss=loss,
        after_step=lambda step: report((step + 1) / steps),
    )
