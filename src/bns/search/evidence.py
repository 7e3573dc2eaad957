"""Judges networks on held-out images, of which there may be only twenty."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax, stdtr

Floats = NDArray[np.floating]
Targets = NDArray[np.int64]


def best_temperature(logits_NC: Floats, targets_N: Targets) -> float:
    """Targets are softened by half an image, or a faultless sample would call for certainty."""
    count = len(targets_N)
    doubt = 0.5 / (count + 1)
    logits_NC = logits_NC.astype(np.float64)

    def loss(log_temperature: float) -> float:
        log_p = log_softmax(logits_NC / np.exp(log_temperature), axis=1)
        return -(1 - doubt) * log_p[np.arange(count), targets_N].mean() - doubt * log_p.mean()

    return float(np.exp(minimize_scalar(loss, bounds=(-2.0, 2.0), method="bounded").x))


def as_bold_as(logits_NC: Floats, other_MC: Floats) -> Floats:
    """Scaled so that the first answer leads the second by as much as in the other's, on average.

    A network that has had more images and steps is bolder, and needs a higher temperature.
    """

    def lead(x_NC: Floats) -> float:
        return max(1e-6, float(np.diff(np.sort(x_NC)[:, -2:]).mean()))

    return logits_NC * (lead(other_MC) / lead(logits_NC))


def costs(logits_NC: Floats, targets_N: Targets, temperature: float | None = None) -> Floats:
    """Per image, in [0, 1]: the mean of its error and its calibrated Brier score.

    Errors alone are too coarse to rank by, and one outlier can decide a log loss.
    """
    if not np.isfinite(logits_NC).all():
        return np.ones(len(targets_N))
    temperature = temperature or best_temperature(logits_NC, targets_N)
    residual_NC = softmax(logits_NC.astype(np.float64) / temperature, axis=1)
    residual_NC[np.arange(len(targets_N)), targets_N] -= 1
    brier_N = np.square(residual_NC).sum(1) / 2
    return (brier_N + (logits_NC.argmax(1) != targets_N)) / 2


def standard_error(differences_N: Floats) -> float:
    return float(differences_N.std() / np.sqrt(max(1, len(differences_N) - 1)))


def chance_of_no_gain(gains_N: Floats) -> float:
    """The p-value of a one-sided paired t-test."""
    if len(gains_N) < 2:
        return 1.0
    return float(stdtr(len(gains_N) - 1, -gains_N.mean() / max(standard_error(gains_N), 1e-12)))
