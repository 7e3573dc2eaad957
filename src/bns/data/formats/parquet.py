"""Parquet, also as Hugging Face writes it: encoded images in a column, class names beside them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import msgspec

from bns.core.errors import DataError
from bns.data.files import File, Tree, reading
from bns.data.formats.tables import Table
from bns.data.limits import MAX_BLOCK_BYTES, check_bytes, check_count
from bns.data.paths import locate
from bns.data.prepare import UnreadableError
from bns.data.samples import ReadOptions, Sample, Source

_BATCH_BYTES = 2**27


def is_parquet(file: File) -> bool:
    return file.path.suffix.lower() == ".parquet"


def read_parquet(file: File, tree: Tree, options: ReadOptions | None) -> list[Sample]:
    """The images alone."""
    table = parquet_table(file, tree)
    if len(found := table.usual_pictures()) != 1:
        raise DataError(f"{file} needs one column of images, or one that is named 'image'.")
    return [Sample(f"{file}#{row}", None, f) for row, f in enumerate(table.pictures[found[0]])]


def parquet_table(file: File, tree: Tree) -> Table:
    with _opened(file) as parquet:
        schema = parquet.schema_arrow
        groups = [parquet.metadata.row_group(i) for i in range(parquet.num_row_groups)]
    check_count(file, sum(group.num_rows for group in groups))
    for group in groups:
        check_bytes(f"A row group of {file}", group.total_byte_size, MAX_BLOCK_BYTES)

    def unpack(column: int, wanted: range) -> list[Any]:
        """A few rows at a time: a value that repeats is stated at its size only once."""
        largest = max((groups[group].total_byte_size for group in wanted), default=0)
        rows = min(max(_BATCH_BYTES // (largest + 1), 1), 2**16)
        cells, size = [], 0
        with _opened(file) as parquet:
            for batch in parquet.iter_batches(rows, wanted, [schema.names[column]]):
                values = batch.column(0)
                values = values.dictionary_decode() if hasattr(values, "indices") else values
                check_bytes(f"A column of {file}", size := size + values.nbytes, MAX_BLOCK_BYTES)
                cells += values.to_pylist()
        return cells

    def fetch(column: int, group: int, row: int) -> Source:
        cell = tree.block(
            (unpack, column, group), partial(unpack, column, range(group, group + 1))
        )[row]
        if isinstance(cell, dict):
            cell = cell.get("bytes") or cell.get("path")
        cell = locate([cell], file, tree)[0] if isinstance(cell, str) else cell
        return cell or UnreadableError("the row holds no image")

    places = [(i, row) for i, group in enumerate(groups) for row in range(group.num_rows)]
    pictures = {
        column: [partial(fetch, column, *place) for place in places]
        for column, field in enumerate(schema)
        if _holds_images(field.type)
    }
    column = cache(partial(unpack, wanted=range(len(groups))))
    return Table(str(file), schema.names, column, _class_names(schema, file), pictures)


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    import pyarrow.parquet

    with reading(file, pyarrow.ArrowException, ValueError), file.open() as stream:
        yield pyarrow.parquet.ParquetFile(stream)


def _holds_images(kind: Any) -> bool:
    from pyarrow import types

    kind = kind.value_type if types.is_dictionary(kind) else kind
    if types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return types.is_binary(kind) or types.is_large_binary(kind)


def _class_names(schema: Any, file: File) -> dict[str, list[str]]:
    try:
        metadata = msgspec.json.decode((schema.metadata or {}).get(b"huggingface", b"{}"))
        return {
            column: msgspec.convert(feature.get("feature", feature)["names"], list[str])
            for column, feature in metadata.get("info", {}).get("features", {}).items()
            if isinstance(feature, dict) and "names" in feature.get("feature", feature)
        }
    except (msgspec.DecodeError, AttributeError) as error:
        raise DataError(f"{file} has damaged class names: {error}. Write it again.") from error
