"""Opens image files, many at a time, and turns each failure into a reason."""

import io
import os
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import TypeVar

import numpy as np
from PIL import Image, UnidentifiedImageError

from bns.core.errors import DataError
from bns.data.files import File
from bns.data.limits import MAX_PIXELS
from bns.data.prepare import Picture, Prepared, UnreadableError
from bns.data.samples import Sample, Source

T = TypeVar("T")

_THREADS = min(8, os.cpu_count() or 1)
_WORTH_A_THREAD = 128 * 128
"""Values in an array; for fewer, handing it over takes longer than the work."""
_TOO_LARGE = f"it has more than {MAX_PIXELS:,} pixels, the limit; scale it down"


def decode_each(
    samples: Iterable[Sample], use: Callable[[Picture], T]
) -> Generator[tuple[Sample, T | UnreadableError]]:
    """Applies `use` to each picture, in order, with only a few of them open at a time."""
    formats = _formats()

    def attempt(source: Source) -> T | UnreadableError:
        if isinstance(source, UnreadableError):
            return source
        try:
            if not isinstance(source, File | bytes):
                return use(source)
            with source.open() if isinstance(source, File) else io.BytesIO(source) as stream:
                image = Image.open(stream, formats=formats)
                if image.width * image.height > MAX_PIXELS:
                    return UnreadableError(_TOO_LARGE)
                return use(image)
        except Exception as error:  # Pillow's decoders raise nearly every type on damaged files.
            return UnreadableError(_reason(error, source))

    pending: deque[tuple[Sample, Future[T | UnreadableError]]] = deque()
    with ThreadPoolExecutor(_THREADS) as pool:
        for sample in samples:
            source = sample.fetch()
            if not pending and isinstance(source, np.ndarray) and source.size < _WORTH_A_THREAD:
                yield sample, attempt(source)
                continue
            pending.append((sample, pool.submit(attempt, source)))
            if len(pending) > 2 * _THREADS:
                oldest, future = pending.popleft()
                yield oldest, future.result()
        yield from ((sample, future.result()) for sample, future in pending)


class OneScale:
    """Refuses pictures that belong together but were each taken to have another white."""

    def __init__(self) -> None:
        self._first: tuple[str, float] | None = None

    def check(self, name: str, prepared: Prepared) -> None:
        if prepared.white is None:
            return
        self._first = first, white = self._first or (name, prepared.white)
        if prepared.white != white:
            raise DataError(
                f"The values of {first} seem to run from 0 to {white}, but those of {name} from "
                f"0 to {prepared.white}. Convert all the images to uint8 or uint16."
            )


@cache
def _formats() -> list[str]:
    """Sets Pillow up on first use. Formats that run other programs, as EPS does, stay out."""
    with suppress(ImportError):
        import pillow_heif

        pillow_heif.register_heif_opener()
    # MAX_PIXELS takes this warning's place, and catch_warnings is not safe among threads.
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
    Image.init()
    wanted = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF", "PPM")
    return [name for name in wanted if name in Image.OPEN]


def _reason(error: Exception, source: Source) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return _TOO_LARGE
    if not isinstance(error, UnidentifiedImageError):
        return str(error) or type(error).__name__
    is_heic = isinstance(source, File) and source.path.suffix.lower() in (".heic", ".heif")
    if is_heic and "HEIF" not in _formats():
        return "HEIC needs an extra: pip install 'bns[heic]'"
    return "it is empty, damaged or no image"
