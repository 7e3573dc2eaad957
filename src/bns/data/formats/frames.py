"""A pandas DataFrame or a Hugging Face Dataset as a table, known without importing either."""

from functools import cache, partial
from typing import Any

from PIL import Image

from bns.data.formats.tables import Table
from bns.data.memory import sample_of
from bns.data.prepare import UnreadableError
from bns.data.samples import Source


def frame_table(data: Any) -> Table | None:
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        return _of_pandas(data.reset_index() if data.index.dtype.kind == "O" else data)
    return _of_hugging_face(data) if hasattr(data, "train_test_split") else None


def _of_pandas(frame: Any) -> Table:
    series = (frame.iloc[:, index] for index in range(frame.shape[1]))
    columns = [cells.astype(object).where(cells.notna(), None).tolist() for cells in series]
    pictures = {
        index: [partial(_source, cells, row) for row in range(len(cells))]
        for index, cells in enumerate(columns)
        if any(map(_is_picture, cells))
    }
    return Table("the DataFrame", list(map(str, frame.columns)), columns.__getitem__, {}, pictures)


def _of_hugging_face(dataset: Any) -> Table:
    header, pictures, plain = list(dataset.features), {}, dataset.with_format(None)
    for index, (name, kind) in enumerate(dataset.features.items()):
        if type(kind).__name__ == "Image":  # Left encoded, and so read as files are.
            cells = plain.cast_column(name, type(kind)(decode=False))[name]
            pictures[index] = [partial(_source, cells, row) for row in range(len(plain))]
    kinds = {name: getattr(kind, "feature", kind) for name, kind in dataset.features.items()}
    names = {name: kind.names for name, kind in kinds.items() if hasattr(kind, "names")}
    return Table("the dataset", header, cache(lambda i: plain[header[i]][:]), names, pictures)


def _is_picture(cell: Any) -> bool:
    is_encoded = isinstance(cell, bytes) or (isinstance(cell, dict) and "bytes" in cell)
    return is_encoded or isinstance(cell, Image.Image) or getattr(cell, "ndim", 0) > 1


def _source(cells: Any, row: int) -> Source:
    if isinstance(cell := cells[row], dict):
        cell = cell.get("bytes") or cell.get("path")
    if cell is None:
        return UnreadableError("the row holds no image")
    return cell if isinstance(cell, bytes) else sample_of(cell, f"Row {row}").fetch()
