"""Loaded networks that answer images. Layers that tasks share are held once, and computed once."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from threading import RLock
from weakref import WeakValueDictionary

import numpy as np
import torch
from cachetools import LRUCache
from numpy.typing import NDArray
from torch import Tensor, nn

from bns.core.errors import DamagedFileError
from bns.core.images import ImageFormat
from bns.core.route import Architecture, Arrays, Layer, Lookup, Route, Weights
from bns.data import Batch
from bns.inference.kernels import for_prediction
from bns.networks.backbone import backbone_of
from bns.networks.build import load_position
from bns.networks.familiarity import Familiarity
from bns.networks.heads import load_head
from bns.networks.patch_head import read
from bns.training.hardware import place
from bns.training.inference import infer

_KEPT_ROUTES = 16
"""How many stay loaded between calls. Each may be a whole small network."""


@dataclass(frozen=True, eq=False)
class Node:
    """One layer or head in a tree of routes. It holds no child, so a dead route is freed."""

    module: nn.Module
    parent: "Node | None"
    sample: Tensor
    """Its output for a blank image, on which the layers after it are tried."""
    reads: tuple["Node", ...] = ()
    """For a head, the earlier layers whose outputs it takes before its parent's."""


class _Reading(nn.Module):
    def __init__(self, head: nn.Module) -> None:
        super().__init__()
        self.head = head

    def forward(self, *outputs: Tensor) -> Tensor:
        return self.head(read(*outputs))


class Pass:
    """One batch on its way through a tree. It computes only what is asked for, and that once."""

    def __init__(self, forks: set[Node], images_NCHW: Tensor) -> None:
        self._forks, self._images_NCHW = forks, images_NCHW
        self._kept: dict[Node, Tensor] = {}

    def output(self, node: Node | None) -> Tensor:
        if node is None:
            return self._images_NCHW
        if node in self._kept:
            return self._kept[node]
        output = node.module(*map(self.output, (*node.reads, node.parent)))
        if node in self._forks:
            self._kept[node] = output
        return output


def forks_before(ends: Iterable[Node]) -> set[Node]:
    """The nodes whose outputs more than one of these need."""
    users = Counter(ends)
    read_too = {earlier for node in users for earlier in node.reads}
    for node in list(users):
        while node.parent is not None:
            node = node.parent
            users[node] += 1
            if users[node] > 1:
                break
    return read_too | {node for node, count in users.items() if count > 1}


def equal_formats(batch: Batch, formats: Iterable[ImageFormat]) -> list[list[ImageFormat]]:
    """In groups that gave the batch the same pixels, as most windows do with 8-bit images."""
    groups = defaultdict(list)
    for one in dict.fromkeys(formats):
        groups[one.size, batch.resized[one].tobytes(), *batch.errors_by_format[one]].append(one)
    return list(groups.values())


class Predictor:
    """A route names its weights by content, so what is loaded never goes out of date."""

    def __init__(self, device: torch.device, *, bf16: bool = False) -> None:
        """`bf16` is for the trunks. Heads cost little, and stay in fp32."""
        self.device, self._bf16, self._lock = device, bf16, RLock()
        self._nodes: WeakValueDictionary[Hashable, Node] = WeakValueDictionary()
        self._bodies: WeakValueDictionary[Weights, nn.Module] = WeakValueDictionary()
        self._heads: LRUCache[Route, Node] = LRUCache(_KEPT_ROUTES)
        self._familiarities: LRUCache[Hashable, Familiarity | None] = LRUCache(16 * _KEPT_ROUTES)

    def load(self, route: Route, lookup: Lookup) -> Node:
        """The node that gives the route's calibrated logits."""
        with self._lock, _expecting_fit(route.architecture):
            if route not in self._heads:
                trunk = self.load_trunk(route.architecture, route.layers, lookup)
                keys = ((route.architecture, route.layers[: d + 1]) for d in route.head.reads)
                reads = tuple(self._nodes[key] for key in keys)
                head = _Reading(load_head(route.head, lookup))
                self._heads[route] = self._node(head, trunk, trunk.sample, reads)
            return self._heads[route]

    def load_trunk(
        self, architecture: Architecture, layers: Sequence[Layer], lookup: Lookup
    ) -> Node:
        backbone = backbone_of(architecture)
        with self._lock, _expecting_fit(architecture):
            stages, node, sample = cache(backbone.empty_stages), None, backbone.blank_image()
            for depth, layer in enumerate(layers):
                key = architecture, tuple(layers[: depth + 1])
                if not (child := self._nodes.get(key)):
                    position = load_position(stages()[depth], layer, lookup)
                    ready = for_prediction(position, self.device, self._bf16)
                    child = self._nodes[key] = self._node(ready, node, sample)
                    # Under another adapter, or after other layers, a body is still held only once.
                    first = self._bodies.setdefault(layer.body, position.body)
                    position.body.load_state_dict(first.state_dict(), assign=True)
                node, sample = child, child.sample
            if node is None or len(layers) != backbone.depth:
                raise ValueError("the route and the network differ in depth")
            return node

    def logits(
        self, route: Route, lookup: Lookup, pixels: NDArray[np.uint8]
    ) -> NDArray[np.float32]:
        if not len(pixels):
            return np.empty((0, len(route.head.classes)), np.float32)
        return self.outputs(self.load(route, lookup), pixels)

    def outputs(self, node: Node, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        start = partial(Pass, forks_before([node]))
        return infer(lambda x: start(x).output(node).flatten(1), pixels, self.device)

    def familiarity(
        self, route: Route, head: Node, key: Hashable, find: Callable[[], Arrays | None]
    ) -> Familiarity | None:
        """From what `find` gives, which is asked only once for a route and a key."""
        with self._lock:
            if (route, key) not in self._familiarities:
                module, arrays = None, find()
                with _expecting_fit(route.architecture):
                    if arrays and head.parent:
                        self._node(module := Familiarity(arrays), None, head.parent.sample)
                self._familiarities[route, key] = module
            return self._familiarities[route, key]

    def _node(
        self, module: nn.Module, parent: Node | None, x: Tensor, reads: tuple[Node, ...] = ()
    ) -> Node:
        sample = module.requires_grad_(False).eval()(*(node.sample for node in reads), x)
        if not sample.isfinite().all():
            raise ValueError("the weights are not finite")
        return Node(place(module, self.device), parent, sample, reads)


@contextmanager
def _expecting_fit(architecture: Architecture) -> Iterator[None]:
    """A checksum does not show that a record's files belong together; only trying them does."""
    try:
        yield
    except (torch.OutOfMemoryError, torch.AcceleratorError):
        raise
    except (RuntimeError, ValueError, LookupError, AssertionError) as error:
        raise DamagedFileError(
            f"The task's weights do not fit its network, {architecture.network!r}. "
            "Restore the model from a backup."
        ) from error
