"""The formats that keep many images in one file."""

from collections.abc import Callable, Sequence

from bns.data.files import File, Tree
from bns.data.formats.cifar import is_cifar, read_cifar
from bns.data.formats.idx import is_idx, read_idx
from bns.data.formats.leaf import is_leaf, read_leaf
from bns.data.formats.parquet import is_parquet, read_parquet
from bns.data.samples import ReadOptions, Sample

Reader = Callable[[File, Tree, ReadOptions | None], list[Sample]]
"""Without options, the labels are not wanted and need not be there."""

_READERS: list[tuple[Callable[[File], bool], Reader]] = [
    (is_parquet, read_parquet),
    (is_idx, read_idx),
    (is_cifar, read_cifar),
    (is_leaf, read_leaf),
]


def find_containers(files: Sequence[File]) -> tuple[Reader, list[File]] | None:
    """The first format that any of the files has, and those files."""
    for recognises, reader in _READERS:
        if found := {str(file): file for file in files if recognises(file)}:
            # torchvision keeps each download beside its unpacked copy.
            return reader, [
                file
                for name, file in found.items()
                if not (name.endswith(".gz") and name.removesuffix(".gz") in found)
            ]
    return None
