"""The binary version of CIFAR: records of one or two label bytes and three colour planes."""

import re
from functools import partial

import numpy as np
from numpy.typing import NDArray

from bns.core.errors import DataError
from bns.data.files import File, Tree, reading
from bns.data.formats.tables import named_column
from bns.data.labels import class_name
from bns.data.samples import ReadOptions, Sample

_PIXEL_BYTES = 3 * 32 * 32
_CIFAR_10 = {"label": ("batches.meta.txt", 10)}
_CIFAR_100 = {
    "coarse_label": ("coarse_label_names.txt", 20),
    "fine_label": ("fine_label_names.txt", 100),
}
"""For each label byte, its file of names and its number of classes."""


def is_cifar(file: File) -> bool:
    return bool(re.fullmatch(r"(data_batch_\d+|test_batch|train|test)\.bin", file.path.name))


def read_cifar(file: File, tree: Tree, options: ReadOptions | None) -> list[Sample]:
    # Records have no header, and some sizes fit both layouts, so the name decides.
    columns = _CIFAR_10 if "batch" in file.path.name else _CIFAR_100
    width = len(columns) + _PIXEL_BYTES

    def records() -> NDArray[np.uint8]:
        content = file.read()
        if len(content) % width:
            raise DataError(
                f"{file} does not consist of CIFAR's records of {width:,} bytes. Download it again."
            )
        return np.frombuffer(content, np.uint8).reshape(-1, width)

    def fetch(row: int) -> NDArray[np.uint8]:
        planes = tree.block(records, records)[row, len(columns) :]
        return planes.reshape(3, 32, 32).transpose(1, 2, 0)

    wanted = options and options.label_column
    column = named_column(list(columns), wanted, file) if wanted else len(columns) - 1
    names = _names(file, tree, *list(columns.values())[column])
    return [
        Sample(f"{file}#{row}", class_name(value, file, names), partial(fetch, row))
        for row, value in enumerate(tree.block(records, records)[:, column].tolist())
    ]


def _names(file: File, tree: Tree, name: str, classes: int) -> list[str]:
    if listing := tree.at(file.path.with_name(name)):
        with reading(listing, UnicodeDecodeError):
            lines = listing.read().decode("utf-8-sig").splitlines()
        if names := [line for line in lines if line.strip()]:
            return names
    return [str(number) for number in range(classes)]
