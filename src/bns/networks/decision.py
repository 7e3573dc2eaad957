"""From calibrated logits to the answer. Prediction, evaluation and exports all take this step."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from bns.core.label_sets import from_multi_hot
from bns.core.route import USUAL_THRESHOLD, Head


class Decision(nn.Module):
    """Gives each class's probability, and whether it is chosen: both (images, classes).

    A single-label task chooses one class. That is the likeliest, but a class with a threshold is
    chosen exactly where it reaches that. A multi-label task chooses each that reaches its own.
    """

    has_threshold_C: Tensor
    thresholds_C: Tensor

    def __init__(self, head: Head) -> None:
        super().__init__()
        self.multi_label, self._weighs = head.multi_label, bool(head.thresholds)
        given = {one.name: one.probability for one in head.thresholds}
        thresholds = [given.get(name, USUAL_THRESHOLD) for name in head.classes]
        self.register_buffer("has_threshold_C", torch.tensor([c in given for c in head.classes]))
        self.register_buffer("thresholds_C", torch.tensor(thresholds))

    def forward(self, logits_NC: Tensor) -> tuple[Tensor, Tensor]:
        if self.multi_label:
            # The sigmoid's own kernel rounds the last rows of a batch otherwise than the first.
            probabilities_NC = torch.stack([logits_NC, 0 * logits_NC], 2).softmax(2)[:, :, 0]
            return probabilities_NC, probabilities_NC >= self.thresholds_C
        ranks_NC = probabilities_NC = logits_NC.softmax(1)
        if self._weighs:
            first_or_last_NC = torch.where(probabilities_NC >= self.thresholds_C, 2.0, -1.0)
            ranks_NC = torch.where(self.has_threshold_C, first_or_last_NC, probabilities_NC)
        columns_C = torch.arange(len(self.thresholds_C), device=logits_NC.device)
        return probabilities_NC, ranks_NC.argmax(1, keepdim=True) == columns_C


class Decided(NamedTuple):
    probabilities_NC: NDArray[np.float32]
    chosen_NC: NDArray[np.bool_]
    labels_N: NDArray[np.object_]
    confidence_N: NDArray[np.float32]
    """The label's probability. Of several labels, that of the least certain yes or no."""


def decide(head: Head, logits_NC: NDArray[np.floating]) -> Decided:
    outputs = Decision(head)(torch.tensor(logits_NC, dtype=torch.float32))
    p_NC, chosen_NC = (output.numpy() for output in outputs)
    if head.multi_label:
        labels_N = from_multi_hot(chosen_NC, head.classes)
        return Decided(p_NC, chosen_NC, labels_N, np.where(chosen_NC, p_NC, 1 - p_NC).min(1))
    labels_N = np.array(head.classes, object)[chosen_NC.argmax(1)]
    return Decided(p_NC, chosen_NC, labels_N, p_NC[chosen_NC])
