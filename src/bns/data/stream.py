"""Images for prediction: no labels, the order kept, and a batch in memory at a time."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby, islice
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from bns.core.errors import DataError
from bns.core.images import ImageFormat
from bns.data.dataset import Indexed
from bns.data.decode import OneScale, decode_each
from bns.data.files import File, Tree, existing, is_image_name
from bns.data.formats.containers import find_containers
from bns.data.memory import as_array, is_path, items, sample_of
from bns.data.prepare import Picture, Prepared, UnreadableError, resize, upright
from bns.data.samples import Sample
from bns.data.wording import some

Inputs: TypeAlias = str | os.PathLike[str] | Image.Image | Indexed | Iterable[Any]
"""Paths, PIL images, an array or tensor of images, or a torch-style Dataset."""

_Decoded = Iterator[tuple[Sample, list[Prepared] | UnreadableError]]


@dataclass(frozen=True, eq=False)
class Batch:
    names: list[str]
    resized: dict[ImageFormat, NDArray[np.uint8]]
    """(images, channels, size, size) in each format; zeros where there is an error."""
    errors: list[str | None]

    @property
    def pixels(self) -> NDArray[np.uint8]:
        """In the first format."""
        return next(iter(self.resized.values()))


def stream_images(
    inputs: Inputs, formats: ImageFormat | Iterable[ImageFormat], batch: int = 256
) -> Iterator[Batch]:
    """Decodes each image once. Raises at once, not on iteration, for a wrong path or no image."""
    if batch < 1:
        raise ValueError(f"batch must be at least 1, got {batch}")
    formats = [formats] if isinstance(formats, ImageFormat) else list(dict.fromkeys(formats))
    given = [inputs] if is_path(inputs) or isinstance(inputs, Image.Image) else as_array(inputs)
    if isinstance(given, np.ndarray) and given.dtype.kind in "buif":
        given = _as_stack(given, max(one.channels for one in formats))
    is_list = isinstance(given, Sequence)
    paths = [existing(item) for item in given if is_path(item)] if is_list else []

    batches = _batches(_decode(items(given), formats), formats, batch)
    if is_list and len(paths) == len(given):  # A caller's own objects may be tied to its thread.
        batches = _one_ahead(batches)
    if (first := next(batches, None)) is None:
        raise DataError(
            f"There are no images in {some(paths) or 'the input'}. "
            "Give image files, or a folder or zip that holds some."
        )
    return chain([first], batches)


def _as_stack(values: NDArray[Any], channels: int) -> NDArray[Any]:
    if values.ndim == 3 and values.shape[2] in (1, 3, 4):
        return values[None]
    if values.ndim < 3 or (values.ndim == 3 and len(values) == channels == 3):
        raise DataError(
            f"An array of shape {values.shape} could be one image or several. "
            "Give it as (N, H, W, C) or (N, C, H, W); for one image, pass [image]."
        )
    return values


def _one_ahead(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Decodes the next batch while the caller works on this one."""
    pool = ThreadPoolExecutor(1)
    try:
        coming = pool.submit(next, batches, None)
        while batch := coming.result():
            coming = pool.submit(next, batches, None)
            yield batch
    finally:
        pool.shutdown(wait=False)


def _prepare_each(picture: Picture, formats: Sequence[ImageFormat]) -> list[Prepared]:
    """The pixels that `prepare` gives, without its hash and its copies at full size."""
    if isinstance(picture, Image.Image) and _is_plain(picture):
        image, white = picture, None
    else:
        values, white = upright(picture)
        image = Image.fromarray(values)
    return [Prepared(resize(image, one), "", white) for one in formats]


def _is_plain(image: Image.Image) -> bool:
    image.load()  # A PNG may state its orientation after its pixels.
    return (
        image.mode in ("L", "RGB")
        and 0 not in image.size
        and not image.has_transparency_data
        and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
    )


def _decode(given: Iterator[Any], formats: Sequence[ImageFormat]) -> _Decoded:
    use = partial(_prepare_each, formats=formats)
    # A Dataset yields (image, label).
    images = (item[0] if isinstance(item, tuple) and item else item for item in given)
    for kind, run in groupby(enumerate(images), key=lambda row: _kind(row[1])):
        if kind == "memory":
            scale = OneScale()
            samples = (sample_of(image, f"images[{row}]") for row, image in run)
            for sample, done in decode_each(samples, use):
                if isinstance(done, list):
                    scale.check(sample.name, done[0])
                yield sample, done
        elif kind == "image file":
            yield from decode_each((Sample.of_file(File(existing(path))) for _, path in run), use)
        else:
            for _, path in run:
                with closing(Tree(existing(path))) as tree:
                    yield from decode_each(_samples_in(tree), use)


def _kind(item: Any) -> Literal["memory", "image file", "collection"]:
    if not is_path(item):
        return "memory"
    path = existing(item)
    return "image file" if is_image_name(path.name) and not path.is_dir() else "collection"


def _samples_in(tree: Tree) -> Iterator[Sample]:
    if not tree.single and tree.images:
        yield from map(Sample.of_file, tree.images)
    elif found := find_containers([tree.single] if tree.single else tree.files):
        reader, files = found
        for file in files:
            yield from reader(file, tree, None)
    elif tree.single:
        yield Sample.of_file(tree.single)


def _batches(decoded: _Decoded, formats: Sequence[ImageFormat], size: int) -> Iterator[Batch]:
    blanks = [np.zeros((one.channels, one.size, one.size), np.uint8) for one in formats]
    # Only the name is kept, since a sample may hold its picture at full size.
    named = ((sample.name, done) for sample, done in decoded)
    while rows := list(islice(named, size)):
        images = (
            [p.pixels for p in done] if isinstance(done, list) else blanks for _, done in rows
        )
        yield Batch(
            [name for name, _ in rows],
            dict(zip(formats, map(np.array, zip(*images, strict=True)), strict=True)),
            [None if isinstance(done, list) else str(done) for _, done in rows],
        )
