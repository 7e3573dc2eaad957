"""Images for prediction: no labels, the order kept, and a batch in memory at a time."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, groupby, islice
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from bns.core.errors import DataError
from bns.core.images import ImageFormat
from bns.data.dataset import Indexed
from bns.data.decode import decode_each
from bns.data.files import File, Tree, existing, is_image_name
from bns.data.formats.containers import find_containers
from bns.data.image_files import NoImageError
from bns.data.memory import as_array, is_path, items, sample_of
from bns.data.parcels import Done, Parcel, Row, pack_parcels, prepare_each, seal
from bns.data.prepare import Decoder, OneScale, Prepared, UnreadableError
from bns.data.samples import Sample
from bns.data.wording import left_out, some

Inputs: TypeAlias = str | os.PathLike[str] | Image.Image | Indexed | Iterable[Any] | Parcel
"""Paths, PIL images, an array or tensor of images, or a torch-style Dataset."""

T = TypeVar("T")
_Use = Callable[[Decoder], Done]


@dataclass(frozen=True, eq=False)
class Batch:
    names: list[str]
    resized: dict[ImageFormat, NDArray[np.uint8]]
    """(images, channels, size, size) in each format; zeros where there is an error."""
    errors_by_format: dict[ImageFormat, list[str | None]]
    hashes: list[str] = field(default_factory=list)
    photos: list[Image.Image | None] = field(default_factory=list)
    """Both are of the first format, and there if asked for. An unreadable image has "" and None."""

    @property
    def pixels(self) -> NDArray[np.uint8]:
        """In the first format."""
        return next(iter(self.resized.values()))

    @property
    def errors(self) -> list[str | None]:
        """In the first format."""
        return next(iter(self.errors_by_format.values()))


def stream_images(
    inputs: Inputs,
    formats: ImageFormat | Iterable[ImageFormat],
    batch: int = 256,
    *,
    say: Callable[[str], None] = lambda note: None,
    hashed: bool = False,
    whole: bool = False,
) -> Iterator[Batch]:
    """Decodes each image once. Raises at once, not on iteration, for a wrong path or no image.

    After the last batch, `say` is told what a folder holds that got no row. `hashed` and `whole`
    ask for the batches' `hashes` and `photos`.
    """
    if batch < 1:
        raise ValueError(f"batch must be at least 1, got {batch}")
    formats = [formats] if isinstance(formats, ImageFormat) else list(dict.fromkeys(formats))
    gather = partial(_batches, formats=formats, size=batch)
    if isinstance(inputs, Parcel):
        return gather(inputs.open(formats))
    use = partial(prepare_each, formats, hashed=hashed, whole=whole)
    return _stream(inputs, formats, use, use, gather, say)


def stream_parcels(
    inputs: Inputs, formats: Sequence[ImageFormat], rows: int, *, say: Callable[[str], None]
) -> Iterator[Parcel]:
    """As `stream_images`, but files are left for whoever opens the parcels to decode."""
    uses = partial(prepare_each, formats), partial(seal, formats)
    return _stream(inputs, formats, *uses, partial(pack_parcels, most=rows), say)


def _stream(
    inputs: Inputs,
    formats: Sequence[ImageFormat],
    use_picture: _Use,
    use_file: _Use,
    gather: Callable[[Iterator[Row]], Iterator[T]],
    say: Callable[[str], None],
) -> Iterator[T]:
    given = [inputs] if is_path(inputs) or isinstance(inputs, Image.Image) else as_array(inputs)
    if isinstance(given, np.ndarray) and given.dtype.kind in "buif":
        given = _as_stack(given, max(one.channels for one in formats))
    is_list = isinstance(given, Sequence)
    paths = [existing(item) for item in given if is_path(item)] if is_list else []

    notes: list[str] = []
    batches = gather(_decode(items(given), len(formats), use_picture, use_file, notes))
    if is_list and len(paths) == len(given):  # A caller's own objects may be tied to its thread.
        batches = _one_ahead(batches)
    if (first := next(batches, None)) is None:
        cause = " ".join([f"There are no images in {some(paths) or 'the input'}.", *notes])
        raise DataError(f"{cause} Give image files, or a folder or archive that holds some.")

    def then_notes() -> Iterator[T]:
        yield from chain([first], batches)
        for note in notes:
            say(note)

    return then_notes()


def _as_stack(values: NDArray[Any], channels: int) -> NDArray[Any]:
    if values.ndim == 3 and values.shape[2] in (1, 3, 4):
        return values[None]
    if values.ndim < 3 or (values.ndim == 3 and len(values) == channels == 3):
        raise DataError(
            f"An array of shape {values.shape} could be one image or several. "
            "Give it as (N, H, W, C) or (N, C, H, W); for one image, pass [image]."
        )
    return values


def _one_ahead(batches: Iterator[T]) -> Iterator[T]:
    """Decodes the next batch while the caller works on this one."""
    pool = ThreadPoolExecutor(1)
    try:
        coming = pool.submit(next, batches, None)
        while batch := coming.result():
            coming = pool.submit(next, batches, None)
            yield batch
    finally:
        pool.shutdown(wait=False)


def _decode(
    given: Iterator[Any], formats: int, use_picture: _Use, use_file: _Use, notes: list[str]
) -> Iterator[Row]:
    def rows(samples: Iterable[Sample], use: _Use = use_file) -> Iterator[Row]:
        # Only the name is kept, since a sample may hold its picture at full size.
        for sample, done in decode_each(samples, use):
            yield sample.name, [done] * formats if isinstance(done, UnreadableError) else done

    # A Dataset yields (image, label).
    images = (item[0] if isinstance(item, tuple) and item else item for item in given)
    for kind, run in groupby(enumerate(images), key=lambda row: _kind(row[1])):
        if kind == "memory":
            scale = OneScale()
            samples = (sample_of(image, f"images[{row}]") for row, image in run)
            for name, done in rows(samples, use_picture):
                for one in done:
                    scale.check(name, one)
                yield name, done
        elif kind == "image file":
            files = (one if isinstance(one, File) else File(existing(one)) for _, one in run)
            yield from rows(map(Sample.of_file, files))
        else:
            for _, path in run:
                with closing(Tree(existing(path))) as tree:
                    yield from _without_others(rows(_samples_in(tree)), tree, notes)


def _without_others(rows: Iterator[Row], tree: Tree, notes: list[str]) -> Iterator[Row]:
    """A folder's file gets no row if it is an image neither by its name nor by its content."""
    others = []
    for name, done in rows:
        if tree.single or is_image_name(name) or not isinstance(done[0], NoImageError):
            yield name, done
        else:
            others.append(name)
    hidden = [] if tree.single else [file for file in tree.hidden if is_image_name(file.path.name)]
    notes += left_out(others, "file", "in no known image format")
    notes += left_out(hidden, "hidden image", "(rename what starts with a dot to use them)")


