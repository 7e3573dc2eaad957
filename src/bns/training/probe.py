"""Linear classifiers on fixed features."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

_RIDGE_PENALTIES = (0.01, 0.1, 1.0)
"""All penalties here are for features scaled to a mean squared length of one."""


def leave_one_out_accuracy(features_NF: Tensor, targets_N: Tensor) -> float:
    """Of a ridge classifier, in closed form: how well features suit a task, from few images."""
    x_NF = _centred(features_NF.cpu().double())[0]
    targets_N = targets_N.cpu()
    y_NC = one_hot(targets_N).double()
    # The added constant is an intercept that the penalty barely touches.
    values_N, vectors_NN = torch.linalg.eigh(x_NF @ x_NF.T + 1)
    accuracies = []
    for penalty in _RIDGE_PENALTIES:
        inverse_NN = (vectors_NN / (values_N + penalty)) @ vectors_NN.T
        left_out_NC = y_NC - (inverse_NN @ y_NC) / inverse_NN.diagonal()[:, None]
        accuracies.append(float((left_out_NC.argmax(1) == targets_N).double().mean()))
    return max(accuracies)


def fit_head(
    head: nn.Linear,
    features_NF: Tensor,
    targets_N: Tensor,
    weights_C: Tensor,
    penalty: float,
    margins_C: Tensor | None = None,
) -> None:
    """Logistic regression, penalised for leaving the head's present weights.

    A class must lead by its multiple in `margins_C`. That moves the boundary away from it even
    where every training image is answered right, which a weight hardly does.
    """
    margins_C = torch.ones_like(weights_C) if margins_C is None else margins_C
    features_NF = features_NF.float()
    x_NF, mean_F, scale = _centred(features_NF)
    with torch.no_grad():
        start_NC = head(features_NF)
    change_CF = torch.zeros_like(head.weight, requires_grad=True)
    change_C = torch.zeros_like(head.bias, requires_grad=True)
    optimiser = torch.optim.LBFGS(
        [change_CF, change_C], max_iter=100, history_size=10, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        optimiser.zero_grad()
        logits_NC = (start_NC + x_NF @ change_CF.T + change_C) / margins_C[targets_N, None]
        # The weight makes up for the gradient that the division takes.
        loss = cross_entropy(logits_NC, targets_N, weights_C * margins_C)
        loss = loss + penalty * change_CF.square().sum() / len(x_NF)
        loss.backward()
        return loss.detach()

    optimiser.step(objective)
    with torch.no_grad():
        head.weight.add_(change_CF / scale)
        head.bias.add_(change_C - change_CF @ mean_F / scale)


def _centred(features_NF: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    mean_F = features_NF.mean(0)
    centred_NF = features_NF - mean_F
    scale = (torch.linalg.vector_norm(centred_NF) / len(centred_NF) ** 0.5).clamp_min(1e-6)
    return centred_NF.div_(scale), mean_F, scale
