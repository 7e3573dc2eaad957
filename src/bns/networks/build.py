"""Builds a network from a plan, to train it, or from a route, to predict with it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from bns.core.arrays import name_weights
from bns.core.plan import Action, Choice, Materials, Plan
from bns.core.route import Architecture, Arrays, Digest, Head, Layer, Lookup, Route, Weights
from bns.networks.adapter import attach_adapter
from bns.networks.backbone import backbone_of
from bns.networks.blocks import Standardise
from bns.networks.gate import Gate
from bns.networks.heads import LinearHead, load_head
from bns.networks.network import Network, Position, is_trained
from bns.networks.state import arrays_of, assign


def build_network(
    plan: Plan,
    materials: Materials,
    lookup: Lookup,
    *,
    for_sgd: bool = True,
    restandardises: bool = False,
) -> Network:
    """Only what the plan trains requires gradients. Random weights come from torch's generator."""
    backbone = backbone_of(materials.architecture)
    any_new = any(choice.action is Action.NEW for choice in plan.choices)
    bodies = backbone.stages() if any_new else backbone.empty_stages()
    shapes = backbone.shapes
    positions = []
    for depth, (choice, body) in enumerate(zip(plan.choices, bodies, strict=True)):
        layers = materials.layers(choice, depth)
        if choice.action is Action.NEW:
            position = Position(_fit_to_pixels(body, materials), None, None)
        elif choice.action is Action.FUSE:
            fused = _mean([lookup(layer.body.digest) for layer in layers])
            position = Position(assign(body, fused), None, None)
        else:
            position = load_position(body, layers[0], lookup)
        if restandardises and choice.action is Action.REUSE:
            _fit_to_pixels(body, materials)
        _extend(position, choice, shapes[depth].width, for_sgd)
        positions.append(position)
    inherited = materials.source(plan.head_source).head if plan.head_source else None
    head = LinearHead.inherit(shapes[-1].outputs, materials.classes, inherited, lookup)
    return Network(positions, head)


def load_trunk(
    architecture: Architecture, layers: Sequence[Layer], lookup: Lookup
) -> list[Position]:
    pairs = zip(backbone_of(architecture).empty_stages(), layers, strict=True)
    return [load_position(body, layer, lookup).requires_grad_(False) for body, layer in pairs]


def load_network(route: Route, lookup: Lookup) -> Network:
    """A frozen network whose logits are calibrated."""
    trunk = load_trunk(route.architecture, route.layers, lookup)
    return Network(trunk, load_head(route.head, lookup), route.head.reads).eval()


def capture_route(
    network: Network, plan: Plan, materials: Materials
) -> tuple[Route, dict[Digest, Arrays]]:
    """A trained network's route, and the arrays in it that no source holds."""
    fresh: dict[Digest, Arrays] = {}

    def keep(module: nn.Module) -> Weights:
        arrays = arrays_of(module)
        weights = name_weights(arrays)
        fresh[weights.digest] = arrays
        return weights

    def part(module: nn.Module | None, inherited: Weights | None) -> Weights | None:
        return keep(module) if module is not None and is_trained(module) else inherited

    layers = []
    for depth, (choice, position) in enumerate(zip(plan.choices, network.positions, strict=True)):
        if choice.action.trains_body:
            start = Layer(keep(position.body))
        else:
            (start,) = materials.layers(choice, depth)
        adapter, gate = part(position.adapter, start.adapter), part(position.gate, start.gate)
        layers.append(Layer(start.body, adapter, gate))
    head = Head(keep(network.head), materials.classes)
    return Route(materials.architecture, tuple(layers), head), fresh


def load_position(body: nn.Module, layer: Layer, lookup: Lookup) -> Position:
    """A layer comes whole, with its adapter and gate, so that it computes what it did before."""
    return _with_own_parts(assign(body, lookup(layer.body.digest)), layer, lookup)


def load_own_parts(route: Route, lookup: Lookup) -> Network:
    """A task's gates, adapters and head, on layers that have no weights until `borrow_bodies`."""
    pairs = zip(backbone_of(route.architecture).empty_stages(), route.layers, strict=True)
    positions = [_with_own_parts(body, layer, lookup) for body, layer in pairs]
    return Network(positions, load_head(route.head, lookup))


def _with_own_parts(body: nn.Module, layer: Layer, lookup: Lookup) -> Position:
    adapter = gate = None
    if layer.adapter:
        with torch.device("meta"):
            adapter = attach_adapter(body)
        assign(adapter, lookup(layer.adapter.digest))
    if layer.gate:
        gate = Gate(torch.tensor(lookup(layer.gate.digest)["embedding"]))
    return Position(body, adapter, gate)


def _extend(position: Position, choice: Choice, width: int, for_sgd: bool) -> None:
    position.requires_grad_(choice.action.trains_body)
    if choice.action.adds_adapter:
        if position.adapter is None:
            position.adapter = attach_adapter(position.body, for_sgd=for_sgd)
        position.adapter.requires_grad_(True)
    if choice.masked:
        if position.gate is None:
            # HAT's gates start half closed, which would only damage a layer that cannot retrain.
            embedding = torch.randn(width)
            position.gate = Gate(embedding if choice.action.trains_body else embedding.abs())
        position.gate.requires_grad_(True)


def _fit_to_pixels(body: nn.Module, materials: Materials) -> nn.Module:
    for part in body.modules():
        if isinstance(part, Standardise):
            part.mean.fill_(materials.pixel_mean)
            part.deviation.fill_(materials.pixel_deviation)
    return body


def _mean(states: Sequence[Arrays]) -> Arrays:
    return {
        name: np.mean([state[name] for state in states], axis=0).astype(array.dtype)
        for name, array in states[0].items()
    }
