"""Images' embeddings as a Parquet table, written as they come."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from bns.core.disk import creating
from bns.outputs.files import replacing

_GROUP_ROWS = 4096
"""Fixed, so that the file's bytes do not depend on the pieces in which its rows came."""


class _Embeddings(Protocol):
    @property
    def task(self) -> str: ...
    @property
    def version(self) -> int: ...
    @property
    def paths(self) -> Sequence[str]: ...
    @property
    def vectors(self) -> NDArray[np.float32]: ...


E = TypeVar("E", bound=_Embeddings)


def into_parquet(out: Path, pieces: Iterator[E]) -> Iterator[E]:
    """Passes the pieces on. The file appears after the last, and not at all without that."""
    with replacing(out) as partial, creating(partial) as file:
        first = next(pieces)
        waiting = _table(first)[:0]
        with pq.ParquetWriter(file, waiting.schema) as writer:
            for piece in chain([first], pieces):
                waiting = pa.concat_tables([waiting, _table(piece)])
                while len(waiting) >= _GROUP_ROWS:
                    writer.write_table(waiting[:_GROUP_ROWS].combine_chunks())
                    waiting = waiting[_GROUP_ROWS:]
                yield piece
            if len(waiting):
                writer.write_table(waiting.combine_chunks())


def _table(piece: _Embeddings) -> pa.Table:
    """A row of NaN, which is an unreadable image's, becomes a null."""
    vectors_NF = piece.vectors
    offsets = pa.array(np.arange(len(vectors_NF) + 1) * vectors_NF.shape[1], pa.int64())
    missing = pa.array(np.isnan(vectors_NF[:, 0]))
    embeddings = pa.LargeListArray.from_arrays(offsets, vectors_NF.ravel(), mask=missing)
    # Parquet's text is UTF-8, which a file's name need not be.
    names = [path.encode(errors="backslashreplace").decode() for path in piece.paths]
    facts = {"task": piece.task, "version": str(piece.version)}
    return pa.table({"path": names, "embedding": embeddings}, metadata=facts)
