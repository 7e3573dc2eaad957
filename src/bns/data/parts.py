"""Which names mean the train, val and test parts, and which could be those of any folder."""

import re
from functools import lru_cache

from bns.data.files import File, Tree
from bns.data.samples import Part

_PARTS: dict[str, Part] = {
    **dict.fromkeys(("train", "training", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "valset", "dev", "eval", "evaluation"), "val"),
    **dict.fromkeys(("test", "testing", "testset", "t10k", "holdout"), "test"),
}
_GENERIC = {
    *("data", "dataset", "datasets", "images", "img", "imgs", "set", "batch", "fold", "split"),
    *("doc", "docs", "src", "assets", "static", "notebooks", "figures", "figs", "thumbnails"),
    *("samples", "examples", "results", "output", "outputs", "predict", "pred", "predictions"),
}
_FILLERS = {"all", "image", "jpeg", "original", "part", "photos", "raw", "resized"}


def part_named(name: str) -> Part | None:
    return _PARTS.get(name.strip().lower())


@lru_cache(4096)
def part_of_folder(name: str) -> Part | None:
    """The part that a name such as `TrainImages` or `test1` stands for, but not `test_tube`."""
    words = [word for word in _words(name) if word not in _GENERIC and word not in _FILLERS]
    return _PARTS.get(words[0]) if len(words) == 1 else None


def part_mentioned(name: str) -> Part | None:
    """The part in a name such as `train-00000-of-00002.parquet` or `seg_test`."""
    parts = {_PARTS[word] for word in _words(name) if word in _PARTS}
    return parts.pop() if len(parts) == 1 else None


def part_of_file(file: File, tree: Tree) -> Part | None:
    """Of a data file or table. An image's own name never counts."""
    if tree.single or part_named(tree.root.name):
        return None
    name = "train" if file.path.name.startswith("data_batch") else file.path.name  # CIFAR-10
    in_folders = filter(None, map(part_of_folder, reversed(tree.folders(file))))
    return next(in_folders, None) or part_mentioned(name)


def is_generic(name: str) -> bool:
    """As `data`, `doc` or `images_part_1`, which say nothing of what their images show."""
    words = set(_words(name)) - _FILLERS
    return bool(words) and words <= _GENERIC


def _words(name: str) -> list[str]:
    return re.findall(r"t10k|[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
