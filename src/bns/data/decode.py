"""Opens images, many at a time, and turns each failure into a reason."""

import io
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

import numpy as np

from bns.core.machine import usable_cpus
from bns.data.files import File
from bns.data.image_files import ImageFile
from bns.data.prepare import Decoder, UnreadableError
from bns.data.samples import Sample, Source

T = TypeVar("T")

_WORTH_A_THREAD = 128 * 128
"""Values in an array; for fewer, handing it over takes longer than the work."""


def decode_each(
    samples: Iterable[Sample], use: Callable[[Decoder], T]
) -> Generator[tuple[Sample, T | UnreadableError]]:
    """Applies `use` to each picture, in order, with only a few of them open at a time."""

    def work(source: Source) -> T:
        if isinstance(source, UnreadableError):
            raise source
        if not isinstance(source, File | bytes):
            return use(Decoder(source))
        suffix = source.path.suffix.lower() if isinstance(source, File) else ""
        stream = source.open() if isinstance(source, File) else io.BytesIO(source)
        with closing(ImageFile(stream, suffix)) as file:
            return use(file)

    pending: deque[tuple[Sample, Future[T | UnreadableError]]] = deque()
    with ThreadPoolExecutor(threads := min(8, usable_cpus())) as pool:
        for sample in samples:
            source = sample.fetch()
            if not pending and isinstance(source, np.ndarray) and source.size < _WORTH_A_THREAD:
                yield sample, attempt(work, source)
                continue
            pending.append((sample, pool.submit(attempt, work, source)))
            if len(pending) > 2 * threads:
                oldest, future = pending.popleft()
                yield oldest, future.result()
        yield from ((sample, future.result()) for sample, future in pending)


def attempt(work: Callable[..., T], *arguments: object) -> T | UnreadableError:
    try:
        return work(*arguments)
    except Exception as error:  # Decoders raise nearly every type on damaged files.
        kind = type(error) if isinstance(error, UnreadableError) else UnreadableError
        return kind(str(error) or type(error).__name__)  # A traceback would hold the pixels.
