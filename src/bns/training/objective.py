"""What a task is trained for and judged by: class prior, loss, per-image cost and calibration."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize, minimize_scalar
from scipy.special import expit, log_softmax, softmax
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from bns.core.images import Images
from bns.core.label_sets import multi_hot

Flags = NDArray[np.bool_]
Floats = NDArray[np.floating]
Targets = NDArray[np.int64]

_RARE = 0.5
"""A class with less than this part of an even share is weighted up to it, so that ignoring the
class never pays."""
_TOTAL_BOOST = 10
"""Divided among the rare classes: weighting up a whole long tail costs too much accuracy."""


@dataclass(frozen=True, eq=False)
class Objective:
    """One label for each image."""

    multi_label: ClassVar[bool] = False
    classes: tuple[str, ...]
    boosts_C: Floats
    """How much an image of each class counts when a network is judged. Most count once."""
    weights_C: Floats
    """The same in training, where an exemplar also stands for the images that were not kept."""

    @staticmethod
    def of(
        classes: Sequence[str],
        at_hand: Iterable[str],
        ever: Iterable[str] | None = None,
        multi_label: bool = False,
    ) -> "Objective":
        """From the labels of the training images, and of all that the task has ever trained on."""
        if multi_label:
            return MultiLabel(tuple(classes), *np.ones((2, len(classes))))
        kept = Counter(at_hand)
        seen = kept if ever is None else Counter(ever)
        kept_C, seen_C = (np.array([max(1, one[name]) for name in classes]) for one in (kept, seen))
        shortfall_C = _RARE * seen_C.mean() / seen_C
        boosts_C = shortfall_C.clip(1, 1 + _TOTAL_BOOST / max(1, (shortfall_C > 1).sum()))
        stands_for_C = seen_C / kept_C * (kept_C.sum() / seen_C.sum())
        return Objective(tuple(classes), boosts_C, boosts_C * stands_for_C)

    def targets(self, images: Images) -> Targets:
        return images.targets(self.classes)

    def counts(self, targets_N: Targets) -> Targets:
        """How many images each class has."""
        return np.bincount(targets_N, minlength=len(self.classes))

    def mistakes(self, logits_NC: Floats, targets_N: Targets) -> float:
        """How many, each by its class's weight."""
        return float(self.boosts_C[targets_N[~are_right(logits_NC, targets_N)]].sum())

    def image_weights(self, targets_N: Targets) -> Floats:
        """With a mean of one."""
        weights_N = self.boosts_C[targets_N]
        return weights_N * len(weights_N) / (weights_N.sum() or 1)

    def costs(self, logits_NC: Floats, targets_N: Targets, temperature: float) -> Floats:
        """Per image: the mean of its error and its Brier score, times its weight.

        Errors alone are too coarse to rank by, and one outlier can decide a log loss.
        """
        residual_NC = softmax(logits_NC.astype(np.float64) / temperature, axis=1)
        residual_NC[np.arange(len(targets_N)), targets_N] -= 1
        costs_N = (np.square(residual_NC).sum(1) / 2 + (logits_NC.argmax(1) != targets_N)) / 2
        # A training that diverged costs the most.
        return np.nan_to_num(costs_N, nan=1.0) * self.image_weights(targets_N)

    def lifts(self, logits_NC: Floats, targets_N: Targets) -> Floats:
        """For each rare class's logit: most of what it lacks beside the usual image's class.

        Training can answer its few images rightly, and still leave it too little room for others.
        """
        bias_C = class_bias(logits_NC, targets_N)
        usual = bias_C[targets_N].sum() / max(1, len(targets_N))
        return ((usual - bias_C).clip(0) * (1 - 1 / self.boosts_C)).astype(np.float32)

    def level(self, logits_NC: Floats, targets_N: Targets) -> float:
        """The mean cost, once calibrated."""
        return mean_cost(self.costs(logits_NC, targets_N, self.calibrate(logits_NC, targets_N)))

    def calibrate(self, logits_NC: Floats, targets_N: Targets) -> float:
        """The temperature that fits best, after Guo et al. (2017).

        Two priors, each worth half an image, keep a few images from deciding it: they soften the
        targets, and pull the temperature towards one.
        """
        prior = 0.5 / (len(targets_N) + 1)
        logits_NC = logits_NC.astype(np.float64)
        if not (len(targets_N) and np.isfinite(logits_NC).all()):
            return 1.0

        def loss(log_temperature: float) -> float:
            log_p = log_softmax(logits_NC / np.exp(log_temperature), axis=1)
            fit = (1 - prior) * log_p[np.arange(len(log_p)), targets_N].mean()
            return prior * (log_temperature**2 - log_p.mean()) - fit

        return float(np.exp(minimize_scalar(loss, bounds=(-2.0, 2.0), method="bounded").x))


