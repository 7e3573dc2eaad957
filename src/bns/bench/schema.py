"""The schema of a benchmark's file: its conditions, each seed's splits, and the runs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import msgspec

from bns.core.arrays import digest_of
from bns.core.errors import BnsError
from bns.core.route import Architecture


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """What all the runs in one file have in common."""

    stream: str
    architecture: Architecture
    effort: float
    shuffle: bool
    always_flip: bool = False
    tuning_epochs: int | None = None
    data: str
    """A hash of every task's images and labels."""


@dataclass(frozen=True, kw_only=True)
class Split:
    """One task, as every method is given it on one seed."""

    seed: int
    position: int
    task: str
    classes: tuple[str, ...]
    training_images: int
    test_images: int
    flips: bool
    held_out: list[str]
    """The hashes of the held-out images."""


@dataclass(kw_only=True)
class Run:
    """One method on one seed. Each list gains an entry with each task."""

    method: str
    seed: int
    tuning: int | None = None
    """For a tuning run, which of the method's settings it tried, from 1."""
    release: str = "0.1.0"
    """The default is the one release that did not record itself."""
    commit: str | None = None
    dirty: bool = False
    """Whether the source had changes that the commit lacks."""
    resumed_from: tuple[str, ...] = ()
    """The `code` that learned earlier tasks, where the run was finished by other code."""
    split: str | None = None
    """The `split_digest` of its tasks."""
    note: str = ""
    """A remark of the file's owner, which the tables print."""
    settings: dict[str, Any]
    stores: str
    uses_imagenet: bool
    hardware: str
    accuracy: list[list[float]] = field(default_factory=list)
    """Row i has the percent right on tasks 0 to i after learning task i, or is empty."""
    epochs: list[int] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    cpu_seconds: list[float] = field(default_factory=list)
    """Of all threads. Unlike `seconds`, they leave out waiting for other programs."""
    actions: list[list[str]] = field(default_factory=list)
    """Each layer's, with "+mask" where it has one."""
    stored_parameters: int = 0
    stored_images: int = 0
    peak_memory: int | None = None
    """In bytes."""

    @property
    def code(self) -> str:
        """The commit as `git describe` would print it, or else the release."""
        return self.commit[:7] + "-dirty" * self.dirty if self.commit else f"bns {self.release}"


Record = Conditions | Split | Run


def split_digest(splits: Sequence[Split]) -> str:
    """A hash of what a seed decides about its tasks: their order, held-out images and flips."""
    return digest_of(msgspec.json.encode([(one.held_out, one.flips) for one in splits]))[:16]


@contextmanager
def decoding(what: object) -> Iterator[None]:
    try:
        yield
    except (msgspec.DecodeError, UnicodeError) as error:
        raise BnsError(f"{what} is damaged ({error}). Delete it to have it made again.") from error
