"""The cross-entropy of classes that differ in weight."""

from torch import Tensor
from torch.nn.functional import cross_entropy


def weighted_cross_entropy(
    logits_BC: Tensor, targets_B: Tensor, weights_C: Tensor, smoothing: float
) -> Tensor:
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
