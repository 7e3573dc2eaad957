"""What a benchmark's folder holds. These classes are the schema of its JSON files."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from bns.core.errors import BnsError
from bns.core.route import Architecture
from bns.outputs.files import write_file

T = TypeVar("T")
CONDITIONS = "conditions.json"


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """What all the runs in one folder have in common."""

    stream: str
    architecture: Architecture
    effort: float
    shuffle: bool
    always_flip: bool = False
    data: str
    """A hash of every task's images and labels."""


@dataclass(frozen=True, kw_only=True)
class Split:
    task: str
    classes: tuple[str, ...]
    training_images: int
    test_images: int
    flips: bool
    held_out: list[str]
    """Their hashes."""


@dataclass(kw_only=True)
class Run:
    """One method on one seed. Each list gains an entry with each task."""

    method: str
    seed: int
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


def read(path: Path, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind) if path.exists() else None
    except msgspec.DecodeError as error:
        raise BnsError(f"{path} is damaged ({error}). Delete it to have it made again.") from error


def write(path: Path, record: object) -> None:
    write_file(path, msgspec.json.format(msgspec.json.encode(record), indent=1) + b"\n")
