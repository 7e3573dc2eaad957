"""What a model folder says about its tasks. These classes are the schema of its JSON files."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from bns.core.plan import PRETRAINED, Plan, Source
from bns.core.route import Architecture, Count, Digest, Layer, Route
from bns.core.score import ClassScore, Score

ModeName = Literal["default", "paper"]


@dataclass(frozen=True, kw_only=True)
class Memory:
    """What a task remembers of its data."""

    ledger: Digest
    """Its split index: the hash, label and side of every image that it has seen."""
    packs: tuple[Digest, ...]
    """The pixels of its held-out images and of its training exemplars."""
    signature: Digest
    """Its embedding: the mean of an encoder's features of its images."""


@dataclass(frozen=True)
class Attempt:
    """One candidate of the search that made a version."""

    round: str
    reward: float
    accuracy: float


@dataclass(frozen=True, kw_only=True)
class Version:
    number: Count
    parent: Count | None
    """The version that this one was made from."""
    created: datetime
    command: str
    release: str
    seed: int
    images: Count
    data_hash: str
    plan: Plan
    why: str | None = None
    """Why `learn` chose the plan, in a sentence."""
    flips: bool = False
    """Whether it was trained on mirror images too."""
    attempts: tuple[Attempt, ...] = ()
    ancestors: tuple[str, ...]
    """Every other task whose learning the route carries, directly or through others."""
    held_out: Score
    """On the images that were answered by a network that had not been trained on them."""
    per_class: tuple[ClassScore, ...] = ()
    """The same for each of the head's classes. Format 1 lacks it."""
    mean_average_precision: float | None = None
    """Of a multi-label task, whose `held_out` counts the images with every label right."""
    out_of_fold: Digest | None = None
    """Cross-validated logits for the training images, if those were part of the score."""
    familiarity: Digest | None = None
    """A summary of its images' features, and the scale of distances from it. Format 1 lacks it."""
    licence: str | None = None
    """Of the pretrained weights. Format 1 lacks it."""
    route: Route
    memory: Memory | None
    """None in a model exported for prediction only."""

    def __post_init__(self) -> None:
        if len(self.plan.choices) != len(self.route.layers):
            raise ValueError("the plan and the route differ in depth")
        if self.per_class and len(self.per_class) != len(self.route.head.classes):
            raise ValueError("the scores and the head differ in their classes")


@dataclass(frozen=True)
class Origin:
    """Paper mode's knowledge repository: a task as it was before later trunks took it over."""

    route: Route
    held_out: Score


@dataclass(frozen=True, kw_only=True)
class Task:
    name: str
    current: Count
    versions: tuple[Version, ...]
    private: bool = False
    allowed_sources: tuple[str, ...] | None = None
    """None allows every task that is not private."""
    origin: Origin | None = None
    thrift: float = 1.0
    """As given to `learn`, for `refresh`."""

    def __post_init__(self) -> None:
        if self.current not in (version.number for version in self.versions):
            raise ValueError(f"the current version, {self.current}, is not listed")

    @property
    def version(self) -> Version:
        return next(version for version in self.versions if version.number == self.current)

    @property
    def lineage(self) -> list[Version]:
        """The current version, after the kept ones that it descends from."""
        line = [self.version]
        for version in reversed(self.versions):
            if version.number == line[0].parent:
                line.insert(0, version)
        return line

    def files(self) -> Iterator[Digest]:
        """Every array file that some version of the task needs."""
        for version in self.versions:
            yield from (weights.digest for weights in version.route.weights())
            if memory := version.memory:
                yield from (memory.ledger, memory.signature, *memory.packs)
            yield from filter(None, (version.out_of_fold, version.familiarity))
        if self.origin:
            yield from (weights.digest for weights in self.origin.route.weights())


@dataclass(frozen=True)
class Pretrained:
    architecture: Architecture
    layers: tuple[Layer, ...]


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What belongs to the whole model rather than to one task."""

    mode: ModeName = "default"
    policy: Digest | None = None
    """The agent's weights. Prediction never needs them."""
    pretrained: tuple[Pretrained, ...] = ()

    def sources(self, architecture: Architecture) -> list[Source]:
        """The stored network that tasks of this architecture start from, if there is one."""
        stored = (one for one in self.pretrained if one.architecture == architecture)
        return [Source(PRETRAINED, one.layers, None) for one in stored]

    def files(self) -> Iterator[Digest]:
        if self.policy:
            yield self.policy
        for network in self.pretrained:
            yield from (weights.digest for layer in network.layers for weights in layer.weights())
