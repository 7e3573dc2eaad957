"""Labelled images, decoded and resized for one network."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bns.core.spill import select

HASH_DTYPE = np.dtype("S32")
"""128 bits in hexadecimal. Raw bytes would not do: NumPy strips their trailing zeros."""

Hashes = NDArray[np.bytes_]
Rows = NDArray[np.intp]

_SMALLEST, _LARGEST = 1e-30, 1e30
"""A window's arithmetic stays finite between these, even in single precision."""


def group_number(name: bytes) -> int:
    """Stand for a group by a hash of its name, the same in every run and never negative."""
    return int.from_bytes(hashlib.sha256(name).digest()[:8], "big") >> 1


def lone_numbers(hashes: Hashes) -> NDArray[np.int64]:
    """The group number of each picture for when it belongs with no other."""
    return np.array([group_number(key) for key in hashes.tolist()], dtype=np.int64)


@dataclass(frozen=True)
class Window:
    """The pixel values that a task shows as black and as white.

    Without bounds, it is the full range of each image's own type.
    """

    low: float | None = None
    high: float | None = None
    dim: bool = False
    """For the full range: whether the task has 16-bit images so dim that they could be 12-bit."""

    def __post_init__(self) -> None:
        if self.low is None and self.high is None:
            return
        if self.low is None or self.high is None or self.dim:
            raise ValueError(f"a window has both bounds or neither, and is dim only then: {self}")
        if not (self.low > -_LARGEST and self.high < _LARGEST and self.high - self.low > _SMALLEST):
            raise ValueError(f"a window's bounds must be finite, and low under high: {self}")


FULL_RANGE = Window()


def describe_window(window: Window | None) -> str:
    """How a pixel's value becomes 8 bits, for someone who prepares images without bns."""
    if window is None or window.low is None:
        return (
            "Before resizing, keep 8-bit values as they are, and turn a 16-bit value v into "
            "v // 256 and a float v from 0 to 1 into round(255 * v)."
        )
    return (
        "Before resizing, turn each raw value v into the 8-bit value "
        "round(clip((v - low) / (high - low), 0, 1) * 255), "
        f"with low = {window.low!r} and high = {window.high!r}."
    )


@dataclass(frozen=True)
class ImageFormat:
    """What a network takes: the whole frame, squeezed to a square of 1 or 3 channels."""

    channels: int
    size: int
    window: Window | None = None
    """None for a task stored in format 1, which keeps that format's pixels and hashes."""


@dataclass(frozen=True, eq=False)
class Images:
    pixels: NDArray[np.uint8]
    """(images, channels, size, size). A large array may lie on disk: see `core.spill`."""
    labels: NDArray[np.object_]
    """Each image's class name, a `str`."""
    hashes: Hashes
    """Of each picture before resizing, so the same for every network and container."""
    groups: NDArray[np.int64] | None = None
    """Images with the same number belong together, and are never split between training and
    validation. None where every image stands alone."""

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Rows | NDArray[np.bool_] | slice) -> "Images":
        if isinstance(rows, slice):
            pixels = self.pixels[rows]
        else:
            pixels = select([self.pixels], np.arange(len(self))[rows])
        groups = None if self.groups is None else self.groups[rows]
        return Images(pixels, self.labels[rows], self.hashes[rows], groups)

    def without_pixels(self) -> "Images":
        """For working out which rows are wanted before any picture is copied."""
        return replace(self, pixels=np.empty((len(self), 0, 0, 0), np.uint8))

    def group_numbers(self) -> NDArray[np.int64]:
        """`groups`, or else a number of its own for each picture."""
        return lone_numbers(self.hashes) if self.groups is None else self.groups

    def targets(self, classes: Sequence[str]) -> NDArray[np.int64]:
        """Each label's position in `classes`, or -1 where it has none."""
        position = {name: index for index, name in enumerate(classes)}
        return np.array([position.get(label, -1) for label in self.labels], dtype=np.int64)

    def fingerprint(self) -> str:
        """A hash of the pictures and their labels that ignores their order."""
        pairs = sorted(zip(self.hashes.tolist(), self.labels.tolist(), strict=True))
        return hashlib.sha256(repr(pairs).encode()).hexdigest()

    @staticmethod
    def join(*parts: "Images", rows: Rows | None = None) -> "Images":
        """With `rows`, only those of the whole are copied."""
        rows = np.arange(sum(map(len, parts))) if rows is None else rows
        grouped = any(part.groups is not None for part in parts)
        return Images(
            select([part.pixels for part in parts], rows),
            np.concatenate([part.labels for part in parts])[rows],
            np.concatenate([part.hashes for part in parts])[rows],
            np.concatenate([part.group_numbers() for part in parts])[rows] if grouped else None,
        )
