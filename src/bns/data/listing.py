"""Labelled images that are known by name, and decoded when asked for."""

import statistics
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from bns.core import label_sets
from bns.core.errors import DataError
from bns.core.images import (
    FULL_RANGE,
    HASH_DTYPE,
    ImageFormat,
    Images,
    Window,
    group_number,
    lone_numbers,
)
from bns.core.spill import allocate, release
from bns.data.decode import decode_each
from bns.data.depth import Deep, Extent, choose_window
from bns.data.labels import class_order
from bns.data.limits import MAX_LOADED_BYTES, check_bytes
from bns.data.prepare import Decoder, OneScale, UnreadableError, prepare, shown
from bns.data.samples import Sample
from bns.data.wording import count, left_out, some

_FEW, _FEW_SHARE = 5, 0.05
"""Unreadable images are few up to this number or this share, whichever is more."""
_LARGEST_THUMBNAIL = 64
_SURVEY_IMAGES, _SURVEY_PIXELS = 32, 200_000_000
_RELEASE_EVERY = 64
_COLOUR_NOISE = 3
"""Lossy formats move the channels of a grey pixel apart by about this much."""


def is_photo_size(side: int) -> bool:
    return side > _LARGEST_THUMBNAIL


@dataclass(frozen=True)
class Survey:
    grey: bool
    side: int
    """The typical longer side, in pixels."""
    window: Window = FULL_RANGE
    """What a new task with these training images should store."""

    @property
    def photos(self) -> bool:
        return is_photo_size(self.side)


@dataclass(frozen=True)
class Skipped:
    name: str
    reason: str

    def __str__(self) -> str:
        return f"{self.name} ({self.reason})"


def skipped_notes(skipped: Collection[Skipped]) -> list[str]:
    return left_out(skipped, "unreadable image", "in all")


@dataclass(frozen=True)
class Loaded:
    images: Images
    skipped: tuple[Skipped, ...]
    names: tuple[str, ...]
    """Of each row of `images`."""


