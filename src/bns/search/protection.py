"""Paper mode's single trunk: what gates claim, what masks protect, and how old tasks move onto it.

A layer's claims are two boolean vectors, over its units and over its inputs. By HAT's rule a
weight is protected when both of its ends are claimed.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from bns.core.arrays import name_weights
from bns.core.plan import Materials, Plan, Source
from bns.core.route import Arrays, Digest, Lookup, Route
from bns.networks.network import Network


class Protection:
    def __init__(self, network: Network, plan: Plan, materials: Materials, lookup: Lookup) -> None:
        self._network = network
        self._inherited = [
            _union([lookup(layer.claims.digest) for layer in layers if layer.claims])
            for layers in map(materials.layers, plan.choices, range(len(plan.choices)))
        ]
        self._parameters: list[Tensor] = []
        self._free: list[Tensor] = []
        for choice, position, claims in zip(
            plan.choices, network.positions, self._inherited, strict=True
        ):
            if choice.masked and claims:
                self._protect(position.body, claims)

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

    def block_gradients(self) -> None:
        if self._parameters:
            gradients = [p.grad for p in self._parameters if p.grad is not None]
            torch._foreach_mul_(gradients, self._free)

    def add_claims(self, route: Route, fresh: dict[Digest, Arrays]) -> Route:
        """The route with this task's gates added to what each layer inherited."""
        layers = []
        inputs = np.ones(1, bool)
        for layer, position, claims in zip(
            route.layers, self._network.positions, self._inherited, strict=True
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


def trunk_of(name: str, route: Route) -> Source:
    """A task as a source. Its gates, adapters and head stay its own."""
    return Source(name, tuple(replace(one, adapter=None, gate=None) for one in route.layers), None)


def transplant(old: Route, trunk: Route) -> Route:
    """An old task on another's trunk, with its own gates, adapters and head."""
    pairs = zip(old.layers, trunk.layers, strict=True)
    return replace(old, layers=tuple(replace(o, body=t.body, claims=None) for o, t in pairs))


def _use_stored_statistics(norm: nn.Module, inputs: object) -> None:
    norm.eval()


def _union(claims: Sequence[Arrays]) -> Arrays:
    if not claims:
        return {}
    return {
        end: np.logical_or.reduce(np.broadcast_arrays(*(claim[end] for claim in claims)))
        for end in ("units", "inputs")
    }
