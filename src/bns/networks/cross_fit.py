"""Fits a patch head to cached features, and cross-validates it in the same work."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import cycle

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from bns.core.spill import release
from bns.networks.patch_head import MEMBERS, PatchHead
from bns.training.batches import batches
from bns.training.fit import fit
from bns.training.hardware import mixed_precision
from bns.training.objective import are_right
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
    seen_N: Tensor,
    recipe: Recipe,
    report: Callable[[float], None],
    mirrored: Sequence[Tensor] = (),
) -> Tensor:
    """Trains on from the head's present weights, and gives each image's out-of-fold logits.

    `seen_N` marks the images that have shaped those weights. `mirrored` has the features of other
    views of the same images, which only teach. All the tensors are on the CPU.
    """
    # An exemplar that is answered right asks for its present answer. Fitting its label again would
    # overfit it, and undo what the images that are gone have taught.
    settled_N = seen_N
    if seen_N.any():
        logits_NC = over_rows(lambda x: head.eval()(x.to(head.bias.device)), features_NF)
        settled_N = seen_N & torch.from_numpy(are_right(logits_NC.numpy(), targets_N.numpy()))
    views = features_NF, *mirrored
    pooled_MF = over_rows(torch.clone, *(x[:, : head.pooled.in_features] for x in views))
    facts = (torch.cat([x_N] * len(views)) for x_N in (targets_N, folds_N, settled_N))
    pooled_NC = _fit_pooled(head, pooled_MF, *facts)[: len(folds_N)]
    _fit_members(head, views, targets_N, folds_N, settled_N, recipe, report)
    return pooled_NC + _members(head, features_NF)[torch.arange(len(folds_N)), folds_N]


@torch.no_grad()
def over_rows(function: Callable[[Tensor], Tensor], *features: Tensor) -> Tensor:
    """In fp32, and a few rows at a time, since the features may lie on disk."""
    pieces = []
    for piece in (piece for x_NF in features for piece in x_NF.split(_CHUNK)):
        pieces.append(function(piece.float()).float().cpu())
        release()
    return torch.cat(pieces)


@torch.no_grad()
def _fit_pooled(
    head: PatchHead, pooled_NF: Tensor, targets_N: Tensor, folds_N: Tensor, settled_N: Tensor
) -> Tensor:
    """Ridge regression on what the present weights leave unexplained."""
    layer = head.pooled
    start_NC = pooled_NF @ layer.weight.cpu().T + layer.bias.cpu()
    if multi_label := targets_N.ndim == 2:  # Yes leads no by as much as a class leads another.
        residuals_NC = _RIDGE_LOGIT * (2 * targets_N - 1) - start_NC
    else:
        residuals_NC = _RIDGE_LOGIT * one_hot(targets_N, start_NC.shape[1]) - start_NC
    residuals_NC[settled_N] = 0

    def solve(rows_N: Tensor) -> tuple[Tensor, Tensor]:
        x_RF, y_RC, targets_R = pooled_NF[rows_N], residuals_NC[rows_N], targets_N[rows_N]
        variance_F = x_RF.var(0, correction=0)
        # One image's worth of the usual variance, as few images can make a feature seem constant.
        scale_F = ((variance_F + variance_F.mean() / len(x_RF)) * len(variance_F) + 1e-6).sqrt()
        # Halfway to equal classes. All the way would cost accuracy, and find no more rare images.
        weights_R = (
            torch.ones(len(x_RF)) if multi_label else targets_R.bincount().rsqrt()[targets_R]
        )
        shares_R = normalize(weights_R, p=1, dim=0)
        mean_F, mean_C = shares_R @ x_RF, shares_R @ y_RC
        roots_R1 = (shares_R[:, None] * len(x_RF)).sqrt()
        x_RF = x_RF.sub_(mean_F).div_(scale_F).mul_(roots_R1)
        weight_CF = _ridge(x_RF, (y_RC - mean_C) * roots_R1).T / scale_F
        return weight_CF, mean_C - weight_CF @ mean_F

    logits_NC = start_NC.clone()
    for out_N in (folds_N == fold for fold in range(MEMBERS)):
        if out_N.any() and not out_N.all():
            weight_CF, bias_C = solve(~out_N)
            logits_NC[out_N] += pooled_NF[out_N] @ weight_CF.T + bias_C
    for parameter, change in zip(layer.parameters(), solve(folds_N >= 0), strict=True):
        parameter.add_(change.to(parameter.device))
    return logits_NC


def _ridge(x_NF: Tensor, y_NC: Tensor) -> Tensor:
    """By the smaller Gram matrix. scikit-learn's would take longer to import than to run."""
    dual = len(x_NF) <= x_NF.shape[1]
    gram = x_NF @ x_NF.T if dual else x_NF.T @ x_NF
    gram.diagonal().add_(_PENALTY)
    return (
        x_NF.T @ torch.linalg.solve(gram, y_NC) if dual else torch.linalg.solve(gram, x_NF.T @ y_NC)
    )


def _members(head: PatchHead, features_NF: Tensor) -> Tensor:
    with mixed_precision(device := head.weight.device):
        return over_rows(lambda x: head.eval().members(x.to(device)), features_NF)


def _fit_members(
    head: PatchHead,
    views: Sequence[Tensor],
    targets_N: Tensor,
    folds_N: Tensor,
    settled_N: Tensor,
    recipe: Recipe,
    report: Callable[[float], None],
) -> None:
    device, rows_N = head.weight.device, torch.arange(len(targets_N))
    teaches_NM = folds_N[:, None] != torch.arange(MEMBERS)
    multi_label = targets_N.ndim == 2

    def as_choices(logits_NMC: Tensor) -> Tensor:
        """(images, members, choices, options): one among classes, or a yes or no for each."""
        if multi_label:
            return torch.stack([torch.zeros_like(logits_NMC), logits_NMC], 3)
        return logits_NMC[:, :, None]

    labels_NKO = one_hot(targets_N.view(len(rows_N), -1), 2 if multi_label else len(head.bias))
    # The logit adjustment of Menon et al. (2021) makes every class as likely as any. Weighting a
    # rare class would not, once its few images are all answered right.
    offsets_MKO = torch.tensordot(teaches_NM.T.float(), labels_NKO.float(), 1).clamp_min(1).log()
    wanted_NMKO = labels_NKO[:, None].float().repeat(1, MEMBERS, 1, 1)
    if settled_N.any():
        present_NMKO = as_choices(_members(head, views[0])[settled_N]) + offsets_MKO
        is_new_KO = labels_NKO[settled_N].sum(0) == 0
        wanted_NMKO[settled_N] = present_NMKO.masked_fill(is_new_KO, -math.inf).softmax(3)

    in_turn = cycle(views)

    def loss(rows_B: Tensor, _: Tensor) -> Tensor:
        logits_BMC = head.members(next(in_turn)[rows_B].to(device).float()).float()
        release()
        log_p_BMKO = (as_choices(logits_BMC) + offsets_MKO.to(device)).log_softmax(3)
        wanted_BMKO = wanted_NMKO[rows_B] * teaches_NM[rows_B, :, None, None]
        return -(wanted_BMKO.to(device) * log_p_BMKO).sum() / len(rows_B)

    # Clipping them together would tell each member something of the fold that it leaves out.
    recipe, steps = replace(recipe, max_gradient_norm=math.inf), recipe.steps(len(rows_N))
    stream = batches(lambda epoch: rows_N, targets_N, recipe)
    head.pooled.requires_grad_(False)
    fit(
        head,
        stream,
        recipe,
        steps,
        loss=loss,
        after_step=lambda step: report((step + 1) / steps),
    )
