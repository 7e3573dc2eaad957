"""Images on their way to a worker. Files travel undecoded, so that the workers share that work."""

import io
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from bns.core.images import ImageFormat
from bns.data.decode import attempt
from bns.data.image_files import ImageFile
from bns.data.prepare import Decoder, Prepared, UnreadableError, prepare

_PARCEL_BYTES = 8 << 20
"""A parcel is closed once its files reach this size."""
_FILE_BYTES = 32 << 20
"""A larger file is decoded and reduced where it lies."""


class Sealed(NamedTuple):
    """An image file that is not yet decoded."""

    content: bytes
    suffix: str


Done = Sequence[Prepared | UnreadableError | Sealed]
"""What became of an image in each format."""
Row = tuple[str, Done]


def prepare_each(
    formats: Sequence[ImageFormat], source: Decoder, hashed: bool = False, whole: bool = False
) -> Done:
    return [attempt(partial(prepare, hashed=hashed, whole=whole), source, one) for one in formats]


def seal(formats: Sequence[ImageFormat], source: Decoder) -> Done:
    """What does not begin like an image is settled here, as that decides whether it gets a row."""
    if isinstance(source, ImageFile):
        with suppress(Exception):  # Whatever it is, preparing it meets it again and words it.
            source.header()
            if content := source.content(_FILE_BYTES):
                return [Sealed(content, source.suffix)] * len(formats)
    return prepare_each(formats, source)


@dataclass
class Parcel:
    """Whatever takes images to answer takes a parcel too."""

    rows: list[Row] = field(default_factory=list)

    def open(self, formats: Sequence[ImageFormat]) -> Iterator[Row]:
        """`formats` are those for which it was packed."""
        for name, done in self.rows:
            if isinstance(sealed := done[0], Sealed):
                with closing(ImageFile(io.BytesIO(sealed.content), sealed.suffix)) as file:
                    done = prepare_each(formats, file)
            yield name, done


class Probe(Parcel):
    """One unreadable image, which notes the formats that it is asked for."""

    formats: Sequence[ImageFormat] = ()

    def open(self, formats: Sequence[ImageFormat]) -> Iterator[Row]:
        self.formats = formats
        yield "", [UnreadableError("it is no image")] * len(formats)


def pack_parcels(rows: Iterator[Row], most: int) -> Iterator[Parcel]:
    parcel, size = Parcel(), 0
    for name, done in rows:
        parcel.rows.append((name, done))
        size += len(done[0].content) if isinstance(done[0], Sealed) else 0
        if len(parcel.rows) == most or size >= _PARCEL_BYTES:
            yield parcel
            parcel, size = Parcel(), 0
    if parcel.rows:
        yield parcel