class MultiLabel(Objective):
    """Any number of labels for each image. Its targets are (images, classes), of 0 and 1.

    Each class is a task of two classes, no and yes, so its costs and calibration are those tasks'.
    """

    multi_label = True

    def targets(self, images: Images) -> Targets:
        return multi_hot(images.labels, self.classes).astype(np.int64)

    def counts(self, targets_N: Targets) -> Targets:
        return targets_N.sum(0)

    def mistakes(self, logits_NC: Floats, targets_N: Targets) -> float:
        return float(((logits_NC > 0) != targets_N).sum())

    def image_weights(self, targets_N: Targets) -> Floats:
        return np.ones(len(targets_N))

    def costs(self, logits_NC: Floats, targets_N: Targets, temperature: float) -> Floats:
        costs_M = _YES_OR_NO.costs(_as_pairs(logits_NC), targets_N.ravel(), temperature)
        return costs_M.reshape(targets_N.shape).mean(1)

    def calibrate(self, logits_NC: Floats, targets_N: Targets) -> float:
        return _YES_OR_NO.calibrate(_as_pairs(logits_NC), targets_N.ravel())


_YES_OR_NO = Objective(("no", "yes"), np.ones(2), np.ones(2))


def _as_pairs(logits_NC: Floats) -> Floats:
    return np.stack([np.zeros(logits_NC.size), logits_NC.ravel()], 1)


def mean_cost(costs_N: Floats) -> float:
    """With half a mistake added: differences far below one say nothing."""
    return float(costs_N.sum() + 0.5) / max(1, len(costs_N))


def are_right(logits_NC: Floats, targets_N: Targets) -> Flags:
    if targets_N.ndim == 2:
        return np.asarray(((logits_NC > 0) == targets_N).all(1))
    return np.asarray(logits_NC.argmax(1) == targets_N)


def platt_scaling(logits_N: Floats, targets_N: Targets) -> tuple[float, float]:
    """The slope and intercept that calibrate one label. A prior keeps them near 1 and 0."""
    logits_N = logits_N.astype(np.float64)

    def loss(values: Floats) -> tuple[float, Floats]:
        scaled_N = np.exp(values[0]) * logits_N
        z_N = scaled_N + values[1]
        errors_N = expit(z_N) - targets_N
        fit = (np.logaddexp(0, z_N) - targets_N * z_N).sum()
        return fit + values @ values / 2, np.array([errors_N @ scaled_N, errors_N.sum()]) + values

    found = minimize(loss, np.zeros(2), jac=True, method="L-BFGS-B", bounds=[(-3, 3), (-20, 20)]).x
    return float(np.exp(found[0])), float(found[1])


def class_bias(logits_NC: Floats, targets_N: Targets) -> Floats:
    """How far each class is favoured: what a logistic fit would take from its logit, if all classes
    were equally common. One without images has 0.

    Mean logits would not tell, since those far from any boundary move freely from fit to fit.
    """
    bias_C = np.zeros(logits_NC.shape[1], np.float32)
    present, targets_N, counts_P = np.unique(targets_N, return_inverse=True, return_counts=True)
    if len(present) < 2:
        return bias_C
    logits_NP = logits_NC[:, present].astype(np.float64)
    weights_N, rows_N = counts_P.mean() / counts_P[targets_N], np.arange(len(targets_N))

    def loss(values: Floats) -> tuple[float, Floats]:
        """Of the biases and then a scale's logarithm. The prior is worth half an image."""
        scale = np.exp(values[-1])
        log_p_NP = log_softmax(shifted_NP := scale * (logits_NP - values[:-1]), axis=1)
        slopes_NP = np.exp(log_p_NP)
        slopes_NP[rows_N, targets_N] -= 1
        slopes_NP *= weights_N[:, None]
        gradient = np.append(-scale * slopes_NP.sum(0), (slopes_NP * shifted_NP).sum())
        return values @ values / 4 - weights_N @ log_p_NP[rows_N, targets_N], gradient + values / 2

    bias_C[present] = minimize(loss, np.zeros(len(present) + 1), jac=True, method="L-BFGS-B").x[:-1]
    return bias_C


def logit_scale(logits_NC: Floats) -> float:
    """How far apart a network's logits lie. A longer training spreads them."""
    return float(logits_NC.std(1).sum() / max(1, len(logits_NC))) or 1.0


def weighted_cross_entropy(
    logits_BC: Tensor, targets_B: Tensor, weights_C: Tensor, smoothing: float
) -> Tensor:
    if targets_B.ndim == 2:  # Several labels. Their sum has a gradient as large as one softmax's.
        smoothed_BC = targets_B * (1 - smoothing / 2) + smoothing / 4
        total = binary_cross_entropy_with_logits(logits_BC.float(), smoothed_BC, reduction="sum")
        return total / len(targets_B)
    if logits_BC.is_cpu:
        return cross_entropy(logits_BC, targets_B, weights_C, label_smoothing=smoothing)
    return _without_waiting(logits_BC, targets_B, weights_C, smoothing)


def _without_waiting(
    logits_BC: Tensor, targets_B: Tensor, weights_C: Tensor, smoothing: float
) -> Tensor:
    """With weights and smoothing, PyTorch's own mean waits for the device, so no graph holds it."""
    total = cross_entropy(
        logits_BC, targets_B, weights_C, reduction="sum", label_smoothing=smoothing
    )
    return total / weights_C.gather(0, targets_B).sum()
