"""IDX, the format of MNIST: a file of images, and one of labels beside it."""

import gzip
import math
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from bns.core.errors import DataError
from bns.data.files import File, Tree, reading
from bns.data.labels import class_name
from bns.data.limits import MAX_BLOCK_BYTES, MAX_PIXELS, check_bytes, check_count
from bns.data.samples import ReadOptions, Sample

_NAME = re.compile(r"(.*)images([-._])idx[34]([-_]\w+)?(\.gz)?", re.IGNORECASE)
_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def is_idx(file: File) -> bool:
    return bool(_NAME.fullmatch(file.path.name))


def read_idx(file: File, tree: Tree, options: ReadOptions | None) -> list[Sample]:
    with _opened(file) as (_, _, shape):
        is_images = len(shape) == 3 or (len(shape) == 4 and shape[3] in (1, 3))
    if not is_images or not 0 < math.prod(shape[1:3]) <= MAX_PIXELS:
        raise DataError(
            f"{file} holds values of shape {shape}, not images of up to {MAX_PIXELS:,} pixels. "
            "Give the file of images."
        )
    unpack = partial(_array, file)

    def fetch(row: int) -> NDArray[Any]:
        return tree.block(unpack, unpack)[row]

    # A damaged header can claim millions of rows, so labels or pixels must bear it out first.
    labels = _labels(file, tree, shape[0]) if options else [None] * len(tree.block(unpack, unpack))
    name = str(file)
    return [Sample(f"{name}#{row}", label, partial(fetch, row)) for row, label in enumerate(labels)]


def _labels(images: File, tree: Tree, count: int) -> list[str | None]:
    name = _NAME.sub(r"\1labels\2idx1\3", images.path.name)
    file = tree.at(images.path.with_name(name)) or tree.at(images.path.with_name(f"{name}.gz"))
    if not file:
        raise DataError(f"{images} has no labels. Put {name} or {name}.gz beside it.")
    with _opened(file) as (_, _, shape):
        if shape != (count,):
            raise DataError(
                f"{file} holds labels of shape {shape}, but {images.path.name} has {count:,} "
                "images. Use the two files of one set."
            )
    values, rows = np.unique(_array(file), return_inverse=True)
    names = [class_name(value, file) for value in values.tolist()]
    return [names[row] for row in rows.tolist()]


@contextmanager
def _opened(file: File) -> Iterator[tuple[IO[bytes] | gzip.GzipFile, np.dtype, tuple[int, ...]]]:
    with reading(file, struct.error), file.open() as raw:
        # Browsers unpack a download and leave its name as it was.
        is_packed = raw.read(2) == b"\x1f\x8b"
        raw.seek(0)
        stream = gzip.GzipFile(fileobj=raw) if is_packed else raw
        zeros, code, rank = struct.unpack(">HBB", stream.read(4))
        if zeros or code not in _TYPES or not 1 <= rank <= 4:
            raise DataError(f"{file} does not begin as an IDX file does. Download it again.")
        dtype, shape = np.dtype(_TYPES[code]), struct.unpack(f">{rank}I", stream.read(4 * rank))
        check_count(file, shape[0])
        check_bytes(file, math.prod(shape) * dtype.itemsize, MAX_BLOCK_BYTES)
        yield stream, dtype, shape


def _array(file: File) -> NDArray[Any]:
    with _opened(file) as (stream, dtype, shape):
        size = math.prod(shape) * dtype.itemsize
        content = stream.read(size)
        if len(content) < size or stream.read(1):
            raise DataError(f"{file} is not as long as its header says. Download it again.")
    return np.frombuffer(content, dtype).reshape(shape)
