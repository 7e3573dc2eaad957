"""Parquet as Hugging Face writes it: encoded images in one column, class names in the metadata."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import msgspec

from bns.core.errors import DataError
from bns.data.files import File, Tree, reading
from bns.data.groups import group_column, group_name
from bns.data.labels import (
    LABEL_COLUMNS,
    check_written_labels,
    class_name,
    column_key,
    multi_label,
    named_column,
    unclear_column,
    usual_label_column,
)
from bns.data.limits import MAX_BLOCK_BYTES, check_bytes, check_count
from bns.data.listed import listed_sample
from bns.data.prepare import UnreadableError
from bns.data.samples import ReadOptions, Sample, Source


def is_parquet(file: File) -> bool:
    return file.path.suffix.lower() == ".parquet"


def read_parquet(file: File, tree: Tree, options: ReadOptions | None) -> list[Sample]:
    with _opened(file) as parquet:
        groups = [parquet.metadata.row_group(i) for i in range(parquet.num_row_groups)]
        check_count(file, sum(group.num_rows for group in groups))
        for group in groups:
            check_bytes(f"A row group of {file}", group.total_byte_size, MAX_BLOCK_BYTES)
        image = _image_column(parquet.schema_arrow, file, options)
        places = [(i, row) for i, group in enumerate(groups) for row in range(group.num_rows)]
        labels = _labels(parquet, image, file, options) if options else [None] * len(places)
        belongs = (options and _group_names(parquet, image, file, options)) or [None] * len(places)

        def unpack(group: int) -> Any:
            with _opened(file) as again:
                return again.read_row_group(group, columns=[image]).column(image)

        def fetch(group: int, row: int) -> Source:
            cell = tree.block((unpack, group), partial(unpack, group))[row].as_py()
            if isinstance(cell, dict):
                cell = cell.get("bytes") or cell.get("path")
            if isinstance(cell, str):
                return listed_sample(cell, None, file, tree).fetch()
            return cell if isinstance(cell, bytes) else UnreadableError("the row holds no image")

        return [
            Sample(f"{file}#{row}", label, partial(fetch, *place), group=belongs[row])
            for row, (place, label) in enumerate(zip(places, labels, strict=True))
        ]


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    import pyarrow.parquet

    with reading(file, pyarrow.ArrowException, ValueError), file.open() as stream:
        yield pyarrow.parquet.ParquetFile(stream)


def _image_column(schema: Any, file: File, options: ReadOptions | None) -> str:
    from pyarrow import types

    def holds_images(kind: Any) -> bool:
        if types.is_struct(kind):
            return kind.get_field_index("bytes") >= 0
        return types.is_binary(kind) or types.is_large_binary(kind)

    if options and options.image_column:
        return schema.names[named_column(schema.names, options.image_column, file)]
    found = [field.name for field in schema if holds_images(field.type)]
    if len(found) > 1:
        found = [name for name in found if name in ("image", "img")] or found
    if len(found) != 1:
        raise unclear_column("image", found or schema.names, file)
    return found[0]


def _labels(parquet: Any, image: str, file: File, options: ReadOptions) -> list[str | None]:
    schema = parquet.schema_arrow
    class_names = _class_names(schema, file)
    others = [name for name in schema.names if name != image]
    if not options.label_column and (group := group_column(others, options, file)) is not None:
        others = [n for n in others if n != others[group] or column_key(n) in LABEL_COLUMNS]
    if options.label_column:
        column = others[named_column(others, options.label_column, file)]
    elif (usual := usual_label_column(others, file)) is not None:
        column = others[usual]
    elif len(candidates := [name for name in others if name in class_names] or others) == 1:
        column = candidates[0]
    elif candidates:
        raise unclear_column("label", candidates, file)
    else:
        return [None] * parquet.metadata.num_rows

    values = parquet.read(columns=[column]).column(column).to_pylist()
    # Here a list names classes, so [0, 1] is two labels and not a one-hot row.
    if several := next((v for v in values if isinstance(v, list) and len(v) > 1), None):
        raise multi_label(file, several)
    labels = [
        None if value == -1 else class_name(value, file, class_names.get(column, ()))
        for value in values
    ]
    if any(isinstance(value, str) for value in values):
        check_written_labels(labels, file)
    return labels


def _group_names(parquet: Any, image: str, file: File, options: ReadOptions) -> list[str | None]:
    others = [name for name in parquet.schema_arrow.names if name != image]
    if (group := group_column(others, options, file)) is None:
        return []
    cells = parquet.read(columns=[others[group]]).column(others[group]).to_pylist()
    return [group_name(cell) for cell in cells]


def _class_names(schema: Any, file: File) -> dict[str, list[str]]:
    class Info(msgspec.Struct):
        features: dict[str, Any] = {}

    class Metadata(msgspec.Struct):
        info: Info = msgspec.field(default_factory=Info)

    try:
        text = (schema.metadata or {}).get(b"huggingface", b"{}")
        features = msgspec.json.decode(text, type=Metadata).info.features
        return {
            column: msgspec.convert(feature["names"], list[str])
            for column, feature in features.items()
            if isinstance(feature, dict) and "names" in feature
        }
    except msgspec.DecodeError as error:
        raise DataError(f"{file} has damaged class names: {error}. Write it again.") from error
