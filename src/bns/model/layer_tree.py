"""Routes of one architecture as a trie, so that the layers they start with are computed once."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from bns.core.route import Architecture, Layer, Lookup, Route, Weights
from bns.model.predicting import blank_image, expecting_fit
from bns.networks.build import load_network, load_trunk
from bns.networks.network import Position
from bns.training.hardware import place


@dataclass(eq=False)
class Node:
    module: nn.Module
    parent: "Node | None"
    sample: Tensor
    """Its output for a blank image, on which the layers after it are tried."""
    children: dict[Hashable, "Node"] = field(default_factory=dict)


class LayerTree:
    def __init__(self, architecture: Architecture, device: torch.device) -> None:
        self._architecture, self._device = architecture, device
        self._root = Node(nn.Identity(), None, blank_image(architecture))
        self._bodies: dict[Weights, nn.Module] = {}

    def add_route(self, route: Route, lookup: Lookup) -> Node:
        """The node that gives the route's probabilities."""
        with expecting_fit(self._architecture):
            network = load_network(route, lookup)
            head = nn.Sequential(network.after(len(route.layers)), nn.Softmax(1))
            return self._child(self._grow(route.layers, network.positions), route.head, head)

    def add_trunk(self, layers: Sequence[Layer], lookup: Lookup) -> Node:
        """The node that gives the features that a head on these layers would see."""
        with expecting_fit(self._architecture):
            end = self._grow(layers, load_trunk(self._architecture, layers, lookup))
            return self._child(end, "features", nn.Flatten())

    def _grow(self, layers: Sequence[Layer], positions: Sequence[Position]) -> Node:
        node = self._root
        for layer, position in zip(layers, positions, strict=True):
            node = self._child(node, layer, position)
            if node.module is position:
                # Under another adapter, or after other layers, a body is still held only once.
                first = self._bodies.setdefault(layer.body, position.body)
                if first is not position.body:
                    position.body.load_state_dict(first.state_dict(), assign=True)
        return node

    def _child(self, parent: Node, key: Hashable, module: nn.Module) -> Node:
        if key not in parent.children:
            sample = module.eval()(parent.sample)
            parent.children[key] = Node(place(module, self._device), parent, sample)
        return parent.children[key]


class Pass:
    """One batch on its way through a tree. It computes only what is asked for, and that once."""

    def __init__(self, images_NCHW: Tensor) -> None:
        self._images_NCHW = images_NCHW
        self._forks: dict[Node, Tensor] = {}

    def output(self, node: Node) -> Tensor:
        if node.parent is None:
            return self._images_NCHW
        if node in self._forks:
            return self._forks[node]
        output = node.module(self.output(node.parent))
        if len(node.children) > 1:
            self._forks[node] = output
        return output
