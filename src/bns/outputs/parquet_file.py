"""Images' embeddings as a Parquet table."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray


def to_parquet(paths: Sequence[str], vectors_NF: NDArray[np.float32], **metadata: str) -> bytes:
    """A row of NaN, which is an unreadable image's, becomes a null."""
    offsets = pa.array(np.arange(len(paths) + 1) * vectors_NF.shape[1], pa.int64())
    missing = pa.array(np.isnan(vectors_NF[:, 0]))
    embeddings = pa.LargeListArray.from_arrays(offsets, vectors_NF.ravel(), mask=missing)
    # Parquet's text is UTF-8, which a file's name need not be.
    names = [path.encode(errors="backslashreplace").decode() for path in paths]
    file = pa.BufferOutputStream()
    pq.write_table(pa.table({"path": names, "embedding": embeddings}, metadata=metadata), file)
    return bytes(file.getvalue())
