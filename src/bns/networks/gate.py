"""The mask action (Eq. 2): a learned gate on each unit, annealed as in HAT (Serrà et al., 2018)."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from bns.core.arrays import name_weights
from bns.core.plan import Materials, Plan
from bns.core.route import Arrays, Digest, Lookup, Route

if TYPE_CHECKING:
    from bns.networks.network import Position

MAX_SHARPNESS = 400.0
_MAX_EMBEDDING = 6.0
_GRADIENT_GAIN = 40.0
"""HAT's gain is MAX_SHARPNESS, for SGD without momentum; momentum 0.9 gives the other tenfold."""


class Gate(nn.Module):
    sharpness: Tensor

    def __init__(self, embedding: Tensor) -> None:
        super().__init__()
        self.embedding = nn.Parameter(embedding)
        # A tensor, so that a CUDA graph follows it.
        self.register_buffer("sharpness", torch.tensor(MAX_SHARPNESS), persistent=False)

    @property
    def open(self) -> Tensor:
        return self.embedding.detach() > 0

    def anneal(self, share_of_epoch: float) -> None:
        least = 1 / MAX_SHARPNESS
        self.sharpness.fill_(least + (MAX_SHARPNESS - least) * share_of_epoch)
        self.embedding.detach().clamp_(-_MAX_EMBEDDING, _MAX_EMBEDDING)

    def forward(self, x: Tensor) -> Tensor:
        """Eq. 2."""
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


def share_taken(gates: Sequence[Gate], unclaimed: Sequence[Tensor]) -> Tensor:
    """Of the unclaimed units, which are ones in `unclaimed`, the share that these gates open."""
    taken = torch.cat([gate(free) for gate, free in zip(gates, unclaimed, strict=True)])
    return taken.sum() / torch.cat(list(unclaimed)).sum().clamp_min(1)


class Protection:
    """Paper mode: a masked layer leaves alone the weights that earlier tasks' gates have claimed.

    A layer's claims are two boolean vectors, over its units and over its inputs. By HAT's rule a
    weight is protected when both of its ends are claimed.
    """

    def __init__(
        self, positions: Sequence["Position"], plan: Plan, materials: Materials, lookup: Lookup
    ) -> None:
        self._positions = positions
        self._inherited = [
            _union([lookup(layer.claims.digest) for layer in layers if layer.claims])
            for layers in map(materials.layers, plan.choices, range(len(plan.choices)))
        ]
        self._parameters: list[Tensor] = []
        self._free: list[Tensor] = []
        self._gates: list[Gate] = []
        self._unclaimed: list[Tensor] = []
        for choice, position, claims in zip(plan.choices, positions, self._inherited, strict=True):
            if choice.masked and (gate := position.gate) is not None:
                self._start(gate, claims)
            if choice.masked and claims:
                self._protect(position.body, claims)

    def _start(self, gate: Gate, claims: Arrays) -> None:
        """Claimed units start open: they cost nothing, and hold all that earlier tasks learned."""
        embedding_U = gate.embedding.detach()
        claimed_U = torch.tensor(claims.get("units", False), device=embedding_U.device)
        embedding_U.copy_(embedding_U.abs().where(claimed_U, embedding_U))
        self._gates.append(gate)
        self._unclaimed.append(torch.ones_like(embedding_U) * ~claimed_U)

    def _protect(self, body: nn.Module, claims: Arrays) -> None:
        for parameter in body.parameters():
            claimed = claims["units"]
            if parameter.ndim > 1:
                # Across a flatten, one claimed channel stands for several inputs.
                inputs = claims["inputs"].repeat(parameter.shape[1] // len(claims["inputs"]))
                claimed = np.outer(claimed, inputs)
            free = torch.from_numpy(~claimed).view(claimed.shape + (1,) * (parameter.ndim - 2))
            self._parameters.append(parameter)
            self._free.append(torch.empty_like(parameter).copy_(free))
        for part in body.modules():
            if isinstance(part, nn.BatchNorm2d):
                # Old tasks rely on the statistics too, so they stop following the batches.
                part.register_forward_pre_hook(_use_stored_statistics)

    def share_taken(self) -> Tensor | float:
        return share_taken(self._gates, self._unclaimed) if self._gates else 0.0

    def block_gradients(self) -> None:
        if self._parameters:
            gradients = [p.grad for p in self._parameters if p.grad is not None]
            torch._foreach_mul_(gradients, self._free)

    def add_claims(self, route: Route, fresh: dict[Digest, Arrays]) -> Route:
        """The route with this task's gates added to what each layer inherited."""
        layers = []
        inputs = np.ones(1, bool)
        for layer, position, claims in zip(
            route.layers, self._positions, self._inherited, strict=True
        ):
            units = np.ones(1, bool)
            if position.gate is not None:
                units = position.gate.open.cpu().numpy()
                claims = _union([{"units": units, "inputs": inputs}, *filter(None, [claims])])
            if claims:
                weights = name_weights(claims)
                fresh[weights.digest] = claims
                layer = replace(layer, claims=weights)
            layers.append(layer)
            inputs = units
        return replace(route, layers=tuple(layers))


def _use_stored_statistics(norm: nn.Module, inputs: object) -> None:
    norm.eval()


def _union(claims: Sequence[Arrays]) -> Arrays:
    if not claims:
        return {}
    return {
        end: np.logical_or.reduce(np.broadcast_arrays(*(claim[end] for claim in claims)))
        for end in ("units", "inputs")
    }
