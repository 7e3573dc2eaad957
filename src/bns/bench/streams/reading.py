"""Reads the datasets that streams are cut from."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bns.core.errors import DataError
from bns.core.events import Say
from bns.core.images import ImageFormat, Images
from bns.data import Data, Listing, ReadOptions, class_order, clean, open_dataset, skipped_notes
from bns.data.files import File, Tree
from bns.data.formats.leaf import read_leaf
from bns.data.parts import part_mentioned
from bns.tasks.loading import training_part


@dataclass(frozen=True, eq=False)
class TaskImages:
    name: str
    train: Images
    """Those to be held out included."""
    test: Images

    def of_classes(self, classes: tuple[str, ...]) -> "TaskImages":
        train, test = (one.take(np.isin(one.labels, classes)) for one in (self.train, self.test))
        return TaskImages(", ".join(classes), train, test)


@dataclass(frozen=True)
class Reader:
    image_format: ImageFormat
    say: Say

    def whole(self, data: Data) -> Images:
        with open_dataset(data) as dataset:
            return self._load(training_part(dataset))

    def leaf(self, file: File, tree: Tree) -> Images:
        return self._load(Listing(str(file), read_leaf(file, tree, ReadOptions())))

    def parts(self, path: Path) -> TaskImages:
        """Tested on `test`, or else on `val`. Every other part is for training."""
        with open_dataset(path) as dataset:
            for note in dataset.notes[1:]:  # What was left out.
                self.say(note)
            parts = dict(dataset.parts)
            test = parts.pop("test", None) or parts.pop("val", None)
            if test is None or "train" not in parts:
                raise DataError(f"{path} needs a train part and a test part. Add the missing one.")
            train = Images.join(*map(self._load, parts.values()))
            return TaskImages(path.name, train, self._load(test))

    def classes(self, path: Path, *counts: int) -> tuple[TaskImages, tuple[str, ...]]:
        """A dataset that must have one of these numbers of classes, and those in label order."""
        images = self.parts(path)
        classes = class_order(images.train.labels)
        if len(classes) not in counts:
            raise DataError(
                f"{path} has {len(classes)} classes, and the stream needs "
                f"{' or '.join(map(str, counts))}. Name the right dataset with --data."
            )
        return images, classes

    def as_a_model_reads(self, images: Images) -> Images:
        """`Model` gets resized pixels, and orders and splits them by the hashes of those."""
        cleaned = clean(self.whole((images.pixels, images.labels)))
        for note in cleaned.notes:
            self.say(note)
        return cleaned.images

    def _load(self, listing: Listing) -> Images:
        loaded = listing.load(self.image_format)
        for note in skipped_notes(loaded.skipped):
            self.say(note)
        return loaded.images


def leaf_files(tree: Tree) -> list[tuple[File, File]]:
    """Each LEAF training file with its test file, in file order."""
    by_name = {str(file): file for file in tree.files if file.path.suffix == ".json"}
    files = [by_name[name] for name in class_order(by_name)]
    train, test = ([f for f in files if _part(f.path) == part] for part in ("train", "test"))
    if not train or len(train) != len(test):
        raise DataError(
            f"{tree.root} holds {len(train)} LEAF training files and {len(test)} test files. "
            "Name a folder with a test file for each training file."
        )
    return list(zip(train, test, strict=True))


def _part(path: Path) -> str | None:
    return part_mentioned(path.name) or part_mentioned(path.parent.name)


def find_dataset(root: Path, *names: str) -> Path | None:
    """The first of these, as a folder or an archive, in a folder of several datasets."""
    paths = (root / f"{name}{suffix}" for name in names for suffix in ("", ".tar.xz", ".tar.gz"))
    return next(filter(Path.exists, paths), None)


def require_dataset(root: Path, *names: str, among: Sequence[str]) -> Path:
    if path := find_dataset(root, *names):
        return path
    raise DataError(
        f"{root} has no {' or '.join(names)}. "
        f"Name a folder that holds {', '.join(among)} with --data."
    )
