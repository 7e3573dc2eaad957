"""Which names mean the train, val and test parts."""

import re
from collections import defaultdict
from collections.abc import Sequence

from bns.data.files import File, Tree
from bns.data.samples import Part

_PARTS: dict[str, Part] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
}


def part_named(name: str) -> Part | None:
    return _PARTS.get(name.strip().lower())


def part_mentioned(name: str) -> Part | None:
    """The part in a name such as `train-00000-of-00002.parquet` or `seg_test`."""
    parts = {part_named(word) for word in re.findall(r"t10k|[a-z]+", name.lower())} - {None}
    return parts.pop() if len(parts) == 1 else None


def part_of(file: File, tree: Tree) -> Part | None:
    """Of a data file or manifest. An image's own name never counts."""
    if tree.single or part_named(tree.root.name):
        return None
    name = "train" if file.path.name.startswith("data_batch") else file.path.name  # CIFAR-10
    in_folders = filter(None, map(part_named, reversed(tree.folders(file))))
    return next(in_folders, None) or part_mentioned(name)


def group_by_part(files: Sequence[File], tree: Tree) -> dict[Part | None, list[File]]:
    """Under None are files that lie beside a train part and belong to no part."""
    groups = defaultdict(list)
    for file in files:
        groups[part_of(file, tree)].append(file)
    if None in groups and "train" not in groups:
        rest = groups.pop(None)
        groups["train" if groups else "all"] = rest
    return groups
