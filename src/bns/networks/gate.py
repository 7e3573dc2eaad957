"""The mask action (Eq. 2): a learned gate on each unit, annealed as in HAT (Serrà et al., 2018)."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

MAX_SHARPNESS = 400.0
_MAX_EMBEDDING = 6.0
_GRADIENT_GAIN = 40.0
"""HAT's gain is MAX_SHARPNESS, for SGD without momentum; momentum 0.9 gives the other tenfold."""


class Gate(nn.Module):
    def __init__(self, embedding: Tensor) -> None:
        super().__init__()
        self.embedding = nn.Parameter(embedding)
        self.sharpness = MAX_SHARPNESS

    @property
    def open(self) -> Tensor:
        return self.embedding.detach() > 0

    def anneal(self, share_of_epoch: float) -> None:
        self.sharpness = 1 / MAX_SHARPNESS + (MAX_SHARPNESS - 1 / MAX_SHARPNESS) * share_of_epoch
        self.embedding.detach().clamp_(-_MAX_EMBEDDING, _MAX_EMBEDDING)

    def forward(self, x: Tensor) -> Tensor:
        gate = (self._soft() if self.training else self.open).to(x.dtype)
        return x * (gate[:, None, None] if x.ndim == 4 else gate)

    def _soft(self) -> Tensor:
        # HAT rescales a sharp gate's gradient to that of a blunt one. Taking the blunt one's
        # directly is the same, and does not underflow.
        blunt = _GRADIENT_GAIN * self.embedding.sigmoid()
        return torch.sigmoid(self.sharpness * self.embedding.detach()) + (blunt - blunt.detach())


def anneal_after(step: int, gates: Iterable[Gate], epoch_steps: int) -> None:
    """Readies the gates for the next step. They start every epoch blunt again."""
    for gate in gates:
        gate.anneal(((step + 1) % epoch_steps + 0.5) / epoch_steps)
