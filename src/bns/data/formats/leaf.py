"""LEAF's JSON: for each user, `x` holds rows of pixels or file names, and `y` the labels."""

import codecs
import math
import re
from functools import partial

import msgspec
import numpy as np

from bns.core.errors import DataError
from bns.data.files import File, Tree, reading
from bns.data.labels import class_name
from bns.data.limits import check_count
from bns.data.paths import locate
from bns.data.prepare import UnreadableError
from bns.data.samples import ReadOptions, Sample, Source


class _User(msgspec.Struct):
    x: list[msgspec.Raw]
    """Left as text until needed: as Python floats, a row takes six times the room."""
    y: list[int | float | str | None] | None = None


class _Leaf(msgspec.Struct):
    user_data: dict[str, _User]


def is_leaf(file: File) -> bool:
    if file.path.suffix.lower() != ".json":
        return False
    with reading(file), file.open() as stream:
        return bool(re.search(rb'"(users|num_samples|user_data)"', stream.read(4096)))


def read_leaf(file: File, tree: Tree, options: ReadOptions | None) -> list[Sample]:
    parse = partial(_parse, file)

    def fetch(row: int) -> Source:
        try:
            x = msgspec.json.decode(tree.block(parse, parse)[row][0], type=list[float] | str)
        except (ValueError, msgspec.DecodeError) as error:
            return UnreadableError(f"it is no row of pixels and no file name: {error}")
        if isinstance(x, str):
            return locate([x], file, tree)[0] or UnreadableError("there is no such file")
        side = math.isqrt(len(x))
        if side**2 != len(x):
            return UnreadableError(f"its {len(x):,} values make no square image")
        return np.array(x).reshape(side, side)

    return [
        Sample(f"{file}#{row}", class_name(y, file) if options else None, partial(fetch, row))
        for row, (_, y) in enumerate(tree.block(parse, parse))
    ]


def _parse(file: File) -> list[tuple[msgspec.Raw, object]]:
    try:
        leaf = msgspec.json.decode(file.read().removeprefix(codecs.BOM_UTF8), type=_Leaf)
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        raise DataError(
            f"{file} is not LEAF's JSON: {error}. It must be in UTF-8, and hold `user_data` "
            "with `x` and `y` for each user."
        ) from error
    rows: list[tuple[msgspec.Raw, object]] = []
    for name, user in leaf.user_data.items():
        if user.y is not None and len(user.y) != len(user.x):
            raise DataError(
                f"{file}: user {name!r} has {len(user.x):,} images but {len(user.y):,} labels. "
                "Give each image one label."
            )
        check_count(file, len(rows) + len(user.x))
        rows += zip(user.x, user.y or [None] * len(user.x), strict=True)
    return rows
