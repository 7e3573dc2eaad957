"""Remembered images, compressed into the arrays of one stored file."""

import io
import math
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from safetensors import SafetensorError, safe_open

from bns.core.errors import DamagedFileError, ModelError
from bns.core.images import HASH_DTYPE, Hashes
from bns.core.limits import MAX_IMAGE_SIZE
from bns.core.route import Arrays
from bns.core.spill import allocate, release

MAX_LOSSLESS_SIZE = 64
MAX_UNPACKED_BYTES = 8 << 30
_MODES = {1: "L", 3: "RGB"}


def pack_images(pixels: NDArray[np.uint8], hashes: Hashes) -> Arrays:
    """`pixels` is (images, channels, size, size)."""
    count, channels, size, _ = pixels.shape
    if pixels.nbytes > MAX_UNPACKED_BYTES:
        raise ModelError(f"Cannot remember {count:,} images of size {size}. Use a smaller size.")
    codec, per_sheet = _encoding(size)
    options = {"quality": 95, "subsampling": 0} if codec == "JPEG" else {}
    data, offsets = io.BytesIO(), [0]
    for start in range(0, count, per_sheet):
        column_HWC = pixels[start : start + per_sheet].transpose(0, 2, 3, 1)
        extent = (size, size * len(column_HWC))
        Image.frombytes(_MODES[channels], extent, column_HWC.tobytes()).save(data, codec, **options)
        offsets.append(data.tell())
        release()
    return {
        "shape": np.array(pixels.shape, np.int64),
        "hashes": hashes.astype(HASH_DTYPE).view(np.uint8).reshape(count, HASH_DTYPE.itemsize),
        "sheets": np.frombuffer(data.getbuffer(), np.uint8),
        "offsets": np.array(offsets, np.int64),
    }


def as_remembered(pixels: NDArray[np.uint8], rows: Iterable[int]) -> None:
    """Changes these images in place to what a pack of them would give back."""
    for row in rows:
        pixels[row] = unpack_images(pack_images(pixels[row, None], np.zeros(1, HASH_DTYPE)))[0][0]


def packed_hashes(arrays: Arrays) -> Hashes:
    """Which images a pack holds, without decoding any."""
    hashes = _part(arrays, "hashes", np.uint8, dimensions=2)
    if hashes.shape[1] != HASH_DTYPE.itemsize:
        raise _damaged("its hashes have the wrong length")
    return np.ascontiguousarray(hashes).view(HASH_DTYPE)[:, 0]


def glance_at_shape(path: Path) -> list[int]:
    """The shape of a stored pack's pixels, from a few unchecked bytes. Empty if it states none."""
    try:
        with safe_open(path, "numpy") as pack:
            stated = pack.get_slice("shape")
            if (stated.get_dtype(), stated.get_shape()) == ("I64", [4]):
                return list(map(int, pack.get_tensor("shape")))
    except SafetensorError:
        pass
    return []


def unpack_images(arrays: Arrays) -> tuple[NDArray[np.uint8], Hashes]:
    hashes = packed_hashes(arrays)
    shape = _part(arrays, "shape", np.int64).tolist()
    offsets = _part(arrays, "offsets", np.int64).tolist()
    data = _part(arrays, "sheets", np.uint8)
    if len(shape) != 4 or math.prod(shape) > MAX_UNPACKED_BYTES:
        raise _damaged("its shape is impossible")
    count, channels, size, width = shape
    if count != len(hashes) or channels not in _MODES or not 0 < size == width <= MAX_IMAGE_SIZE:
        raise _damaged("its shape is impossible")
    codec, per_sheet = _encoding(size)
    starts = range(0, count, per_sheet)
    if len(offsets) != len(starts) + 1 or any(a >= b for a, b in pairwise(offsets)):
        raise _damaged("its offsets do not fit its images")
    pixels = allocate(shape)
    for start, (begin, end) in zip(starts, pairwise(offsets), strict=True):
        _decode_sheet(data[begin:end].tobytes(), codec, into=pixels[start : start + per_sheet])
        release()
    return pixels, hashes


def _encoding(size: int) -> tuple[str, int]:
    """The codec, and how many images are stacked in one sheet of it.

    Small images share a PNG, whose headers would rival them in size. JPEG's blocks would bleed
    from one image into the next.
    """
    return ("PNG", 256) if size <= MAX_LOSSLESS_SIZE else ("JPEG", 1)


def _decode_sheet(content: bytes, codec: str, into: NDArray[np.uint8]) -> None:
    count, channels, size, _ = into.shape
    try:
        with Image.open(io.BytesIO(content), formats=[codec]) as sheet:
            if (sheet.mode, sheet.size) != (_MODES[channels], (size, count * size)):
                raise _damaged("an image has the wrong size or colours")
            into[:] = np.asarray(sheet).reshape(count, size, size, channels).transpose(0, 3, 1, 2)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise _damaged("an image cannot be decoded") from error


def _part(arrays: Arrays, key: str, dtype: type, dimensions: int = 1) -> np.ndarray:
    part = arrays.get(key)
    if part is None or part.dtype != dtype or part.ndim != dimensions:
        raise _damaged(f"its {key!r} array is missing or malformed")
    return part


def _damaged(problem: str) -> DamagedFileError:
    return DamagedFileError(
        f"A file of remembered images is damaged: {problem}. Restore the model from a backup."
    )