def _kind(item: Any) -> Literal["memory", "image file", "collection"]:
    if isinstance(item, File):
        return "image file"
    if not is_path(item):
        return "memory"
    path = existing(item)
    return "image file" if is_image_name(path.name) and not path.is_dir() else "collection"


def _samples_in(tree: Tree) -> Iterator[Sample]:
    """Every file is tried as an image, whatever its name, unless it is a data file."""
    files = [tree.single] if tree.single else tree.files
    if (tree.single or not tree.images) and (found := find_containers(files)):
        reader, containers = found
        for file in containers:
            yield from reader(file, tree, None)
        files = [file for file in files if file not in containers]
    yield from map(Sample.of_file, files)


def _batches(decoded: Iterator[Row], formats: list[ImageFormat], size: int) -> Iterator[Batch]:
    while rows := list(islice(decoded, size)):
        batch = Batch([name for name, _ in rows], {}, {})
        for one, done in zip(formats, zip(*(done for _, done in rows), strict=True), strict=True):
            blank = np.zeros((one.channels, one.size, one.size), np.uint8)
            batch.resized[one] = np.array([getattr(row, "pixels", blank) for row in done])
            batch.errors_by_format[one] = [
                None if isinstance(r, Prepared) else str(r) for r in done
            ]
        for _, (first, *_) in rows:
            photo = getattr(first, "photo", None)
            batch.photos.append(Image.fromarray(photo) if isinstance(photo, np.ndarray) else photo)
            batch.hashes.append(getattr(first, "hash", ""))
        yield batch
