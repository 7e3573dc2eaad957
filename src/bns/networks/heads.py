"""Heads: from a trunk's features to logits."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from bns.core.route import Head, Lookup
from bns.networks.patch_head import PatchHead, calibrated_arrays
from bns.networks.state import assign
from bns.training.objective import weighted_cross_entropy

_RIDGE_PENALTIES = (0.01, 0.1, 1.0)
"""All penalties here are for features scaled to a mean squared length of one."""


class LinearHead(nn.Linear):
    @staticmethod
    def load(head: Head, lookup: Lookup) -> "LinearHead":
        """With its calibration folded in."""
        stored = lookup(head.weights.digest)
        module = LinearHead(stored["weight"].shape[-1], len(head.classes), device="meta")
        return assign(module, calibrated_arrays(head, stored))

    @staticmethod
    def inherit(
        features: int, classes: Sequence[str], parent: Head | None, lookup: Lookup
    ) -> "LinearHead":
        """A class that the parent has too starts from the parent's row, and any other at zero."""
        arrays = {
            "weight": np.zeros((len(classes), features), np.float32),
            "bias": np.zeros(len(classes), np.float32),
        }
        if parent and not parent.reads:
            rows, old_rows = parent.shared_rows(classes)
            for name, stored in lookup(parent.weights.digest).items():
                arrays[name][rows] = stored[old_rows]
        return assign(LinearHead(features, len(classes), device="meta"), arrays)

    def fit(
        self,
        features_NF: Tensor,
        targets_N: Tensor,
        weights_C: Tensor,
        penalty: float,
        margins_C: Tensor,
    ) -> None:
        """Logistic regression, penalised for leaving the present weights.

        A class must lead by its multiple in `margins_C`. That moves the boundary away from it even
        where every training image is answered right, which a weight hardly does.
        """
        features_NF = features_NF.float()
        x_NF, mean_F, scale = _centred(features_NF)
        with torch.no_grad():
            start_NC = self(features_NF)
        change_CF = torch.zeros_like(self.weight, requires_grad=True)
        change_C = torch.zeros_like(self.bias, requires_grad=True)
        optimiser = torch.optim.LBFGS(
            [change_CF, change_C], max_iter=100, history_size=10, line_search_fn="strong_wolfe"
        )

        def objective() -> Tensor:
            optimiser.zero_grad()
            logits_NC = start_NC + x_NF @ change_CF.T + change_C
            if targets_N.ndim == 2:
                loss = weighted_cross_entropy(logits_NC, targets_N, weights_C, 0)
            else:  # The weight makes up for the gradient that the division takes.
                logits_NC = logits_NC / margins_C[targets_N, None]
                loss = cross_entropy(logits_NC, targets_N, weights_C * margins_C)
            loss = loss + penalty * change_CF.square().sum() / len(x_NF)
            loss.backward()
            return loss.detach()

        optimiser.step(objective)
        with torch.no_grad():
            self.weight.add_(change_CF / scale)
            self.bias.add_(change_C - change_CF @ mean_F / scale)


def load_head(head: Head, lookup: Lookup) -> LinearHead | PatchHead:
    return (PatchHead if head.reads else LinearHead).load(head, lookup).requires_grad_(False)


def leave_one_out(features_NF: Tensor, y_NC: Tensor, penalty: float) -> Tensor:
    """A ridge regression's answer to each row when fitted to the others, in closed form."""
    x_NF = _centred(features_NF.cpu().float())[0]
    # The added constant is an intercept that the penalty barely touches.
    kernel_NN = (x_NF @ x_NF.T).double() + 1 + penalty * torch.eye(len(x_NF))
    inverse_NN, y_NC = torch.linalg.inv(kernel_NN), y_NC.cpu().double()
    return y_NC - (inverse_NN @ y_NC) / inverse_NN.diagonal()[:, None]


def leave_one_out_accuracy(features_NF: Tensor, targets_N: Tensor) -> float:
    """Of a ridge classifier: how well features suit a task, from few images."""
    answers = (leave_one_out(features_NF, one_hot(targets_N), one) for one in _RIDGE_PENALTIES)
    return max(float((x_NC.argmax(1) == targets_N.cpu()).double().mean()) for x_NC in answers)


def ridge_margins(features_NF: Tensor, targets_N: Tensor, first: int) -> tuple[Tensor, Tensor]:
    """By how much each of the `first` images' own class leads, under a ridge classifier that is
    fitted to those alone, and under one that is fitted to all."""
    _, mean_F, scale = _centred(features_NF[:first].double())
    x_NF, y_NC = (features_NF - mean_F) / scale, one_hot(targets_N).double()
    kernel_NN = x_NF @ x_NF.T + 1

    def margins(n: int) -> Tensor:
        # The penalty is 1, so the dual weights are the residuals.
        fitted_NC = y_NC[:n] - torch.linalg.solve(kernel_NN[:n, :n] + torch.eye(n), y_NC[:n])
        fitted_KC, y_KC = fitted_NC[:first], y_NC[:first]
        return (fitted_KC * y_KC).sum(1) - fitted_KC.where(y_KC == 0, -1).amax(1)

    return margins(first), margins(len(x_NF))


def _centred(features_NF: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    mean_F = features_NF.mean(0)
    centred_NF = features_NF - mean_F
    scale = (torch.linalg.vector_norm(centred_NF) / len(centred_NF) ** 0.5).clamp_min(1e-6)
    return centred_NF.div_(scale), mean_F, scale