class Listing:
    """Usable while the dataset that it came from is open."""

    def __init__(self, origin: str, samples: Sequence[Sample], multi_label: bool = False) -> None:
        self._origin = origin
        self.samples, self._multi_label = samples, multi_label

    def __len__(self) -> int:
        return len(self.samples)

    def counts(self) -> dict[str, int]:
        """The number of images listed for each class, in class order."""
        counts = label_sets.counts((s.label for s in self.samples if s.label), self._multi_label)
        return {name: counts[name] for name in class_order(counts)}

    def survey(self) -> Survey:
        return self._survey

    @cached_property
    def _survey(self) -> Survey:
        looks = list(decode_each(self._spread(_SURVEY_IMAGES), _look))
        seen = [look for _, look in looks if isinstance(look, tuple)]
        if not seen:
            raise self._too_many([Skipped(sample.name, str(why)) for sample, why in looks])
        greys, sides, extents = zip(*seen, strict=True)
        side, grey = statistics.median_low(sides), all(greys)
        if grey and len(looks) < len(self):
            wider = decode_each(self._spread(_SURVEY_PIXELS // side**2), _is_grey)
            grey = all(verdict is not False for _, verdict in wider)
        return Survey(grey, side, self._window() if any(extents) else FULL_RANGE)

    def _window(self) -> Window:
        """From every image, since a sample would depend on the files' order."""
        classes, majority = defaultdict(list), 0
        for sample, extent in decode_each(self.samples, _extent):
            majority += isinstance(extent, Extent) - (extent is None)
            if isinstance(extent, Extent):
                classes[sample.label].append(extent)
        return choose_window(classes.values()) if majority > 0 else FULL_RANGE

    def load(self, image_format: ImageFormat) -> Loaded:
        pixels = self._allocate(image_format)
        hashes = np.empty(len(self), HASH_DTYPE)
        kept: list[Sample] = []
        skipped: list[Skipped] = []
        few = min(max(_FEW, _FEW_SHARE * len(self)), len(self) / 2)
        scale = OneScale()
        for sample, done in decode_each(self.samples, partial(prepare, image_format=image_format)):
            if isinstance(done, UnreadableError):
                skipped.append(Skipped(sample.name, str(done)))
                if len(skipped) > few:
                    raise self._too_many(skipped)
            else:
                scale.check(sample.name, done)
                pixels[len(kept)], hashes[len(kept)] = done.pixels, done.hash
                kept.append(sample)
                if len(kept) % _RELEASE_EVERY == 0:
                    release()

        labels = np.array([sample.label for sample in kept], dtype=object)
        if self._multi_label:
            labels = _of_all_copies(labels, hashes[: len(kept)])
        present = label_sets.counts(labels, self._multi_label)
        if lost := [name for name, n in self.counts().items() if n > 1 and name not in present]:
            raise DataError(
                f"{self._origin}: no image of class {some(lost)} can be read: {some(skipped)}. "
                "Repair them or remove the class."
            )
        hashes = hashes[: len(kept)]
        images = Images(pixels[: len(kept)], labels, hashes, _group_numbers(kept, hashes))
        return Loaded(images, tuple(skipped), tuple(sample.name for sample in kept))

    def _spread(self, most: int) -> list[Sample]:
        most = min(max(most, 1), len(self))
        return [self.samples[index * len(self) // most] for index in range(most)]

    def _allocate(self, image_format: ImageFormat) -> np.ndarray:
        channels, size = image_format.channels, image_format.size
        what = f"{self._origin}, as {count(len(self), 'image')} of {size} x {size},"
        check_bytes(what, len(self) * channels * size**2, MAX_LOADED_BYTES)
        return allocate((len(self), channels, size, size))

    def _too_many(self, skipped: list[Skipped]) -> DataError:
        return DataError(
            f"{self._origin}: at least {len(skipped):,} of {count(len(self), 'image')} cannot be "
            f"read: {some(skipped)}. Convert, repair or remove them."
        )


def _of_all_copies(labels: label_sets.Labels, hashes: NDArray[np.bytes_]) -> label_sets.Labels:
    """A picture that lies in several class folders has all their labels."""
    names = defaultdict[bytes, list[str]](list)
    for key, label in zip(hashes.tolist(), labels, strict=True):
        names[key] += label_sets.split(label)
    return np.array([label_sets.join(names[key]) for key in hashes.tolist()], object)


def _group_numbers(samples: list[Sample], hashes: NDArray[np.bytes_]) -> NDArray[np.int64] | None:
    if all(sample.group is None for sample in samples):
        return None
    numbers = lone_numbers(hashes)
    for row, sample in enumerate(samples):
        if sample.group:
            numbers[row] = group_number(b"group " + sample.group.encode(errors="surrogatepass"))
    return numbers


def _extent(source: Decoder) -> Extent | None:
    """None for an 8-bit picture, in whatever type."""
    picture = source.decode(FULL_RANGE)
    return picture.extent() if isinstance(picture, Deep) and not picture.is_widened() else None


def _look(source: Decoder) -> tuple[bool, int, Extent | None]:
    """Whether a picture is grey, its longer side, and its extent."""
    try:
        picture, extent = source.decode(FULL_RANGE), _extent(source)
    except UnreadableError:  # A task without a window may take it, and `load` will say.
        picture, extent = source.decode(None), None
    noise: float = _COLOUR_NOISE
    if isinstance(picture, Deep):
        values, noise = picture.colours(), noise * (extent.high - extent.low) / 255 if extent else 0
    else:
        values = np.asarray(shown(picture, FULL_RANGE))
    if values.shape[2:] != (3,):
        return True, max(values.shape[:2]), extent
    red, green, blue = values.transpose(2, 0, 1)
    spread = np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)
    return not (spread > noise).any(), max(values.shape[:2]), extent


def _is_grey(source: Decoder) -> bool:
    header = source.header()
    is_flat = header.ndim == 2 if isinstance(header, np.ndarray) else header.mode in ("L", "I;16")
    return is_flat or _look(source)[0]
