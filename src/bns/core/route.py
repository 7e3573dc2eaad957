"""A route: all that one task needs to predict, as references to immutable stored weights."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from bns.core.images import ImageFormat, Window
from bns.core.limits import MAX_CLASSES, MAX_IMAGE_SIZE, MIN_IMAGE_SIZE

Digest = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
"""The SHA-256 of a stored file, which is also its name."""

Count = Annotated[int, Meta(ge=0, le=2**53)]

USUAL_THRESHOLD = 0.5

Arrays = dict[str, NDArray[Any]]
Lookup = Callable[[Digest], Arrays]
"""Finds stored arrays by digest, so that networks and the search need know nothing of files."""


@dataclass(frozen=True)
class Architecture:
    """Tasks can exchange layers when their architectures are equal."""

    network: str
    channels: Literal[1, 3]
    size: Annotated[int, Meta(ge=MIN_IMAGE_SIZE, le=MAX_IMAGE_SIZE)]

    @property
    def image_format(self) -> ImageFormat:
        return ImageFormat(self.channels, self.size)


@dataclass(frozen=True)
class Weights:
    digest: Digest
    parameters: Count


@dataclass(frozen=True)
class Layer:
    """One version of one position. Its parts are stored apart, so each can be shared."""

    body: Weights
    adapter: Weights | None = None
    gate: Weights | None = None
    claims: Weights | None = None
    """Paper mode: the units and inputs that gates have claimed in this body."""

    def weights(self) -> Iterator[Weights]:
        return filter(None, (self.body, self.adapter, self.gate, self.claims))


@dataclass(frozen=True)
class Threshold:
    """The probability from which a class is chosen."""

    name: str
    probability: Annotated[float, Meta(ge=0, le=1)]
    recall: Annotated[float, Meta(gt=0, le=1)] | None = None
    """The recall that was asked for, by which later versions fit it again."""


@dataclass(frozen=True)
class Head:
    weights: Weights
    classes: Annotated[tuple[str, ...], Meta(min_length=2, max_length=MAX_CLASSES)]
    temperature: Annotated[float, Meta(gt=0)] = 1.0
    """Divides the logits, to calibrate the probabilities."""
    reads: tuple[Count, ...] = ()
    """The earlier layers, by depth, that a patch head reads too. A linear head has none."""
    multi_label: bool = False
    """Whether each class is a yes or a no of its own."""
    slopes: tuple[Annotated[float, Meta(gt=0)], ...] = ()
    intercepts: tuple[float, ...] = ()
    """These two calibrate each class of a multi-label head, after Platt (1999)."""
    thresholds: tuple[Threshold, ...] = ()

    def calibrated(self, values: NDArray[Any], *, shift: bool = True) -> NDArray[Any]:
        """Logits or biases, with classes on the last axis. Weights are scaled without `shift`."""
        values = values / self.temperature
        if not self.slopes:
            return values
        return (values * self.slopes + np.multiply(self.intercepts, shift)).astype(values.dtype)

    def with_threshold(self, new: Threshold) -> "Head":
        others = (one for one in self.thresholds if one.name != new.name)
        return replace(self, thresholds=(*others, new))

    def shared_rows(self, classes: Sequence[str]) -> tuple[list[int], list[int]]:
        """For the classes that this head has too: their rows in `classes`, and their rows here."""
        own_row = {name: row for row, name in enumerate(self.classes)}
        rows = [row for row, name in enumerate(classes) if name in own_row]
        return rows, [own_row[classes[row]] for row in rows]


@dataclass(frozen=True)
class Route:
    architecture: Architecture
    layers: tuple[Layer, ...]
    head: Head
    window: Window | None = None
    """How its images become 8 bits. A task of format 1 has none, and keeps that format's rule."""

    @property
    def image_format(self) -> ImageFormat:
        return replace(self.architecture.image_format, window=self.window)

    def weights(self) -> Iterator[Weights]:
        for layer in self.layers:
            yield from layer.weights()
        yield self.head.weights

    def on_trunk_of(self, other: "Route") -> "Route":
        """Paper mode: this task on the other's layers, with its own gates, adapters and head."""
        pairs = zip(self.layers, other.layers, strict=True)
        return replace(self, layers=tuple(replace(a, body=b.body, claims=None) for a, b in pairs))
